//! What the `sqlite3` shell has and the library lacks.

use regex_lite::Regex;
use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;

pub fn register(connection: &mut Connection) -> rusqlite::Result<()> {
    let pure = FunctionFlags::SQLITE_UTF8
        | FunctionFlags::SQLITE_DETERMINISTIC
        | FunctionFlags::SQLITE_INNOCUOUS;
    connection.create_scalar_function("regexp", 2, pure, regexp)?;
    rusqlite::vtab::series::load_module(connection)
}

fn regexp(call: &mut Context<'_>) -> rusqlite::Result<Option<bool>> {
    let text = match (call.get_raw(0), call.get_raw(1)) {
        (ValueRef::Null, _) | (_, ValueRef::Null) => return Ok(None),
        (_, ValueRef::Integer(n)) => n.to_string().into(),
        (_, ValueRef::Real(x)) => format!("{x:?}").into(),
        (_, ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => String::from_utf8_lossy(bytes),
    };
    let pattern = call.get_or_create_aux(0, |pattern| {
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Regex::new(pattern.as_str()?)?)
    })?;
    Ok(Some(pattern.is_match(&text)))
}
