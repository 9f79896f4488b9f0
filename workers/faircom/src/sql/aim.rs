//! Finds, with SELECTs alone, the rows that a change would touch.

use bulkhead_ipc::{Error, Object};
use bulkhead_sql::{Kind, Token};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::execute::Change;
use super::query::select;
use super::records::Records;

const ROWS_DIGESTED: usize = 1000;
const SAMPLE_ROWS: usize = 5;
const LONGEST_SAMPLE: usize = 2000;

#[derive(Default)]
pub struct Aim {
    pub rows: Option<u64>,
    pub is_whole_table: bool,
    pub samples: Vec<Value>,
    pub fingerprint: Option<String>,
}

pub struct Rows {
    samples: Vec<Value>,
    pub digest: String,
}

impl Change<'_> {
    async fn count(&self, rows: &str, params: &[Value]) -> Result<u64, Error> {
        let response =
            select(self.job, &format!("SELECT COUNT(*) AS n FROM {rows}"), params, 0, 1).await?;
        let row: Option<Object> = Records::of(&response)?
            .data
            .first()
            .and_then(|row| serde_json::from_str(row.get()).ok());
        let count = row.and_then(|row| {
            row.values().next().and_then(|n| n.as_u64().or_else(|| n.as_str()?.parse().ok()))
        });
        count.ok_or_else(|| Error::upstream("FairCom gave no count", "Tell the administrator."))
    }

    pub async fn aim(&self) -> Result<Aim, Error> {
        let (statement, end) = (&self.statement, self.statement.pieces().len());
        let Some(table) = self.table.clone() else { return Ok(Aim::default()) };
        let outermost = |word| statement.tokens.find_outermost(&[word]);
        // Counting must not advance a sequence.
        let counted_from =
            if statement.kind == Kind::Insert { outermost("SELECT") } else { self.where_at };
        if counted_from.is_some_and(|start| statement.side_effect(start).is_some()) {
            return Err(Error::invalid(
                "NEXTVAL cannot be used to choose rows",
                "Use it only in VALUES or SET.",
            ));
        }
        let params = &self.params[statement.marks_before(counted_from.unwrap_or(end))..];
        if statement.kind == Kind::Insert {
            self.count(&format!("{} WHERE 1 = 0", statement.slice(table)), &[]).await?;
            let rows = match (counted_from, outermost("VALUES")) {
                (Some(query), _) => Some(
                    self.count(&format!("({}) AS source", statement.slice(query..end)), params)
                        .await?,
                ),
                (None, values) => values.map(|at| {
                    statement.pieces()[at..]
                        .iter()
                        .filter(|piece| piece.depth == 0 && piece.token == Token::LParen)
                        .count() as u64
                }),
            };
            let sources = self.digest_of_sources(("", &[])).await?;
            let fingerprint = (!sources.is_empty()).then(|| format!("{rows:?}:{sources}"));
            return Ok(Aim { rows, fingerprint, ..Aim::default() });
        }

        let with_alias =
            statement.slice(table.start..outermost("SET").or(self.where_at).unwrap_or(end));
        let aimed_at =
            format!("{with_alias} {}", statement.slice(self.where_at.unwrap_or(end)..end));
        let rows = self.count(&aimed_at, params).await?;
        let is_whole_table = rows > 1 && {
            let beyond = select(
                self.job,
                &format!("SELECT 1 AS n FROM {with_alias}"),
                &[],
                rows as usize,
                1,
            )
            .await?;
            Records::of(&beyond)?.data.is_empty()
        };
        let Rows { samples, digest } =
            self.read_rows(&format!("SELECT * FROM {aimed_at}"), params).await?;
        let fingerprint =
            Some(format!("{rows}:{digest}:{}", self.digest_of_sources((&aimed_at, params)).await?));
        Ok(Aim { rows: Some(rows), is_whole_table, samples, fingerprint })
    }

    pub async fn read_rows(&self, query: &str, params: &[Value]) -> Result<Rows, Error> {
        let response = select(self.job, query, params, 0, ROWS_DIGESTED).await?;
        let mut texts = Vec::from_iter(Records::of(&response)?.data.iter().map(|row| row.get()));
        let samples = texts
            .iter()
            .filter(|row| row.len() <= LONGEST_SAMPLE)
            .take(SAMPLE_ROWS)
            .map(|row| sample(row))
            .collect();
        texts.sort_unstable();
        Ok(Rows { samples, digest: hex::encode(Sha256::digest(texts.concat())) })
    }
}

/// A number that JSON libraries would round is shown as its digits in a string.
fn sample(row: &str) -> Value {
    let cells: std::collections::BTreeMap<String, &serde_json::value::RawValue> =
        serde_json::from_str(row).unwrap_or_default();
    let cell = |text: &str| {
        let value: Value = serde_json::from_str(text).unwrap_or_else(|_| json!(text));
        if value.is_f64() && text.len() > 16 { json!(text) } else { value }
    };
    Value::Object(cells.into_iter().map(|(name, value)| (name, cell(value.get()))).collect())
}
