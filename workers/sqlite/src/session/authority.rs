//! SQLite's authorizer: it is asked about each thing that a statement does, as it is prepared.

use std::sync::Arc;

use bulkhead_sql::Kind;
use rusqlite::hooks::{AuthAction, AuthContext};

use super::hidden::Hidden;

/// Pragmas whose argument says what to report on. All of them tell of the schema or the data.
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

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Author {
    #[default]
    Reader,
    Writer,
    Bulkhead,
}

#[derive(Default)]
pub struct Authority {
    pub author: Author,
    pub hidden: Option<Arc<Hidden>>,
    pub seen: Seen,
}

/// What the authorizer has noticed since it was last asked.
#[derive(Default)]
pub struct Seen {
    pub journal_mode: bool,
    pub hidden_data: bool,
    /// The statement's own kind and object, which come before those of its triggers.
    pub first_change: Option<(Kind, String)>,
}

impl Authority {
    pub fn allows(&mut self, request: &AuthContext<'_>) -> bool {
        if self.author == Author::Bulkhead {
            return true;
        }
        if self.hidden.as_ref().is_some_and(|hidden| reveals(request, hidden)) {
            self.seen.hidden_data = true;
            return false;
        }
        let change = change_of(request.action);
        if let Some((kind, object)) = change.filter(|(_, object)| !object.starts_with("sqlite_")) {
            self.seen.first_change.get_or_insert_with(|| (kind, object.to_owned()));
        }
        match request.action {
            AuthAction::Select | AuthAction::Recursive => true,
            // The file's raw pages, which hold what is hidden and what has been deleted.
            AuthAction::Read { table_name, .. }
            | AuthAction::Insert { table_name }
            | AuthAction::Update { table_name, .. }
            | AuthAction::Delete { table_name }
            | AuthAction::CreateVtable { module_name: table_name, .. }
                if is_among(table_name, &["sqlite_dbpage"]) =>
            {
                false
            }
            AuthAction::Read { table_name, .. } => !is_among(table_name, &["pragma_journal_mode"]),
            AuthAction::Function { function_name } => {
                !is_among(function_name, &["load_extension", "fts3_tokenizer"])
            }
            // Many pragmas act while they are prepared, so this is the only place to stop them.
            AuthAction::Pragma { pragma_name, pragma_value: None } => {
                self.seen.journal_mode |= is_among(pragma_name, &["journal_mode"]);
                !is_among(pragma_name, ACTS)
            }
            AuthAction::Pragma { pragma_name, .. } => is_among(pragma_name, REPORTS_ON),
            // Even for a reader, because R-trees prepare their writes when they are first read.
            // None can run: a reader's statement must be read-only, and so is its connection.
            AuthAction::Insert { .. } | AuthAction::Update { .. } | AuthAction::Delete { .. } => {
                true
            }
            // Part of CREATE INDEX.
            AuthAction::Reindex { .. } => self.author == Author::Writer,
            _ => {
                self.author == Author::Writer
                    && change.is_some()
                    && request.database_name != Some("temp")
            }
        }
    }
}

fn change_of(action: AuthAction<'_>) -> Option<(Kind, &str)> {
    use AuthAction::*;
    Some(match action {
        Insert { table_name } => (Kind::Insert, table_name),
        Update { table_name, .. } => (Kind::Update, table_name),
        Delete { table_name } => (Kind::Delete, table_name),
        AlterTable { table_name, .. } => (Kind::Alter, table_name),
        CreateTable { table_name: name }
        | CreateVtable { table_name: name, .. }
        | CreateView { view_name: name }
        | CreateIndex { index_name: name, .. }
        | CreateTrigger { trigger_name: name, .. } => (Kind::Create, name),
        DropTable { table_name: name }
        | DropVtable { table_name: name, .. }
        | DropView { view_name: name }
        | DropIndex { index_name: name, .. }
        | DropTrigger { trigger_name: name, .. } => (Kind::Drop, name),
        _ => return None,
    })
}

fn reveals(request: &AuthContext<'_>, hidden: &Hidden) -> bool {
    match request.action {
        // Opening a virtual table looks at the schema's rowids.
        AuthAction::Read { table_name: "sqlite_master", column_name: "ROWID" } => false,
        AuthAction::Read { table_name, column_name } => hidden.has_column(table_name, column_name),
        AuthAction::Pragma { pragma_name, .. } => is_among(pragma_name, REPORTS_ON),
        // The owner's triggers may go on writing to what is hidden, such as a log.
        _ if request.accessor.is_some() => false,
        AuthAction::Update { table_name: "sqlite_master", .. } => false,
        AuthAction::Update { table_name, column_name } => {
            hidden.has_column(table_name, column_name)
        }
        AuthAction::Insert { table_name } | AuthAction::Delete { table_name } => {
            hidden.has_table(table_name)
        }
        _ => false,
    }
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}
