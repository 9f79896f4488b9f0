//! `describe_column`.

use bulkhead_ipc::{Bounds, Object, object, spend};
use serde::Deserialize;
use serde_json::json;

use super::groups::{Group, grouped, measure};
use super::view::{Field, INFINITY, Kind, View};
use crate::fault::Fault;
use crate::query::ENVELOPE_BYTES;

#[derive(Deserialize)]
pub struct Describe {
    column: String,
}

pub fn describe(view: &View<'_>, asked: &Describe, bounds: Bounds) -> Result<String, Fault> {
    let field = view.field(&asked.column)?;
    let (x, mut figures) = (field.shown(), Vec::new());
    let (kind, is_valid, metrics) = match view.kind(field)? {
        Kind::Category => return Ok(json!(categories(view, field, bounds)?).to_string()),
        Kind::Date => ("date", format!("datetime({x}, 'auto') NOTNULL"), &["min", "max"][..]),
        Kind::Number => {
            ("numeric", format!("{x} <= {INFINITY}"), &["min", "max", "avg", "sum", "median"][..])
        }
    };
    for metric in metrics {
        figures.push(format!(
            "{} AS {}",
            measure(view, metric, field)?,
            metric.replace("avg", "mean")
        ));
    }
    let valid = format!("count(*) FILTER (WHERE {is_valid})");
    let counts = format!(
        "{valid} AS count, count(*) - count({x}) AS missing, count({x}) - {valid} AS invalid"
    );
    let mut summary = object! { "column": field.name, "type": kind };
    summary.extend(view.row(&format!(
        "SELECT {counts}, {} {}",
        figures.join(", "),
        view.source()
    ))?);
    Ok(json!(summary).to_string())
}

fn categories(view: &View<'_>, field: &Field, bounds: Bounds) -> Result<Object, Fault> {
    let sql = format!(
        "SELECT g0 AS value, m0 AS count, sum(m0) OVER () AS total, count(*) OVER () AS kinds,
            sum(iif(g0 <> '', 0, m0)) OVER () AS missing, count(nullif(g0, '')) OVER () AS \
         unique_values
         FROM ({}) ORDER BY 2 DESC, 1 LIMIT {}",
        grouped(view, &[Group::of(field)], &["count(*)".to_owned()], ""),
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
