//! Rows as CSV (RFC 4180) or JSON Lines.

use std::io::{self, Write};

use bulkhead_ipc::ExportFormat;
use rusqlite::Statement;
use rusqlite::types::ValueRef;

use crate::query::RowFormat;
use crate::values::Cell;

pub enum Encoder {
    Csv,
    /// With what goes before each value.
    Jsonl(Vec<String>),
}

impl Encoder {
    /// Writes the header, if the format has one.
    pub fn begin(
        format: ExportFormat,
        statement: &Statement<'_>,
        out: &mut Vec<u8>,
    ) -> io::Result<Self> {
        if format == ExportFormat::Jsonl {
            return Ok(Self::Jsonl(RowFormat::Objects.keys(statement)));
        }
        for (column, name) in statement.column_names().enumerate() {
            Self::Csv.value(column, name.into(), out)?;
        }
        Self::Csv.end_row(out);
        Ok(Self::Csv)
    }

    pub fn value(&self, column: usize, value: ValueRef<'_>, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend((column > 0).then_some(b','));
        match (self, value) {
            (Self::Jsonl(keys), _) => {
                out.extend((column == 0).then_some(b'{'));
                out.extend(keys[column].as_bytes());
                serde_json::to_writer(out, &Cell(value))?;
            }
            (Self::Csv, ValueRef::Null) => {}
            (Self::Csv, ValueRef::Integer(number)) => serde_json::to_writer(out, &number)?,
            (Self::Csv, ValueRef::Real(number)) if number.is_finite() => {
                serde_json::to_writer(out, &number)?
            }
            (Self::Csv, _) => match value.as_str() {
                Ok(text) => csv_text(text, out)?,
                Err(_) => csv_text(&serde_json::to_string(&Cell(value))?, out)?,
            },
        }
        Ok(())
    }

    pub fn end_row(&self, out: &mut Vec<u8>) {
        out.extend(match self {
            Self::Csv => b"\r\n",
            Self::Jsonl(_) => b"}\n",
        });
    }
}

/// Empty text is quoted, which tells it from NULL. So is text with a semicolon or a tab, at which
/// some spreadsheets would begin a new cell.
fn csv_text(text: &str, out: &mut Vec<u8>) -> io::Result<()> {
    let is_formula = (text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@']))
        && !text.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula || text.is_empty() || text.bytes().any(|byte| b",;\t\"\r\n".contains(&byte)) {
        write!(out, "\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
    } else {
        out.write_all(text.as_bytes())
    }
}
