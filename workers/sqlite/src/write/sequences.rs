//! The last id that each AUTOINCREMENT table has given. SQLite forgets it with the table, so a
//! rebuilt table would give the ids of deleted rows again.

use std::collections::HashMap;

use crate::fault::Fault;
use crate::session::Session;

#[derive(Default)]
pub struct Sequences(HashMap<String, i64>);

impl Sequences {
    pub fn of(session: &Session) -> Result<Self, Fault> {
        let has_any = "SELECT 1 FROM pragma_table_info('sqlite_sequence')";
        if session.inspect(has_any, [], |_| Ok(()))?.is_empty() {
            return Ok(Self::default());
        }
        let sql = "SELECT CAST(name AS TEXT), CAST(seq AS INTEGER) FROM sqlite_sequence \
            WHERE name NOTNULL AND seq NOTNULL";
        let rows = session.inspect(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(Self(rows.into_iter().collect()))
    }

    pub fn last_id(&self, table: &str) -> i64 {
        self.0.get(table).copied().unwrap_or(0)
    }

    /// Hands each on to the table that has its name now.
    pub fn restore(&self, session: &Session) -> Result<(), Fault> {
        let add = "INSERT INTO sqlite_sequence SELECT name, ?2 FROM sqlite_schema
            WHERE type = 'table' AND name = ?1 COLLATE NOCASE AND sql LIKE '%AUTOINCREMENT%'
                AND name NOT IN (SELECT name FROM sqlite_sequence)";
        let raise =
            "UPDATE sqlite_sequence SET seq = ?2 WHERE name = ?1 COLLATE NOCASE AND seq < ?2";
        for (table, last_id) in &self.0 {
            for sql in [add, raise] {
                session.inspect(sql, (table, last_id), |_| Ok(()))?;
            }
        }
        Ok(())
    }
}
