//! `run_sql`: steps one statement and writes its rows as JSON, stopping at the caps.

use bulkhead_ipc::{Bounds, Error, Object, object};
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

impl RunSql {
    pub fn prepare<'a>(&self, session: &'a Session) -> Result<Statement<'a>, Fault> {
        let mut statement = session.prepare_read(&self.query)?;
        values::bind(&mut statement, &self.params)?;
        Ok(statement)
    }
}

pub fn run_sql(session: &Session, arguments: &RunSql, bounds: Bounds) -> Result<String, Fault> {
    let mut statement = arguments.prepare(session)?;
    let page = Page::of(&mut statement, bounds, session.rules.row_format)?.or_too_large(bounds)?;
    let mut head = object! { "truncated": page.cut_by.is_some(), "count": page.count };
    if let Some(cap) = page.cut_by {
        let rest = format!("SELECT * FROM (<this query>) LIMIT -1 OFFSET {}", page.count);
        let hint = format!("Cut at {cap}. Narrow the query, or order it and run: {rest}");
        head.extend(object! { "next_offset": page.count, "hint": hint });
    }
    Ok(page.after(head, "rows"))
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RowFormat {
    #[default]
    Arrays,
    Objects,
}

/// As many of a statement's rows as fit, already in JSON.
pub struct Page {
    pub columns: String,
    /// Separated by commas, without the enclosing brackets.
    pub rows: String,
    pub count: usize,
    /// The setting that left rows out.
    pub cut_by: Option<&'static str>,
    format: RowFormat,
}

impl Page {
    pub fn of(
        statement: &mut Statement<'_>,
        bounds: Bounds,
        format: RowFormat,
    ) -> Result<Self, Fault> {
        let names = |of: &Statement<'_>| serde_json::to_string(&Vec::from_iter(of.column_names()));
        let writes = !statement.readonly();
        let (mut columns, mut keys) = (None, None);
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
            if !append(row, keys.get_or_insert_with(|| format.keys(row.as_ref())), &mut out, room)?
            {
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
        Ok(Self {
            columns,
            rows: String::from_utf8(out).map_err(Error::internal)?,
            count,
            cut_by,
            format,
        })
    }

    pub fn or_too_large(self, bounds: Bounds) -> Result<Self, Error> {
        match self.cut_by.filter(|_| self.count == 0) {
            None => Ok(self),
            Some(cap) => Err(Error::too_large(
                format!("the first row alone is over {cap} ({})", bounds.max_result_bytes),
                "Select fewer columns, or read a long value in parts with length(x) and \
                 substr(x, from, n).",
            )),
        }
    }

    /// A result that has the keys of `head`, and then the rows under `key`.
    pub fn after(&self, head: Object, key: &str) -> String {
        let mut head = Value::Object(head).to_string();
        head.pop();
        if self.format == RowFormat::Arrays {
            head.extend([",\"columns\":", &self.columns]);
        }
        [&head, ",\"", key, "\":[", &self.rows, "]}"].concat()
    }
}

impl RowFormat {
    /// What goes before each value of an object. A repeated name gets its place, as in `id:2`.
    pub fn keys(self, statement: &Statement<'_>) -> Vec<String> {
        if self == Self::Arrays {
            return Vec::new();
        }
        let mut keys = Vec::new();
        for (name, place) in statement.column_names().zip(1..) {
            let mut name = name.to_owned();
            while keys.contains(&name) {
                name = format!("{name}:{place}");
            }
            keys.push(name);
        }
        keys.into_iter().map(|name| format!("{}:", Value::String(name))).collect()
    }
}

/// Returns whether the row fitted in `room` bytes. A huge value is never copied.
fn append(row: &Row<'_>, keys: &[String], out: &mut Vec<u8>, room: usize) -> Result<bool, Fault> {
    let [open, close] = if keys.is_empty() { *b"[]" } else { *b"{}" };
    out.extend((!out.is_empty()).then_some(b','));
    out.push(open);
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
        out.extend_from_slice(keys.get(column).map_or(&[], String::as_bytes));
        serde_json::to_writer(&mut *out, &Cell(value))?;
    }
    out.push(close);
    Ok(out.len() <= room)
}
