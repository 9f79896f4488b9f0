//! One source, across the lives of its workers.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bulkhead_ipc::{Confinement, Description, Error, Request, WorkerRole, clipped, within_cap};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::Front;
use super::link::{Failure, Interest, Link, Outcome};
use crate::config::SourceSettings;
use crate::control::{FromFront, SourceId};
use crate::text::printable;

const MAX_DESCRIPTION_BYTES: usize = 4 << 20;
/// Once parsed, a value takes up to a hundred times its bytes.
const MAX_DESCRIPTION_VALUES: usize = 500_000;
/// How long a call waits for a worker that is being restarted.
const RESTART_TIME: Duration = Duration::from_secs(1);
const DESCRIPTION_TIME: Duration = Duration::from_secs(60);
const LOOK_FOR_CHANGES: Duration = Duration::from_secs(1);
const PROBE_TIME: Duration = Duration::from_secs(2);
const PROBE_LIFE: Duration = Duration::from_secs(2);

pub struct Source {
    pub id: SourceId,
    pub settings: SourceSettings,
    state: watch::Sender<State>,
    /// Fires when no configuration has it any more.
    pub retired: CancellationToken,
    /// How many workers' links are being served.
    attached: AtomicUsize,
    last_probe: tokio::sync::Mutex<Option<(Instant, Option<String>)>>,
}

#[derive(Default)]
struct State {
    /// The source's only worker, or its reader.
    main: Worker,
    committer: Worker,
    /// Whether commits go to a worker of their own.
    has_committer: bool,
    committers_confinement: Option<Confinement>,
    /// The latest, which outlives its worker so that the tools stay listed.
    description: Option<Arc<Description>>,
    /// One whose tools were unfit for the configuration of its time.
    refused: Option<Arc<Description>>,
    why_down: Option<String>,
}

#[derive(Default)]
struct Worker {
    link: Option<Arc<Link>>,
    start: u64,
}

impl State {
    fn worker(&mut self, role: WorkerRole) -> &mut Worker {
        if role == WorkerRole::Committer { &mut self.committer } else { &mut self.main }
    }

    fn link_for(&self, request: &Request) -> Option<&Arc<Link>> {
        match request {
            Request::Commit(_) if self.has_committer => self.committer.link.as_ref(),
            _ => self.main.link.as_ref(),
        }
    }
}

impl Source {
    pub fn new(id: SourceId, settings: SourceSettings) -> Self {
        Self {
            id,
            settings,
            state: watch::Sender::default(),
            retired: CancellationToken::new(),
            attached: AtomicUsize::new(0),
            last_probe: Default::default(),
        }
    }

    pub fn description(&self) -> Option<Arc<Description>> {
        self.state.borrow().description.clone()
    }

