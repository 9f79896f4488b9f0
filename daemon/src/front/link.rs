//! The socket to one worker process: many requests in flight, and no trust in the replies.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_ipc::{Code, Error, Progress, Reply, Request, frame};
use nix::sys::socket::{MsgFlags, recv};
use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

const MAX_IN_FLIGHT: usize = 512;
const TICK: Duration = Duration::from_millis(200);
/// How long a worker may be silent, or late after a deadline or a cancellation, unless it asks for
/// more.
const LEAST_GRACE: Duration = Duration::from_secs(1);
const PING_ID: u64 = 0;

pub struct Link {
    outgoing: mpsc::Sender<(u64, Arc<Request>)>,
    pending: Mutex<Pending>,
}

struct Pending {
    grace: Duration,
    last_id: u64,
    waiters: HashMap<u64, Waiter>,
    /// Why it takes no more requests.
    closed: Option<Failure>,
}

struct Waiter {
    answer: oneshot::Sender<Result<Outcome, Failure>>,
    progress: Option<watch::Sender<Progress>>,
    due: Instant,
}

pub type Outcome = Result<String, Error>;

/// A caller's line to its request while that runs.
#[derive(Clone, Default)]
pub struct Interest {
    pub progress: Option<watch::Sender<Progress>>,
    /// Asks the worker to stop, and still waits for its answer.
    pub withdrawn: Option<CancellationToken>,
}

/// Why a request got no reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// It was not sent.
    Full,
    /// It was not sent.
    Closed,
    /// The worker has left without acting on it, and its successor can have it.
    Returned,
    /// The worker ended, and may have acted on it.
    Lost,
    /// The worker would not stop, and was killed.
    Overdue,
}

impl Failure {
    pub fn to_error(self, source: &str) -> Error {
        let (code, what, hint) = match self {
            Self::Full => (Code::Busy, "has too many calls waiting", "Try again shortly."),
            Self::Closed | Self::Returned => (
                Code::Unavailable,
                "is not running",
                "Try again. If it lasts, ask the administrator to read the log.",
            ),
            Self::Lost => {
                (Code::Unavailable, "ended during the call", "It is being restarted; try again.")
            }
            Self::Overdue => (
                Code::Timeout,
                "ran past the deadline and was restarted",
                "Ask for less work in one call.",
            ),
        };
        Error::new(code, format!("the worker for {source} {what}"), hint)
    }
}

impl Link {
    pub fn new() -> (Self, mpsc::Receiver<(u64, Arc<Request>)>) {
        // Room for each request, its cancellation and a ping.
        let (outgoing, to_write) = mpsc::channel(2 * MAX_IN_FLIGHT + 1);
        let pending =
            Pending { grace: LEAST_GRACE, last_id: 0, waiters: HashMap::new(), closed: None };
        (Self { outgoing, pending: Mutex::new(pending) }, to_write)
    }

    pub fn allow_stalls(&self, longest: Duration) {
        self.pending.lock().grace = longest.max(LEAST_GRACE);
    }

    /// Dropping the future cancels the request.
    pub async fn ask(
        &self,
        request: Arc<Request>,
        timeout: Duration,
        interest: Interest,
    ) -> Result<Outcome, Failure> {
        let (answer, mut answered) = oneshot::channel();
        let id = {
            let mut pending = self.pending.lock();
            if let Some(failure) = pending.closed {
                return Err(failure);
            }
            let id = pending.last_id + 1;
            if pending.waiters.len() >= MAX_IN_FLIGHT
                || self.outgoing.try_send((id, request)).is_err()
            {
                return Err(Failure::Full);
            }
            pending.last_id = id;
            let due = Instant::now() + timeout + pending.grace;
            pending.waiters.insert(id, Waiter { answer, progress: interest.progress, due });
            id
        };
        let canceller = Canceller { link: self, id };
        if let Some(withdrawn) = interest.withdrawn {
            match withdrawn.run_until_cancelled(&mut answered).await {
                Some(answer) => return answer.unwrap_or(Err(Failure::Lost)),
                None => drop(canceller),
            }
        }
        answered.await.unwrap_or(Err(Failure::Lost))
    }

