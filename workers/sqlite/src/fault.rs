//! SQLite's errors, sorted by what can be done about them.

use bulkhead_ipc::{Code, Error, suggest};
use rusqlite::{ErrorCode, ffi};

use crate::schema;
use crate::session::{MAX_MEMORY_BYTES, MAX_VALUE_BYTES, Session};

#[derive(Debug)]
pub enum Fault {
    /// Another program was in the way, so the same work may succeed in a moment.
    Passing(Error),
    Interrupted,
    /// A writer died, and only a writer can undo its work.
    HotJournal,
    /// SQLite was asked to write and could not.
    ReadOnly,
    Final(Error),
}

impl Fault {
    pub fn locked() -> Self {
        let hint = "Try again. If it lasts, see which program holds a transaction open.";
        Self::Passing(Error::new(Code::Busy, "another program has the database locked", hint))
    }

    pub fn changing() -> Self {
        let message = "another program kept changing the database, and the call gave way to it";
        let hint = "Try again, or ask for less work in one call. It helps if the owner uses WAL \
            mode and keeps the database open.";
        Self::Passing(Error::new(Code::Busy, message, hint))
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Passing(error) | Self::Final(error) => error,
            Self::HotJournal => Error::unavailable(
                "a program died while it wrote to the database, and left a journal to roll back",
                "Open the database once as its owner, for example with the sqlite3 shell.",
            ),
            Self::ReadOnly => read_only("it would write"),
            Self::Interrupted => Self::changing().into_error(),
        }
    }

    /// What is wrong with one table or view, unless the fault is wider than that.
    pub fn into_schema_problem(self) -> Result<String, Self> {
        match self {
            Self::Final(Error { code: Code::InvalidArguments, message, .. }) => Ok(message),
            wider => Err(wider),
        }
    }

    /// Says whether the schema is to blame for an error from preparing `sql`, or else adds the
    /// nearest names.
    pub fn in_statement(cause: rusqlite::Error, sql: &str, session: &Session) -> Self {
        let fault = Self::from(cause);
        let Self::Final(Error { code: Code::InvalidArguments, message, .. }) = &fault else {
            return fault;
        };
        if let Some(error) = in_schema(message, sql) {
            return error.into();
        }
        let tables = schema::tables(session, "%").unwrap_or_default();
        if let Some(name) = message.strip_prefix("no such table: ") {
            let names = tables.iter().map(|table| table.name.as_str());
            let (name, otherwise) =
                (name.trim_start_matches("main."), "Call list_tables for the names.");
            let hint = nearest_in_sql(session, name, names).unwrap_or(otherwise.to_owned());
            return Error::not_found(format!("no such table: {name}"), hint).into();
        }
        let stumbled_on = message.strip_prefix("near \"").and_then(|rest| rest.split_once('"'));
        let Some(name) = missing_column(message).or(stumbled_on.map(|(word, _)| word)) else {
            return fault;
        };
        let sql = sql.to_lowercase();
        let columns: Vec<_> = tables
            .iter()
            .filter(|table| sql.contains(&table.name.to_lowercase()))
            .flat_map(|table| schema::columns(session, &table.name).unwrap_or_default())
            .collect();
        let names = columns.iter().map(|column| column.name.as_str());
        if stumbled_on.is_some() {
            let mut names = names.chain(tables.iter().map(|table| table.name.as_str()));
            let is_meant = |known: &&str| {
                known.split(' ').any(|word| word.eq_ignore_ascii_case(name))
                    && sql.contains(&known.to_lowercase())
                    && needs_quotes(session, known)
            };
            let Some(known) = names.find(is_meant) else { return fault };
            let hint = format!(
                "If you mean the name {known}, write it in quotes: {}.",
                schema::quoted(known)
            );
            return Error::invalid(message, hint).into();
        }
        let bare = name.rsplit('.').next().unwrap_or(name);
        let hint = nearest_in_sql(session, bare, names);
        Error::not_found(message, hint.unwrap_or("Call describe_table for the names.".to_owned()))
            .into()
    }
}

fn nearest_in_sql<'a>(
    session: &Session,
    wanted: &str,
    known: impl Iterator<Item = &'a str>,
) -> Option<String> {
    let spelled =
        |name| if needs_quotes(session, name) { schema::quoted(name) } else { name.to_owned() };
    let nearest = Vec::from_iter(suggest::nearest(wanted, known).into_iter().map(spelled));
    (!nearest.is_empty()).then(|| format!("Did you mean {}?", nearest.join(" or ")))
}

fn needs_quotes(session: &Session, name: &str) -> bool {
    !name.chars().all(|c| c.is_alphanumeric() || c == '_')
        || session.connection.prepare(&format!("SELECT 1 AS {name}")).is_err()
}

