//! Lets the event loop interrupt a statement that runs on another thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_worker::Stop;
use parking_lot::Mutex;
use rusqlite::InterruptHandle;

use super::file::DatabaseFile;
use crate::session::Session;

/// Outside WAL mode a reader blocks commits. One that has run this long gives way to them.
const READERS_TURN: Duration = Duration::from_secs(1);

pub struct Watch {
    pub stop: Stop,
    running: Mutex<Option<Running>>,
}

struct Running {
    interrupt: InterruptHandle,
    since: Instant,
    limit: Option<Duration>,
    blocked_file: Option<Arc<DatabaseFile>>,
}

/// Statements can be interrupted until this is dropped.
pub struct Watched<'a>(&'a Watch);

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        *self.0.running.lock() = None;
    }
}

impl Watch {
    pub(super) fn new(stop: Stop) -> Self {
        Self { stop, running: Mutex::new(None) }
    }

    pub(super) fn reader(
        &self,
        session: &Session,
        blocked_file: Option<Arc<DatabaseFile>>,
    ) -> Watched<'_> {
        self.begin(session, None, blocked_file)
    }

    pub fn writer(&self, session: &Session, limit: Option<Duration>) -> Watched<'_> {
        self.begin(session, limit, None)
    }

    fn begin(
        &self,
        session: &Session,
        limit: Option<Duration>,
        blocked_file: Option<Arc<DatabaseFile>>,
    ) -> Watched<'_> {
        let interrupt = session.connection.get_interrupt_handle();
        *self.running.lock() =
            Some(Running { interrupt, since: Instant::now(), limit, blocked_file });
        Watched(self)
    }

    pub fn is_due(&self) -> bool {
        self.running.lock().as_ref().is_some_and(|running| self.has_run_out(running))
    }

    pub(super) fn interrupt_if_due(&self) {
        if let Some(running) =
            self.running.lock().as_ref().filter(|running| self.has_run_out(running))
        {
            running.interrupt.interrupt();
        }
    }

    fn has_run_out(&self, Running { since, limit, blocked_file, .. }: &Running) -> bool {
        let gives_way = || blocked_file.as_ref().is_some_and(|file| file.writer_is_waiting());
        self.stop.has_fired()
            || limit.is_some_and(|limit| since.elapsed() > limit)
            || (since.elapsed() > READERS_TURN && gives_way())
    }
}
