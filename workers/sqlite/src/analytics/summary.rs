//! `describe_column`.

use bulkhead_ipc::{Bounds, Object, object, spend};
use serde::Deserialize;
use serde_json::json;

use super::field::Field;
use super::figures::tidy_sum;
use super::groups::{Group, grouped};
use super::kinds::Kind;
use super::kinds::periods::Period;
use super::view::View;
use crate::fault::Fault;
use crate::query::ENVELOPE_BYTES;

#[derive(Deserialize)]
pub struct Describe {
    column: String,
}

pub fn describe(view: &View<'_>, asked: &Describe, bounds: Bounds) -> Result<String, Fault> {
    let (field, readings) = (&view.field(&asked.column)?, &view.readings);
    let verdict = readings.sure_verdict(field)?;
    let (kind, read, figures) = match verdict.kind {
        Kind::Text | Kind::YesNo => return Ok(json!(categories(view, field, bounds)?).to_string()),
        Kind::Date(_) => {
            let [first, last] = ["min(v)", "max(v)"].map(|end| Period::Second.name_of(end));
            ("date", readings.moments(field)?, format!("{first} AS min, {last} AS max"))
        }
        Kind::Number(_) => {
            let sum = tidy_sum("v", &verdict);
            let figures = format!(
                "tidy(min(v), 0) AS min, tidy(max(v), 0) AS max, avg(v) AS mean, {sum} AS sum, median(v) AS median"
            );
            ("numeric", readings.numbers(field)?, figures)
        }
    };
    // The LIMIT keeps SQLite from reading each value once for each figure.
    let sql = format!(
        "SELECT count(v) AS count, count(*) - count(x) AS missing, count(x) - count(v) AS invalid, {figures}
         FROM (SELECT {} AS x, {read} AS v {} LIMIT -1)",
        field.stored,
        view.source()
    );
    let mut summary = object! { "column": field.name, "type": kind };
    summary.extend(view.row(&sql)?);
    Ok(json!(summary).to_string())
}

fn categories(view: &View<'_>, field: &Field, bounds: Bounds) -> Result<Object, Fault> {
    let sql = format!(
        "SELECT g0 AS value, m0 AS count, sum(m0) OVER () AS total, count(*) OVER () AS kinds,
            sum(iif(g0 <> '', 0, m0)) OVER () AS missing, count(nullif(g0, '')) OVER () AS \
         unique_values
         FROM ({}) ORDER BY 2 DESC, 1 LIMIT {}",
        grouped(&[Group::of(view, field)?], &["count(*)"], &view.source()),
        bounds.max_rows
    );
    let rows = view.first_objects(&sql, &[], bounds.max_result_bytes)?;
    let figure = |name: &str| rows.first().map_or(json!(0), |row| row[name].clone());
    let mut room = bounds.max_result_bytes.saturating_sub(ENVELOPE_BYTES);
    let entries = rows.iter().map(|row| json!({ "value": row["value"], "count": row["count"] }));
    let distribution =
        Vec::from_iter(entries.take_while(|entry| spend(&mut room, entry.to_string().len() + 1)));
    Ok(object! {
        "column": field.name,
        "type": "categorical",
        "total": figure("total"),
        "missing": figure("missing"),
        "unique_values": figure("unique_values"),
        "truncated": figure("kinds") != distribution.len(),
        "distribution": distribution,
    })
}
