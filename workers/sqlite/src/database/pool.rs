//! Keeps connections between calls, for as long as the file stays in the state that they were
//! opened for. A connection that waits here holds no lock on the database.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use nix::unistd::{AccessFlags, access as may_access};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};

use super::file::{DatabaseFile, Pin, Stamp, State};
use super::hooks::{self, Purpose};
use crate::fault::Fault;
use crate::session::{Rules, Session};

pub struct Pool {
    pub path: PathBuf,
    rules: Arc<Rules>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    /// Declared before `file`, so that they close first.
    waiting: Vec<Session>,
    /// What the waiting connections were opened for.
    state: Option<State>,
    file: Option<Arc<DatabaseFile>>,
    /// The state of each lease on `file` that is out.
    leased: Vec<State>,
    writers: usize,
    /// The index's size when the waiting connections left it.
    left_index: Option<u64>,
    was_used: bool,
    /// Whether a reader of ours kept our last writer from removing the log.
    has_own_log: bool,
}

impl Pool {
    pub fn new(path: PathBuf, rules: Arc<Rules>) -> Self {
        Self { path, rules, inner: Mutex::default() }
    }

    pub fn lease(&self) -> Result<Lease<'_>, Fault> {
        let mut inner = self.inner.lock();
        let (stamp, file) = self.current_file(&mut inner)?;
        // SQLite makes this check only for a process's first reader, so readers that overlap would
        // keep a writer out for ever.
        if !inner.leased.is_empty() && file.writer_is_waiting() {
            return Err(Fault::locked());
        }
        let (state, pin) = if inner.state == Some(State::Rollback(stamp)) {
            (State::Rollback(stamp), None)
        } else {
            let pin = file.pin()?;
            match file.state()? {
                state @ State::Rollback(_) => (state, None),
                state => (state, Some(pin)),
            }
        };
        // A process's connections share one log index, so those of another index must end first.
        if state.uses_log() && inner.leased.iter().any(|other| other.uses_log() && *other != state)
        {
            return Err(Fault::changing());
        }
        let is_settled = state.is_settled();
        if inner.state != Some(state) {
            inner.waiting.clear();
            inner.state = is_settled.then_some(state);
        }
        if inner
            .left_index
            .take()
            .is_some_and(|size| !inner.waiting.is_empty() && !file.rejoin_index(size))
        {
            inner.waiting.clear();
        }
        inner.leased.push(state);
        inner.was_used = true;
        let session = inner.waiting.pop();
        Ok(Lease { pool: self, session, pin, file, state, is_settled, is_reusable: false })
    }

    fn current_file(&self, inner: &mut Inner) -> Result<(Stamp, Arc<DatabaseFile>), Fault> {
        let cannot_open = |cause| Fault::cannot_open(&self.path, &cause);
        let stamp = Stamp::of(&self.path.metadata().map_err(cannot_open)?);
        if let Some(file) = inner.file.as_ref().filter(|file| file.identity == stamp.identity) {
            return Ok((stamp, file.clone()));
        }
        *inner = Inner { writers: inner.writers, ..Inner::default() };
        let file = DatabaseFile::open(&self.path).map_err(cannot_open)?;
        Ok((stamp, inner.file.insert(Arc::new(file)).clone()))
    }

    /// A connection that can write. It is never kept, so that its sidecars are not either.
    pub fn writer(&self) -> Result<Writer<'_>, Fault> {
        let lease = self.lease()?;
        hooks::serve(&lease.file, Purpose::Write);
        let session = lease.connect(Purpose::Write)?;
        // This takes up the log, or rolls back a dead writer's journal, while the lease holds.
        session.run_own("PRAGMA schema_version")?;
        self.inner.lock().writers += 1;
        Ok(Writer { pool: self, session: Some(session), _file: lease.file.clone() })
    }

    /// Gives back memory, and files that the owner has removed, if there was no call since the last
    /// time. Returns whether a writer should now open and close, to remove the log.
    pub fn close_unused(&self) -> bool {
        let Some(mut inner) = self.inner.try_lock() else { return false };
        if std::mem::take(&mut inner.was_used) {
            return false;
        }
        let kept = if inner.state.is_some_and(|state| state.uses_log()) { 0 } else { 1 };
        inner.waiting.truncate(kept);
        std::mem::take(&mut inner.has_own_log)
    }
}

