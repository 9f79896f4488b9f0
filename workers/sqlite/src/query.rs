//! `run_sql`: steps one statement and writes its rows as JSON, stopping at the caps.

use bulkhead_ipc::{Bounds, Code, Error};
use rusqlite::types::ValueRef;
use rusqlite::{Row, Statement};
use serde::Deserialize;
use serde_json::Value;

use crate::fault::Fault;
use crate::session::Session;
use crate::values::{self, Cell};

/// Room for a result's own keys and for the notice of a cut.
pub const ENVELOPE_BYTES: usize = 300;

#[derive(Deserialize)]
pub struct RunSql {
    query: String,
    #[serde(default)]
    params: Value,
}

pub fn run_sql(session: &Session, arguments: &RunSql, bounds: Bounds) -> Result<String, Fault> {
    let mut statement = session.prepare_read(&arguments.query)?;
    values::bind(&mut statement, &arguments.params)?;
    let Page { columns, rows, count, cut_by } = Page::of(&mut statement, bounds)?;
    let (truncated, notice) = match cut_by {
        None => (false, String::new()),
        Some(cap) if count == 0 => return Err(first_row_too_large(cap, bounds).into()),
        Some(cap) => {
            let rest = format!("SELECT * FROM (<this query>) LIMIT -1 OFFSET {count}");
            let hint = format!("Cut at {cap}. Narrow the query, or order it and run: {rest}");
            (true, format!(r#","next_offset":{count},"hint":"{hint}""#))
        }
    };
    let head = format!(r#"{{"truncated":{truncated},"count":{count}{notice},"columns":"#);
    Ok([&head, &columns, r#","rows":["#, &rows, "]}"].concat())
}

fn first_row_too_large(cap: &str, bounds: Bounds) -> Error {
    Error::new(
        Code::TooLarge,
        format!("the first row alone is over {cap} ({})", bounds.max_result_bytes),
        "Select fewer columns, or read a long value in parts with length(x) and substr(x, from, n).",
    )
}

/// As many of a statement's rows as fit, already in JSON.
pub struct Page {
    pub columns: String,
    /// Separated by commas, without the enclosing brackets.
    pub rows: String,
    pub count: usize,
    /// The setting that left rows out.
    pub cut_by: Option<&'static str>,
}

impl Page {
    pub fn of(statement: &mut Statement<'_>, bounds: Bounds) -> Result<Self, Fault> {
        let names = |of: &Statement<'_>| serde_json::to_string(&Vec::from_iter(of.column_names()));
        let writes = !statement.readonly();
        let mut columns = None;
        let mut out = Vec::with_capacity(1024);
        let (mut count, mut cut_by) = (0, None);
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            // Not before the first step, which prepares again if the schema has changed.
            let columns: &String = match &columns {
                Some(columns) => columns,
                None => columns.insert(names(row.as_ref())?),
            };
            if count == bounds.max_rows {
                cut_by = Some("max_rows");
                break;
            }
            let room = bounds.max_result_bytes.saturating_sub(ENVELOPE_BYTES + columns.len());
            let end_of_last_row = out.len();
            if !append(row, &mut out, room)? {
                out.truncate(end_of_last_row);
                cut_by = Some("max_result_bytes");
                break;
            }
            count += 1;
        }
        // A write with RETURNING reports a broken constraint only at its end.
        while cut_by.is_some() && writes && rows.next()?.is_some() {}
        drop(rows);
        let columns = columns.map_or_else(|| names(statement), Ok)?;
        Ok(Self { columns, rows: String::from_utf8(out).map_err(Error::internal)?, count, cut_by })
    }
}

/// Returns whether the row fitted in `room` bytes. A huge value is never copied.
fn append(row: &Row<'_>, out: &mut Vec<u8>, room: usize) -> Result<bool, Fault> {
    out.extend_from_slice(if out.is_empty() { b"[" } else { b",[" });
    for column in 0..row.as_ref().column_count() {
        let value = row.get_ref(column)?;
        if let ValueRef::Text(bytes) | ValueRef::Blob(bytes) = value
            && out.len() + bytes.len() > room
        {
            return Ok(false);
        }
        if column > 0 {
            out.push(b',');
        }
        serde_json::to_writer(&mut *out, &Cell(value))?;
    }
    out.push(b']');
    Ok(out.len() <= room)
}
