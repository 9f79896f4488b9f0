//! Opens a source's database and sidecars for its worker.
//!
//! Landlock cannot grant files that come and go without granting their whole folder. So the worker
//! gets no path at all, and asks here by role.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use bulkhead_ipc::{Channel, FileReply, FileRequest, FileRole};

use crate::config::{Source, Writes};

pub struct Broker<'a> {
    path: Option<&'a Path>,
    may_write: bool,
}

impl<'a> Broker<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { path: source.path.as_deref(), may_write: source.settings.writes != Writes::Off }
    }

    /// Returns when the worker has gone or has said something that is not a request.
    pub fn serve(&self, worker: &Channel) {
        while let Ok((request, _)) = worker.receive() {
            let outcome = self.grant(request);
            let reply: FileReply = outcome
                .as_ref()
                .map(drop)
                .map_err(|cause| cause.raw_os_error().unwrap_or(libc::EIO));
            if worker
                .send(&reply, &Vec::from_iter(outcome.iter().flatten().map(File::as_fd)))
                .is_err()
            {
                return;
            }
        }
    }

    fn grant(&self, request: FileRequest) -> io::Result<Option<File>> {
        let database = || self.path.ok_or(nix::Error::EACCES)?.canonicalize();
        let path_of = |role| match role {
            FileRole::Database => database(),
            FileRole::Sidecar(sidecar) => Ok(sidecar.beside(&database()?)),
        };
        Ok(Some(match request {
            FileRequest::Temporary if self.path.is_some() => temporary()?,
            FileRequest::Read(role) => open_regular(&path_of(role)?, false)?,
            FileRequest::Write(role) if self.may_write => match open_regular(&path_of(role)?, true)
            {
                Err(cause)
                    if cause.kind() == io::ErrorKind::NotFound && role != FileRole::Database =>
                {
                    create_like(&path_of(role)?, &database()?)?
                }
                opened => opened?,
            },
            FileRequest::Remove(sidecar) if self.may_write => {
                return fs::remove_file(sidecar.beside(&database()?)).map(|()| None);
            }
            FileRequest::Folder if self.may_write => OpenOptions::new()
                .read(true)
                .custom_flags(libc::O_DIRECTORY)
                .open(database()?.with_file_name(""))?,
            _ => return Err(nix::Error::EACCES.into()),
        }))
    }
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

/// With the database's mode and group, so that whoever may use that may use this.
fn create_like(path: &Path, database: &Path) -> io::Result<File> {
    let model = database.metadata()?;
    let file =
        match OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                return open_regular(path, true);
            }
            created => created?,
        };
    // Our own group must not get what was meant for the database's.
    let has_group = fchown(&file, None, Some(model.gid())).is_ok();
    let (others, mode) = (model.mode() & 0o006, model.mode() & 0o666);
    let mode = if has_group { mode } else { others << 3 | others };
    file.set_permissions(Permissions::from_mode(0o600 | mode))?;
    Ok(file)
}

fn temporary() -> io::Result<File> {
    // Not /tmp, which is often memory.
    let folder = std::env::var_os("TMPDIR").map_or(PathBuf::from("/var/tmp"), PathBuf::from);
    tempfile::tempfile_in(folder)
}
