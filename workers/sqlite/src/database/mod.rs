//! Runs work against a file that other programs may write, open, close or replace at any time,
//! without getting in their way.

mod file;
mod hooks;
mod pool;
mod threads;
mod watch;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use bulkhead_ipc::{Channel, Code, Error};
use bulkhead_worker::Stop;
use rusqlite::Connection;

use self::pool::Pool;
use self::threads::Threads;
pub use self::watch::Watch;
use crate::fault::Fault;
use crate::session::{MAX_MEMORY_BYTES, Rules, Session};

/// How long a call waits for other programs before it answers `busy`.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Database {
    pool: Pool,
    threads: Arc<Threads>,
    sweeper: Once,
    /// `None` if the source has writes off.
    turn_to_write: Option<tokio::sync::Mutex<()>>,
}

impl Database {
    pub fn new(
        path: PathBuf,
        rules: Rules,
        may_write: bool,
        supervisor: Arc<Channel>,
    ) -> rusqlite::Result<Self> {
        // SQLite reads /dev/urandom, and libc the time zone, only once: let that be now.
        Connection::open_in_memory()?.execute_batch(&format!(
            "PRAGMA hard_heap_limit = {MAX_MEMORY_BYTES};
             SELECT random(), datetime('now', 'localtime')"
        ))?;
        hooks::install(supervisor)?;
        Ok(Self {
            pool: Pool::new(path, Arc::new(rules)),
            turn_to_write: may_write.then(Default::default),
            threads: Arc::new(Threads::new()),
            sweeper: Once::new(),
        })
    }

    /// Runs `work` on another thread, and again from the start if the file changed under it.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &str,
        stop: Stop,
        work: impl Fn(&Session) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        self.run(caller, stop, move |database, watch| {
            persist(&watch.stop, || database.read_once(watch, &work))
        })
        .await
    }

    fn read_once<T>(
        &self,
        watch: &Watch,
        work: impl Fn(&Session) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut lease = self.pool.lease()?;
        let blocked_file = lease.blocks_writers().cloned();
        let session = lease.session()?;
        let watched = watch.reader(session, blocked_file);
        let outcome = session.begin_call().and_then(|()| work(session));
        drop(watched);
        match lease.finish(outcome) {
            Err(Fault::HotJournal) if self.turn_to_write.is_some() => {
                self.pool.writer().and(Err(Fault::changing()))
            }
            outcome => outcome,
        }
    }

    /// Runs `work` once, inside a transaction that holds the write lock. It is rolled back unless
    /// `work` commits.
    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &str,
        stop: Stop,
        work: impl FnOnce(&Session, &Watch) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.turn_to_write.as_ref().ok_or_else(|| Error::internal("writes are off"))?;
        let busy =
            || Error::new(Code::Busy, "earlier writes took up this call's time", "Try again.");
        let _turn = stop.limit(turn.lock()).await.map_err(|_| busy())?;
        self.run(caller, stop, move |database, watch| {
            let in_write = |fault: Fault| fault.in_write(&database.pool.path);
            let mut writer = persist(&watch.stop, || {
                let mut writer = database.pool.writer()?;
                writer.session().run_own("BEGIN IMMEDIATE").map_err(in_write)?;
                Ok(writer)
            })?;
            let session = writer.session();
            // COMMIT has to wait for readers, and must keep its place while it does.
            let (stop, started) = (watch.stop.clone(), OnceCell::new());
            let wait = move |_| {
                std::thread::sleep(Duration::from_millis(2));
                !stop.has_fired() && started.get_or_init(Instant::now).elapsed() < PATIENCE
            };
            session.connection.busy_handler(Some(wait)).map_err(Error::internal)?;
            session.begin_call().and_then(|()| work(session, watch)).map_err(|fault| match fault {
                Fault::Interrupted => watch.stop.error(),
                fault => in_write(fault).into_error(),
            })
        })
        .await
    }

    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &str,
        stop: Stop,
        job: impl FnOnce(&Self, &Watch) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.sweeper.call_once(|| drop(tokio::spawn(self.clone().sweep())));
        let watch = Arc::new(Watch::new(stop));
        let (database, watched) = (self.clone(), watch.clone());
        self.threads
            .run(caller, &watch.stop, move || job(&database, &watched), || watch.interrupt_if_due())
            .await?
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            if self.pool.close_unused() {
                let database = self.clone();
                tokio::task::spawn_blocking(move || drop(database.pool.writer()));
            }
        }
    }
}

/// Repeats `attempt` for as long as its faults are of the kind that passes.
fn persist<T>(stop: &Stop, mut attempt: impl FnMut() -> Result<T, Fault>) -> Result<T, Error> {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Fault::Interrupted) if stop.has_fired() => return Err(stop.error()),
            Err(fault @ (Fault::Final(_) | Fault::HotJournal | Fault::ReadOnly)) => {
                return Err(fault.into_error());
            }
            Err(fault) if stop.has_fired() || started.elapsed() > PATIENCE => {
                return Err(fault.into_error());
            }
            Err(_) => std::thread::sleep((started.elapsed() / 4).min(LONGEST_PAUSE)),
        }
    }
}
