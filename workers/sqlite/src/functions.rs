//! What the `sqlite3` shell has and the library lacks, and what `rate_analysis` needs.

use regex_lite::Regex;
use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;

pub fn register(connection: &mut Connection) -> rusqlite::Result<()> {
    let pure = FunctionFlags::SQLITE_UTF8
        | FunctionFlags::SQLITE_DETERMINISTIC
        | FunctionFlags::SQLITE_INNOCUOUS;
    connection.create_scalar_function("regexp", 2, pure, regexp)?;
    connection.create_scalar_function("yes_no", 1, pure, yes_no)?;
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

fn yes_no(call: &mut Context<'_>) -> rusqlite::Result<Option<bool>> {
    let word = match call.get_raw(0) {
        ValueRef::Null => return Ok(None),
        value => value.as_str().unwrap_or_default().trim().to_lowercase(),
    };
    match word.as_str() {
        "1" | "y" | "yes" | "t" | "true" => Ok(Some(true)),
        "0" | "n" | "no" | "f" | "false" => Ok(Some(false)),
        _ => Err(rusqlite::Error::UserFunctionError(
            "the outcome has a value that is neither yes nor no".into(),
        )),
    }
}
