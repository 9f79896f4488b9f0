//! The listeners, or stdio. The supervisor keeps them open, so clients wait while a front restarts.

use std::fs::{self, Permissions};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::sys::socket::{Backlog, listen};
use nix::unistd::User;

use crate::config::Listen;
use crate::control::Endpoint;

pub struct Endpoints {
    fds: Vec<(Endpoint, OwnedFd)>,
    /// With the port that the kernel chose, if 0 was asked for.
    pub address: Option<SocketAddr>,
    created_socket: Option<PathBuf>,
}

impl Endpoints {
    pub fn open(wanted: &Listen, user: Option<&User>) -> Result<Self> {
        let mut endpoints = Self { fds: Vec::new(), address: None, created_socket: None };
        if wanted.is_stdio() {
            endpoints.fds.push((Endpoint::Stdin, io::stdin().as_fd().try_clone_to_owned()?));
            endpoints.fds.push((Endpoint::Stdout, io::stdout().as_fd().try_clone_to_owned()?));
        }
        if let Some(address) = wanted.address {
            let listener = TcpListener::bind(address)
                .with_context(|| format!("cannot listen on {address} (--port picks another)"))?;
            listen(&listener, Backlog::MAXCONN)?;
            endpoints.address = Some(listener.local_addr()?);
            endpoints.fds.push((Endpoint::Http, listener.into()));
        }
        if let Some(path) = &wanted.socket {
            let listener = bind_socket(path, wanted.socket_is_shared, user)
                .with_context(|| format!("cannot listen on {}", path.display()))?;
            endpoints.created_socket = Some(path.clone());
            endpoints.fds.push((Endpoint::Socket, listener.into()));
        }
        Ok(endpoints)
    }

    pub fn for_front(&self) -> impl Iterator<Item = (Endpoint, BorrowedFd<'_>)> {
        self.fds.iter().map(|(endpoint, fd)| (*endpoint, fd.as_fd()))
    }

    pub fn in_words(&self, wanted: &Listen) -> String {
        let url = self.address.map(|address| format!("http://{address}{}", wanted.http.path));
        let socket = wanted.socket.as_ref().map(|path| path.display().to_string());
        let stdio = wanted.is_stdio().then(|| "stdio".to_owned());
        Vec::from_iter([url, socket, stdio].into_iter().flatten()).join(" and ")
    }
}

impl Drop for Endpoints {
    fn drop(&mut self) {
        // If this fails, the next start clears the name.
        let _ = self.created_socket.as_ref().map(fs::remove_file);
    }
}

fn bind_socket(path: &Path, is_shared: bool, user: Option<&User>) -> Result<UnixListener> {
    if let Ok(found) = path.symlink_metadata() {
        if !found.file_type().is_socket() {
            bail!("a file that is not a socket has that name; remove it or choose another");
        }
        match UnixStream::connect(path) {
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {
                fs::remove_file(path)?
            }
            _ => bail!("another program is serving it; stop that or choose another name"),
        }
    }
    let listener = UnixListener::bind(path)?;
    // The front checks each peer's credentials, whatever the mode lets through.
    fs::set_permissions(path, Permissions::from_mode(if is_shared { 0o666 } else { 0o600 }))?;
    if let Some(user) = user {
        std::os::unix::fs::lchown(path, Some(user.uid.as_raw()), None)?;
    }
    Ok(listener)
}
