//! Opens a source's database and sidecars for its workers.
//!
//! Landlock cannot grant files that come and go without granting their whole folder. So a worker
//! gets no path at all, and asks here by role.

mod acl;
mod sidecars;

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bulkhead_ipc::{Channel, FileRefusal, FileReply, FileRequest, FileRole, Sidecar, WorkerRole};

pub struct Broker<'a> {
    path: Option<&'a Path>,
    role: WorkerRole,
    /// The database that the committer opened last, with links resolved. Its sidecars stay beside
    /// that name even if a link is pointed elsewhere meanwhile.
    being_written: Option<PathBuf>,
}

impl<'a> Broker<'a> {
    pub fn new(path: Option<&'a Path>, role: WorkerRole) -> Self {
        Self { path, role, being_written: None }
    }

    /// Returns when the worker has gone or has said something that is not a request.
    pub fn serve(mut self, worker: &Channel) {
        while let Ok((request, _)) = worker.receive() {
            let outcome = self.grant(request);
            let reply: FileReply = outcome.as_ref().map(drop).map_err(|refusal| *refusal);
            let files = Vec::from_iter(outcome.iter().flatten().map(File::as_fd));
            if worker.send(&reply, &files).is_err() {
                return;
            }
        }
    }

    fn grant(&mut self, request: FileRequest) -> Result<Option<File>, FileRefusal> {
        let refused = FileRefusal::Errno(libc::EACCES);
        let path = self.path.ok_or(refused)?;
        if self.role == WorkerRole::Committer
            && matches!(request, FileRequest::Write(FileRole::Database))
        {
            self.being_written = Some(path.canonicalize()?);
        }
        let database = || self.being_written.clone().map_or_else(|| path.canonicalize(), Ok);
        let file = match (request, &self.being_written) {
            (FileRequest::Temporary, _) => temporary()?,
            (FileRequest::CheckWrite, _) => {
                return sidecars::check_write(&path.canonicalize()?).map(|()| None);
            }
            (FileRequest::Read(FileRole::Database), _) => open_regular(&database()?, false)?,
            (FileRequest::Read(FileRole::Sidecar(sidecar)), _) => {
                open_regular(&sidecar.beside(&database()?), false)?
            }
            (
                FileRequest::Write(_)
                | FileRequest::Remove(_)
                | FileRequest::SetLogAside
                | FileRequest::Folder,
                None,
            ) => {
                return Err(refused);
            }
            (FileRequest::Write(FileRole::Database), Some(database)) => {
                open_regular(database, true)?
            }
            (FileRequest::Write(FileRole::Sidecar(sidecar)), Some(database)) => {
                sidecars::open_or_create(database, sidecar)?
            }
            (FileRequest::Remove(sidecar), Some(database)) => {
                fs::remove_file(sidecar.beside(database))?;
                return Ok(None);
            }
            (FileRequest::SetLogAside, Some(database)) => {
                let log = Sidecar::Wal.beside(database);
                let mut aside = log.clone().into_os_string();
                aside.push(".replaced");
                fs::rename(log, aside)?;
                return Ok(None);
            }
            (FileRequest::Folder, Some(database)) => OpenOptions::new()
                .read(true)
                .custom_flags(libc::O_DIRECTORY)
                .open(folder_of(database))?,
        };
        Ok(Some(file))
    }
}

fn folder_of(database: &Path) -> &Path {
    database.parent().unwrap_or(database)
}

/// Follows no link, and waits on no FIFO.
fn open_regular(path: &Path, write: bool) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = OpenOptions::new().read(true).write(write).custom_flags(flags).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(nix::Error::EINVAL.into());
    }
    Ok(file)
}

fn temporary() -> io::Result<File> {
    // Not /tmp, which is often memory.
    let folder = std::env::var_os("TMPDIR").map_or(PathBuf::from("/var/tmp"), PathBuf::from);
    tempfile::tempfile_in(folder)
}
