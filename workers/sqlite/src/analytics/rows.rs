//! `query_rows` and `get_row`.

use bulkhead_ipc::{Bounds, Error, Object, object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::filter::Filter;
use super::view::{Field, View};
use crate::fault::Fault;
use crate::query::Page;
use crate::schema::quoted;

const DEFAULT_LIMIT: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    filters: Object,
    columns: Vec<String>,
    order_by: Value,
    limit: Option<usize>,
    offset: u32,
}

pub fn query(view: &View<'_>, asked: &Query, bounds: Bounds) -> Result<String, Fault> {
    let filter = Filter::new(view, &asked.filters)?;
    let chosen = asked
        .columns
        .iter()
        .map(|name| Ok(&view.field(name)?.name))
        .collect::<Result<Vec<_>, Error>>()?;
    let fields = view.fields.iter().filter(|field| {
        if chosen.is_empty() { field.is_default } else { chosen.contains(&&field.name) }
    });
    let (limit, offset) = (asked.limit.unwrap_or(DEFAULT_LIMIT).min(bounds.max_rows), asked.offset);
    let matched = format!("{} {}", view.source(), filter.clause);
    let order = order(view, &names(&asked.order_by))?;
    let sql = format!(
        "SELECT {} {matched} ORDER BY {order} LIMIT {limit} OFFSET {offset}",
        selection(fields)
    );

    let page =
        Page::of(&mut view.prepare(&sql, &filter.params)?, bounds, view.session.rules.row_format)?
            .or_too_large(bounds)?;
    let total = match page.count {
        count if count < limit && page.cut_by.is_none() && (count > 0 || offset == 0) => {
            count as u64 + u64::from(offset)
        }
        _ => view.objects(&format!("SELECT count(*) AS n {matched}"), &filter.params)?[0]["n"]
            .as_u64()
            .unwrap_or_default(),
    };
    let next_offset = u64::from(offset) + page.count as u64;
    let mut head =
        object! { "truncated": next_offset < total, "count": page.count, "total": total };
    head.extend((next_offset < total).then(|| ("next_offset".to_owned(), json!(next_offset))));
    if total == 0 {
        head.insert("hint".to_owned(), json!(filter.explain_empty()?));
    }
    Ok(page.after(head, "rows"))
}

/// One name, or a list of them.
pub fn names(given: &Value) -> Vec<&str> {
    given
        .as_array()
        .map_or(std::slice::from_ref(given), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
        .collect()
}

fn selection<'a>(fields: impl Iterator<Item = &'a Field>) -> String {
    Vec::from_iter(fields.map(|field| format!("{} AS {}", field.shown(), quoted(&field.name))))
        .join(", ")
}

fn order(view: &View<'_>, asked: &[&str]) -> Result<String, Error> {
    let term = |text: &&str| {
        let (name, direction) = match (text.strip_prefix('-'), text.rsplit_once(' ')) {
            _ if view.find(text).is_some() => (*text, "ASC"),
            (Some(name), _) => (name, "DESC"),
            (_, Some((name, word))) if word.eq_ignore_ascii_case("desc") => (name, "DESC"),
            (_, Some((name, word))) if word.eq_ignore_ascii_case("asc") => (name, "ASC"),
            _ => (*text, "ASC"),
        };
        Ok(format!("{} {direction}", view.field(name)?.shown()))
    };
    let ties = if view.key.is_empty() { &view.fields } else { &view.key };
    let terms = asked.iter().map(term).chain(ties.iter().map(|field| Ok(field.stored.clone())));
    Ok(terms.collect::<Result<Vec<_>, Error>>()?.join(", "))
}

pub fn get(view: &View<'_>, key: &Value) -> Result<String, Fault> {
    let parts = key.as_array().map_or(std::slice::from_ref(key), Vec::as_slice);
    let names = Vec::from_iter(view.key.iter().map(|field| &field.name));
    if parts.len() != names.len() || names.is_empty() {
        let message = format!("the key of {} is {}", view.table, json!(names));
        return Err(
            Error::invalid(message, "Give one value for each part, or use query_rows.").into()
        );
    }
    let is_it =
        Vec::from_iter(view.key.iter().map(|field| format!("{} = ?", field.stored))).join(" AND ");
    let sql =
        format!("SELECT {} {} WHERE {is_it}", selection(view.default_fields()), view.source());
    if let Some(row) = view.objects(&sql, parts)?.pop() {
        return Ok(json!(row).to_string());
    }
    let [first, last] = ["min", "max"]
        .map(|end| format!("(SELECT {end}({}) {}) AS {end}", view.key[0].stored, view.source()));
    let range = view.row(&format!("SELECT {first}, {last}"))?;
    let hint = format!("{} runs from {} to {}.", names[0], range["min"], range["max"]);
    Err(Error::not_found(format!("{} has no row with that key", view.table), hint).into())
}

pub fn sample(view: &View<'_>, bounds: Bounds) -> Result<String, Fault> {
    let sql = format!(
        "SELECT {} {} ORDER BY {} LIMIT 5",
        selection(view.default_fields()),
        view.source(),
        order(view, &[])?
    );
    Ok(json!(view.first_objects(&sql, &[], bounds.max_result_bytes)?).to_string())
}
