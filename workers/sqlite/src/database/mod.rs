//! Runs reads against a file that other programs may write, open, close or replace at any time,
//! without changing it or getting in their way.

mod file;
mod hooks;
mod pool;
mod threads;

use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use bulkhead_ipc::{Channel, Error};
use bulkhead_worker::Stop;
use parking_lot::Mutex;
use rusqlite::{Connection, InterruptHandle};

use self::file::DatabaseFile;
use self::pool::Pool;
use self::threads::Threads;
use crate::fault::Fault;
use crate::session::{MAX_MEMORY_BYTES, Session};

/// How long a call waits for other programs before it answers `busy`.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// Outside WAL mode a reader blocks commits. One that has run this long gives way to them.
const READERS_TURN: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Database {
    pool: Pool,
    threads: Arc<Threads>,
    sweeper: Once,
}

impl Database {
    pub fn new(path: PathBuf, supervisor: Arc<Channel>) -> rusqlite::Result<Self> {
        // SQLite reads /dev/urandom, and libc the time zone, only once: let that be now.
        Connection::open_in_memory()?.execute_batch(&format!(
            "PRAGMA hard_heap_limit = {MAX_MEMORY_BYTES};
             SELECT random(), datetime('now', 'localtime')"
        ))?;
        hooks::install(supervisor)?;
        Ok(Self { pool: Pool::new(path), threads: Arc::new(Threads::new()), sweeper: Once::new() })
    }

    /// Runs `work` on another thread, and again from the start if the file changed under it.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        stop: Stop,
        work: impl Fn(&Session) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        self.sweeper.call_once(|| drop(tokio::spawn(self.clone().sweep())));
        let watch = Arc::new(Watch { stop, running: Mutex::new(None) });
        let (database, watched) = (self.clone(), watch.clone());
        let job = move || persist(&watched.stop, || database.read_once(&watched, &work));
        self.threads.run(&watch.stop, job, || watch.interrupt_if_due()).await?
    }

    fn read_once<T>(
        &self,
        watch: &Watch,
        work: impl Fn(&Session) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut lease = self.pool.lease()?;
        let blocked_file = lease.blocks_writers().cloned();
        let session = lease.session()?;
        let interrupt = session.connection.get_interrupt_handle();
        *watch.running.lock() = Some(Running { interrupt, since: Instant::now(), blocked_file });
        let outcome = work(session);
        *watch.running.lock() = None;
        lease.finish(outcome)
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.pool.close_unused();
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
            Err(Fault::Final(error)) => return Err(error),
            Err(fault) if stop.has_fired() || started.elapsed() > PATIENCE => {
                return Err(fault.into_error());
            }
            Err(_) => std::thread::sleep((started.elapsed() / 4).min(LONGEST_PAUSE)),
        }
    }
}

/// Lets the event loop interrupt a statement that runs on another thread.
struct Watch {
    stop: Stop,
    running: Mutex<Option<Running>>,
}

struct Running {
    interrupt: InterruptHandle,
    since: Instant,
    blocked_file: Option<Arc<DatabaseFile>>,
}

impl Watch {
    fn interrupt_if_due(&self) {
        let Some(Running { interrupt, since, blocked_file }) = &*self.running.lock() else {
            return;
        };
        let gives_way = since.elapsed() > READERS_TURN
            && blocked_file.as_ref().is_some_and(|file| file.writer_is_waiting());
        if gives_way || self.stop.has_fired() {
            interrupt.interrupt();
        }
    }
}