    /// Carries frames until the worker closes the link, or with an error until it has to be killed.
    pub async fn run(
        &self,
        mut socket: UnixStream,
        to_write: mpsc::Receiver<(u64, Arc<Request>)>,
        max_reply_bytes: usize,
    ) -> Result<(), String> {
        let fd = socket.as_raw_fd();
        let has_unread =
            || recv(fd, &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) == Ok(1);
        let (input, output) = socket.split();
        let replies = frame::Reader::new(input, max_reply_bytes);
        // A worker that has exited takes no more, but its last words are still to be read.
        let writing = async {
            let _ = frame::write_all(to_write, output).await;
            std::future::pending().await
        };
        let ending = tokio::select! {
            ending = writing => ending,
            ending = self.read_replies(replies, has_unread) => ending,
        };
        let mut pending = self.pending.lock();
        pending.closed.get_or_insert(Failure::Closed);
        let now = Instant::now();
        for (_, Waiter { answer, due, .. }) in pending.waiters.drain() {
            let _ = answer.send(Err(if due <= now { Failure::Overdue } else { Failure::Lost }));
        }
        ending
    }

    async fn read_replies(
        &self,
        mut replies: frame::Reader<impl tokio::io::AsyncRead + Unpin>,
        has_unread: impl Fn() -> bool,
    ) -> Result<(), String> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Until its first frame it is preparing, and only the first request's deadline holds.
        let (mut silent_ticks, mut awaits_pong) = (None, false);
        loop {
            tokio::select! {
                frame = replies.next() => {
                    silent_ticks = Some(0);
                    match frame {
                        Ok(Some((PING_ID, Reply::Result(_)))) if awaits_pong => awaits_pong = false,
                        Ok(Some((id, reply))) => self.deliver(id, reply)?,
                        Ok(None) => return Ok(()),
                        Err(cause) if cause.kind() == ErrorKind::ConnectionReset => return Ok(()),
                        Err(cause) => return Err(format!("broke the protocol: {cause}")),
                    }
                }
                _ = ticks.tick() => {
                    // A busy or stalled front is not the worker's fault. So silence is counted in
                    // ticks, and not while its words wait behind other sockets.
                    if silent_ticks > Some(0) && has_unread() {
                        continue;
                    }
                    silent_ticks = silent_ticks.map(|ticks| ticks + 1);
                    self.check_pulse(TICK * silent_ticks.unwrap_or(0))?;
                    let ping = || self.outgoing.try_send((PING_ID, Request::Ping.into())).is_ok();
                    awaits_pong = awaits_pong || ping();
                }
            }
        }
    }

    fn check_pulse(&self, silence: Duration) -> Result<(), String> {
        let (pending, now) = (self.pending.lock(), Instant::now());
        if silence >= pending.grace {
            return Err("has stopped answering".to_owned());
        }
        if pending.waiters.values().any(|waiter| waiter.due <= now) {
            return Err("did not stop a call when it had to".to_owned());
        }
        Ok(())
    }

    fn deliver(&self, id: u64, reply: Reply) -> Result<(), String> {
        let Pending { waiters, closed, .. } = &mut *self.pending.lock();
        let unasked = "answered a request that nobody made";
        // The caller may have gone.
        match reply {
            Reply::Result(text) => {
                drop(waiters.remove(&id).ok_or(unasked)?.answer.send(Ok(Ok(text))))
            }
            Reply::Error(error) => {
                drop(waiters.remove(&id).ok_or(unasked)?.answer.send(Ok(Err(error))))
            }
            Reply::Progress(progress) => {
                let latest = &waiters.get(&id).ok_or(unasked)?.progress;
                drop(latest.as_ref().map(|latest| latest.send(progress)))
            }
            Reply::Leaving if closed.is_some() => {
                return Err("said that it leaves, and stayed".into());
            }
            Reply::Leaving => {
                *closed = Some(Failure::Returned);
                waiters
                    .drain()
                    .for_each(|(_, waiter)| drop(waiter.answer.send(Err(Failure::Returned))));
            }
        }
        Ok(())
    }
}

struct Canceller<'a> {
    link: &'a Link,
    id: u64,
}

impl Drop for Canceller<'_> {
    fn drop(&mut self) {
        // The waiter stays until the worker answers, which shows that the work has stopped.
        let Pending { waiters, grace, .. } = &mut *self.link.pending.lock();
        if let Some(waiter) = waiters.get_mut(&self.id) {
            waiter.due = waiter.due.min(Instant::now() + *grace);
            let _ = self.link.outgoing.try_send((self.id, Request::Cancel.into()));
        }
    }
}
