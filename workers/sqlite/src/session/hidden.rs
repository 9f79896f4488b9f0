//! `hide`: the tables and columns that it names, and all that would give them away.

use std::collections::{HashMap, HashSet};

use bulkhead_ipc::Error;

use super::Session;
use crate::fault::Fault;
use crate::schema::{self, Table};

/// These describe or sample other tables.
const INTERNAL: &[&str] = &[
    "sqlite_master",
    "sqlite_schema",
    "sqlite_sequence",
    "sqlite_stat3",
    "sqlite_stat4",
    "dbstat",
];

/// Names are in lower case.
#[derive(Clone, Default)]
pub struct Hidden {
    tables: HashSet<String>,
    columns: HashMap<String, HashSet<String>>,
}

impl Hidden {
    /// Fails for a name that matches nothing, which may be a typing error or a renamed secret.
    pub fn resolve(session: &Session, names: &[String]) -> Result<Self, Fault> {
        let tables = schema::all_tables(session, "%")?;
        let mut hidden = Self::default();
        hidden.tables.extend(INTERNAL.iter().map(|name| (*name).to_owned()));
        for (name, number) in names.iter().zip(1..) {
            if !hidden.add(session, &tables, &name.trim().to_ascii_lowercase())? {
                return Err(Fault::Final(Error::unavailable(
                    format!("entry {number} of this source's `hide` names nothing in the database"),
                    "Have the administrator correct it. Until then nothing is served.",
                )));
            }
        }
        for table in tables.iter().filter(|table| table.kind == "virtual") {
            // An index of words holds them whichever column is asked for.
            if hidden.has_any_of(&table.name) || hidden.is_named_in(&table.definition) {
                let sql = "SELECT name FROM pragma_table_list WHERE type = 'shadow' AND \
                    instr(name, ?1 || '_') = 1";
                let shadows: Vec<String> = session.inspect(sql, [&table.name], |row| row.get(0))?;
                hidden.tables.extend(
                    shadows.iter().chain([&table.name]).map(|name| name.to_ascii_lowercase()),
                );
            }
        }
        Ok(hidden)
    }

    fn add(&mut self, session: &Session, tables: &[Table], name: &str) -> Result<bool, Fault> {
        let mut is_found = false;
        for table in tables.iter().map(|table| table.name.to_ascii_lowercase()) {
            if table == name {
                is_found = true;
                self.tables.insert(table);
            } else if let Some(wanted) =
                name.strip_prefix(&table).and_then(|rest| rest.strip_prefix('.'))
            {
                let columns = schema::all_columns(session, &table)?;
                is_found |= columns.iter().any(|column| column.name.eq_ignore_ascii_case(wanted));
                // SQLite does not ask the authorizer about what a generated column reads.
                let generated = columns.iter().filter(|column| column.generated);
                let names = generated
                    .map(|column| column.name.to_ascii_lowercase())
                    .chain([wanted.to_owned()]);
                self.columns.entry(table).or_default().extend(names);
            }
        }
        Ok(is_found)
    }

    /// Adds the views that cannot be read under these rules.
    pub fn with_views(&self, session: &Session) -> Result<Self, Fault> {
        let mut wider = self.clone();
        for view in schema::all_tables(session, "%")?.iter().filter(|table| table.kind == "view") {
            let reads_it = format!("SELECT count(*) FROM {}", schema::quoted(&view.name));
            if session.would_read_hidden(&reads_it) || self.may_be_joined_in(&view.definition) {
                wider.tables.insert(view.name.to_ascii_lowercase());
            }
        }
        Ok(wider)
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.tables.contains(&table.to_ascii_lowercase())
    }

    pub fn has_any_of(&self, table: &str) -> bool {
        self.has_table(table) || self.columns.contains_key(&table.to_ascii_lowercase())
    }

    pub fn has_column(&self, table: &str, column: &str) -> bool {
        let columns = self.columns.get(&table.to_ascii_lowercase());
        self.has_table(table)
            || columns.is_some_and(|columns| columns.contains(&column.to_ascii_lowercase()))
    }

    /// Whether the text has the name of a hidden table, or of a hidden column and its table.
    pub fn is_named_in(&self, sql: &str) -> bool {
        let text = Words::of(sql);
        self.tables.iter().any(|table| text.has(table))
            || self.columns.iter().any(|(table, columns)| {
                text.has(table) && columns.iter().any(|column| text.has(column))
            })
    }

    /// SQLite does not ask the authorizer about the columns of USING, NATURAL and INDEXED BY. The
    /// text is searched, not parsed, so that doubt ends in a refusal.
    pub fn may_be_joined_in(&self, sql: &str) -> bool {
        let text = Words::of(sql);
        let names_no_column = text.has("natural") || text.has("indexed");
        text.has("sqlite_stat1")
            || ((names_no_column || text.has("using")) && self.is_named_in(sql))
            || (names_no_column && self.columns.keys().any(|table| text.has(table)))
    }
}

/// Text in lower case with its quotes as spaces, so that a name is found however it is quoted.
struct Words(String);

impl Words {
    fn of(text: &str) -> Self {
        let text = text.to_ascii_lowercase();
        let parts = text.split(['"', '\'', '`', '\u{feff}']).filter(|part| !part.is_empty());
        Self(Vec::from_iter(parts).join(" "))
    }

    fn has(&self, name: &str) -> bool {
        let Self(name) = Self::of(name);
        let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_';
        let starts =
            self.0.char_indices().map(|(at, _)| at).filter(|at| self.0[*at..].starts_with(&name));
        starts.into_iter().any(|at| {
            let joins_before = name.starts_with(is_letter) && self.0[..at].ends_with(is_letter);
            let joins_after =
                name.ends_with(is_letter) && self.0[at + name.len()..].starts_with(is_letter);
            !joins_before && !joins_after
        })
    }
}

pub fn refusal() -> Error {
    Error::denied(
        "the statement would touch data that this source hides",
        "Name the columns that describe_table shows, instead of *, and join with ON. Use \
         list_tables and describe_table for the schema.",
    )
}
