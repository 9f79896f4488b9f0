//! Lets the event loop hold to its limits a statement that runs on another thread.
//!
//! SQLite looks for an interrupt only between steps, and one step can take hours. So nothing here
//! waits for the thread: its locks are taken from it, and if it does not stop it is abandoned.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_ipc::Error;
use bulkhead_worker::Stop;
use parking_lot::Mutex;
use rusqlite::{Connection, InterruptHandle};

use crate::fault::Fault;

/// How long a thread gets to heed an interrupt.
const GRACE: Duration = Duration::from_millis(150);

/// Looks after the file while statements run on it.
pub trait Guard: Send + Sync {
    /// Called every few milliseconds. Returns whether the statements may go on.
    fn review(&self) -> bool;

    /// Gives up at once whatever could keep another program waiting.
    fn let_go(&self) {}
}

pub struct Watch {
    pub stop: Stop,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: Option<Running>,
    /// The limit that has been passed, and when.
    lapse: Option<(Error, Instant)>,
}

struct Running {
    interrupt: InterruptHandle,
    guard: Option<Arc<dyn Guard>>,
    limit: Option<(Instant, Error)>,
    must_end: bool,
}

impl Watch {
    pub fn new(stop: Stop) -> Self {
        Self { stop, state: Mutex::default() }
    }

    /// Runs statements that may be interrupted. If a limit has passed, that is the outcome.
    pub fn over<T>(
        &self,
        interrupt: InterruptHandle,
        guard: Option<Arc<dyn Guard>>,
        work: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.state.lock().running =
            Some(Running { interrupt, guard, limit: None, must_end: false });
        let outcome = work();
        let mut state = self.state.lock();
        state.running = None;
        state.lapse.take().map_or(outcome, |(error, _)| Err(error.into()))
    }

    /// From now on it is `connection` that is interrupted, and after `time` with `error`.
    pub fn limit(&self, connection: &Connection, time: Duration, error: Error) {
        if let Some(running) = &mut self.state.lock().running {
            running.interrupt = connection.get_interrupt_handle();
            running.limit = Instant::now().checked_add(time).map(|deadline| (deadline, error));
        }
    }

    /// An interrupt between two statements is lost, so ask this before each.
    pub fn is_due(&self) -> bool {
        self.state.lock().running.as_ref().is_some_and(|running| running.must_end)
    }

    /// For the event loop to call now and then. Fails, with the call's answer, once the thread has
    /// to be abandoned. Whatever it does after that, [`Self::over`] fails.
    pub fn look(&self) -> Result<(), Error> {
        let State { running: Some(running), lapse } = &mut *self.state.lock() else {
            return Ok(());
        };
        let now = Instant::now();
        if lapse.is_none() {
            let passed =
                running.limit.take_if(|(deadline, _)| now > *deadline).map(|(_, error)| error);
            let error = if self.stop.has_fired() { Some(self.stop.error()) } else { passed };
            *lapse = error.map(|error| (error, now));
        }
        running.must_end = running.must_end
            || lapse.is_some()
            || running.guard.as_ref().is_some_and(|guard| !guard.review());
        if running.must_end {
            running.guard.iter().for_each(|guard| guard.let_go());
            running.interrupt.interrupt();
        }
        match lapse {
            Some((error, since)) if since.elapsed() > GRACE => {
                let message = format!("{}; its worker is restarted to end it", error.message);
                Err(Error { message, ..error.clone() })
            }
            _ => Ok(()),
        }
    }
}
