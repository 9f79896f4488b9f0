//! The front speaks MCP and enforces policy. It has only the descriptors that the supervisor hands
//! it, and trusts neither its clients nor its workers.

mod admission;
mod answer;
pub mod arguments;
mod calls;
mod catalogue;
mod commands;
mod denials;
mod disclosure;
mod dispatch;
mod gate;
mod http;
mod journal;
pub mod jsonrpc;
mod lines;
mod link;
mod listeners;
mod mcp;
mod metrics;
mod offers;
mod own_tools;
mod resources;
mod source;
mod status;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bulkhead_ipc::{Channel, Confinement};
use bulkhead_sandbox::{Rights, Sandbox};
use nix::sys::signal::{SigSet, Signal};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use self::catalogue::Catalogue;
use self::source::Source;
pub use self::status::processes_in;
use crate::audit::{Audit, LogFiles};
use crate::config::SourceSettings;
use crate::control::{FromFront, Settings, SourceId, ToFront};
use crate::policy::Caller;

/// How long a new configuration waits for a worker to describe itself. One that takes longer has
/// its tools added when it does.
const DESCRIPTION_TIME: Duration = Duration::from_secs(10);

/// With more, requests pass through rmcp's tasks in one wave, and the workers wait for all of it.
const EVENTS_AT_ONCE: usize = 2;

pub struct Front {
    supervisor: Arc<Channel>,
    confinement: Confinement,
    sources: Mutex<HashMap<SourceId, Arc<Source>>>,
    current: watch::Sender<Arc<Current>>,
    audit: Audit,
    denials: denials::Denials,
    plans: Mutex<gate::Plans>,
    metrics: metrics::Metrics,
    journal: journal::Journal,
    in_flight: admission::InFlight,
    connections: admission::Connections,
    /// Starts at random, so that ids differ from one front to the next.
    last_request_id: AtomicU64,
    /// Fires when no more requests are to be read.
    draining: CancellationToken,
    /// What has to end before the process does.
    work: TaskTracker,
}

/// The configuration in force, with the tools that follow from it. Replaced whole.
#[derive(Default)]
pub struct Current {
    settings: Settings,
    sources: Vec<Arc<Source>>,
    catalogue: Catalogue,
    rates: Arc<admission::Rates>,
    tls: Option<tokio_rustls::TlsAcceptor>,
}

impl Current {
    fn sources_of<'a>(&'a self, caller: &'a Caller<'_>) -> impl Iterator<Item = &'a Arc<Source>> {
        self.sources.iter().filter(|source| caller.sees_source(&source.settings.name))
    }
}

