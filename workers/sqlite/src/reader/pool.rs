//! Finds what state the file is in, and keeps connections between calls for as long as it stays
//! so. A connection that waits here holds no lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_ipc::Sidecar;
use parking_lot::Mutex;

use super::database::{Database, Mode, State};
use super::guard::ReadGuard;
use super::index::LogIndex;
use super::vfs::{self, Files};
use crate::fault::Fault;
use crate::file::{Identity, Stamp};
use crate::location::Location;
use crate::session::{Rules, Session};
use crate::watch::{Guard, Watch};

/// A file above this takes too long to copy for that to spare its owner anything.
const LARGE_BYTES: u64 = 256 << 20;
/// A read that has taken this long would be costly to start again.
const LONG_READ: Duration = Duration::from_millis(50);

/// Shared, because a dry run reads its pages through one.
pub type SharedSession = Arc<Mutex<Session>>;

pub struct Pool {
    pub location: Location,
    pub rules: Arc<Rules>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    database: Option<Arc<Database>>,
    /// What the waiting connections were opened for.
    state: Option<State>,
    waiting: Vec<Connection>,
    was_used: bool,
}

struct Connection {
    session: SharedSession,
    index: Option<Arc<LogIndex>>,
}

/// When a read may take a lock, which the owner would notice.
#[derive(Clone, Copy, PartialEq)]
pub enum Locking {
    Never,
    /// Rather than wait any longer for the file to be left alone for a moment.
    IfUnsettled,
    Always,
}

impl Pool {
    pub fn new(location: Location, rules: Arc<Rules>) -> Self {
        Self { location, rules, inner: Mutex::default() }
    }

    pub fn lease(&self, locking: Locking) -> Result<Lease<'_>, Fault> {
        let mut stamp = self.location.stamp()?;
        let database = self.database(stamp.identity)?;
        let wants_lock = match locking {
            Locking::Never => !database.is_local,
            Locking::IfUnsettled => !database.is_local || !stamp.is_settled(),
            Locking::Always => true,
        };
        let mut lock = None;
        if wants_lock && !database.is_in_wal_mode()? {
            lock = Some(database.lock_shared()?);
            stamp = Stamp::of(&database.explain(database.file.metadata())?);
        }
        let stamp_was_settled = stamp.is_settled();
        if database.is_being_written()? {
            return Err(Fault::locked());
        }

