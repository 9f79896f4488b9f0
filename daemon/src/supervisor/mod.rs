//! The supervisor holds the configuration, the secrets and the listeners, and keeps the front and
//! the workers running. It never reads a byte from a client or an upstream.

mod broker;
mod children;
mod endpoints;
mod front_process;
mod inputs;
mod keeper;
mod setting;
mod systemd;

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{error, info, warn};

use self::children::Backoff;
pub use self::children::Programs;
use self::endpoints::Endpoints;
use self::front_process::FrontProcess;
use self::setting::Setting;
use self::systemd::Watchdog;
pub use self::systemd::verdict_file;
use crate::audit::LogFiles;
use crate::audit::files::Slot;
use crate::config::{Config, ConfigError};
use crate::control::{FromFront, ToFront};
use crate::text::printable;
use crate::usage;

const DRAIN_TIME: Duration = Duration::from_secs(30);

enum Event {
    Stop,
    Reload,
    Front(FromFront),
    FrontEnded(ExitStatus),
}

/// Serves until it is told to stop or standard input ends. `read` gives the configuration again for
/// each SIGHUP, and `on_ready` gets the HTTP address.
pub fn serve(
    config: Config,
    read: &dyn Fn() -> Result<Config>,
    is_trial: bool,
    on_ready: impl FnOnce(Option<SocketAddr>),
) -> Result<()> {
    // What our own parent left open must reach no child.
    close_fds::set_fds_cloexec(3, &[]);
    let programs = Programs::find()?;
    let (endpoints, usage_lines) = Endpoints::open(&config.listen, config.user.as_ref())?;
    bulkhead_sandbox::drop_privileges(config.user.as_ref())?;

    let (sender, events) = mpsc::channel();
    forward_signals(sender.clone())?;
    let usage = Arc::new(Mutex::new(config.usage.clone()));
    let settings = usage.clone();
    let usage_thread = std::thread::spawn(move || usage::store(usage_lines, &settings));
    let front = Arc::new(FrontProcess::new(sender));
    front.start(&programs, &endpoints, &config)?;
    let setting = Setting::start(config, None, &programs, &front)?;
    let mut supervisor = Supervisor {
        setting,
        candidate: None,
        awaits_front: true,
        reload_is_due: false,
        is_trial,
        audit: None,
        usage,
        programs,
        endpoints,
        front,
        events,
    };
    let outcome = supervisor.run(read, on_ready);
    let Supervisor { front, setting, candidate, endpoints, .. } = supervisor;
    setting.retire();
    front.kill();
    drop((setting, candidate, endpoints));
    let _ = usage_thread.join();
    outcome
}

fn forward_signals(events: Sender<Event>) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let event = |signal| if signal == SIGHUP { Event::Reload } else { Event::Stop };
    std::thread::spawn(move || signals.forever().try_for_each(|signal| events.send(event(signal))));
    Ok(())
}

struct Supervisor {
    setting: Setting,
    /// A new configuration that the front has not yet judged.
    candidate: Option<Setting>,
    /// Whether the front owes an answer to a configuration.
    awaits_front: bool,
    reload_is_due: bool,
    /// Whether this instance only answers `bulkhead check`, and so keeps no log.
    is_trial: bool,
    audit: Option<Slot>,
    usage: Arc<Mutex<usage::Settings>>,
    programs: Programs,
    endpoints: Endpoints,
    front: Arc<FrontProcess>,
    events: Receiver<Event>,
}

