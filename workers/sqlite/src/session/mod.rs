//! One connection, and the rules under which SQLite runs an agent's statements on it.

mod authority;
mod collations;
mod hidden;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::Error;
use bulkhead_sql::dialect::SQLiteDialect;
use bulkhead_sql::{Kind, StatementLists, Tokens};
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::hooks::{AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Batch, Connection, Params, Row, Statement};

use self::authority::{Author, Authority, Seen};
pub use self::hidden::{Hidden, refusal as hidden_refusal};
use crate::analytics::{KnownVerdicts, TableSettings};
use crate::fault::{self, Fault};
use crate::functions;
use crate::query::RowFormat;

pub const MAX_VALUE_BYTES: i32 = 64 << 20;
pub const MAX_MEMORY_BYTES: i64 = 256 << 20;
/// The most that one sort or temporary table may put on disk.
pub const MAX_TEMPORARY_BYTES: u64 = 4 << 30;

/// The source's settings that bear on statements.
#[derive(Default)]
pub struct Rules {
    pub hide: Vec<String>,
    pub statements: StatementLists,
    pub ignores_foreign_keys: bool,
    pub row_format: RowFormat,
    pub main_table: Option<String>,
    pub tables: BTreeMap<String, TableSettings>,
}

pub struct Session {
    pub connection: Connection,
    pub rules: Arc<Rules>,
    pub verdicts: RefCell<KnownVerdicts>,
    journal_mode: &'static str,
    authority: Arc<Mutex<Authority>>,
    /// The version of the schema for which `hide` was resolved.
    hidden_for: Cell<Option<i64>>,
    has_stand_ins: Cell<bool>,
}

