//! `aggregate_stats` and `rate_analysis`. Rows are grouped by key, and only the groups get labels.

use bulkhead_ipc::{Bounds, Error, Object, object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::filter::Filter;
use super::rows::names;
use super::view::{Field, INFINITY, Kind, Lookup, View};
use crate::fault::Fault;
use crate::query::{Page, RowFormat};
use crate::schema::quoted;

const MOST_GROUPS: usize = 8;

pub struct Group<'a> {
    name: &'a str,
    key: String,
    lookup: Option<&'a Lookup>,
    is_bucket: bool,
}

impl<'a> Group<'a> {
    pub fn of(field: &'a Field) -> Self {
        Self {
            name: &field.name,
            key: field.stored.clone(),
            lookup: field.lookup.as_ref(),
            is_bucket: false,
        }
    }

    /// A column, or `column:10`, or `column:month`.
    fn parse(view: &'a View<'_>, text: &'a str) -> Result<Self, Fault> {
        let Some((name, bucket)) = text.rsplit_once(':').filter(|_| view.find(text).is_none())
        else {
            return Ok(Self::of(view.field(text)?));
        };
        let field = view.field(name)?;
        let (x, kind, bucket) = (&field.stored, view.kind(field)?, bucket.trim().to_lowercase());
        let period = [("day", "%F"), ("month", "%Y-%m"), ("year", "%Y")]
            .into_iter()
            .find(|(word, _)| *word == bucket);
        let key = match (period, bucket.parse::<f64>()) {
            (Some((_, form)), _) if field.lookup.is_none() => {
                format!("strftime('{form}', {x}, 'auto')")
            }
            // Rounded, so that 0.3 is not in the bucket below 0.3.
            (_, Ok(width)) if kind == Kind::Number && width.is_normal() && width > 0.0 => {
                match width.fract() {
                    0.0 => format!("iif({x} <= {INFINITY}, floor({x} / {width:?}) * {width}, {x})"),
                    _ => format!(
                        "iif({x} <= {INFINITY}, round(floor(round({x} / {width}, 9)) * {width}, \
                         12), {x})"
                    ),
                }
            }
            _ => {
                let hint =
                    "A number takes a width, as in age:10, and a date takes day, month or year.";
                return Err(Error::invalid(
                    format!("{name} cannot be put in buckets of {bucket}"),
                    hint,
                )
                .into());
            }
        };
        Ok(Self { name: text, key, lookup: None, is_bucket: true })
    }
}

/// A query with the columns `g0`… for the groups and `m0`… for the measures. Different keys with
/// the same label get their key after it.
pub fn grouped(view: &View<'_>, groups: &[Group<'_>], measures: &[String], clause: &str) -> String {
    let (mut keys, mut labels, mut shown) = (Vec::new(), vec!["*".to_owned()], Vec::new());
    for (n, group) in groups.iter().enumerate() {
        keys.push(format!("{} AS k{n}", group.key));
        labels.extend(
            group.lookup.map(|lookup| format!("{} AS l{n}", lookup.label_of(&format!("t.k{n}")))),
        );
        let [least, most] =
            ["min", "max"].map(|end| format!("{end}(quote(k{n})) OVER (PARTITION BY l{n})"));
        shown.push(match group.lookup {
            Some(_) => format!(
                "iif({least} = {most}, l{n}, coalesce(l{n} || ' ', '') || '(#' || \
                k{n} || ')') AS g{n}"
            ),
            None => format!("k{n} AS g{n}"),
        });
    }
    for (n, measure) in measures.iter().enumerate() {
        keys.push(format!("{measure} AS m{n}"));
        shown.push(format!("m{n}"));
    }
    let by = Vec::from_iter((1..=groups.len()).map(|place| place.to_string())).join(", ");
    let by = if groups.is_empty() { by } else { format!("GROUP BY {by}") };
    let [keys, labels, shown] = [keys, labels, shown].map(|list| list.join(", "));
    format!(
        "SELECT {shown} FROM (SELECT {labels} FROM (SELECT {keys} {} {clause} {by}) AS t)",
        view.source()
    )
}

#[derive(Deserialize)]
pub struct Grouping {
    #[serde(default, alias = "dimension")]
    group_by: Value,
    #[serde(default)]
    filters: Object,
    limit: Option<usize>,
    #[serde(default)]
    offset: u32,
}

