//! `describe_column`.

use bulkhead_ipc::{Bounds, Object, object, spend};
use serde::Deserialize;
use serde_json::json;

use super::field::Field;
use super::figures::{Metric, measure};
use super::groups::{Group, grouped};
use super::kinds::Kind;
use super::view::View;
use crate::fault::Fault;
use crate::query::ENVELOPE_BYTES;

#[derive(Deserialize)]
pub struct Describe {
    column: String,
}

pub fn describe(view: &View<'_>, asked: &Describe, bounds: Bounds) -> Result<String, Fault> {
    use Metric::{Avg, Max, Median, Min, Sum};
    let field = &view.field(&asked.column)?;
    let (x, readings, mut figures) = (field.shown(), &view.readings, Vec::new());
    let metrics = [("min", Min), ("max", Max), ("mean", Avg), ("sum", Sum), ("median", Median)];
    let (kind, read, metrics) = match readings.sure_verdict(field)?.kind {
        Kind::Text | Kind::YesNo => return Ok(json!(categories(view, field, bounds)?).to_string()),
        Kind::Date(_) => ("date", readings.moments(field)?, &metrics[..2]),
        Kind::Number(_) => ("numeric", readings.numbers(field)?, &metrics[..]),
    };
    for (name, metric) in metrics {
        figures.push(format!("{} AS {name}", measure(view, *metric, field)?));
    }
    let valid = format!("count({read})");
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
