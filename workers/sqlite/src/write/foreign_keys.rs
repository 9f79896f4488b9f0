//! Foreign keys where SQLite's own enforcement is not enough: in a list that rebuilds a table, and
//! in saying which key has failed.

use bulkhead_ipc::{Code, Error};
use bulkhead_sql::dialect::SQLiteDialect;
use bulkhead_sql::{Kind, Tokens};
use rusqlite::config::DbConfig;

use super::script::Script;
use crate::fault::Fault;
use crate::session::Session;

pub const FAILED: &str = "FOREIGN KEY constraint failed";

/// For each statement, whether it is the DROP of a rebuild. SQLite changes a table by making a new
/// one and dropping the old, which must not take the rows that refer to it along.
pub fn drops_of_a_rebuild(Script(statements): &Script) -> Vec<bool> {
    let kind_of = |sql: &str| {
        let tokens = Tokens::of(sql.trim_start_matches('\u{feff}'), &SQLiteDialect {}).ok()?;
        tokens
            .pieces
            .iter()
            .find_map(|piece| piece.bare_word())
            .and_then(|word| Kind::named(word).ok())
    };
    if statements.len() < 2 {
        return vec![false; statements.len()];
    }
    let kinds = Vec::from_iter(statements.iter().map(|(sql, _)| kind_of(sql)));
    let builds = kinds.iter().any(|kind| matches!(kind, Some(Kind::Create | Kind::Alter)));
    kinds.into_iter().map(|kind| builds && kind == Some(Kind::Drop)).collect()
}

/// Unlike the pragma, this works inside a transaction.
pub fn suspended<T>(
    session: &Session,
    work: impl FnOnce() -> Result<T, Fault>,
) -> Result<T, Fault> {
    let enforce =
        |is_on| session.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, is_on);
    enforce(false)?;
    let outcome = work();
    enforce(!session.rules.ignores_foreign_keys)?;
    outcome
}

/// Fails if a key of one of `tables`, or a key to one, is broken by some row. After a DROP that it did
/// not see, SQLite's own count of such rows cannot be trusted.
pub fn check_to_and_from(session: &Session, tables: &[&String]) -> Result<(), Fault> {
    let is_among = |name: &str| tables.iter().any(|table| table.eq_ignore_ascii_case(name));
    let sql = r#"SELECT DISTINCT t.name, k."table" FROM sqlite_schema AS t, pragma_foreign_key_list(t.name) AS k
        WHERE t.type = 'table'"#;
    let keys: Vec<(String, String)> =
        session.inspect(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    for (child, parent) in keys.iter().filter(|(child, parent)| is_among(child) || is_among(parent))
    {
        let sql = "SELECT count(*) FROM pragma_foreign_key_check(?1) WHERE parent = ?2";
        let cause = match session.inspect(sql, [child, parent], |row| row.get::<_, i64>(0)) {
            Ok(orphans) if orphans == [0] => continue,
            Ok(orphans) => {
                format!("{} rows of {child} would refer to rows that {parent} lacks", orphans[0])
            }
            Err(fault) => fault.into_schema_problem()?,
        };
        let hint = "Nothing was changed. Create the new table, copy every row with its key, drop \
            the old table, and then give the new one its name. If the owner runs without foreign \
            keys, have the administrator set `foreign_keys = false`.";
        return Err(Error::new(Code::Conflict, format!("after the DROP, {cause}"), hint).into());
    }
    Ok(())
}

/// Up to five keys that some row breaks, in words.
pub fn violated(session: &Session) -> Result<Vec<String>, Fault> {
    let sql = r#"SELECT DISTINCT c."table" || '.' || k."from" || ' refers to ' || c.parent
        FROM pragma_foreign_key_check AS c
        JOIN pragma_foreign_key_list(c."table") AS k ON k.id = c.fkid LIMIT 5"#;
    session.inspect(sql, [], |row| row.get(0))
}
