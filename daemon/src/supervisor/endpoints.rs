//! The listeners, or stdio. The supervisor keeps them open, so clients wait while a front restarts.

use std::fs::{self, Permissions};
use std::io::{self, PipeReader};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::sys::socket::{Backlog, listen, setsockopt, sockopt};
use nix::unistd::User;

use crate::config::{ConfigError, Listen};
use crate::control::Endpoint;

/// A client that takes nothing for this long is dropped.
const SLOWEST_READER_MS: u32 = 30_000;

pub struct Endpoints {
    fds: Vec<(Endpoint, OwnedFd)>,
    /// With the port that the kernel chose, if 0 was asked for.
    pub address: Option<SocketAddr>,
    socket: Option<PathBuf>,
    owns_socket: bool,
}

impl Endpoints {
    /// A listener from systemd takes the place of the configured one. Returns also the usage log's
    /// lines.
    pub fn open(wanted: &Listen, user: Option<&User>) -> Result<(Self, PipeReader)> {
        let (usage_lines, usage) = io::pipe()?;
        let mut endpoints = Self {
            fds: vec![(Endpoint::Usage, usage.into())],
            address: None,
            socket: None,
            owns_socket: false,
        };
        let (mut activated, mut tcp, mut unix) = (listenfd::ListenFd::from_env(), None, None);
        for index in 0..activated.len() {
            match activated.take_unix_listener(index) {
                Ok(listener) => unix = listener,
                Err(_) => tcp = activated.take_tcp_listener(index)?,
            }
        }
        if let (None, Some(address)) = (&tcp, wanted.address) {
            tcp =
                Some(TcpListener::bind(address).with_context(|| {
                    format!("cannot listen on {address} (--port picks another)")
                })?);
        }
        if let Some(listener) = tcp {
            let address = *endpoints.address.insert(listener.local_addr()?);
            if !address.ip().is_loopback() && !wanted.is_encrypted {
                bail!(ConfigError(format!(
                    "systemd listens on {address}; set up TLS, or `behind_tls_proxy = true`, \
                     under [listen]"
                )));
            }
            listen(&listener, Backlog::MAXCONN)?;
            setsockopt(&listener, sockopt::TcpUserTimeout, &SLOWEST_READER_MS)?;
            endpoints.fds.push((Endpoint::Http, listener.into()));
        }
        if let (None, Some(path)) = (&unix, &wanted.socket) {
            unix = Some(
                bind_socket(path, user)
                    .with_context(|| format!("cannot listen on {}", path.display()))?,
            );
            endpoints.owns_socket = true;
        }
        if let Some(listener) = unix {
            endpoints.socket = listener.local_addr()?.as_pathname().map(PathBuf::from);
            endpoints.fds.push((Endpoint::Socket, listener.into()));
        }
        if endpoints.fds.len() == 1 {
            endpoints.fds.push((Endpoint::Stdin, io::stdin().as_fd().try_clone_to_owned()?));
            endpoints.fds.push((Endpoint::Stdout, io::stdout().as_fd().try_clone_to_owned()?));
        }
        endpoints.set_socket_mode(wanted)?;
        Ok((endpoints, usage_lines))
    }

    /// The front checks each peer's credentials, whatever the mode lets through.
    pub fn set_socket_mode(&self, wanted: &Listen) -> io::Result<()> {
        let mode = Permissions::from_mode(if wanted.socket_is_shared { 0o666 } else { 0o600 });
        self.socket
            .iter()
            .filter(|_| self.owns_socket)
            .try_for_each(|path| fs::set_permissions(path, mode.clone()))
    }

    pub fn is_stdio(&self) -> bool {
        self.fds.iter().any(|(endpoint, _)| *endpoint == Endpoint::Stdin)
    }

    pub fn has_socket(&self) -> bool {
        self.socket.is_some()
    }

    pub fn for_front(&self) -> impl Iterator<Item = (Endpoint, BorrowedFd<'_>)> {
        self.fds.iter().map(|(endpoint, fd)| (*endpoint, fd.as_fd()))
    }

    pub fn in_words(&self, wanted: &Listen) -> String {
        let scheme = if wanted.http.tls.is_some() { "https" } else { "http" };
        let url = self.address.map(|address| format!("{scheme}://{address}{}", wanted.http.path));
        let socket = self.socket.as_ref().map(|path| path.display().to_string());
        let stdio = self.is_stdio().then(|| "stdio".to_owned());
        Vec::from_iter([url, socket, stdio].into_iter().flatten()).join(" and ")
    }
}

impl Drop for Endpoints {
    fn drop(&mut self) {
        // If this fails, the next start clears the name.
        let _ = self.socket.as_ref().filter(|_| self.owns_socket).map(fs::remove_file);
    }
}

fn bind_socket(path: &Path, user: Option<&User>) -> Result<UnixListener> {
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
    if let Some(user) = user {
        std::os::unix::fs::lchown(path, Some(user.uid.as_raw()), None)?;
    }
    Ok(listener)
}
