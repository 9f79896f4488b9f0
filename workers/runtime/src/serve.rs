//! Answers the front's requests, each in its own task, until the link closes.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{
    Code, Description, Error, Reply, Request, Risk, commit_within_cap, frame, within_cap,
};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::{Id, JoinError, JoinSet};

use crate::{Stop, Worker};

/// How long stopped calls get to clean up once the front has gone.
const PARTING_TIME: Duration = Duration::from_secs(1);

/// The front sends fewer at once, unless it has been subverted.
const MAX_RUNNING: usize = 1024;

const LONGEST_CALL: Duration = Duration::from_secs(86_400);

type Outcome = Result<String, Error>;

pub async fn serve<W: Worker>(
    worker: Arc<W>,
    description: Description,
    max_risk: Risk,
    max_result_bytes: usize,
    link: std::os::unix::net::UnixStream,
) -> io::Result<()> {
    link.set_nonblocking(true)?;
    let (input, output) = UnixStream::from_std(link)?.into_split();
    let mut requests = frame::Reader::new(input, frame::MAX_BODY_BYTES);
    let (replies, outgoing) = mpsc::channel(MAX_RUNNING);
    tokio::spawn(frame::write_all(outgoing, output));

    let mut server = Server {
        worker,
        replies: replies.clone(),
        description,
        max_risk,
        max_result_bytes,
        tasks: JoinSet::new(),
        running: HashMap::new(),
    };
    let outcome = loop {
        let answer = tokio::select! {
            biased;
            Some(ended) = server.tasks.join_next_with_id() => server.finish(ended),
            request = requests.next() => match request {
                Ok(Some((id, request))) => server.begin(id, request).map(|outcome| (id, outcome)),
                Err(cause) if cause.kind() != io::ErrorKind::ConnectionReset => break Err(cause),
                Ok(None) | Err(_) => break Ok(()),
            },
        };
        if let Some((id, outcome)) = answer
            && replies.send((id, outcome.map_or_else(Reply::Error, Reply::Result))).await.is_err()
        {
            break Ok(());
        }
    };
    server.running.values().for_each(|(_, stop)| stop.cancel());
    let parting = async { while server.tasks.join_next().await.is_some() {} };
    let _ = tokio::time::timeout(PARTING_TIME, parting).await;
    let stop = Stop::after(PARTING_TIME);
    let _ = stop.limit(server.worker.close(stop.clone())).await;
    outcome
}

struct Server<W> {
    worker: Arc<W>,
    description: Description,
    max_risk: Risk,
    /// The front has a worker killed whose reply is far above this.
    max_result_bytes: usize,
    replies: mpsc::Sender<(u64, Reply)>,
    tasks: JoinSet<Outcome>,
    /// Each task's request id, and the means to stop it.
    running: HashMap<Id, (u64, Stop)>,
}

impl<W: Worker> Server<W> {
    /// Returns the answer, if there is one at once.
    fn begin(&mut self, id: u64, request: Request) -> Option<Outcome> {
        let worker = self.worker.clone();
        if let Err(refusal) = self.admit(&request) {
            return Some(Err(refusal));
        }
        match request {
            Request::Ping => Some(Ok(String::new())),
            Request::Describe => {
                if W::TOOLS_MAY_CHANGE {
                    self.description =
                        crate::describe(&*worker, self.description.confinement.clone());
                }
                Some(serde_json::to_string(&self.description).map_err(Error::internal))
            }
            Request::Cancel => {
                let wanted = self.running.values().filter(|(request, _)| *request == id);
                wanted.for_each(|(_, stop)| stop.cancel());
                None
            }
            Request::Probe { timeout_ms } => self.spawn(id, timeout_ms, |stop| async move {
                worker.probe(stop).await.map(|()| String::new())
            }),
            Request::Call(call) => {
                self.spawn(id, call.timeout_ms, |stop| async move { worker.call(call, stop).await })
            }
            Request::Preview(call) => self.spawn(id, call.timeout_ms, |stop| async move {
                serde_json::to_string(&worker.preview(call, stop).await?).map_err(Error::internal)
            }),
            Request::Commit(mut commit) => {
                commit.max_risk = commit.max_risk.min(self.max_risk);
                let cap = self.max_result_bytes;
                self.spawn(id, commit.call.timeout_ms, |stop| async move {
                    commit_within_cap(worker.commit(commit, stop).await, cap)
                })
            }
        }
    }

    /// Holds the front to this source's own settings, in case it has been subverted.
    fn admit(&self, request: &Request) -> Result<(), Error> {
        let (call, allowed) = match request {
            Request::Call(call) => (call, Risk::Read),
            Request::Preview(call) => (call, self.max_risk),
            Request::Commit(commit) => (&commit.call, commit.max_risk.min(self.max_risk)),
            _ => return Ok(()),
        };
        self.description.why_no_tools.clone().map_or(Ok(()), Err)?;
        match self.description.tools.iter().find(|tool| tool.name == call.tool) {
            Some(tool) if tool.risk <= allowed => Ok(()),
            _ => Err(Error::denied(
                format!("the worker's own settings do not allow {}", call.tool),
                "Ask the administrator about `writes` and `dangerous` for this source.",
            )),
        }
    }

    fn spawn<F>(
        &mut self,
        id: u64,
        timeout_ms: u64,
        work: impl FnOnce(Stop) -> F,
    ) -> Option<Outcome>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        if self.running.len() >= MAX_RUNNING {
            return Some(Err(Error::new(Code::Busy, "the worker is full", "Try again shortly.")));
        }
        let stop = Stop::for_request(
            Duration::from_millis(timeout_ms).min(LONGEST_CALL),
            id,
            self.replies.clone(),
        );
        let task = self.tasks.spawn(work(stop.clone()));
        self.running.insert(task.id(), (id, stop));
        None
    }

    fn finish(&mut self, ended: Result<(Id, Outcome), JoinError>) -> Option<(u64, Outcome)> {
        let (task, outcome) =
            ended.unwrap_or_else(|panic| (panic.id(), Err(Error::internal("the call panicked"))));
        self.running.remove(&task).map(|(id, _)| (id, within_cap(outcome, self.max_result_bytes)))
    }
}
