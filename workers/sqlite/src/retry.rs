//! Tries again while other programs are in the way.

use std::time::{Duration, Instant};

use bulkhead_ipc::Error;
use bulkhead_worker::Stop;

use crate::fault::Fault;

/// How long a call waits for other programs before it answers `busy`.
const PATIENCE: Duration = Duration::from_secs(5);
/// A committer that was killed has a successor by then, which undoes its work.
const WAIT_FOR_A_ROLLBACK: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Repeats `attempt` for as long as its faults are of the kind that passes. It is told how long ago
/// the first one failed.
pub fn persist<T>(
    stop: &Stop,
    mut attempt: impl FnMut(Duration) -> Result<T, Fault>,
) -> Result<T, Error> {
    let mut first_failure: Option<Instant> = None;
    loop {
        let (obstacle, patience) =
            match attempt(first_failure.map_or(Duration::ZERO, |when| when.elapsed())) {
                Ok(value) => return Ok(value),
                Err(Fault::Passing(obstacle)) => (obstacle, PATIENCE),
                Err(journal @ Fault::HotJournal) => (journal.into_error(), WAIT_FOR_A_ROLLBACK),
                Err(lasting) => return Err(lasting.into_error()),
            };
        let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
        if stop.has_fired() || waited > patience {
            return Err(obstacle);
        }
        std::thread::sleep((waited / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}
