//! Opens a source's database and sidecars for its worker.
//!
//! Landlock cannot grant files that come and go without granting their whole folder. So the worker
//! gets no path at all, and asks here by role.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bulkhead_ipc::{Channel, FileReply, FileRequest};

use crate::config::Source;

pub struct Broker<'a> {
    path: Option<&'a Path>,
}

impl<'a> Broker<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { path: source.path.as_deref() }
    }

    /// Returns when the worker has gone or has said something that is not a request.
    pub fn serve(&self, worker: &Channel) {
        while let Ok((request, _)) = worker.receive() {
            let sent = match self.open(request) {
                Ok(file) => worker.send(&FileReply::Ok(()), &[file.as_fd()]),
                Err(cause) => {
                    worker.send(&FileReply::Err(cause.raw_os_error().unwrap_or(libc::EIO)), &[])
                }
            };
            if sent.is_err() {
                return;
            }
        }
    }

    fn open(&self, request: FileRequest) -> io::Result<File> {
        let path = self.path.ok_or(nix::Error::EACCES)?;
        match request {
            FileRequest::Database => open_regular(&path.canonicalize()?),
            FileRequest::Sidecar(sidecar) => open_regular(&sidecar.beside(&path.canonicalize()?)),
            FileRequest::Temporary => temporary(),
        }
    }
}

/// Follows no link, and waits on no FIFO.
fn open_regular(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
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