impl Session {
    pub fn new(
        mut connection: Connection,
        journal_mode: &'static str,
        rules: Arc<Rules>,
    ) -> rusqlite::Result<Self> {
        // Locks are waited for outside SQLite, where a deadline can end the wait.
        connection.busy_timeout(Duration::ZERO)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        // Or a misspelt "column" would silently be a string.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, !rules.ignores_foreign_keys)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        functions::register(&mut connection)?;
        let authority = Arc::<Mutex<Authority>>::default();
        let asked = authority.clone();
        connection.authorizer(Some(move |request: AuthContext<'_>| {
            match asked.lock().allows(&request) {
                true => Authorization::Allow,
                false => Authorization::Deny,
            }
        }))?;
        Ok(Self {
            connection,
            rules,
            journal_mode,
            authority,
            hidden_for: Cell::new(None),
            has_stand_ins: Cell::new(false),
            verdicts: RefCell::default(),
        })
    }

    /// Brings `hide` up to date with the schema.
    pub fn begin_call(&self) -> Result<(), Fault> {
        if self.rules.hide.is_empty() {
            return Ok(());
        }
        let version = self.inspect("PRAGMA schema_version", [], |row| row.get(0))?.pop();
        if self.hidden_for.get() != version {
            let hidden = Arc::new(Hidden::resolve(self, &self.rules.hide)?);
            self.authority.lock().hidden = Some(hidden.clone());
            let hidden = Arc::new(hidden.with_views(self)?);
            self.authority.lock().hidden = Some(hidden);
            self.hidden_for.set(version);
        }
        Ok(())
    }

    pub fn hidden(&self) -> Option<Arc<Hidden>> {
        self.authority.lock().hidden.clone()
    }

    pub fn shows(&self, table: &str, column: &str) -> bool {
        self.hidden().is_none_or(|hidden| !hidden.has_column(table, column))
    }

    fn would_read_hidden(&self, sql: &str) -> bool {
        self.take_seen();
        // A view with quoted strings must be judged as it will be run.
        let prepared =
            self.allow_quoted_strings().and_then(|()| self.connection.prepare(sql).map(drop));
        self.reset().is_err() || (prepared.is_err() && self.take_seen().hidden_data)
    }

    fn take_seen(&self) -> Seen {
        std::mem::take(&mut self.authority.lock().seen)
    }

    /// Prepares an agent's statement, if SQLite finds that it is one and only reads.
    pub fn prepare_read(&self, sql: &str) -> Result<Statement<'_>, Fault> {
        self.rules.statements.check(Kind::Select)?;
        let statement = self.prepare(sql)?;
        // SQLite counts this question as a write, and answers it wrongly for an immutable file.
        if self.take_seen().journal_mode {
            return self.prepare(&format!("SELECT '{}' AS journal_mode", self.journal_mode));
        }
        match statement.is_explain() > 0 {
            true if self.hidden().is_some() => Err(hidden_refusal().into()),
            false if !statement.readonly() => Err(Fault::ReadOnly),
            _ => Ok(statement),
        }
    }

    /// Prepares an agent's write. Returns also its kind and object, if SQLite found any.
    pub fn prepare_write(
        &self,
        sql: &str,
    ) -> Result<(Statement<'_>, Option<(Kind, String)>), Fault> {
        self.authority.lock().author = Author::Writer;
        // The first time, a virtual table may prepare statements of its own.
        drop(self.prepare(sql)?);
        Ok((self.prepare(sql)?, self.take_seen().first_change))
    }

    pub fn prepare(&self, sql: &str) -> Result<Statement<'_>, Fault> {
        if sql.contains('\0') {
            let hint = "Remove it, or pass the text in params.";
            return Err(Error::invalid("the statement holds a NUL character", hint).into());
        }
        if self.hidden().is_some_and(|hidden| hidden.may_be_joined_in(sql)) {
            return Err(hidden_refusal().into());
        }
        self.take_seen();
        let mut statements = Batch::new(&self.connection, sql);
        let first = match statements.next() {
            Err(cause) if is_quoted_string_in_schema(&cause, sql) => {
                statements = Batch::new(&self.connection, sql);
                self.allow_quoted_strings().and_then(|()| statements.next())
            }
            first => first,
        };
        let first = match self.takes_quoted_strings() && sql.contains('"') {
            true => self.connection.prepare(&with_backquotes(sql)?).and(first),
            false => first,
        };
        let first = first.map_err(|cause| match self.take_seen().hidden_data {
            true => hidden_refusal().into(),
            false => Fault::in_statement(cause, sql, self),
        })?;
        let first = first.ok_or_else(|| Error::invalid("the statement is empty", "Send SQL."))?;
        if !matches!(statements.next(), Ok(None)) {
            let hint = "Send each statement by itself.";
            return Err(Error::invalid("there is more than one statement", hint).into());
        }
        Ok(first)
    }

    /// Runs one of Bulkhead's own queries about the schema.
    pub fn inspect<T>(
        &self,
        sql: &str,
        params: impl Params + Copy,
        read: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Fault> {
        let run = || self.connection.prepare_cached(sql)?.query_map(params, &read)?.collect();
        self.as_bulkhead(|| match run() {
            Err(cause) if is_quoted_string_in_schema(&cause, "") => {
                self.allow_quoted_strings().and_then(|()| run())
            }
            rows => rows,
        })
    }

    /// Runs Bulkhead's own statements, for their effect.
    pub fn run_own(&self, sql: &str) -> Result<(), Fault> {
        self.as_bulkhead(|| self.connection.execute_batch(sql))
    }

    /// All statements of `work` see the same data.
    pub fn in_snapshot<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        // An open cursor holds the read transaction, and needs no statement to end it.
        let mut holder = self
            .as_bulkhead(|| self.connection.prepare_cached("SELECT count(*) FROM sqlite_schema"))?;
        let mut cursor = holder.raw_query();
        self.as_bulkhead(|| cursor.next().map(drop))?;
        work()
    }

    fn as_bulkhead<T>(&self, work: impl FnOnce() -> rusqlite::Result<T>) -> Result<T, Fault> {
        let author = std::mem::replace(&mut self.authority.lock().author, Author::Bulkhead);
        let outcome = work();
        self.authority.lock().author = author;
        Ok(outcome?)
    }

    /// Lasts until `reset`, because changing the setting makes SQLite prepare statements again.
    fn allow_quoted_strings(&self) -> rusqlite::Result<()> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, true).map(drop)
    }

    fn takes_quoted_strings(&self) -> bool {
        self.connection.db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML).unwrap_or(true)
    }

    /// Readies the session for its next caller.
    pub fn reset(&self) -> rusqlite::Result<()> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false).map(drop)
    }
}

/// Old views and triggers write "strings" in double quotes, and their readers cannot change that.
fn is_quoted_string_in_schema(cause: &rusqlite::Error, sql: &str) -> bool {
    let message = cause.to_string();
    message.contains(" - should this be a string literal")
        && fault::missing_column(&message).is_some_and(|name| !sql.contains(&format!("\"{name}\"")))
}

/// The same statement, with its names in quotes that SQLite never takes for a string's.
fn with_backquotes(sql: &str) -> Result<String, Error> {
    let (mut copy, mut copied) = (String::new(), 0);
    for piece in Tokens::of(sql, &SQLiteDialect {})?.pieces {
        let text = &sql[piece.bytes.clone()];
        if let Some(name) = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            let name = name.replace("\"\"", "\"").replace('`', "``");
            copy.extend([&sql[copied..piece.bytes.start], "`", &name, "`"]);
            copied = piece.bytes.end;
        }
    }
    Ok(copy + &sql[copied..])
}
