//! The file that one commit goes to, and its sidecars.
//!
//! SQLite finds sidecars by name. If another file takes the database's name, they are applied to
//! that one, and ruin it. So from then on nothing more is written to them, and they are removed.

use std::collections::HashMap;
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bulkhead_ipc::{Error, FileRefusal, FileRequest, FileRole, Sidecar};
use nix::errno::Errno;
use parking_lot::Mutex;

use crate::file::{self, Identity, Lock, Stamp};
use crate::location::Location;
use crate::session::MAX_TEMPORARY_BYTES;
use crate::supervisor;
use crate::watch::Guard;

pub struct Target {
    location: Location,
    pub real_path: PathBuf,
    /// Outlives SQLite's connection, because closing it would drop that one's locks.
    file: File,
    identity: Identity,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What SQLite's descriptors are, apart from those of temporary files.
    roles: HashMap<RawFd, FileRole>,
    /// The sidecars that it has opened.
    sidecars: Vec<(Sidecar, Identity)>,
    /// Set while nobody may write to the file, so that a change is a copy over it.
    unwritten: Option<Stamp>,
    was_overwritten: bool,
    /// Whether the log holds commits of a program that has the database open.
    shares_log: bool,
    /// Why a file could not be opened or written, which SQLite does not pass on.
    refusal: Option<FileRefusal>,
    index_was_refused: bool,
}

impl Target {
    pub fn open(location: &Location) -> Result<Self, Error> {
        let real_path = location.real_path()?;
        let cannot_write = |refusal| location.cannot_write(refusal);
        let file =
            supervisor::open(FileRequest::Write(FileRole::Database)).map_err(cannot_write)?;
        let identity =
            Stamp::of(&file.metadata().map_err(|cause| cannot_write(cause.into()))?).identity;
        Ok(Self { location: location.clone(), real_path, file, identity, state: Mutex::default() })
    }

    /// Call this once the write lock is held.
    pub fn note_begun(&self) {
        let log_has_frames = self.stamp_of(Sidecar::Wal).is_some_and(|log| log.size > 0);
        let mut state = self.state.lock();
        state.shares_log = log_has_frames && self.is_open_elsewhere();
        if !log_has_frames {
            state.unwritten = self.file.metadata().ok().as_ref().map(Stamp::of);
        }
    }

    /// Call this when the file may be written again, by SQLite or by others.
    pub fn note_ended(&self) {
        let mut state = self.state.lock();
        if let Some(then) = state.unwritten.take() {
            state.was_overwritten |= self.location.stamp().is_ok_and(|now| now != then);
        }
    }

    /// Whether the source's path now leads to another database.
    pub fn is_replaced(&self) -> bool {
        let Ok(now) = self.location.stamp() else { return true };
        let mut state = self.state.lock();
        state.was_overwritten |= state.unwritten.is_some_and(|then| then != now);
        state.was_overwritten || now.identity != self.identity
    }

    pub fn is_open_elsewhere(&self) -> bool {
        Lock::held_by_others(&self.file, file::SHARED).is_ok_and(|held| held != Lock::None)
    }

    pub fn refusal(&self) -> Option<FileRefusal> {
        self.state.lock().refusal
    }

    pub fn index_was_refused(&self) -> bool {
        self.state.lock().index_was_refused
    }

    fn stamp_of(&self, sidecar: Sidecar) -> Option<Stamp> {
        Stamp::at(&sidecar.beside(&self.real_path)).ok().flatten()
    }

    /// Whether the sidecar of this name is still the one that SQLite opened.
    fn has_opened(&self, sidecar: Sidecar) -> bool {
        self.stamp_of(sidecar)
            .is_some_and(|now| self.state.lock().sidecars.contains(&(sidecar, now.identity)))
    }

    fn has_lost_its_name(&self) -> bool {
        Stamp::at(&self.real_path).ok().flatten().is_none_or(|now| now.identity != self.identity)
    }

    fn role_of(&self, path: &Path) -> Result<FileRole, Errno> {
        if path == self.real_path {
            return Ok(FileRole::Database);
        }
        let sidecar =
            Sidecar::ALL.into_iter().find(|sidecar| sidecar.beside(&self.real_path) == path);
        sidecar.map(FileRole::Sidecar).ok_or(Errno::EACCES)
    }

    pub fn open_file(&self, path: &Path, flags: c_int) -> io::Result<File> {
        let unknown = if is_temporary(path) {
            Some(FileRequest::Temporary)
        } else {
            (Some(path) == self.real_path.parent()).then_some(FileRequest::Folder)
        };
        if let Some(request) = unknown {
            let file = supervisor::open(request)?;
            self.state.lock().roles.remove(&file.as_raw_fd());
            return Ok(file);
        }
        let role = self.role_of(path)?;
        let file = match role {
            FileRole::Database => self.file.try_clone()?,
            FileRole::Sidecar(_) if self.is_replaced() => return Err(Errno::ESTALE.into()),
            FileRole::Sidecar(sidecar) => {
                let to_write = flags & libc::O_ACCMODE != libc::O_RDONLY;
                let request =
                    if to_write { FileRequest::Write(role) } else { FileRequest::Read(role) };
                let file = supervisor::open(request).inspect_err(|refusal| self.note(*refusal))?;
                self.state.lock().sidecars.push((sidecar, Stamp::of(&file.metadata()?).identity));
                file
            }
        };
        self.state.lock().roles.insert(file.as_raw_fd(), role);
        Ok(file)
    }