    pub async fn described(&self) {
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| state.description.is_some() || state.why_down.is_some())
            .await;
    }

    pub fn restarts(&self) -> u64 {
        let State { main, committer, .. } = &*self.state.borrow();
        main.start.saturating_sub(1) + committer.start.saturating_sub(1)
    }

    pub fn committers_confinement(&self) -> Option<Confinement> {
        self.state.borrow().committers_confinement.clone()
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.settings.timeout_ms)
    }

    /// Sends a request to its worker, waiting a moment for one if need be, and to that one's
    /// successor if it is returned.
    pub async fn ask(
        &self,
        request: Request,
        timeout: Duration,
        interest: Interest,
    ) -> Result<Outcome, Failure> {
        let (deadline, mut request) = (Instant::now() + timeout, Arc::new(request));
        let link = self.state.borrow().link_for(&request).cloned();
        let mut link = match link {
            Some(link) => link,
            None => self.next_link(&request, None, RESTART_TIME).await?,
        };
        let mut left = timeout;
        loop {
            match link.ask(request.clone(), left, interest.clone()).await {
                Err(Failure::Returned) => {}
                reply => return reply,
            }
            let patience = deadline.saturating_duration_since(Instant::now());
            link = self.next_link(&request, Some(&link), patience).await?;
            left = deadline.saturating_duration_since(Instant::now());
            Arc::make_mut(&mut request).shorten_timeout(left);
        }
    }

    async fn next_link(
        &self,
        request: &Request,
        last: Option<&Arc<Link>>,
        patience: Duration,
    ) -> Result<Arc<Link>, Failure> {
        let is_new = |link: &Arc<Link>| last.is_none_or(|last| !Arc::ptr_eq(last, link));
        let mut states = self.state.subscribe();
        let linked = states.wait_for(|state| state.link_for(request).is_some_and(is_new));
        let state = tokio::time::timeout(patience, linked).await.ok().and_then(Result::ok);
        state.and_then(|state| state.link_for(request).cloned()).ok_or(Failure::Closed)
    }

    /// For a request that changes nothing, so that a lost one is simply a failed one.
    pub async fn read(
        &self,
        request: Request,
        timeout: Duration,
        interest: Interest,
    ) -> Result<String, Error> {
        let cap = request.reply_cap(self.settings.bounds.max_result_bytes);
        let reply = self.ask(request, timeout, interest).await;
        within_cap(reply.map_err(|failure| self.explain(failure))?, cap)
    }

    pub fn explain(&self, failure: Failure) -> Error {
        let mut error = failure.to_error(&self.settings.name);
        if let Some(why) =
            self.state.borrow().why_down.as_ref().filter(|_| failure == Failure::Closed)
        {
            error.message = format!("{}: {why}", error.message);
        }
        error
    }

    pub fn note_down(&self, why: String) {
        self.state.send_modify(|state| state.why_down = Some(why));
    }

    pub async fn probe(&self) -> Result<(), Error> {
        let timeout_ms = PROBE_TIME.as_millis() as u64;
        self.read(Request::Probe { timeout_ms }, PROBE_TIME, Interest::default()).await.map(drop)
    }

    /// From a probe that is shared by all who ask, so that strangers cannot load the source.
    pub async fn recent_problem(&self) -> Option<String> {
        let mut last = self.last_probe.lock().await;
        if last.as_ref().is_none_or(|(when, _)| when.elapsed() > PROBE_LIFE) {
            let problem = self.probe().await.err().map(|error| error.to_string());
            *last = Some((Instant::now(), problem));
        }
        last.as_ref()?.1.clone()
    }

    /// Serves through a new worker's socket until that worker ends.
    pub async fn attach(
        self: Arc<Self>,
        front: Arc<Front>,
        socket: OwnedFd,
        role: WorkerRole,
        start: u64,
    ) {
        let (link, to_write) = Link::new();
        let link = Arc::new(link);
        let cap = self.settings.bounds.max_result_bytes + MAX_DESCRIPTION_BYTES;
        let carrying = async {
            let socket = std::os::unix::net::UnixStream::from(socket);
            let socket = socket.set_nonblocking(true).and_then(|()| socket.try_into());
            link.run(socket.map_err(|cause| format!("cannot be reached: {cause}"))?, to_write, cap)
                .await
        };
        let greeting = async {
            self.greet(&front, &link, role, start).await?;
            std::future::pending().await
        };
        self.attached.fetch_add(1, Ordering::Relaxed);
        let ending = tokio::select! {
            biased;
            ending = carrying => Some(ending),
            ending = greeting => Some(ending),
            () = self.last_call_has_ended() => None,
        };
        self.attached.fetch_sub(1, Ordering::Relaxed);
        self.state.send_if_modified(|state| {
            state.worker(role).link.take_if(|known| Arc::ptr_eq(known, &link)).is_some()
        });
        // Closing the link lets the worker of a retired source leave in good order.
        let Some(ending) = ending else { return };
        if role != WorkerRole::Committer && self.description().is_none() {
            self.note_down("it ended before it had described itself".to_owned());
        }
        if let Err(fault) = ending {
            warn!(source = self.settings.name, "the worker {}", printable(&clipped(&fault, 500)));
        }
        front.tell_supervisor(&FromFront::Restart { id: self.id, role, start });
    }

    async fn last_call_has_ended(self: &Arc<Self>) {
        self.retired.cancelled().await;
        // Each worker's task holds the source too.
        while Arc::strong_count(self) > self.attached.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn greet(
        self: &Arc<Self>,
        front: &Front,
        link: &Arc<Link>,
        role: WorkerRole,
        start: u64,
    ) -> Result<(), String> {
        let mut known = description_in(ask_description(link).await)?;
        let description = parse_description(&known)?;
        let may_change = description.may_change;
        link.allow_stalls(Duration::from_secs(description.longest_stall_seconds.into()));
        self.state.send_modify(|state| {
            *state.worker(role) = Worker { link: Some(link.clone()), start };
            state.has_committer = role != WorkerRole::Sole;
            match role {
                WorkerRole::Sole | WorkerRole::Reader => state.why_down = None,
                WorkerRole::Committer => {
                    state.committers_confinement = Some(description.confinement.clone())
                }
            }
        });
        if role == WorkerRole::Committer {
            return Ok(());
        }
        self.adopt(description, front);

        let source = self.clone();
        front.work.spawn(async move {
            if let Err(error) = source.probe().await {
                warn!(source = source.settings.name, "{}", printable(&error.to_string()));
            }
        });
        if !may_change {
            return Ok(());
        }
        loop {
            tokio::time::sleep(LOOK_FOR_CHANGES).await;
            let text = match ask_description(link).await {
                Err(Failure::Full) => continue,
                reply => description_in(reply)?,
            };
            if text != known {
                let description = parse_description(&text)?;
                known = text;
                self.adopt(description, front);
            }
        }
    }

    /// Tools that are unfit are not kept, or they would make every later reload fail.
    fn adopt(&self, mut description: Arc<Description>, front: &Front) {
        let earlier = self.description();
        if let Some(earlier) = earlier.as_ref().filter(|_| description.why_no_tools.is_some()) {
            Arc::make_mut(&mut description).tools.clone_from(&earlier.tools);
        }
        self.state.send_modify(|state| {
            (state.description, state.refused) = (Some(description.clone()), None)
        });
        if let Err(why) = front.refresh(self.id) {
            let why = printable(&clipped(&why, 500));
            warn!(source = self.settings.name, "keeping the tools as they were: {why}");
            let kept = Description {
                tools: earlier.map(|earlier| earlier.tools.clone()).unwrap_or_default(),
                problems: vec![format!("its latest tools: {why}")],
                ..Description::clone(&description)
            };
            self.state.send_modify(|state| {
                (state.description, state.refused) = (Some(kept.into()), Some(description))
            });
        }
    }

    /// After a reload, which may have made room for them.
    pub fn offer_refused_tools(&self, front: &Front) {
        let refused = self.state.borrow().refused.clone();
        refused.into_iter().for_each(|description| self.adopt(description, front));
    }
}

async fn ask_description(link: &Link) -> Result<Outcome, Failure> {
    link.ask(Request::Describe.into(), DESCRIPTION_TIME, Interest::default()).await
}

fn description_in(reply: Result<Outcome, Failure>) -> Result<String, String> {
    match reply {
        Ok(Ok(text)) => Ok(text),
        Ok(Err(error)) => Err(format!("did not describe itself: {}", error.message)),
        Err(failure) => Err(format!("did not describe itself: {failure:?}")),
    }
}

fn parse_description(text: &str) -> Result<Arc<Description>, String> {
    let values = text.matches([',', '[', '{']).count();
    if text.len() > MAX_DESCRIPTION_BYTES || values > MAX_DESCRIPTION_VALUES {
        return Err("has too many tools: their description is too large".to_owned());
    }
    serde_json::from_str(text).map_err(|cause| format!("gave a faulty description: {cause}"))
}