pub struct Writer<'a> {
    pool: &'a Pool,
    session: Option<Session>,
    _file: Arc<DatabaseFile>,
}

impl Writer<'_> {
    pub fn session(&mut self) -> &mut Session {
        self.session.as_mut().expect("it is taken only in drop")
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        // A transaction that is still open ends here, where it keeps no reader waiting.
        let _ = self.session().run_own("ROLLBACK");
        // SQLite removes the log and its index only when a process's last connection closes.
        let mut inner = self.pool.inner.lock();
        inner.waiting.clear();
        inner.writers -= 1;
        inner.has_own_log = !inner.leased.is_empty();
        self.session = None;
    }
}

/// The right to read the file in one state.
pub struct Lease<'a> {
    pool: &'a Pool,
    session: Option<Session>,
    pin: Option<Pin>,
    file: Arc<DatabaseFile>,
    state: State,
    is_settled: bool,
    is_reusable: bool,
}

impl Lease<'_> {
    pub fn session(&mut self) -> Result<&Session, Fault> {
        hooks::serve(&self.file, Purpose::Read(self.state));
        let session = match self.session.take() {
            Some(session) => session,
            None => self.connect(Purpose::Read(self.state))?,
        };
        Ok(self.session.insert(session))
    }

    fn connect(&self, purpose: Purpose) -> Result<Session, Fault> {
        let path = self.file.real_path.as_os_str().as_bytes();
        let escaped: String = path.iter().map(|byte| format!("%{byte:02x}")).collect();
        let immutable = matches!(purpose, Purpose::Read(State::Idle(_)));
        let access = match purpose {
            Purpose::Read(_) => OpenFlags::SQLITE_OPEN_READ_ONLY,
            Purpose::Write => OpenFlags::SQLITE_OPEN_READ_WRITE,
        };
        let connection = Connection::open_with_flags(
            format!("file:{escaped}?immutable={immutable}"),
            access | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        );
        // SQLite does not say why it failed. Another descriptor, once closed, would drop its locks.
        let connection =
            connection.map_err(|cause| match may_access(&self.pool.path, AccessFlags::R_OK) {
                Err(errno) => Fault::cannot_open(&self.pool.path, &errno.into()),
                Ok(()) => cause.into(),
            })?;
        match self.pool.path.metadata() {
            Ok(now) if Stamp::of(&now).identity == self.file.identity => {
                Ok(Session::new(connection, self.state.journal_mode(), self.pool.rules.clone())?)
            }
            _ => Err(Fault::changing()),
        }
    }

    /// The file, if reading it keeps its owner from committing.
    pub fn blocks_writers(&self) -> Option<&Arc<DatabaseFile>> {
        self.pin.is_none().then_some(&self.file)
    }

    /// Passes `outcome` on if it can be trusted.
    pub fn finish<T>(mut self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        // In these states a program that opens the database cannot tell which pages are being read.
        let was_unseen = matches!(self.state, State::Idle(_) | State::Unindexed { .. });
        if was_unseen && self.file.state()? != self.state {
            return Err(Fault::changing());
        }
        if let Some(session) = &self.session {
            if self.state.uses_log() {
                hooks::release_file_lock(&session.connection)?;
            }
            session.reset()?;
        }
        self.is_reusable = self.is_settled && !matches!(outcome, Err(Fault::Passing(_)));
        outcome
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut inner = self.pool.inner.lock();
        let session = self.session.take();
        if inner.file.as_ref().is_some_and(|file| Arc::ptr_eq(file, &self.file)) {
            if let Some(place) = inner.leased.iter().position(|state| *state == self.state) {
                inner.leased.swap_remove(place);
            }
            if self.is_reusable && inner.state == Some(self.state) {
                inner.waiting.extend(session);
            } else {
                drop(session);
            }
            let is_last =
                inner.leased.is_empty() && inner.writers == 0 && !inner.waiting.is_empty();
            if let Some(State::Live { index, .. }) = inner.state.filter(|_| is_last) {
                inner.left_index = self.file.leave_index(index).ok();
                if inner.left_index.is_none() {
                    inner.waiting.clear();
                }
            }
        }
    }
}
