//! Whether what a call has read is one true state of the database, although it took no lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::database::{Database, Mode, SharedLock, State};
use super::index::LogIndex;
use crate::fault::Fault;
use crate::watch::Guard;

/// The shared lock blocks commits. A call that has had it this long gives way to them.
const READERS_TURN: Duration = Duration::from_secs(1);

pub struct ReadGuard {
    pub database: Arc<Database>,
    pub state: State,
    /// As it was before anything was read.
    pub was_settled: bool,
    pub lock: Mutex<Option<SharedLock>>,
    pub index: Option<Arc<LogIndex>>,
    /// When it begins to hold off the owner's checkpoints, if ever.
    pub holds_marks_after: Option<Duration>,
    pub since: Instant,
}

impl ReadGuard {
    /// Whether all that has been read so far is sound.
    pub fn is_intact(&self) -> Result<bool, Fault> {
        // In this order, so that a change which is under way shows in one check or in the next.
        let log_has_served = match (self.state.mode, &self.index) {
            (Mode::Open { log }, Some(index)) => {
                !index.is_overtaken()
                    && !self.database.is_being_written()?
                    && self
                        .database
                        .log()?
                        .is_some_and(|now| now.identity == log && now.size >= index.log_bytes())
            }
            (Mode::Unindexed { log }, _) => self.database.log()? == Some(log),
            _ => false,
        };
        let Ok(now) = self.database.location.stamp() else { return Ok(false) };
        let looks_unchanged = now == self.state.stamp;
        let is_unchanged = looks_unchanged && (self.was_settled || self.lock.lock().is_some());
        Ok(match self.state.mode {
            Mode::Rollback | Mode::Closed => is_unchanged,
            Mode::Unindexed { .. } => is_unchanged && log_has_served,
            // Checkpoints may write the pages that were read from the log instead.
            Mode::Open { .. } if self.index.as_ref().is_some_and(|index| index.needs_log()) => {
                log_has_served && now.identity == self.state.stamp.identity
            }
            Mode::Open { .. } => is_unchanged || (looks_unchanged && log_has_served),
        })
    }
}

impl Guard for ReadGuard {
    fn review(&self) -> bool {
        let age = self.since.elapsed();
        if self.lock.lock().is_some() && age > READERS_TURN && self.database.writer_is_waiting() {
            return false;
        }
        if let Some(index) = &self.index
            && self.holds_marks_after.is_some_and(|delay| age >= delay)
        {
            index.hold_marks();
        }
        self.is_intact().unwrap_or(false)
    }

    fn let_go(&self) {
        self.lock.lock().take();
        self.index.iter().for_each(|index| index.release_marks());
    }
}