impl Grouping {
    /// `outputs` are names and SQL over the measures. The last decides the order.
    fn run(
        &self,
        view: &View<'_>,
        measures: &[String],
        outputs: &[(String, &str)],
        mut head: Object,
        mut bounds: Bounds,
    ) -> Result<String, Fault> {
        let names = names(&self.group_by);
        if names.len() > MOST_GROUPS {
            return Err(Error::invalid(
                format!("there may be {MOST_GROUPS} groups"),
                "Give fewer.",
            )
            .into());
        }
        let groups =
            names.iter().map(|text| Group::parse(view, text)).collect::<Result<Vec<_>, _>>()?;
        let filter = Filter::new(view, &self.filters)?;
        let shown =
            groups.iter().enumerate().map(|(n, group)| format!("g{n} AS {}", quoted(group.name)));
        let shown = Vec::from_iter(
            shown.chain(outputs.iter().map(|(name, sql)| format!("{sql} AS {}", quoted(name)))),
        );
        let mut order = Vec::from_iter((1..=groups.len()).map(|place| place.to_string()));
        let place =
            if groups.first().is_some_and(|group| group.is_bucket) { order.len() } else { 0 };
        order.insert(place, format!("{} DESC", shown.len()));
        bounds.max_rows = bounds.max_rows.min(self.limit.unwrap_or(usize::MAX));
        let sql = format!(
            "SELECT {} FROM ({}) ORDER BY {} LIMIT {} OFFSET {}",
            shown.join(", "),
            grouped(view, &groups, measures, &filter.clause),
            order.join(", "),
            bounds.max_rows + 1,
            self.offset
        );
        let page = Page::of(&mut view.prepare(&sql, &filter.params)?, bounds, RowFormat::Objects)?
            .or_too_large(bounds)?;
        head.extend(object! { "truncated": page.cut_by.is_some(), "count": page.count });
        head.extend(
            page.cut_by
                .map(|_| ("next_offset".to_owned(), json!(self.offset as usize + page.count))),
        );
        if self.offset == 0
            && (page.count == 0
                || (groups.is_empty()
                    && (page.rows.ends_with(":0}") || page.rows.ends_with(":null}"))))
        {
            let sql = format!("SELECT 1 {} {} LIMIT 1", view.source(), filter.clause);
            if view.objects(&sql, &filter.params)?.is_empty() {
                head.insert("hint".to_owned(), json!(filter.explain_empty()?));
            }
        }
        Ok(page.after(head, "results"))
    }
}

#[derive(Deserialize)]
pub struct Aggregate {
    metric: String,
    column: Option<String>,
    #[serde(flatten)]
    grouping: Grouping,
}

pub fn aggregate(view: &View<'_>, asked: &Aggregate, bounds: Bounds) -> Result<String, Fault> {
    let metric = asked.metric.as_str();
    let (name, measure) = match asked.column.as_deref().filter(|name| *name != "*") {
        Some(name) => {
            let field = view.field(name)?;
            (format!("{metric}_{}", field.name), measure(view, metric, field)?)
        }
        None if metric == "count" => (metric.to_owned(), "count(*)".to_owned()),
        None => {
            return Err(Error::invalid(format!("{metric} needs a column"), "Give `column`.").into());
        }
    };
    asked.grouping.run(view, &[measure], &[(name, "m0")], Object::new(), bounds)
}

pub fn measure(view: &View<'_>, metric: &str, field: &Field) -> Result<String, Fault> {
    let shown = field.shown();
    Ok(match (metric, view.kind(field)?) {
        ("count", _) => format!("count({shown})"),
        ("distinct_count", _) => {
            format!("count(DISTINCT {}) FILTER (WHERE {shown} NOTNULL)", field.stored)
        }
        // SQLite would take text for 0, and for more than any number.
        (_, Kind::Number) => format!("{metric}({shown}) FILTER (WHERE {shown} <= {INFINITY})"),
        ("min" | "max", Kind::Date) => format!("{metric}(datetime({shown}, 'auto'))"),
        ("min" | "max", _) => format!("{metric}({shown})"),
        _ => {
            let hint = "Use count, distinct_count, min or max. For numbers kept as text, use \
                run_sql with CAST.";
            return Err(Error::invalid(
                format!("{} does not hold numbers, so it has no {metric}", field.name),
                hint,
            )
            .into());
        }
    })
}

#[derive(Deserialize)]
pub struct Rates {
    outcome: String,
    rate_name: Option<String>,
    #[serde(flatten)]
    grouping: Grouping,
}

pub fn rates(view: &View<'_>, asked: &Rates, bounds: Bounds) -> Result<String, Fault> {
    let outcome = view.field(&asked.outcome)?;
    let x = outcome.shown();
    let measures = [
        format!(
            "count(*) FILTER (WHERE CASE {x} WHEN 0 THEN 0 WHEN 1 THEN 1 ELSE yes_no({x}) END)"
        ),
        format!("count({x})"),
    ];
    let outputs = [
        (format!("{}_count", outcome.name), "m0"),
        ("total_count".to_owned(), "m1"),
        (asked.rate_name.clone().unwrap_or("rate_pct".to_owned()), "round(100.0 * m0 / m1, 2)"),
    ];
    asked.grouping.run(
        view,
        &measures,
        &outputs,
        object! { "dimension": asked.grouping.group_by },
        bounds,
    )
}
