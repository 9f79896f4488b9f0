//! Commits, one at a time, in a process that runs nothing else. A connection lasts for one commit,
//! so that its sidecars do too.

mod hooks;
mod target;
mod turns;

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_ipc::{Code, Error, FileRefusal, Sidecar};
use bulkhead_worker::Stop;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Notify;

use self::target::Target;
use self::turns::Turns;
use crate::fault::Fault;
use crate::location::Location;
use crate::retry::persist;
use crate::session::{Rules, Session};
use crate::watch::Watch;

const LOOK_INTERVAL: Duration = Duration::from_millis(2);
/// How long COMMIT waits for readers to leave. It keeps new ones out meanwhile.
const WAIT_FOR_READERS: Duration = Duration::from_millis(1500);
/// By then a program that was closing along with a commit has gone.
const TIDY_DELAY: Duration = Duration::from_millis(20);

pub struct Committer {
    location: Location,
    rules: Arc<Rules>,
    turns: Turns,
    on_commit: Notify,
    on_abandon: Notify,
}

impl Committer {
    pub fn new(location: Location, rules: Arc<Rules>) -> rusqlite::Result<Self> {
        hooks::install()?;
        let (on_commit, on_abandon) = (Notify::new(), Notify::new());
        Ok(Self { location, rules, turns: Turns::default(), on_commit, on_abandon })
    }

    /// Runs `work` inside a transaction that holds the write lock, and commits that if it succeeds.
    /// It may be run again after a rollback.
    pub async fn commit<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &str,
        stop: Stop,
        work: impl Fn(&Session, &Watch) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        let busy =
            |_| Error::new(Code::Busy, "earlier writes took up this call's time", "Try again.");
        let turn = stop.limit(self.turns.take(caller)).await.map_err(busy)?;
        let watch = Arc::new(Watch::new(stop));
        let (committer, watched) = (self.clone(), watch.clone());
        let mut job = tokio::task::spawn_blocking(move || {
            persist(&watched.stop, |_| committer.attempt(&watched, &work))
        });
        loop {
            if let Ok(outcome) = tokio::time::timeout(LOOK_INTERVAL, &mut job).await {
                self.on_commit.notify_one();
                return outcome.map_err(|_| Error::internal("the commit's thread panicked"))?;
            }
            if let Err(overrun) = watch.look() {
                // Only the end of the process frees the lock now. No other commit may begin first.
                std::mem::forget(turn);
                self.on_abandon.notify_one();
                return Err(overrun);
            }
        }
    }

    pub async fn must_leave(&self) {
        self.on_abandon.notified().await
    }

    /// Clears up after a committer that was killed, and after each commit, because two programs that
    /// close at once each leave the log to the other.
    pub async fn keep_tidy(self: Arc<Self>) {
        let real_path = self.location.real_path().unwrap_or_default();
        let mut is_due =
            Sidecar::ALL.iter().any(|sidecar| target::is_ours(&sidecar.beside(&real_path)));
        loop {
            if is_due {
                let (_turn, committer) = (self.turns.take("").await, self.clone());
                // If this fails, the next program to open the database does it.
                let _ = tokio::task::spawn_blocking(move || committer.tidy()).await;
            }
            self.on_commit.notified().await;
            tokio::time::sleep(TIDY_DELAY).await;
            is_due =
                self.location.real_path().is_ok_and(|path| Sidecar::Wal.beside(&path).exists());
        }
    }

    fn tidy(&self) -> Result<(), Fault> {
        let target = Arc::new(Target::open(&self.location)?);
        if target.is_open_elsewhere() {
            return Ok(());
        }
        // A first read takes up the log, or rolls the journal back.
        self.connected(&target, |session| session.run_own("PRAGMA schema_version"))
    }

    fn attempt<T>(
        &self,
        watch: &Watch,
        work: impl Fn(&Session, &Watch) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.location.check_write()?;
        let target = Arc::new(Target::open(&self.location)?);
        let mut reached_commit = false;
        let outcome = self.connected(&target, |session| {
            session.run_own("BEGIN IMMEDIATE")?;
            target.note_begun();
            let interrupt = session.connection.get_interrupt_handle();
            let report = watch.over(interrupt, Some(target.clone()), || {
                session.begin_call()?;
                work(session, watch)
            })?;
            if target.is_replaced() {
                return Err(Fault::Interrupted);
            }
            reached_commit = true;
            finish(session, &target).map(|()| report)
        });
        match outcome {
            _ if target.is_replaced() => Err(replaced(reached_commit).into()),
            Ok(report) => Ok(report),
            Err(Fault::Interrupted) => Err(Fault::changing()),
            Err(unknown @ Fault::Final(Error { code: Code::OutcomeUnknown, .. })) => Err(unknown),
            Err(fault) => {
                Err(target.refusal().map_or(fault, |why| self.location.cannot_write(why).into()))
            }
        }
    }

    /// Whatever `work` has not committed is rolled back.
    fn connected<T>(
        &self,
        target: &Arc<Target>,
        work: impl FnOnce(&mut Session) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let path = target.real_path.as_os_str().as_bytes();
        let uri: String = path.iter().map(|byte| format!("%{byte:02x}")).collect();
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut successor = None;
        let outcome = hooks::serving(target, || {
            let connection = Connection::open_with_flags(format!("file:{uri}"), flags)?;
            let mut session = Session::new(connection, "", self.rules.clone())?;
            let outcome = work(&mut session);
            target.note_ended();
            let _ = session.run_own("ROLLBACK");
            successor = target.shut_successor();
            if successor.is_some() || target.has_orphaned_log() {
                // SQLite does not checkpoint a file that has moved, which may have been kept.
                let _ = session.run_own("PRAGMA wal_checkpoint(TRUNCATE)");
            }
            outcome
        });
        let successor = successor.or_else(|| target.shut_successor());
        if successor.is_none() && !target.has_orphaned_log() {
            target.remove_empty_sidecars();
        } else if !target.is_open_elsewhere() {
            target.remove_log();
        }
        outcome
    }
}

/// COMMIT, which is never interrupted.
fn finish(session: &mut Session, target: &Target) -> Result<(), Fault> {
    let started = OnceCell::new();
    let wait = move |_| {
        std::thread::sleep(Duration::from_millis(2));
        started.get_or_init(Instant::now).elapsed() < WAIT_FOR_READERS
    };
    session.connection.busy_handler(Some(wait))?;
    let outcome = session.run_own("COMMIT");
    target.note_ended();
    let disk_is_full =
        matches!(target.refusal(), Some(FileRefusal::Errno(libc::ENOSPC | libc::EDQUOT)));
    // The index is written after the log, which then holds the commit.
    let never_got_written = disk_is_full && !target.index_was_refused();
    outcome.map_err(|fault| {
        // Not tried again at once, or those who wait to read would never get in.
        let error = fault.into_error();
        let is_undone = never_got_written || !session.connection.is_autocommit();
        Fault::Final(if is_undone { error } else { Error::outcome_unknown(&error.message) })
    })
}

fn replaced(reached_commit: bool) -> Error {
    let message = "the database's file was replaced during the commit";
    if !reached_commit {
        return Error::new(
            Code::Conflict,
            message,
            "Nothing was changed. Run it with dry_run again.",
        );
    }
    Error {
        hint: "The change is probably in the old file alone. Have the owner run PRAGMA \
            integrity_check on the new one, and read the data before you send it again."
            .to_owned(),
        ..Error::outcome_unknown(message)
    }
}
