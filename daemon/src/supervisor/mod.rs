//! The supervisor holds the configuration, the secrets and the listeners, and keeps the front and
//! the workers running. It never reads a byte from a client or an upstream.

mod broker;
mod children;
mod endpoints;
mod front_process;
mod keeper;

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{info, warn};

use self::children::Backoff;
pub use self::children::Programs;
use self::endpoints::Endpoints;
use self::front_process::FrontProcess;
use self::keeper::{Keeper, Place};
use crate::audit::LogFiles;
use crate::audit::files::Slot;
use crate::config::{Config, ConfigError};
use crate::control::{FromFront, Settings, ToFront};
use crate::text::printable;

const DRAIN_TIME: Duration = Duration::from_secs(30);
const WORKERS_PARTING_TIME: Duration = Duration::from_secs(2);

enum Event {
    Stop,
    Front(FromFront),
    FrontEnded(ExitStatus),
}

/// Serves until it is told to stop or standard input ends. `on_ready` gets the HTTP address.
pub fn serve(
    config: Config,
    is_trial: bool,
    on_ready: impl FnOnce(Option<SocketAddr>),
) -> Result<()> {
    // What our own parent left open must reach no child.
    close_fds::set_fds_cloexec(3, &[]);
    let programs = Programs::find()?;
    let endpoints = Endpoints::open(&config.listen, config.user.as_ref())?;
    bulkhead_sandbox::drop_privileges(config.user.as_ref())?;

    let (sender, events) = mpsc::channel();
    forward_signals(sender.clone())?;
    let mut supervisor = Supervisor {
        config,
        is_trial,
        audit: None,
        programs,
        endpoints,
        front: Arc::new(FrontProcess::new(sender)),
        keepers: Vec::new(),
        events,
    };
    let outcome = supervisor.start().and_then(|()| supervisor.run(on_ready));
    supervisor.stop_workers();
    outcome
}

fn forward_signals(events: Sender<Event>) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    std::thread::spawn(move || signals.forever().try_for_each(|_| events.send(Event::Stop)));
    Ok(())
}

struct Supervisor {
    config: Config,
    /// Whether this instance only answers `bulkhead check`, and so keeps no log.
    is_trial: bool,
    audit: Option<Slot>,
    programs: Programs,
    endpoints: Endpoints,
    front: Arc<FrontProcess>,
    keepers: Vec<Keeper>,
    events: Receiver<Event>,
}

impl Supervisor {
    fn start(&mut self) -> Result<()> {
        self.front.start(&self.programs, &self.endpoints, &self.config)?;
        let mut verdicts = Vec::new();
        for source in &self.config.sources {
            let explain = |fault| source.explain(fault, &self.config.document);
            let place = match &source.socket {
                Some(socket) => Place::Service(socket.clone()),
                None => {
                    Place::Program(self.programs.worker(&source.settings.kind).map_err(explain)?)
                }
            };
            let (keeper, verdict) = Keeper::start(source, place, &self.config, &self.front);
            self.keepers.push(keeper);
            verdicts.push((verdict, explain));
        }
        for (verdict, explain) in verdicts {
            verdict.wait()?.map_err(explain)?;
        }
        self.configure_front();
        Ok(())
    }

    fn open_audit(&mut self) -> Result<LogFiles> {
        let path = self.config.audit_path.as_ref().context("there is no folder for it")?;
        let slot = self.audit.take().map_or_else(|| Slot::claim(path), Ok);
        slot.and_then(|slot| self.audit.insert(slot).open())
            .with_context(|| path.display().to_string())
    }

    fn send_audit(&mut self) {
        match self.open_audit() {
            Ok(LogFiles { log, history }) => {
                self.front.send(
                    &ToFront::Audit(Ok(())),
                    &Vec::from_iter([&log].into_iter().chain(&history).map(AsFd::as_fd)),
                );
            }
            Err(cause) => {
                warn!("cannot open the audit log, so writes will be refused: {cause:#}");
                self.front.send(&ToFront::Audit(Err(cause.root_cause().to_string())), &[]);
            }
        }
    }

    fn configure_front(&mut self) {
        if !self.is_trial {
            self.send_audit();
        }
        let settings = Settings {
            is_trial: self.is_trial,
            has_socket: self.config.listen.socket.is_some(),
            http: self.config.listen.http.clone(),
            limits: self.config.limits.clone(),
            policy: self.config.policy.clone(),
            sources: self.keepers.iter().map(Keeper::for_front).collect(),
        };
        self.front.send(&ToFront::Configure(Box::new(settings)), &[]);
    }

    fn run(&mut self, on_ready: impl FnOnce(Option<SocketAddr>)) -> Result<()> {
        let mut on_ready = Some(on_ready);
        let mut backoff = Backoff::new();
        loop {
            match self.events.recv()? {
                Event::Stop => return self.drain(),
                Event::Front(FromFront::Ready) => {
                    if let Some(on_ready) = on_ready.take() {
                        info!("serving {}", self.endpoints.in_words(&self.config.listen));
                        on_ready(self.endpoints.address);
                    }
                }
                Event::Front(FromFront::Refused(why)) => bail!(ConfigError(printable(&why))),
                Event::Front(FromFront::Restart { id, start }) => {
                    self.keepers
                        .iter()
                        .filter(|keeper| keeper.id == id)
                        .for_each(|keeper| keeper.restart(Some(start)));
                }
                Event::FrontEnded(status) if self.config.listen.is_stdio() && status.success() => {
                    return Ok(());
                }
                // A new front could not take up a session on stdio where the old one left it.
                Event::FrontEnded(status)
                    if self.config.listen.is_stdio() || on_ready.is_some() =>
                {
                    bail!("the front ended with {status}");
                }
                Event::FrontEnded(status) => {
                    warn!("the front ended with {status}; starting another");
                    std::thread::sleep(backoff.next_pause());
                    self.front.start(&self.programs, &self.endpoints, &self.config)?;
                    self.keepers
                        .iter()
                        .filter(|keeper| keeper.is_service())
                        .for_each(|keeper| keeper.restart(None));
                    self.configure_front();
                }
            }
        }
    }

    fn drain(&self) -> Result<()> {
        self.front.send(&ToFront::Drain, &[]);
        let deadline = Instant::now() + DRAIN_TIME;
        loop {
            match self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Event::FrontEnded(_)) => return Ok(()),
                Ok(Event::Front(_)) => {}
                Ok(Event::Stop) | Err(_) => {
                    warn!("stopping with calls still in flight");
                    return Ok(());
                }
            }
        }
    }

    fn stop_workers(&mut self) {
        self.keepers.iter().for_each(Keeper::retire);
        self.front.kill();
        self.keepers
            .iter()
            .filter(|keeper| keeper.is_service())
            .for_each(|keeper| keeper.restart(None));
        let deadline = Instant::now() + WORKERS_PARTING_TIME;
        self.keepers.drain(..).for_each(|keeper| keeper.finish(deadline));
    }
}
