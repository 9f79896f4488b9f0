//! Answers the front's requests, each in its own task, until the link closes.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{
    Code, Description, Error, LEAVING_STATUS, Reply, Request, Risk, WorkerRole, commit_within_cap,
    frame, within_cap,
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

/// What a worker's own settings allow on one link.
#[derive(Clone, Copy)]
pub struct Terms {
    pub role: WorkerRole,
    pub max_risk: Risk,
    /// The front has a worker killed whose reply is far above this.
    pub max_result_bytes: usize,
}

pub async fn serve<W: Worker>(
    worker: Arc<W>,
    description: Description,
    terms: Terms,
    link: std::os::unix::net::UnixStream,
) -> io::Result<()> {
    link.set_nonblocking(true)?;
    let (input, mut output) = UnixStream::from_std(link)?.into_split();
    let mut requests = frame::Reader::new(input, frame::MAX_BODY_BYTES);
    let (replies, outgoing) = mpsc::channel(MAX_RUNNING);
    // The link stays open after the last frame, so that its end follows the exit status.
    let writer =
        tokio::spawn(async { frame::write_all(outgoing, &mut output).await.map(|()| output) });

    let mut must_leave = pin!(worker.must_leave());
    let mut server = Server {
        worker: worker.clone(),
        replies: replies.clone(),
        description,
        terms,
        tasks: JoinSet::new(),
        running: HashMap::new(),
    };
    let outcome = loop {
        let answer = tokio::select! {
            biased;
            Some(ended) = server.tasks.join_next_with_id() => server.finish(ended),
            () = &mut must_leave => {
                let _ = replies.send((0, Reply::Leaving)).await;
                let _link = tokio::time::timeout(PARTING_TIME, writer).await;
                std::process::exit(LEAVING_STATUS.into());
            }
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
    terms: Terms,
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
        let cap = request.reply_cap(self.terms.max_result_bytes);
        match request {
            Request::Ping => Some(Ok(String::new())),
            Request::Limit(risk) => {
                self.terms.max_risk = self.terms.max_risk.min(risk);
                None
            }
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
            Request::Probe { timeout_ms } => self.spawn(id, cap, timeout_ms, |stop| async move {
                worker.probe(stop).await.map(|()| String::new())
            }),
            Request::Call(call) => {
                self.spawn(
                    id,
                    cap,
                    call.timeout_ms,
                    |stop| async move { worker.call(call, stop).await },
                )
            }
            Request::Preview(dry_run) => {
                self.spawn(id, cap, dry_run.call.timeout_ms, |stop| async move {
                    serde_json::to_string(&worker.preview(dry_run, stop).await?)
                        .map_err(Error::internal)
                })
            }
            Request::Commit(mut commit) => {
                commit.max_risk = commit.max_risk.min(self.terms.max_risk);
                self.spawn(id, cap, commit.call.timeout_ms, |stop| async move {
                    commit_within_cap(worker.commit(commit, stop).await, cap)
                })
            }
        }
    }

    /// Holds the front to this source's own settings, in case it has been subverted.
    fn admit(&self, request: &Request) -> Result<(), Error> {
        let Terms { role, max_risk, .. } = self.terms;
        let (call, is_for_role, risks) = match request {
            Request::Call(call) => (call, role != WorkerRole::Committer, Risk::Read..=Risk::Read),
            Request::Preview(dry_run) => {
                (&dry_run.call, role != WorkerRole::Committer, Risk::Write..=max_risk)
            }
            Request::Commit(commit) => (
                &commit.call,
                role != WorkerRole::Reader,
                Risk::Act..=max_risk.min(commit.max_risk),
            ),
            Request::Describe
            | Request::Probe { .. }
            | Request::Cancel
            | Request::Ping
            | Request::Limit(_) => return Ok(()),
        };
        self.description.why_no_tools.clone().map_or(Ok(()), Err)?;
        match self.description.tools.iter().find(|tool| tool.name == call.tool) {
            Some(tool) if is_for_role && risks.contains(&tool.risk) => Ok(()),
            _ => Err(Error::denied(
                format!("the worker's own settings do not allow {}", call.tool),
                "Ask the administrator about `writes` and `dangerous` for this source.",
            )),
        }
    }

    fn spawn<F>(
        &mut self,
        id: u64,
        cap: usize,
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
        let work = work(stop.clone());
        let task = self.tasks.spawn(async move { within_cap(work.await, cap) });
        self.running.insert(task.id(), (id, stop));
        None
    }

    fn finish(&mut self, ended: Result<(Id, Outcome), JoinError>) -> Option<(u64, Outcome)> {
        let (task, outcome) =
            ended.unwrap_or_else(|panic| (panic.id(), Err(Error::internal("the call panicked"))));
        self.running.remove(&task).map(|(id, _)| (id, outcome))
    }
}
