//! One connection, and the rules under which SQLite runs an agent's statements on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bulkhead_ipc::Error;
use rusqlite::config::DbConfig;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Batch, Connection, Params, Row, Statement};

use crate::fault::{self, Fault};
use crate::functions;

pub const MAX_VALUE_BYTES: i32 = 64 << 20;
pub const MAX_MEMORY_BYTES: i64 = 256 << 20;

/// Pragmas whose argument says what to report on.
const REPORTS_ON: &[&str] = &[
    "foreign_key_check",
    "foreign_key_list",
    "index_info",
    "index_list",
    "index_xinfo",
    "integrity_check",
    "quick_check",
    "table_info",
    "table_list",
    "table_xinfo",
];

/// Pragmas that act even when they are given no value.
const ACTS: &[&str] = &["incremental_vacuum", "optimize", "shrink_memory", "wal_checkpoint"];

pub struct Session {
    pub connection: Connection,
    journal_mode: &'static str,
    was_asked_journal_mode: Arc<AtomicBool>,
}

impl Session {
    pub fn new(mut connection: Connection, journal_mode: &'static str) -> rusqlite::Result<Self> {
        // Locks are waited for outside SQLite, where a deadline can end the wait.
        connection.busy_timeout(Duration::ZERO)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        // Or a misspelt "column" would silently be a string.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        functions::register(&mut connection)?;
        let was_asked_journal_mode = Arc::new(AtomicBool::new(false));
        let was_asked = was_asked_journal_mode.clone();
        connection.authorizer(Some(move |request: AuthContext<'_>| {
            if let AuthAction::Pragma { pragma_name, .. } = request.action {
                was_asked.fetch_or(is_among(pragma_name, &["journal_mode"]), Ordering::Relaxed);
            }
            if may_read(request.action) { Authorization::Allow } else { Authorization::Deny }
        }))?;
        Ok(Self { connection, journal_mode, was_asked_journal_mode })
    }

    /// Prepares an agent's statement, if SQLite finds that it is one and only reads.
    pub fn prepare_read(&self, sql: &str) -> Result<Statement<'_>, Fault> {
        self.was_asked_journal_mode.store(false, Ordering::Relaxed);
        let statement = self.prepare(sql)?;
        // SQLite counts this question as a write, and answers it wrongly for an immutable file.
        if self.was_asked_journal_mode.load(Ordering::Relaxed) {
            return self.prepare(&format!("SELECT '{}' AS journal_mode", self.journal_mode));
        }
        if !statement.readonly() && statement.is_explain() == 0 {
            return Err(fault::read_only("it would write").into());
        }
        Ok(statement)
    }

    fn prepare(&self, sql: &str) -> Result<Statement<'_>, Fault> {
        if sql.contains('\0') {
            let hint = "Remove it, or pass the text in params.";
            return Err(Error::invalid("the statement holds a NUL character", hint).into());
        }
        let mut statements = Batch::new(&self.connection, sql);
        let first = match statements.next() {
            Err(cause) if is_quoted_string_in_schema(&cause, sql) => {
                statements = Batch::new(&self.connection, sql);
                self.allow_quoted_strings().and_then(|()| statements.next())
            }
            first => first,
        };
        let first = first.map_err(|cause| Fault::in_statement(cause, sql, self))?;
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
        Ok(match run() {
            Err(cause) if is_quoted_string_in_schema(&cause, "") => {
                self.allow_quoted_strings().and_then(|()| run())
            }
            rows => rows,
        }?)
    }

    /// Lasts until `reset`, because changing the setting makes SQLite prepare statements again.
    fn allow_quoted_strings(&self) -> rusqlite::Result<()> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, true).map(drop)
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

fn may_read(action: AuthAction<'_>) -> bool {
    match action {
        AuthAction::Select | AuthAction::Recursive => true,
        AuthAction::Read { table_name, .. } => !is_among(table_name, &["pragma_journal_mode"]),
        AuthAction::Function { function_name } => {
            !is_among(function_name, &["load_extension", "fts3_tokenizer"])
        }
        // Many pragmas act while they are prepared, so this is the only place to stop them.
        AuthAction::Pragma { pragma_name, pragma_value: None } => !is_among(pragma_name, ACTS),
        AuthAction::Pragma { pragma_name, .. } => is_among(pragma_name, REPORTS_ON),
        // R-trees prepare their writes when they are first read. None can run: the statement must
        // be read-only, and so is the connection.
        AuthAction::Insert { .. } | AuthAction::Update { .. } | AuthAction::Delete { .. } => true,
        _ => false,
    }
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}
