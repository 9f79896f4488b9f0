//! Turns the supervisor's descriptors into connections.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bulkhead_sandbox::Peer;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, UnixListener};
use tracing::warn;

use super::admission::Connection;
use super::{Front, http, lines};
use crate::control::Endpoint;
use crate::policy::Credential;

/// Out of descriptors, `accept` fails at once and for as long as that lasts.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Endpoints {
    stdin: Option<Stdio>,
    stdout: Option<Stdio>,
    socket: Option<std::os::unix::net::UnixListener>,
    http: Option<std::net::TcpListener>,
}

impl Endpoints {
    /// Call this before the sandbox, which forbids changing a descriptor's flags. Returns also the
    /// pipe for the usage log.
    pub fn new(fds: impl Iterator<Item = (Endpoint, OwnedFd)>) -> io::Result<(Self, File)> {
        let (mut endpoints, mut usage) = (Self::default(), None);
        for (endpoint, fd) in fds {
            match endpoint {
                Endpoint::Usage => usage = Some(fd.into()),
                Endpoint::Stdin => endpoints.stdin = Some(Stdio::new(fd)?),
                Endpoint::Stdout => endpoints.stdout = Some(Stdio::new(fd)?),
                Endpoint::Socket => endpoints.socket.insert(fd.into()).set_nonblocking(true)?,
                Endpoint::Http => endpoints.http.insert(fd.into()).set_nonblocking(true)?,
            }
        }
        Ok((endpoints, usage.ok_or(io::ErrorKind::NotFound)?))
    }

    pub fn serve(self, front: &Arc<Front>) -> io::Result<()> {
        if let (Some(stdin), Some(stdout)) = (self.stdin, self.stdout) {
            let session =
                lines::serve(front.clone(), Credential::Stdio, stdin.reader()?, stdout.writer()?);
            let draining = front.draining.clone();
            front.work.spawn(async move {
                session.await;
                draining.cancel();
            });
        }
        if let Some(listener) = self.socket {
            front.work.spawn(serve_socket(front.clone(), UnixListener::from_std(listener)?));
        }
        if let Some(listener) = self.http {
            front.work.spawn(serve_http(front.clone(), TcpListener::from_std(listener)?));
        }
        Ok(())
    }
}

async fn serve_socket(front: Arc<Front>, listener: UnixListener) {
    while let Some(((stream, _), connection)) = accept(&front, || listener.accept()).await {
        match Peer::of(&stream) {
            Ok(peer) => {
                let (input, output) = stream.into_split();
                connection.belongs_to(&format!("uid:{}", peer.uid));
                let session = lines::serve(front.clone(), Credential::Peer(peer), input, output);
                front
                    .work
                    .spawn(async move { connection.evicted.run_until_cancelled(session).await });
            }
            Err(cause) => warn!("refusing a client whose credentials cannot be read: {cause}"),
        }
    }
}

async fn serve_http(front: Arc<Front>, listener: TcpListener) {
    let server = Arc::new(http::Server::new(front.clone()));
    while let Some(((stream, peer), connection)) = accept(&front, || listener.accept()).await {
        // Fails only for a connection that is gone already.
        let _ = stream.set_nodelay(true);
        front.work.spawn(server.clone().serve(stream, peer.ip(), connection));
    }
}

/// The next connection, or `None` once the front is draining.
async fn accept<T, F>(front: &Front, next: impl Fn() -> F) -> Option<(T, Connection)>
where
    F: Future<Output = io::Result<T>>,
{
    loop {
        match front.draining.run_until_cancelled(next()).await? {
            Ok(stream) => {
                static NEXT: AtomicU64 = AtomicU64::new(0);
                let most = front.current().settings.limits.max_connections;
                return Some((
                    stream,
                    front.connections.admit(NEXT.fetch_add(1, Ordering::Relaxed), most),
                ));
            }
            Err(cause) => warn!("cannot accept a connection: {cause}"),
        }
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }
}

/// Clients give pipes or sockets, which the event loop can watch. Files and terminals need a
/// thread.
enum Stdio {
    Watched(OwnedFd),
    Blocking(File),
}

impl Stdio {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        let file = File::from(fd);
        let kind = file.metadata()?.file_type();
        if !kind.is_fifo() && !kind.is_socket() {
            return Ok(Self::Blocking(file));
        }
        let flags = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
        fcntl(&file, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        Ok(Self::Watched(file.into()))
    }

    fn reader(self) -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
        Ok(match self {
            Self::Watched(fd) => Box::new(pipe::Receiver::from_owned_fd_unchecked(fd)?),
            Self::Blocking(file) => Box::new(tokio::fs::File::from(file)),
        })
    }

    fn writer(self) -> io::Result<Box<dyn AsyncWrite + Send + Unpin>> {
        Ok(match self {
            Self::Watched(fd) => Box::new(pipe::Sender::from_owned_fd_unchecked(fd)?),
            Self::Blocking(file) => Box::new(tokio::fs::File::from(file)),
        })
    }
}
