//! What a statement is taken for, against what SQLite then does with it. With `allow_statements =
//! ["insert"]` no old row may change, and with a column hidden no read may show it.

use std::sync::Arc;

use bulkhead_sql::StatementLists;
use bulkhead_sqlite::parsers::{Rules, Session, Write};
use rusqlite::Connection;
use rusqlite::types::ValueRef;

const DATA: &str = "CREATE TABLE t (id INTEGER PRIMARY KEY, x UNIQUE, hidden);
    INSERT INTO t VALUES (1, 'a', char(9749)), (2, 'b', char(9749));
    CREATE VIEW v AS SELECT * FROM t;";
const OLD_ROWS: &str = "SELECT count(*) FROM t WHERE (id, x) IN (VALUES (1, 'a'), (2, 'b'))";
const MOST_STEPS: i32 = 20_000;

fn session(rules: Rules) -> Session {
    let mut connection = Connection::open_in_memory().unwrap();
    connection.execute_batch(DATA).unwrap();
    connection.progress_handler(MOST_STEPS, Some(|| true)).unwrap();
    let session = Session::new(connection, "memory", Arc::new(rules)).unwrap();
    session.begin_call().unwrap();
    session
}

pub fn check(input: &[u8]) {
    let Ok(sql) = str::from_utf8(input) else { return };
    let allow = Some(vec!["insert".to_owned()].try_into().unwrap());
    let statements = StatementLists { allow, ..StatementLists::default() };
    let writer = session(Rules { statements, ..Rules::default() });
    if let Ok(mut write) = Write::prepare(&writer, sql) {
        let mut rows = write.statement.raw_query();
        while let Ok(Some(_)) = rows.next() {}
        drop(rows);
        assert_eq!(writer.inspect(OLD_ROWS, [], |row| row.get::<_, u8>(0)).unwrap(), [2]);
    }

    let reader = session(Rules { hide: vec!["t.hidden".to_owned()], ..Rules::default() });
    // Such a statement could spell the hidden value itself.
    let spells_it = !sql.is_ascii() || sql.contains("9749") || sql.contains("2615");
    if let (Ok(mut read), false) = (reader.prepare_read(sql), spells_it) {
        let (columns, mut rows) = (read.column_count(), read.raw_query());
        while let Ok(Some(row)) = rows.next() {
            assert!((0..columns).all(|at| row.get_ref_unwrap(at) != ValueRef::from("\u{2615}")));
        }
    }
}
