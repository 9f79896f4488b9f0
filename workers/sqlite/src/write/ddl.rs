//! Shows DDL as a difference between two schemas, with the rows at stake.

use std::cell::RefCell;
use std::collections::BTreeMap;

use bulkhead_sql::Kind;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::changes::feed;
use super::statement::Write;
use crate::fault::Fault;
use crate::schema::quoted;
use crate::session::Session;

/// Of a table that is being discarded, this many rows are digested, and the rest only counted.
const ROWS_DIGESTED: i64 = 100_000;

/// Each object's definition, by its type and name.
type Schema = BTreeMap<(String, String), String>;

#[derive(Serialize)]
pub struct SchemaChange {
    change: &'static str,
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    pub before: Option<String>,
    after: Option<String>,
    /// Of a table that is altered or dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    rows_at_stake: Option<i64>,
    /// Of one that is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
}

pub struct Before {
    schema: Schema,
    object: String,
    rows_at_stake: Option<i64>,
}

impl Before {
    pub fn take(session: &Session, write: &Write<'_>, digest: &mut Sha256) -> Result<Self, Fault> {
        let schema = schema(session)?;
        let is_table = write.kind != Kind::Create
            && schema.contains_key(&("table".to_owned(), write.object.clone()));
        let rows_at_stake = is_table.then(|| count(session, &write.object)).transpose()?;
        if is_table && write.discards_data {
            digest_rows(session, &write.object, ROWS_DIGESTED, digest)?;
            digest.update(format!("{rows_at_stake:?}"));
        }
        Ok(Self { schema, object: write.object.clone(), rows_at_stake })
    }

    pub fn difference(
        self,
        session: &Session,
        digest: &mut Sha256,
    ) -> Result<Vec<SchemaChange>, Fault> {
        let after = schema(session)?;
        let added = after.keys().filter(|key| !self.schema.contains_key(key));
        let mut changes = Vec::new();
        for key @ (kind, name) in self.schema.keys().chain(added) {
            let (before, after) = (self.schema.get(key), after.get(key));
            let change = match (before, after) {
                _ if before == after => continue,
                (None, _) => "created",
                (_, None) => "removed",
                _ => "altered",
            };
            let mut entry = SchemaChange {
                change,
                kind: kind.clone(),
                name: name.clone(),
                before: before.cloned(),
                after: after.cloned(),
                rows_at_stake: None,
                rows: None,
            };
            digest.update(serde_json::to_string(&entry)?);
            if kind == "table" && *name == self.object {
                entry.rows_at_stake = self.rows_at_stake;
                entry.rows =
                    self.rows_at_stake.is_none().then(|| count(session, name)).transpose()?;
            }
            changes.push(entry);
        }
        Ok(changes)
    }
}

/// At most `limit` rows, or all if that is negative.
pub fn digest_rows(
    session: &Session,
    table: &str,
    limit: i64,
    digest: &mut Sha256,
) -> Result<(), Fault> {
    let digest = RefCell::new(digest);
    session.inspect(&format!("SELECT * FROM {} LIMIT {limit}", quoted(table)), [], |row| {
        for column in 0..row.as_ref().column_count() {
            feed(row.get_ref(column)?, |bytes| digest.borrow_mut().update(bytes));
        }
        Ok(())
    })?;
    Ok(())
}

fn schema(session: &Session) -> Result<Schema, Fault> {
    let sql =
        r"SELECT type, name, sql FROM sqlite_schema WHERE name NOT LIKE 'sqlite\_%' ESCAPE '\'";
    let objects = session
        .inspect(sql, [], |row| Ok(((row.get(0)?, row.get(1)?), crate::schema::text(row, 2)?)))?;
    Ok(objects.into_iter().collect())
}

pub fn count(session: &Session, table: &str) -> Result<i64, Fault> {
    let sql = format!("SELECT count(*) FROM {}", quoted(table));
    Ok(session.inspect(&sql, [], |row| row.get(0))?.pop().unwrap_or(0))
}
