//! The database as a file: what state it is in, and the locks that keep it so.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bulkhead_ipc::{FileRequest, FileRole, Sidecar};
use nix::fcntl::{FcntlArg, fcntl};
use parking_lot::Mutex;

use super::hooks;
use crate::fault::Fault;

// The bytes that SQLite locks, from its file format.
const PENDING: Range<i64> = 0x4000_0000..0x4000_0001;
const SHARED: Range<i64> = 0x4000_0002..0x4000_0200;

/// In the log's index. Each process that has the index open holds a read lock here.
const IN_USE: Range<i64> = 128..129;

const MAGIC: &[u8] = b"SQLite format 3\0";
const READ_VERSION_OFFSET: usize = 19;
const WAL_VERSION: u8 = 2;

/// Device and inode.
pub type Identity = (u64, u64);

/// Differs after any change to a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub identity: Identity,
    size: u64,
    changed: Duration,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let changed = Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
        Self { identity: (metadata.dev(), metadata.ino()), size: metadata.len(), changed }
    }

    /// File times are coarse, so a second change soon after the first may leave the stamp as it is.
    fn is_settled(&self) -> bool {
        let grain = Duration::from_millis(if self.changed.subsec_nanos() == 0 { 2000 } else { 50 });
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(self.changed) > grain)
    }
}

/// How the database has to be read. A connection serves only while this stays the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// SQLite's own locks do all that is needed.
    Rollback(Stamp),
    /// WAL mode with no log. SQLite would create one, so the file is read as immutable.
    Idle(Stamp),
    /// WAL mode, through the owner's log and index.
    Live { log: Identity, index: Identity },
    /// A log without its index, as a copy or a crash leaves it. SQLite indexes it in memory.
    Unindexed { log: Stamp },
}

impl State {
    /// Whether a later change is sure to show as another state.
    pub fn is_settled(&self) -> bool {
        match self {
            Self::Rollback(stamp) | Self::Idle(stamp) => stamp.is_settled(),
            Self::Live { .. } => true,
            Self::Unindexed { .. } => false,
        }
    }

    pub fn journal_mode(&self) -> &'static str {
        if matches!(self, Self::Rollback(_)) { "delete" } else { "wal" }
    }

    pub fn uses_log(&self) -> bool {
        matches!(self, Self::Live { .. } | Self::Unindexed { .. })
    }
}

/// Stays open for as long as any connection to the same inode, because closing it would drop the
/// POSIX locks of them all.
pub struct DatabaseFile {
    file: File,
    /// With links resolved: sidecars lie beside this name.
    pub real_path: PathBuf,
    pub identity: Identity,
    pins: Mutex<usize>,
    index: Mutex<Option<File>>,
}

impl DatabaseFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::from(hooks::open_through_supervisor(FileRequest::Read(FileRole::Database))?);
        let identity = Stamp::of(&file.metadata()?).identity;
        Ok(Self {
            file,
            real_path: path.canonicalize()?,
            identity,
            pins: Mutex::new(0),
            index: Mutex::new(None),
        })
    }

    /// The answer holds only while the file is pinned.
    pub fn state(&self) -> Result<State, Fault> {
        let cannot_read = |cause| Fault::cannot_open(&self.real_path, &cause);
        let stamp = Stamp::of(&self.file.metadata().map_err(cannot_read)?);
        let sidecar = |sidecar: Sidecar| match sidecar.beside(&self.real_path).symlink_metadata() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(|metadata| Some(Stamp::of(&metadata))).map_err(cannot_read),
        };
        if let Some(log) = sidecar(Sidecar::Wal)? {
            match sidecar(Sidecar::Shm)? {
                Some(index) if log.size > 0 || self.is_in_wal_mode()? => {
                    return Ok(State::Live { log: log.identity, index: index.identity });
                }
                None if log.size > 0 => return Ok(State::Unindexed { log }),
                _ => {}
            }
        }
        Ok(if self.is_in_wal_mode()? { State::Idle(stamp) } else { State::Rollback(stamp) })
    }

    fn is_in_wal_mode(&self) -> Result<bool, Fault> {
        let mut header = [0; 100];
        let length = self.file.read_at(&mut header, 0);
        // An empty file is an empty database.
        if length.map_err(|cause| Fault::cannot_open(&self.real_path, &cause))? > 0
            && !header.starts_with(MAGIC)
        {
            return Err(Fault::not_a_database(&self.real_path));
        }
        Ok(header[READ_VERSION_OFFSET] == WAL_VERSION)
    }

    /// Whether a writer is waiting for readers to leave.
    pub fn writer_is_waiting(&self) -> bool {
        let mut lock = lock_on(PENDING, libc::F_RDLCK);
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
            && i32::from(lock.l_type) != libc::F_UNLCK
    }

    /// Takes SQLite's SHARED lock, under which nobody removes the log or changes the journal mode.
    pub fn pin(self: &Arc<Self>) -> Result<Pin, Fault> {
        let mut pins = self.pins.lock();
        if *pins == 0 {
            match fcntl(&self.file, FcntlArg::F_OFD_SETLK(&lock_on(SHARED, libc::F_RDLCK))) {
                Ok(_) => {}
                Err(nix::Error::EAGAIN) => return Err(Fault::locked()),
                Err(cause) => return Err(Fault::cannot_open(&self.real_path, &cause.into())),
            }
        }
        *pins += 1;
        Ok(Pin(self.clone()))
    }

    /// Drops this process's claim on the log's index, under which the owner could not remove the
    /// log. No connection may run until `rejoin_index` has accepted the size that this returns.
    pub fn leave_index(&self, identity: Identity) -> io::Result<u64> {
        let mut index = self.index.lock();
        let is_it =
            |file: &File| file.metadata().is_ok_and(|file| Stamp::of(&file).identity == identity);
        let file = match index.take().filter(is_it) {
            Some(file) => file,
            None => {
                hooks::open_through_supervisor(FileRequest::Read(FileRole::Sidecar(Sidecar::Shm)))?
                    .into()
            }
        };
        let file = index.insert(file);
        let size = file.metadata()?.len();
        fcntl(&*file, FcntlArg::F_SETLK(&lock_on(IN_USE, libc::F_UNLCK)))?;
        Ok(size)
    }

    /// Whether the index is still kept up by another program, and as large as it was mapped.
    pub fn rejoin_index(&self, size: u64) -> bool {
        let Some(file) = &*self.index.lock() else { return false };
        let mut other = lock_on(IN_USE, libc::F_WRLCK);
        fcntl(file, FcntlArg::F_GETLK(&mut other)).is_ok()
            && i32::from(other.l_type) == libc::F_RDLCK
            && fcntl(file, FcntlArg::F_SETLK(&lock_on(IN_USE, libc::F_RDLCK))).is_ok()
            && file.metadata().is_ok_and(|now| now.len() >= size)
    }
}

pub struct Pin(Arc<DatabaseFile>);

impl Drop for Pin {
    fn drop(&mut self) {
        let mut pins = self.0.pins.lock();
        *pins -= 1;
        if *pins == 0 {
            // Releasing a whole lock cannot fail.
            let _ = fcntl(&self.0.file, FcntlArg::F_OFD_SETLK(&lock_on(SHARED, libc::F_UNLCK)));
        }
    }
}

fn lock_on(bytes: Range<i64>, kind: i32) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: bytes.start,
        l_len: bytes.end - bytes.start,
        l_pid: 0,
    }
}