    pub fn write_file(
        &self,
        fd: RawFd,
        offset: u64,
        write: impl FnOnce() -> io::Result<isize>,
    ) -> io::Result<isize> {
        let Some(role) = self.state.lock().roles.get(&fd).copied() else {
            return if offset > MAX_TEMPORARY_BYTES { Err(Errno::ENOSPC.into()) } else { write() };
        };
        match role {
            FileRole::Sidecar(_) if self.is_replaced() => return Err(Errno::ESTALE.into()),
            FileRole::Sidecar(_) => {}
            FileRole::Database => self.note_ended(),
        }
        write().inspect_err(|cause| {
            self.state.lock().index_was_refused |= role == FileRole::Sidecar(Sidecar::Shm);
            self.note(FileRefusal::Errno(cause.raw_os_error().unwrap_or(libc::EIO)))
        })
    }

    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        if is_temporary(path) {
            return Ok(());
        }
        match self.role_of(path)? {
            FileRole::Database => Err(Errno::EACCES.into()),
            // It belongs to the file that has the name now.
            FileRole::Sidecar(sidecar) if self.has_lost_its_name() && !self.has_opened(sidecar) => {
                Ok(())
            }
            FileRole::Sidecar(sidecar) => {
                Ok(supervisor::ask(FileRequest::Remove(sidecar)).map(drop)?)
            }
        }
    }

    fn note(&self, refusal: FileRefusal) {
        if refusal != FileRefusal::Errno(libc::ENOENT) {
            self.state.lock().refusal.get_or_insert(refusal);
        }
    }

    /// If our log lies beside another database, which nobody has opened yet, keeps that one shut
    /// until the result is dropped, so that the log can be taken away.
    pub fn shut_successor(&self) -> Option<File> {
        let is_in_danger = self.has_lost_its_name()
            && self.has_opened(Sidecar::Wal)
            && self.location.real_path().is_ok_and(|path| path == self.real_path);
        let successor =
            is_in_danger.then(|| supervisor::open(FileRequest::Write(FileRole::Database)))?.ok()?;
        let is_shut = Lock::Exclusive.set(&successor, file::SHARED).ok()?;
        (is_shut && self.has_opened(Sidecar::Wal)).then_some(successor)
    }

    /// Whether the database's name is gone, and our log would meet whatever is put there next.
    pub fn has_orphaned_log(&self) -> bool {
        self.has_opened(Sidecar::Wal) && matches!(Stamp::at(&self.real_path), Ok(None))
    }

    /// One that is not empty may hold the only copy of some commits, so it is kept under another name.
    pub fn remove_log(&self) {
        let is_empty = self.stamp_of(Sidecar::Wal).is_none_or(|log| log.size == 0);
        let for_log =
            if is_empty { FileRequest::Remove(Sidecar::Wal) } else { FileRequest::SetLogAside };
        // What stays is what a crash would have left.
        let _ = [FileRequest::Remove(Sidecar::Shm), for_log].map(supervisor::ask);
    }

    /// Removes the sidecars that hold nothing, as a full disk or a kill leaves them, unless the
    /// database is in use. Call this with no connection open.
    pub fn remove_empty_sidecars(&self) {
        if !Sidecar::ALL.into_iter().any(|sidecar| is_ours(&sidecar.beside(&self.real_path)))
            || !Lock::Exclusive.set(&self.file, file::SHARED).unwrap_or(false)
        {
            return;
        }
        if !self.has_lost_its_name() {
            if self.stamp_of(Sidecar::Wal).is_none_or(|log| log.size == 0) {
                self.remove_log();
            }
            let journal = supervisor::open(FileRequest::Read(FileRole::Sidecar(Sidecar::Journal)));
            if journal.is_ok_and(|journal| matches!(file::journal_has_header(&journal), Ok(false)))
            {
                let _ = supervisor::ask(FileRequest::Remove(Sidecar::Journal));
            }
        }
        let _ = Lock::None.set(&self.file, file::SHARED);
    }
}

impl Guard for Target {
    /// An owner that has closed takes its file to be whole, and free to copy or replace. So the
    /// transaction ends, which lets the closing checkpoint be made, and is then begun again.
    fn review(&self) -> bool {
        let owner_has_closed = self.state.lock().shares_log && !self.is_open_elsewhere();
        !owner_has_closed && !self.is_replaced()
    }
}

pub fn is_ours(sidecar: &Path) -> bool {
    sidecar.symlink_metadata().is_ok_and(|found| found.uid() == nix::unistd::geteuid().as_raw())
}

fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"etilqs_"))
}