        let (state, connection) = self.connection(&database, stamp)?;
        let lock = lock.filter(|_| state.mode == Mode::Rollback);
        let was_settled = stamp_was_settled && state.is_settled();
        if !was_settled && lock.is_none() && connection.index.is_none() {
            return Err(Fault::changing());
        }
        let holds_marks_after = match locking {
            Locking::Always => Some(Duration::ZERO),
            _ => (stamp.size > LARGE_BYTES).then_some(LONG_READ),
        };
        let guard = ReadGuard {
            database,
            state,
            was_settled,
            lock: Mutex::new(lock),
            index: connection.index,
            holds_marks_after,
            since: Instant::now(),
        };
        Ok(Lease {
            pool: self,
            session: connection.session,
            guard: Arc::new(guard),
            is_reusable: false,
        })
    }

    fn database(&self, identity: Identity) -> Result<Arc<Database>, Fault> {
        let mut inner = self.inner.lock();
        inner.was_used = true;
        if inner.database.as_ref().is_none_or(|database| database.identity != identity) {
            *inner = Inner::default();
            inner.database = Some(Arc::new(Database::open(&self.location)?));
        }
        inner
            .database
            .clone()
            .filter(|database| database.identity == identity)
            .ok_or_else(Fault::changing)
    }

    fn connection(&self, database: &Database, stamp: Stamp) -> Result<(State, Connection), Fault> {
        let state = |mode| State { stamp, mode };
        // Neither a log nor a hot journal can have come without a change to the file.
        if let Some(connection) = self.take_waiting(state(Mode::Rollback)) {
            return Ok((state(Mode::Rollback), connection));
        }
        // The change may have been to its permissions, which an open descriptor would outlive.
        if self.inner.lock().state.is_none_or(|known| known.stamp != stamp) {
            Database::open(&self.location)?;
        }
        let log = database.log()?;
        if log.is_none() && database.has_moved() {
            *self.inner.lock() = Inner::default();
            return Err(Fault::changing());
        }
        if let Some(log) = log {
            let open = state(Mode::Open { log: log.identity });
            if let Some(connection) = self.to_open_log(database, open, log)? {
                return Ok((open, connection));
            }
        }
        let mode = match log {
            Some(log) if log.size > 0 => Mode::Unindexed { log },
            _ if database.is_in_wal_mode()? => Mode::Closed,
            _ => Mode::Rollback,
        };
        if let Some(connection) = self.take_waiting(state(mode)) {
            return Ok((state(mode), connection));
        }
        if database.has_hot_journal()? {
            return Err(Fault::HotJournal);
        }
        let files = match mode {
            Mode::Unindexed { log } => logged(database, log, None)?,
            _ => Files::Immutable(database.file.clone()),
        };
        Ok((state(mode), Connection { session: self.connect(files, state(mode))?, index: None }))
    }

    /// `None` unless another program has the log open.
    fn to_open_log(
        &self,
        database: &Database,
        state: State,
        log: Stamp,
    ) -> Result<Option<Connection>, Fault> {
        if let Some(connection) = self.take_waiting(state)
            && let Some(index) = &connection.index
            && database.explain(index.refresh())?
        {
            return Ok(Some(connection));
        }
        let Some(index) = database.open_sidecar(Sidecar::Shm)?.map(LogIndex::new) else {
            return Ok(None);
        };
        if !database.explain(index.refresh())? {
            return Ok(None);
        }
        let index = Some(Arc::new(index));
        let session = self.connect(logged(database, log, index.clone())?, state)?;
        Ok(Some(Connection { session, index }))
    }

    fn take_waiting(&self, state: State) -> Option<Connection> {
        let mut inner = self.inner.lock();
        if inner.state == Some(state) { inner.waiting.pop() } else { None }
    }

    pub fn connect(&self, files: Files, state: State) -> Result<SharedSession, Fault> {
        let session = Session::new(vfs::connect(files)?, state.journal_mode(), self.rules.clone())?;
        Ok(Arc::new(Mutex::new(session)))
    }

    /// Gives back memory, and files that the owner has removed, if there was no call since the last
    /// time.
    pub fn close_unused(&self) {
        let Some(mut inner) = self.inner.try_lock() else { return };
        if !std::mem::take(&mut inner.was_used) {
            let has_no_log = |state: State| matches!(state.mode, Mode::Rollback | Mode::Closed);
            let kept = usize::from(inner.state.is_some_and(has_no_log));
            inner.waiting.truncate(kept);
        }
    }
}

fn logged(database: &Database, log: Stamp, index: Option<Arc<LogIndex>>) -> Result<Files, Fault> {
    let file = database.open_sidecar(Sidecar::Wal)?.ok_or_else(Fault::changing)?;
    if Stamp::of(&database.explain(file.metadata())?).identity != log.identity {
        return Err(Fault::changing());
    }
    Ok(Files::Logged { database: database.file.clone(), log: file, index })
}

/// One attempt to read the file in one state.
pub struct Lease<'a> {
    pool: &'a Pool,
    session: SharedSession,
    pub guard: Arc<ReadGuard>,
    is_reusable: bool,
}

impl Lease<'_> {
    /// Runs `work`, and passes its outcome on if that can be trusted.
    pub fn read<T>(
        mut self,
        watch: &Watch,
        work: impl FnOnce(&SharedSession) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let interrupt = self.session.lock().connection.get_interrupt_handle();
        let outcome = watch.over(interrupt, Some(self.guard.clone()), || {
            let outcome = work(&self.session);
            if matches!(outcome, Err(Fault::Interrupted)) || !self.guard.is_intact()? {
                return Err(Fault::changing());
            }
            Ok(outcome)
        })?;
        self.session.lock().reset()?;
        self.is_reusable = self.guard.was_settled && !matches!(outcome, Err(Fault::Passing(_)));
        outcome
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let ReadGuard { state, index, .. } = &*self.guard;
        self.guard.let_go();
        if self.is_reusable {
            let mut inner = self.pool.inner.lock();
            if inner.state.replace(*state) != Some(*state) {
                inner.waiting.clear();
            }
            inner.waiting.push(Connection { session: self.session.clone(), index: index.clone() });
        }
    }
}
