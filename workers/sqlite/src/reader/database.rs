//! The database's file as a reader has it open, and the state that it is in.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bulkhead_ipc::{Error, FileRequest, FileRole, Sidecar};
use nix::sys::statfs::{self, FsType, fstatfs};
use parking_lot::Mutex;

use crate::fault::Fault;
use crate::file::{self, Identity, Lock, Stamp};
use crate::location::Location;
use crate::supervisor;

const ZFS: FsType = FsType(0x2fc1_2fc1);
const BCACHEFS: FsType = FsType(0xca45_1a4e);
/// Where a file's stamp is never out of date, as it can be over a network.
const LOCAL_FILE_SYSTEMS: [FsType; 8] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    ZFS,
    BCACHEFS,
];

/// How the database has to be read. A connection serves only while this stays the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State {
    pub stamp: Stamp,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Rollback,
    /// WAL mode, with nothing in a log.
    Closed,
    /// WAL mode, through the owner's log and index.
    Open {
        log: Identity,
    },
    /// A log that nobody has open, as a copy or a crash leaves it.
    Unindexed {
        log: Stamp,
    },
}

impl State {
    /// Whether a later change is sure to show as another state.
    pub fn is_settled(&self) -> bool {
        self.stamp.is_settled()
            && !matches!(self.mode, Mode::Unindexed { log } if !log.is_settled())
    }

    pub fn journal_mode(&self) -> &'static str {
        if self.mode == Mode::Rollback { "delete" } else { "wal" }
    }
}

pub struct Database {
    pub location: Location,
    pub file: Arc<File>,
    pub identity: Identity,
    pub is_local: bool,
    real_path: PathBuf,
    log_path: PathBuf,
    journal_path: PathBuf,
    /// How many calls share the file's SHARED lock.
    lock_holders: Mutex<usize>,
}

impl Database {
    pub fn open(location: &Location) -> Result<Self, Error> {
        let cannot_read = |cause| location.cannot_read(&cause);
        let file = supervisor::open(FileRequest::Read(FileRole::Database));
        let file = file.map_err(|refusal| cannot_read(refusal.into()))?;
        let real_path = location.real_path()?;
        Ok(Self {
            location: location.clone(),
            identity: Stamp::of(&file.metadata().map_err(cannot_read)?).identity,
            is_local: fstatfs(&file)
                .is_ok_and(|disk| LOCAL_FILE_SYSTEMS.contains(&disk.filesystem_type())),
            log_path: Sidecar::Wal.beside(&real_path),
            journal_path: Sidecar::Journal.beside(&real_path),
            real_path,
            file: Arc::new(file),
            lock_holders: Mutex::new(0),
        })
    }

    pub fn explain<T>(&self, outcome: io::Result<T>) -> Result<T, Fault> {
        Ok(outcome.map_err(|cause| self.location.cannot_read(&cause))?)
    }

    /// `None` if there is none.
    pub fn open_sidecar(&self, sidecar: Sidecar) -> Result<Option<File>, Fault> {
        match supervisor::open(FileRequest::Read(FileRole::Sidecar(sidecar)))
            .map_err(io::Error::from)
        {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => self.explain(opened).map(Some),
        }
    }

    /// Whether links now lead to it by another name, beside which its sidecars are.
    pub fn has_moved(&self) -> bool {
        Stamp::at(&self.real_path)
            .ok()
            .flatten()
            .is_none_or(|found| found.identity != self.identity)
    }

    pub fn log(&self) -> Result<Option<Stamp>, Fault> {
        self.explain(Stamp::at(&self.log_path))
    }

    pub fn is_in_wal_mode(&self) -> Result<bool, Fault> {
        let mut header = [0; 100];
        // An empty file is an empty database.
        if self.explain(self.file.read_at(&mut header, 0))? > 0 && !header.starts_with(file::MAGIC)
        {
            return Err(self.location.not_a_database().into());
        }
        Ok(header[file::VERSION_BYTES].contains(&2))
    }

    /// Whether the file may hold half of a transaction, because a writer has it to itself.
    pub fn is_being_written(&self) -> Result<bool, Fault> {
        Ok(self.explain(Lock::held_elsewhere(&self.file, file::SHARED))? == Lock::Exclusive)
    }

    /// Whether it may, because a writer has died.
    pub fn has_hot_journal(&self) -> Result<bool, Fault> {
        let is_reserved = || {
            Ok::<_, Fault>(
                self.explain(Lock::held_elsewhere(&self.file, file::RESERVED))? != Lock::None,
            )
        };
        if self.explain(Stamp::at(&self.journal_path))?.is_none_or(|journal| journal.size == 0)
            || is_reserved()?
        {
            return Ok(false);
        }
        let Some(journal) = self.open_sidecar(Sidecar::Journal)? else { return Ok(false) };
        Ok(self.explain(file::journal_has_header(&journal))? && !is_reserved()?)
    }

    pub fn writer_is_waiting(&self) -> bool {
        Lock::held_elsewhere(&self.file, file::PENDING).is_ok_and(|held| held == Lock::Exclusive)
    }

    /// Only outside WAL mode, where it would stop the owner from removing its log as it closes.
    pub fn lock_shared(self: &Arc<Self>) -> Result<SharedLock, Fault> {
        let mut holders = self.lock_holders.lock();
        // Readers that overlap would otherwise keep a writer out for ever.
        if self.writer_is_waiting() || !self.explain(Lock::Shared.set(&self.file, file::SHARED))? {
            return Err(Fault::locked());
        }
        *holders += 1;
        Ok(SharedLock(self.clone()))
    }
}

pub struct SharedLock(Arc<Database>);

impl Drop for SharedLock {
    fn drop(&mut self) {
        let mut holders = self.0.lock_holders.lock();
        *holders -= 1;
        if *holders == 0 {
            // Releasing a whole lock cannot fail.
            let _ = Lock::None.set(&self.0.file, file::SHARED);
        }
    }
}
