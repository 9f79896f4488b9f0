//! Whose commit is next. Callers take turns, and the database's owner gets one too.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard, OwnedMutexGuard};

/// How long commits may follow each other before there is a pause.
const LONGEST_RUN: Duration = Duration::from_millis(500);
/// An owner that waits for the lock cannot be seen. SQLite has it try again every 100 ms.
const SHORTEST_PAUSE: Duration = Duration::from_millis(130);

#[derive(Default)]
pub struct Turns {
    /// Each caller has one place in the queue, however many commits it has sent.
    places: parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>,
    queue: Mutex<Run>,
}

/// The commits since the last pause.
#[derive(Default)]
struct Run {
    took: Duration,
    ended: Option<Instant>,
}

pub struct Turn<'a> {
    run: MutexGuard<'a, Run>,
    since: Instant,
    _place: OwnedMutexGuard<()>,
}

impl Turns {
    pub async fn take(&self, caller: &str) -> Turn<'_> {
        let place = self.place_of(caller).lock_owned().await;
        let mut run = self.queue.lock().await;
        if let Some(ended) = run.ended {
            let pause = SHORTEST_PAUSE.max(run.took / 4);
            if run.took > LONGEST_RUN {
                tokio::time::sleep_until((ended + pause).into()).await;
            }
            if ended.elapsed() >= pause {
                run.took = Duration::ZERO;
            }
        }
        Turn { run, since: Instant::now(), _place: place }
    }

    fn place_of(&self, caller: &str) -> Arc<Mutex<()>> {
        let mut places = self.places.lock();
        places.retain(|_, place| place.strong_count() > 0);
        let place = places.get(caller).and_then(Weak::upgrade).unwrap_or_default();
        places.insert(caller.to_owned(), Arc::downgrade(&place));
        place
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.run.took += self.since.elapsed();
        self.run.ended = Some(Instant::now());
    }
}
