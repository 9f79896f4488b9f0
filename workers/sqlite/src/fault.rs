//! SQLite's errors, sorted by what can be done about them.

use std::io;
use std::path::Path;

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
        let message = "another program kept opening, closing or replacing the database";
        Self::Passing(Error::new(Code::Busy, message, "Try again."))
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Passing(error) | Self::Final(error) => error,
            Self::HotJournal => Error::unavailable(
                "a program died while it wrote to the database, and left a journal to roll back",
                "Open the database once as its owner, for example with the sqlite3 shell.",
            ),
            Self::ReadOnly => read_only("it would write"),
            Self::Interrupted => Error::new(
                Code::Busy,
                "the query was stopped so that another program could write",
                "Ask for less work in one call, or have the owner set PRAGMA journal_mode = WAL.",
            ),
        }
    }

    /// Where writing is the purpose, a refusal to write is about the files' permissions.
    pub fn in_write(self, path: &Path) -> Self {
        if !matches!(self, Self::ReadOnly | Self::Passing(Error { code: Code::Unavailable, .. })) {
            return self;
        }
        let uid = nix::unistd::geteuid();
        let [file, folder] = [path, path.parent().unwrap_or(path)].map(quoted);
        Self::Final(Error::unavailable(
            "the database cannot be written: permission denied, or a read-only file system",
            format!(
                "Let uid {uid} write the file, its -wal and -shm files, and its folder: \
                 setfacl -m u:{uid}:rw {file}*; setfacl -m u:{uid}:rwx {folder}. Under systemd, \
                 also add ReadWritePaths={folder} with `systemctl edit bulkhead`, and restart."
            ),
        ))
    }

    /// What is wrong with one table or view, unless the fault is wider than that.
    pub fn into_schema_problem(self) -> Result<String, Self> {
        match self {
            Self::Final(Error { code: Code::InvalidArguments, message, .. }) => Ok(message),
            wider => Err(wider),
        }
    }

    pub fn cannot_open(path: &Path, cause: &io::Error) -> Self {
        let (shown, uid) = (path.display(), nix::unistd::geteuid());
        let (message, hint) = match cause.raw_os_error() {
            Some(libc::ENOENT) if path.starts_with("/tmp") || path.starts_with("/var/tmp") => (
                format!("the database {shown} does not exist"),
                format!(
                    "Correct the source's path. If this is the systemd service, it has a /tmp of \
                     its own: add \
                     BindPaths={} with `systemctl edit bulkhead`, and restart.",
                    quoted(path.parent().unwrap_or(path))
                ),
            ),
            Some(libc::ENOENT) => (
                format!("the database {shown} does not exist"),
                "Correct the source's path, or create the file.".to_owned(),
            ),
            Some(libc::EACCES) => (
                format!("the database {shown} is not readable: permission denied"),
                format!(
                    "Let uid {uid} read the file and search each folder above it: setfacl -m \
                     u:{uid}:r {}*; setfacl -m u:{uid}:x {}",
                    quoted(path),
                    Vec::from_iter(
                        path.ancestors()
                            .skip(1)
                            .filter(|folder| folder.parent().is_some())
                            .map(quoted)
                    )
                    .join(" ")
                ),
            ),
            Some(libc::EINVAL) => (
                format!("{shown} is not a regular file"),
                "Set the source's path to a SQLite database file.".to_owned(),
            ),
            _ => (format!("cannot open {shown}: {cause}"), "Check the source's path.".to_owned()),
        };
        Self::Final(Error::unavailable(message, hint))
    }

    pub fn not_a_database(path: &Path) -> Self {
        let message = format!("{} is not a SQLite database", path.display());
        let hint = "Set the source's path to a SQLite 3 file that is not encrypted.";
        Self::Final(Error::unavailable(message, hint))
    }

    /// Adds the nearest names to an error from preparing `sql`.
    pub fn in_statement(cause: rusqlite::Error, sql: &str, session: &Session) -> Self {
        let fault = Self::from(cause);
        let Self::Final(Error { code: Code::InvalidArguments, message, .. }) = &fault else {
            return fault;
        };
        let tables = schema::tables(session, "%").unwrap_or_default();
        if let Some(name) = message.strip_prefix("no such table: ") {
            return schema::no_such_table(name.trim_start_matches("main."), &tables).into();
        }
        let Some(name) = missing_column(message) else { return fault };
        let sql = sql.to_lowercase();
        let columns: Vec<_> = tables
            .iter()
            .filter(|table| sql.contains(&table.name.to_lowercase()))
            .flat_map(|table| schema::columns(session, &table.name).unwrap_or_default())
            .collect();
        let names = columns.iter().map(|column| column.name.as_str());
        let bare = name.rsplit('.').next().unwrap_or(name);
        let hint = suggest::hint(bare, names, "Call describe_table for the names.");
        Error::not_found(message, hint).into()
    }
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
                lasting(Code::Unavailable, "Have the administrator check the disk.")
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
         pragmas that set something are never allowed.",
    )
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}
