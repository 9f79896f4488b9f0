//! One thread per worker, which starts it, opens its files and starts it again.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use bulkhead_ipc::{
    Channel, LEAVING_STATUS, Rejection, Request, Risk, Setup, Verdict, WorkerRole, frame,
};
use bulkhead_sandbox::Peer;
use parking_lot::{Condvar, Mutex};
use tracing::warn;

use super::broker::Broker;
use super::children::{self, Backoff};
use super::front_process::FrontProcess;
use super::inputs::Inputs;
use crate::config::{Config, Source};
use crate::control::{SourceId, ToFront};

const FIRST_VERDICT_TIME: Duration = Duration::from_secs(10);

const PARTING_TIME: Duration = Duration::from_secs(2);

pub struct Keeper {
    pub id: SourceId,
    pub role: WorkerRole,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone)]
pub enum Place {
    Program(PathBuf),
    /// The socket of a root service.
    Service(PathBuf),
}

struct Shared {
    source: Source,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The running worker's number and channel.
    running: Option<(u64, Arc<Channel>)>,
    is_retired: bool,
    inputs: Option<Inputs>,
}

/// What the first worker said of its settings.
pub struct FirstVerdict {
    source: String,
    verdict: Receiver<io::Result<Verdict>>,
}

impl FirstVerdict {
    pub fn wait(self) -> Result<Result<(), Rejection>> {
        let context = || format!("the worker for {} did not start", self.source);
        match self
            .verdict
            .recv_timeout(FIRST_VERDICT_TIME)
            .with_context(context)?
            .with_context(context)?
        {
            Verdict::Confined { .. } => Ok(Ok(())),
            Verdict::Rejected(fault) => Ok(Err(fault)),
            Verdict::NotConfined(why) => bail!(why),
        }
    }
}

