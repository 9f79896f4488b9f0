//! `query_rows` and `get_row`.

use bulkhead_ipc::{Bounds, Error, Object, object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::field::{Field, Origin};
use super::filter::Filter;
use super::listing::{Listing, Paging};
use super::names::{Names, Order, Sorting};
use super::view::View;
use crate::fault::Fault;
use crate::query::Page;
use crate::schema::quoted;

const DEFAULT_LIMIT: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    filters: Object,
    columns: Names,
    order_by: Names,
    #[serde(flatten)]
    paging: Paging,
}

impl Query {
    pub fn plan<'a>(&self, view: &'a View<'a>) -> Result<Listing<'a>, Fault> {
        let filter = Filter::new(view, &self.filters)?;
        let mut fields = Vec::<Field>::new();
        for name in self.columns.all() {
            let field = view.field(name)?;
            fields.extend(fields.iter().all(|known| known.name != field.name).then_some(field));
        }
        if fields.is_empty() {
            fields.extend(view.shape.default_fields().cloned());
        }
        // The table's own come first, in its order.
        fields.sort_by_cached_key(|field| {
            view.shape.fields.iter().position(|own| own.name == field.name).unwrap_or(usize::MAX)
        });
        let order = order(view, &self.order_by.all())?;
        let sql = format!("SELECT {} {}", selection(fields.iter()), filter.rows());
        Ok(Listing { view, params: filter.params.clone(), filter, sql, order, paging: self.paging })
    }
}

pub fn answer(listing: &Listing<'_>, bounds: Bounds) -> Result<String, Fault> {
    let Listing { view, filter, paging: Paging { limit, offset }, .. } = listing;
    let (limit, offset) = (limit.unwrap_or(DEFAULT_LIMIT).min(bounds.max_rows), u64::from(*offset));
    let page = Page::of(
        &mut listing.prepare(limit)?,
        listing.leaving_room(bounds),
        view.session.rules.row_format,
    )?
    .or_too_large(bounds)?;
    let total =
        match page.count {
            count if count < limit && page.cut_by.is_none() && (count > 0 || offset == 0) => {
                count as u64 + offset
            }
            _ => {
                view.objects(&format!("SELECT count(*) AS n {}", filter.rows()), &filter.params)?[0]
                    ["n"]
                    .as_u64()
                    .unwrap_or_default()
            }
        };
    let next_offset = offset + page.count as u64;
    let mut head =
        object! { "truncated": next_offset < total, "count": page.count, "total": total };
    head.extend((next_offset < total).then(|| ("next_offset".to_owned(), json!(next_offset))));
    head.extend(listing.notes()?);
    if total == 0 {
        head.insert("hint".to_owned(), json!(filter.explain_empty()?));
    }
    Ok(page.after(head, "rows"))
}

fn selection<'a>(fields: impl Iterator<Item = &'a Field>) -> String {
    let one = |field: &Field| match field.origin {
        Origin::Product { .. } => format!("tidy({}, 0) AS {}", field.stored, quoted(&field.name)),
        _ => format!("{} AS {}", field.shown(), quoted(&field.name)),
    };
    Vec::from_iter(fields.map(one)).join(", ")
}

fn order(view: &View<'_>, asked: &[&str]) -> Result<Order, Fault> {
    let (mut order, shape) = (Order::default(), &view.shape);
    for text in asked {
        let Sorting { name, is_downwards } =
            Sorting::parse(text, |name| shape.exactly(name).is_some());
        let field = view.field(name)?;
        order.then_by(&field.name, &view.readings.sort_key(&field)?, is_downwards);
    }
    for field in &shape.key {
        order.then_by(&field.name, &field.stored, false);
    }
    if shape.key.is_empty() {
        let all = Vec::from_iter(
            shape.fields.iter().map(|field| format!("{} COLLATE BINARY", field.stored)),
        );
        order.then_by("*", &all.join(", "), false);
    }
    Ok(order)
}

pub fn get(view: &View<'_>, key: &Value) -> Result<String, Fault> {
    let parts = key.as_array().map_or(std::slice::from_ref(key), Vec::as_slice);
    let names = Vec::from_iter(view.shape.key.iter().map(|field| &field.name));
    if parts.len() != names.len() || names.is_empty() {
        let message = format!("the key of {} is {}", view.shape.table, json!(names));
        return Err(
            Error::invalid(message, "Give one value for each part, or use query_rows.").into()
        );
    }
    let is_it = Vec::from_iter(view.shape.key.iter().map(|field| format!("{} = ?", field.stored)))
        .join(" AND ");
    let sql = format!(
        "SELECT {} {} WHERE {is_it}",
        selection(view.shape.default_fields()),
        view.source()
    );
    if let Some(row) = view.objects(&sql, parts)?.pop() {
        return Ok(json!(row).to_string());
    }
    let [first, last] = ["min", "max"].map(|end| {
        format!("(SELECT {end}({}) {}) AS {end}", view.shape.key[0].stored, view.source())
    });
    let range = view.row(&format!("SELECT {first}, {last}"))?;
    let hint = format!("{} runs from {} to {}.", names[0], range["min"], range["max"]);
    Err(Error::not_found(format!("{} has no row with that key", view.shape.table), hint).into())
}

pub fn sample(view: &View<'_>, bounds: Bounds) -> Result<String, Fault> {
    let sql = format!(
        "SELECT {} {} {} LIMIT 5",
        selection(view.shape.default_fields()),
        view.source(),
        order(view, &[])?.sql()
    );
    Ok(json!(view.first_objects(&sql, &[], bounds.max_result_bytes)?).to_string())
}