/// The error for a key, trigger, view, index or constraint that SQLite cannot compile here.
fn in_schema(message: &str, sql: &str) -> Option<Error> {
    const REPAIR: &str = "Ask the database's owner to repair the schema.";
    const OWNERS_CODE: &str =
        "Only the owner's own program has that. Ask its owner to do this there.";
    let is_unnamed = |name: &str| {
        let name = name.trim_end_matches("()").rsplit('.').next().unwrap_or(name);
        !sql.to_lowercase().contains(&name.to_lowercase())
    };
    let lacks = |what: &str| message.split_once(what).is_some_and(|(_, name)| is_unnamed(name));
    let no_keys = "If the owner runs without foreign keys, have the administrator set \
        `foreign_keys = false` for this source.";
    let hint = if message.starts_with("foreign key mismatch") || lacks("no such table: ") {
        format!("{REPAIR} {no_keys}")
    } else if missing_column(message).is_some_and(is_unnamed) {
        REPAIR.to_owned()
    } else if [
        "no such function: ",
        "unknown function: ",
        "no such module: ",
        "no such tokenizer: ",
        "no such collation sequence: ",
    ]
    .into_iter()
    .any(lacks)
    {
        OWNERS_CODE.to_owned()
    } else {
        return None;
    };
    let message = format!(
        "the fault is in the database's schema, in a foreign key, trigger, view or constraint that \
         the statement sets off: {message}"
    );
    Some(Error { retryable: false, ..Error::unavailable(message, hint) })
}

pub fn missing_column(message: &str) -> Option<&str> {
    let (_, name) = (message.split_once("no such column: "))
        .or_else(|| message.split_once(" has no column named "))?;
    Some(name.split(" - should this be").next()?.trim_matches('"'))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<serde_json::Error> for Fault {
    fn from(cause: serde_json::Error) -> Self {
        Self::Final(Error::internal(cause))
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(cause: rusqlite::Error) -> Self {
        let (failure, message) = match cause {
            rusqlite::Error::SqliteFailure(failure, Some(message))
            | rusqlite::Error::SqlInputError { error: failure, msg: message, .. } => {
                (failure, message)
            }
            rusqlite::Error::SqliteFailure(failure, None) => (failure, failure.to_string()),
            other => return Error::internal(other).into(),
        };
        let lasting = |code, hint: &str| Self::Final(Error::new(code, &message, hint));
        let passing = |code, hint: &str| Self::Passing(Error::new(code, &message, hint));
        match (failure.code, failure.extended_code.get()) {
            (_, ffi::SQLITE_READONLY_ROLLBACK) => Self::HotJournal,
            (_, ffi::SQLITE_READONLY) => Self::ReadOnly,
            (ErrorCode::ConstraintViolation, _) => lasting(
                Code::Conflict,
                "Nothing was changed. Change the values so that the constraint holds.",
            ),
            (ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed, _) => Self::locked(),
            (ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::SchemaChanged, _) => passing(
                Code::Unavailable,
                "Check that Bulkhead's user may use the database's -wal, -shm and -journal files.",
            ),
            (ErrorCode::OperationInterrupted, _) => Self::Interrupted,
            (ErrorCode::AuthorizationForStatementDenied, _) => not_authorized().into(),
            (ErrorCode::TooBig | ErrorCode::OutOfMemory, _) => lasting(
                Code::TooLarge,
                &format!(
                    "One value may have {} MiB, and all running queries {} MiB. Ask for less.",
                    MAX_VALUE_BYTES >> 20,
                    MAX_MEMORY_BYTES >> 20
                ),
            ),
            (ErrorCode::DiskFull, _) => lasting(
                Code::TooLarge,
                "The disk is full, or a sort outgrew its temporary file. Ask for less.",
            ),
            (ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt, _) => lasting(
                Code::Unavailable,
                "The file is damaged. Have its owner run PRAGMA integrity_check, or restore it.",
            ),
            (ErrorCode::SystemIoFailure, _) => {
                let hint = "Have the administrator check the database's disk, and the folder for \
                    temporary files.";
                lasting(Code::Unavailable, hint)
            }
            _ if message.starts_with("not authorized") => not_authorized().into(),
            _ => lasting(Code::InvalidArguments, "Correct the statement. The dialect is SQLite's."),
        }
    }
}

pub fn read_only(cause: &str) -> Error {
    Error::denied(
        format!("this tool only reads, and SQLite refused the statement: {cause}"),
        "Send one SELECT, WITH, VALUES or EXPLAIN statement, or a PRAGMA that only reports.",
    )
}

/// SQLite's own message is dropped, because it may name what is hidden.
fn not_authorized() -> Error {
    Error::denied(
        "the statement does something that this tool or this source does not allow",
        "Read tools only read. ATTACH, extensions, temporary objects, transaction control and \
         pragmas that set something are never allowed. A list of statements needs none of them: it \
         is one transaction, and its foreign keys are checked.",
    )
}
