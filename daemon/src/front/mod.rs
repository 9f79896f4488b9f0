//! The front speaks MCP and enforces policy. It has only the descriptors that the supervisor hands
//! it, and trusts neither its clients nor its workers.

mod arguments;
mod calls;
mod catalogue;
mod http;
mod jsonrpc;
mod lines;
mod link;
mod listeners;
mod mcp;
mod source;
mod status;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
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
use crate::config::SourceSettings;
use crate::control::{FromFront, Settings, SourceId, ToFront};

/// How long a new configuration waits for a worker to describe itself. One that takes longer has
/// its tools added when it does.
const DESCRIPTION_TIME: Duration = Duration::from_secs(10);

pub struct Front {
    supervisor: Arc<Channel>,
    confinement: Confinement,
    sources: Mutex<HashMap<SourceId, Arc<Source>>>,
    current: watch::Sender<Arc<Current>>,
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
}

pub fn run() -> Result<()> {
    let supervisor = Channel::inherited().context("the front is started by `bulkhead serve`")?;
    let (ToFront::Start { endpoints, allow_no_landlock, log_level }, fds) = supervisor.receive()?
    else {
        bail!("the supervisor did not begin with Start");
    };
    crate::log::start(log_level.parse()?);
    // A terminal sends these to the whole group, and the supervisor decides what they mean.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    let endpoints = listeners::Endpoints::new(endpoints.into_iter().zip(fds))?;
    let confinement = Sandbox::new(allow_no_landlock).enter(&Rights::front())?;

    let front = Arc::new(Front {
        supervisor: Arc::new(supervisor),
        confinement,
        sources: Mutex::default(),
        current: watch::Sender::default(),
        draining: CancellationToken::new(),
        work: TaskTracker::new(),
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(front.serve(endpoints));
    runtime.shutdown_background();
    outcome
}

impl Front {
    fn current(&self) -> Arc<Current> {
        self.current.borrow().clone()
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
            match (order, fds.pop()) {
                (ToFront::Configure(settings), _) => {
                    drop(tokio::spawn(self.clone().configure(*settings)))
                }
                (ToFront::Link { id, settings, start }, Some(socket)) => {
                    tokio::spawn(self.source(id, settings).attach(self.clone(), socket, start));
                }
                (ToFront::Drain, _) => self.draining.cancel(),
                (ToFront::Start { .. } | ToFront::Link { .. }, _) => {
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
        self.tell_supervisor(&match self.install(settings, sources) {
            Ok(()) => FromFront::Ready,
            Err(why) => FromFront::Refused(why),
        });
    }

    fn install(&self, settings: Settings, sources: Vec<Arc<Source>>) -> Result<(), String> {
        let catalogue = Catalogue::new(&sources)?;
        self.current.send_replace(Arc::new(Current { settings, sources, catalogue }));
        Ok(())
    }

    /// Takes up a source's new description. If it is unfit, the old tools stay.
    fn refresh(&self, id: SourceId) {
        let current = self.current();
        if current.sources.iter().any(|source| source.id == id)
            && let Err(why) = self.install(current.settings.clone(), current.sources.clone())
        {
            warn!("keeping the tools as they were: {}", crate::text::printable(&why));
        }
    }
}
