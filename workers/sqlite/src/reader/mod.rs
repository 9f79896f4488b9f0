//! Reads a file that other programs may write, open, close or replace at any time, without their
//! noticing.
//!
//! A read takes no lock. It is checked afterwards, and started again if the file has changed under
//! it: a long one on a copy, and only as a last resort with a lock, which it gives up when the owner
//! waits for it.

mod copy;
mod database;
mod guard;
mod index;
mod overlay;
mod pool;
mod storage;
mod threads;
mod vfs;

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use bulkhead_ipc::Error;
use bulkhead_worker::Stop;

use self::copy::Reservation;
use self::overlay::Overlay;
use self::pool::{Locking, Pool, SharedSession};
use self::threads::Threads;
use self::vfs::Files;
use crate::fault::Fault;
use crate::location::Location;
use crate::retry::persist;
use crate::session::{Rules, Session};
use crate::watch::Watch;

/// How long a read waits for a pause in the owner's writes, before it may lock.
const WAIT_FOR_A_PAUSE: Duration = Duration::from_millis(50);
/// How often a read starts again, before it locks.
const RESTARTS_WITHOUT_A_LOCK: u32 = 3;
/// About what a copy costs.
const BYTES_COPIED_PER_SECOND: f64 = 500e6;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Reader {
    pool: Pool,
    threads: Arc<Threads>,
    sweeper: Once,
}

/// What a call has lost so far to changes of the file.
#[derive(Default)]
struct Setbacks {
    restarts: u32,
    time_lost: Duration,
}

/// Gives a dry run the database as it is, in an open transaction that can never reach the file.
pub type OpenOverlay<'a> = &'a dyn Fn() -> Result<Session, Fault>;

impl Reader {
    pub fn new(location: Location, rules: Arc<Rules>) -> Self {
        vfs::install();
        Self {
            pool: Pool::new(location, rules),
            threads: Arc::new(Threads::new()),
            sweeper: Once::new(),
        }
    }

    /// Runs `work` on another thread, and again from the start if the file changed under it.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &str,
        stop: Stop,
        work: impl Fn(&Session) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        self.run(caller, stop, move |_, session, _| {
            let session = session.lock();
            session.with_stand_in_collations(|| {
                session.begin_call()?;
                work(&session)
            })
        })
        .await
    }

    /// The same, for work that writes. It fails if a commit could not.
    pub async fn dry_run<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &str,
        stop: Stop,
        work: impl Fn(OpenOverlay<'_>, &Watch) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        self.run(caller, stop, move |pool, original, watch| {
            pool.location.check_write()?;
            let open = || {
                let overlay = Files::Writable(Box::new(Overlay::new(original.clone())?));
                let session = Session::new(vfs::connect(overlay)?, "delete", pool.rules.clone())?;
                session.run_own("BEGIN IMMEDIATE")?;
                session.begin_call()?;
                Ok(session)
            };
            work(&open, watch)
        })
        .await
    }

    /// Ready once a thread that will not stop can be ended, with the process, at little cost.
    pub async fn must_leave(&self) {
        self.threads.until_only_abandoned_jobs_are_slow().await
    }

    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &str,
        stop: Stop,
        work: impl Fn(&Pool, &SharedSession, &Watch) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        self.sweeper.call_once(|| drop(tokio::spawn(self.clone().sweep())));
        let watch = Arc::new(Watch::new(stop));
        let (reader, watched) = (self.clone(), watch.clone());
        let job = move || {
            let mut setbacks = Setbacks::default();
            let work = |session: &SharedSession| work(&reader.pool, session, &watched);
            persist(&watched.stop, |waited| reader.attempt(&watched, waited, &mut setbacks, work))
        };
        self.threads.run(caller, &watch, job).await?
    }

    fn attempt<T>(
        &self,
        watch: &Watch,
        waited: Duration,
        setbacks: &mut Setbacks,
        work: impl Fn(&SharedSession) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let lease = self.pool.lease(setbacks.locking(waited))?;
        let state = lease.guard.state;
        let room = setbacks
            .would_gain_by_copying(state.stamp.size)
            .then(|| Reservation::new(state.stamp.size));
        let Some((_reservation, file)) = room.flatten() else {
            return setbacks.count(|| lease.read(watch, work));
        };
        setbacks
            .count(|| lease.read(watch, |original| copy::copy_pages(&original.lock(), &file)))?;
        let copy = self.pool.connect(Files::Immutable(Arc::new(file)), state)?;
        let interrupt = copy.lock().connection.get_interrupt_handle();
        watch.over(interrupt, None, || work(&copy))
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.pool.close_unused();
        }
    }
}

impl Setbacks {
    fn count<T>(&mut self, attempt: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        let started = Instant::now();
        let outcome = attempt();
        if matches!(outcome, Err(Fault::Passing(_))) {
            self.restarts += 1;
            self.time_lost += started.elapsed();
        }
        outcome
    }

    fn locking(&self, waited: Duration) -> Locking {
        if self.restarts >= RESTARTS_WITHOUT_A_LOCK {
            Locking::Always
        } else if waited > WAIT_FOR_A_PAUSE {
            Locking::IfUnsettled
        } else {
            Locking::Never
        }
    }

    fn would_gain_by_copying(&self, bytes: u64) -> bool {
        self.time_lost.as_secs_f64() > bytes as f64 / BYTES_COPIED_PER_SECOND
    }
}