impl Keeper {
    pub fn start(
        id: SourceId,
        source: &Source,
        role: WorkerRole,
        place: Place,
        config: &Config,
        front: &Arc<FrontProcess>,
    ) -> (Self, FirstVerdict) {
        let shared = Arc::new(Shared {
            source: source.clone(),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let setup = Setup {
            settings: source.own_keys.clone(),
            folder: source.folder.clone(),
            folders_of_keys: source.folders_of_keys.clone(),
            path: source.path.clone(),
            bounds: source.settings.bounds,
            max_risk: source.settings.max_risk(),
            role,
            allow_no_landlock: config.allow_no_landlock,
        };
        let (first_verdict, verdict) = mpsc::channel();
        let duty = Duty {
            id,
            shared: shared.clone(),
            front: front.clone(),
            place,
            setup,
            first_verdict: Some(first_verdict),
        };
        let thread = Some(std::thread::spawn(move || duty.keep_running()));
        (
            Self { id, role, shared, thread },
            FirstVerdict { source: source.settings.name.clone(), verdict },
        )
    }

    pub fn source(&self) -> &Source {
        &self.shared.source
    }

    /// Whether a new worker for `source` would be no different.
    pub fn is_current_for(&self, source: &Source) -> bool {
        self.source() == source
            && !self.shared.state.lock().inputs.as_ref().is_some_and(Inputs::have_changed)
    }

    /// Ends the worker with this number, unless it has been replaced already, or with `None` any.
    pub fn restart(&self, start: Option<u64>) {
        if let Some((_, channel)) = self
            .shared
            .state
            .lock()
            .running
            .as_ref()
            .filter(|(n, _)| start.is_none_or(|start| *n == start))
        {
            channel.close();
        }
    }

    /// The running worker is the last. It exits when the front lets go of it.
    pub fn retire(&self) {
        self.shared.state.lock().is_retired = true;
        self.shared.changed.notify_all();
        if self.source().socket.is_some() {
            self.restart(None);
        }
    }

    /// For a worker that has had no call.
    pub fn abandon(self) {
        self.retire();
        self.restart(None);
    }

    pub fn await_last_calls(&self) {
        self.await_exit(Duration::from_millis(self.source().settings.timeout_ms) * 2);
    }

    fn await_exit(&self, time: Duration) {
        self.shared.changed.wait_while_for(
            &mut self.shared.state.lock(),
            |state| state.running.is_some(),
            time,
        );
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.retire();
        self.await_exit(PARTING_TIME);
        self.restart(None);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Duty {
    id: SourceId,
    shared: Arc<Shared>,
    front: Arc<FrontProcess>,
    place: Place,
    setup: Setup,
    first_verdict: Option<Sender<io::Result<Verdict>>>,
}

impl Duty {
    fn keep_running(mut self) {
        let mut backoff = Backoff::new();
        for start in 1.. {
            let ending = match &self.place {
                Place::Program(program) => self.run_worker(&program.clone(), start),
                Place::Service(socket) => self.use_service(&socket.clone(), start),
            };
            let mut state = self.shared.state.lock();
            state.running = None;
            self.shared.changed.notify_all();
            if let Some(first_verdict) = self.first_verdict.take() {
                let _ = first_verdict
                    .send(ending.and_then(|how| Err(io::Error::other(how.to_string()))));
                return;
            }
            if state.is_retired {
                return;
            }
            let source = self.shared.source.settings.name.as_str();
            // Any caller can bring this about, so it earns no longer pause.
            if ending.as_ref().is_ok_and(|status| status.code() == Some(LEAVING_STATUS.into())) {
                warn!(source, "replacing the worker, to end a statement that would not stop");
                backoff = Backoff::new();
            }
            let pause = backoff.next_pause();
            match ending {
                // It left because the front did, which is reported elsewhere or is no fault.
                Ok(status) if status.success() => {}
                Ok(status) if status.code() == Some(LEAVING_STATUS.into()) => {}
                Ok(status) => {
                    warn!(source, "the worker ended with {status}; restarting in {pause:?}")
                }
                Err(cause) => {
                    warn!(source, "cannot start the worker: {cause}; trying in {pause:?}")
                }
            }
            self.shared.changed.wait_while_for(&mut state, |state| !state.is_retired, pause);
            if state.is_retired {
                return;
            }
        }
    }

    fn run_worker(&mut self, program: &Path, start: u64) -> io::Result<ExitStatus> {
        let (child, channel) =
            children::start_worker(program, &self.shared.source, self.setup.role)?;
        let (channel, is_wanted) = self.note_running(channel, start);

        // If talk fails, how the worker ended says more than the error does.
        if is_wanted && self.introduce(&channel, start).unwrap_or(false) {
            Broker::new(self.shared.source.path.as_deref(), self.setup.role).serve(&channel);
        }
        children::end(child)
    }

    fn note_running(&self, channel: Channel, start: u64) -> (Arc<Channel>, bool) {
        let (channel, mut state) = (Arc::new(channel), self.shared.state.lock());
        state.running = Some((start, channel.clone()));
        (channel, !state.is_retired)
    }

    /// Links the front to a service, and waits until the front has lost that link.
    fn use_service(&mut self, socket: &Path, start: u64) -> io::Result<ExitStatus> {
        // A service that is down stops nothing else.
        let verdict = Verdict::Confined { inputs: Vec::new() };
        let _ = self.first_verdict.take().map(|first| first.send(Ok(verdict)));
        let (id, settings) = (self.id, self.shared.source.settings.clone());
        let link = connect_to_service(socket, settings.max_risk()).map_err(|cause| {
            let why = format!("cannot use {}: {cause}. Is its service started?", socket.display());
            self.front
                .send(&ToFront::Down { id, settings: settings.clone(), why: why.clone() }, &[]);
            io::Error::other(why)
        })?;
        let (bell, _other_end) = Channel::pair()?;
        if let (bell, true) = self.note_running(bell, start) {
            let role = self.setup.role;
            self.front.send(&ToFront::Link { id, settings, role, start }, &[link.as_fd()]);
            drop(link);
            let _ = bell.receive::<()>();
        }
        Ok(ExitStatus::default())
    }

    /// Gives the worker its settings and, if it confines itself, links it to the front.
    fn introduce(&mut self, channel: &Channel, start: u64) -> io::Result<bool> {
        let began = SystemTime::now();
        let (fronts_end, workers_end) = UnixStream::pair()?;
        channel.send(&self.setup, &[workers_end.as_fd()])?;
        let (verdict, _) = channel.receive()?;
        let is_confined = matches!(verdict, Verdict::Confined { .. });
        if let Verdict::Confined { inputs } = &verdict {
            self.shared.state.lock().inputs = Some(Inputs::read_since(began, inputs.clone()));
        }
        let settings = self.shared.source.settings.clone();
        match (self.first_verdict.take(), verdict) {
            (Some(first_verdict), verdict) => drop(first_verdict.send(Ok(verdict))),
            (None, Verdict::Confined { .. }) => {}
            (
                None,
                Verdict::NotConfined(why) | Verdict::Rejected(Rejection { message: why, .. }),
            ) => {
                warn!(source = settings.name, "the worker cannot start: {why}");
            }
        }
        if is_confined {
            let (id, role) = (self.id, self.setup.role);
            self.front.send(&ToFront::Link { id, settings, role, start }, &[fronts_end.as_fd()]);
        }
        Ok(is_confined)
    }
}

/// A link on which not even a subverted front can ask for more than `max_risk`.
fn connect_to_service(socket: &Path, max_risk: Risk) -> io::Result<UnixStream> {
    let mut link = UnixStream::connect(socket)?;
    let uid = Peer::of(&link)?.uid;
    if uid != 0 {
        return Err(io::Error::other(format!("it is served by uid {uid}, not by root")));
    }
    let mut limit = Vec::new();
    frame::encode(0, &Request::Limit(max_risk), &mut limit)?;
    link.write_all(&limit)?;
    Ok(link)
}
