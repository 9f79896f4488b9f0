//! Shows DDL as a difference between two schemas, with the rows at stake.

use std::collections::BTreeMap;

use bulkhead_sql::Kind;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::changes::feed;
use super::statement::Write;
use crate::fault::Fault;
use crate::schema::quoted;
use crate::session::Session;

/// Of a table that is being discarded, this many rows are digested, and the rest only counted.
const ROWS_DIGESTED: u64 = 100_000;

/// Each object's definition, by its type and name.
type Schema = BTreeMap<(String, String), String>;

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
            let sql = format!("SELECT * FROM {} LIMIT {ROWS_DIGESTED}", quoted(&write.object));
            let rows = session.inspect(&sql, [], |row| {
                let mut of_row = Sha256::new();
                for column in 0..row.as_ref().column_count() {
                    feed(row.get_ref(column)?, |bytes| of_row.update(bytes));
                }
                Ok(of_row.finalize())
            })?;
            rows.iter().for_each(|row| digest.update(row));
            digest.update(format!("{rows_at_stake:?}"));
        }
        Ok(Self { schema, object: write.object.clone(), rows_at_stake })
    }

    pub fn difference(self, session: &Session, digest: &mut Sha256) -> Result<Vec<Value>, Fault> {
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
            let mut entry = json!({
                "change": change,
                "type": kind,
                "name": name,
                "before": before,
                "after": after,
            });
            digest.update(entry.to_string());
            match (kind.as_str(), self.rows_at_stake) {
                ("table", Some(rows)) if *name == self.object => {
                    entry["rows_at_stake"] = rows.into()
                }
                ("table", None) if *name == self.object => {
                    entry["rows"] = count(session, name)?.into()
                }
                _ => {}
            }
            changes.push(entry);
        }
        Ok(changes)
    }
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