impl Supervisor {
    fn run(
        &mut self,
        read: &dyn Fn() -> Result<Config>,
        on_ready: impl FnOnce(Option<SocketAddr>),
    ) -> Result<()> {
        let (mut on_ready, mut backoff, mut watchdog) =
            (Some(on_ready), Backoff::new(), Watchdog::new());
        self.configure_new_front();
        loop {
            if self.reload_is_due && !self.awaits_front {
                self.begin_reload(read);
            }
            let event = match self.events.recv_timeout(watchdog.time_to_ping()) {
                Err(RecvTimeoutError::Timeout) => {
                    self.front.send(&ToFront::Ping, &[]);
                    watchdog.note_ping();
                    continue;
                }
                event => event?,
            };
            match event {
                Event::Stop => return self.drain(),
                Event::Reload => self.reload_is_due = true,
                Event::Front(FromFront::Pong) => watchdog.note_pong(),
                Event::Front(FromFront::Restart { id, role, start }) => self
                    .candidate
                    .iter()
                    .chain([&self.setting])
                    .for_each(|setting| setting.restart(id, role, start)),
                Event::Front(FromFront::Ready) if self.candidate.is_some() => {
                    self.end_reload(Ok(()))
                }
                Event::Front(FromFront::Refused(why)) if self.candidate.is_some() => {
                    self.end_reload(Err(anyhow!(why)))
                }
                Event::Front(FromFront::Refused(why)) => bail!(ConfigError(printable(&why))),
                Event::Front(FromFront::Ready) => {
                    self.awaits_front = false;
                    if let Some(on_ready) = on_ready.take() {
                        info!("{}", self.status());
                        systemd::ready(&self.status());
                        on_ready(self.endpoints.address);
                    }
                }
                Event::FrontEnded(status) if self.endpoints.is_stdio() && status.success() => {
                    return Ok(());
                }
                // A new front could not take up a session on stdio where the old one left it.
                Event::FrontEnded(status) if self.endpoints.is_stdio() || on_ready.is_some() => {
                    bail!("the front ended with {status}")
                }
                Event::FrontEnded(status) => {
                    warn!("the front ended with {status}; starting another");
                    self.reload_is_due |= self.candidate.take().is_some();
                    std::thread::sleep(backoff.next_pause());
                    self.front.start(&self.programs, &self.endpoints, &self.setting.config)?;
                    self.setting.relink_services();
                    self.configure_new_front();
                    watchdog = Watchdog::new();
                }
            }
        }
    }

    fn status(&self) -> String {
        let sources = self.setting.config.sources.len();
        format!(
            "serving {}, with {sources} source{}",
            self.endpoints.in_words(&self.setting.config.listen),
            if sources == 1 { "" } else { "s" }
        )
    }

    fn configure_new_front(&mut self) {
        self.reopen_logs();
        self.awaits_front = true;
        self.front.send(&self.setting.for_front(self.is_trial, self.endpoints.has_socket()), &[]);
    }

    fn reopen_logs(&mut self) {
        if self.is_trial {
            return;
        }
        crate::log::reopen(self.setting.config.log.file.as_deref());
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

    fn open_audit(&mut self) -> Result<LogFiles> {
        let path = self.setting.config.audit_path.as_ref().context("there is no folder for it")?;
        let slot = self.audit.take().map_or_else(|| Slot::claim(path), Ok);
        slot.and_then(|slot| self.audit.insert(slot).open())
            .with_context(|| path.display().to_string())
    }

    /// Logs are reopened first, so that rotation does not depend on the file being good.
    fn begin_reload(&mut self, read: &dyn Fn() -> Result<Config>) {
        self.reload_is_due = false;
        systemd::reloading();
        self.reopen_logs();
        let candidate = read().and_then(|config| {
            self.setting.config.refuse_what_needs_a_restart(&config)?;
            Setting::start(config, Some(&self.setting), &self.programs, &self.front)
        });
        match candidate {
            Ok(candidate) => {
                self.front
                    .send(&candidate.for_front(self.is_trial, self.endpoints.has_socket()), &[]);
                (self.candidate, self.awaits_front) = (Some(candidate), true);
            }
            Err(why) => self.end_reload(Err(why)),
        }
    }

    fn end_reload(&mut self, verdict: Result<()>) {
        self.awaits_front = false;
        let mut unused = self.candidate.take();
        let why_not = verdict.err().map(|why| printable(&format!("{why:#}")));
        if let Some(candidate) = unused.as_mut().filter(|_| why_not.is_none()) {
            std::mem::swap(candidate, &mut self.setting);
            if let Err(cause) = self.endpoints.set_socket_mode(&self.setting.config.listen) {
                warn!("cannot set the socket's mode: {cause}");
            }
            *self.usage.lock() = self.setting.config.usage.clone();
            crate::log::reopen(self.setting.config.log.file.as_deref());
        }
        unused.into_iter().for_each(Setting::retire_in_background);
        match &why_not {
            None => info!("reloaded; {}", self.status()),
            Some(why) => error!("not reloaded, so the old configuration stays: {why}"),
        }
        systemd::ready(&why_not.as_ref().map_or(self.status(), |why| {
            format!("{}; the last reload failed: {why}", self.status())
        }));
        systemd::leave_verdict(&why_not.unwrap_or_default());
    }

    fn drain(&self) -> Result<()> {
        systemd::stopping();
        self.front.send(&ToFront::Drain, &[]);
        let deadline = Instant::now() + DRAIN_TIME;
        loop {
            match self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Event::FrontEnded(_)) => return Ok(()),
                Ok(Event::Front(_) | Event::Reload) => {}
                Ok(Event::Stop) | Err(_) => {
                    warn!("stopping with calls still in flight");
                    return Ok(());
                }
            }
        }
    }
}