pub fn run() -> Result<()> {
    let supervisor = Channel::inherited().context("the front is started by `bulkhead serve`")?;
    let (ToFront::Start { endpoints, allow_no_landlock, log_level }, fds) = supervisor.receive()?
    else {
        bail!("the supervisor did not begin with Start");
    };
    crate::log::start_relayed(log_level.parse()?);
    // These are often sent to the whole group, and the supervisor decides what they mean.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGHUP, Signal::SIGTERM]).thread_block()?;
    let (endpoints, usage) = listeners::Endpoints::new(endpoints.into_iter().zip(fds))?;
    bulkhead_sandbox::schedule_in_batches();
    let confinement = Sandbox::new(allow_no_landlock).enter(&Rights::front())?;

    let front = Arc::new(Front {
        supervisor: Arc::new(supervisor),
        confinement,
        sources: Mutex::default(),
        current: watch::Sender::default(),
        audit: Audit::start(),
        denials: denials::Denials::default(),
        plans: Mutex::default(),
        metrics: metrics::Metrics::new()?,
        journal: journal::Journal::start(usage),
        in_flight: admission::InFlight::default(),
        connections: admission::Connections::default(),
        last_request_id: getrandom::u64()?.into(),
        draining: CancellationToken::new(),
        work: TaskTracker::new(),
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_io_events_per_tick(EVENTS_AT_ONCE)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(front.serve(endpoints));
    runtime.shutdown_background();
    outcome
}

impl Front {
    fn current(&self) -> Arc<Current> {
        self.current.borrow().clone()
    }

    fn next_request_id(&self) -> String {
        format!("{:016x}", self.last_request_id.fetch_add(1, Ordering::Relaxed))
    }

    /// Charges one request to a caller. It is in flight for as long as the result is kept.
    fn admit(
        &self,
        current: &Current,
        account: &String,
    ) -> Result<admission::Flight, bulkhead_ipc::Error> {
        let admitted = current.rates.charge_caller(account).and_then(|()| {
            self.in_flight.begin(account, current.settings.limits.max_calls_per_caller)
        });
        admitted.inspect_err(|_| self.metrics.count_denial("limit"))
    }

    fn tell_supervisor(&self, message: &FromFront) {
        // If the supervisor has died, the kernel is about to kill this process.
        let _ = self.supervisor.send(message, &[]);
    }

    async fn serve(self: Arc<Self>, endpoints: listeners::Endpoints) -> Result<()> {
        let mut configured = self.current.subscribe();
        tokio::spawn(self.clone().obey(self.orders()));
        tokio::select! {
            _ = configured.changed() => {}
            () = self.draining.cancelled() => return Ok(()),
        }
        endpoints.serve(&self)?;
        self.draining.cancelled().await;
        self.work.close();
        self.work.wait().await;
        self.denials.flush(&self.audit);
        self.audit.settle().await;
        self.journal.finish();
        Ok(())
    }

    fn orders(&self) -> mpsc::Receiver<(ToFront, Vec<OwnedFd>)> {
        let (sender, orders) = mpsc::channel(1);
        let supervisor = self.supervisor.clone();
        std::thread::spawn(move || {
            while supervisor.receive().is_ok_and(|order| sender.blocking_send(order).is_ok()) {}
        });
        orders
    }

    async fn obey(self: Arc<Self>, mut orders: mpsc::Receiver<(ToFront, Vec<OwnedFd>)>) {
        while let Some((order, mut fds)) = orders.recv().await {
            let first = (!fds.is_empty()).then(|| fds.remove(0));
            match (order, first) {
                (ToFront::Audit(Err(why)), _) => self.audit.use_files(Err(why)),
                (ToFront::Audit(Ok(())), Some(log)) => {
                    let history = fds.into_iter().map(Into::into).collect();
                    self.audit.use_files(Ok(LogFiles { log: log.into(), history }));
                }
                (ToFront::Configure(settings), _) => {
                    drop(tokio::spawn(self.clone().configure(*settings)))
                }
                (ToFront::Link { id, settings, role, start }, Some(socket)) => {
                    tokio::spawn(self.source(id, settings).attach(
                        self.clone(),
                        socket,
                        role,
                        start,
                    ));
                }
                (ToFront::Down { id, settings, why }, _) => {
                    self.source(id, settings).note_down(why)
                }
                (ToFront::Ping, _) => self.tell_supervisor(&FromFront::Pong),
                (ToFront::Drain, _) => self.draining.cancel(),
                (ToFront::Start { .. } | ToFront::Link { .. } | ToFront::Audit(_), _) => {
                    warn!("ignoring a faulty order")
                }
            }
        }
        self.draining.cancel();
    }

    fn source(&self, id: SourceId, settings: SourceSettings) -> Arc<Source> {
        self.sources.lock().entry(id).or_insert_with(|| Arc::new(Source::new(id, settings))).clone()
    }

    async fn configure(self: Arc<Self>, settings: Settings) {
        let sources =
            settings.sources.iter().map(|(id, settings)| self.source(*id, settings.clone()));
        let sources: Vec<_> = sources.collect();
        let described =
            futures_util::future::join_all(sources.iter().map(|source| source.described()));
        let _ = tokio::time::timeout(DESCRIPTION_TIME, described).await;
        let verdict =
            self.install(settings, sources).map_or_else(FromFront::Refused, |()| FromFront::Ready);
        let current = self.current();
        let unused = self
            .sources
            .lock()
            .extract_if(|id, _| current.sources.iter().all(|source| source.id != *id))
            .collect::<Vec<_>>();
        unused.iter().for_each(|(_, source)| source.retired.cancel());
        current.sources.iter().for_each(|source| source.offer_refused_tools(&self));
        self.tell_supervisor(&verdict);
    }

    fn install(&self, settings: Settings, sources: Vec<Arc<Source>>) -> Result<(), String> {
        let catalogue = Catalogue::new(&sources)?;
        let (tls, earlier) =
            (settings.http.tls.as_ref().map(http::tls::acceptor).transpose()?, self.current());
        // A reload is no way to a fresh allowance.
        let rates = if earlier.settings.limits == settings.limits {
            earlier.rates.clone()
        } else {
            Arc::new(admission::Rates::new(&settings.limits))
        };
        self.current.send_replace(Arc::new(Current { settings, sources, catalogue, rates, tls }));
        Ok(())
    }

    /// Takes up a source's new description.
    fn refresh(&self, id: SourceId) -> Result<(), String> {
        let current = self.current();
        if current.sources.iter().all(|source| source.id != id) {
            return Ok(());
        }
        self.install(current.settings.clone(), current.sources.clone())
    }
}
