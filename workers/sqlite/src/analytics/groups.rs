//! Rows in groups. They are grouped by key, and only the groups get labels.

use bulkhead_ipc::Error;

use super::field::{Field, Lookup};
use super::kinds::periods::Period;
use super::view::View;
use crate::fault::Fault;

pub struct Group {
    pub name: String,
    key: String,
    lookup: Option<Lookup>,
    /// If the key is the start of one.
    period: Option<Period>,
    /// Periods and buckets have an order of their own.
    pub is_bucket: bool,
}

impl Group {
    pub fn of(view: &View<'_>, field: &Field) -> Result<Self, Fault> {
        let (name, key) = (field.name.clone(), view.readings.identity(field)?);
        Ok(Self { name, key, lookup: field.lookup().cloned(), period: None, is_bucket: false })
    }

    /// A column, or `column:10`, or `column:month`.
    pub fn parse(view: &View<'_>, text: &str) -> Result<Self, Fault> {
        let Some((name, bucket)) = text.rsplit_once(':').filter(|_| view.field(text).is_err())
        else {
            return Self::of(view, &view.field(text)?);
        };
        let field = view.field(name)?;
        let period = Period::named(bucket.trim());
        let key = match (period, bucket.trim().parse::<f64>()) {
            (Some(period), _) => period.start_of(&view.readings.moments(&field)?),
            (_, Ok(width)) if width.is_normal() && width > 0.0 => {
                let number = view.readings.numbers(&field)?;
                let start = match width.fract() {
                    0.0 => format!("floor({number} / {width:?}) * {width}"),
                    // Rounded, so that 0.3 is not in the bucket below 0.3.
                    _ => format!("round(floor(round({number} / {width}, 9)) * {width}, 12)"),
                };
                format!("coalesce({start}, {})", field.stored)
            }
            _ => {
                let hint = "A number takes a width, as in age:10, and a date takes day, week, month, quarter or year.";
                return Err(Error::invalid(
                    format!("{name} cannot be put in buckets of {bucket}"),
                    hint,
                )
                .into());
            }
        };
        Ok(Self { name: text.to_owned(), key, lookup: None, period, is_bucket: true })
    }
}

/// A query with the columns `g0`… for the groups and `m0`… for the measures, over the FROM and WHERE
/// of `rows`. Different keys with the same label get their key after it.
pub fn grouped(groups: &[Group], measures: &[&str], rows: &str) -> String {
    let (mut keys, mut labels, mut shown) = (Vec::new(), vec!["*".to_owned()], Vec::new());
    for (n, group) in groups.iter().enumerate() {
        keys.push(format!("{} AS k{n}", group.key));
        labels.extend(
            group
                .lookup
                .as_ref()
                .map(|lookup| format!("{} AS l{n}", lookup.label_of(&format!("t.k{n}")))),
        );
        let [least, most] =
            ["min", "max"].map(|end| format!("{end}(quote(k{n})) OVER (PARTITION BY l{n})"));
        shown.push(match (&group.lookup, group.period) {
            (Some(_), _) => format!(
                "iif({least} = {most}, l{n}, coalesce(l{n} || ' ', '') || '(#' || \
                k{n} || ')') AS g{n}"
            ),
            (_, Some(period)) => format!("{} AS g{n}", period.name_of(&format!("k{n}"))),
            _ => format!("k{n} AS g{n}"),
        });
    }
    for (n, measure) in measures.iter().enumerate() {
        keys.push(format!("{measure} AS m{n}"));
        shown.push(format!("m{n}"));
    }
    let by = Vec::from_iter((1..=groups.len()).map(|place| place.to_string())).join(", ");
    let by = if groups.is_empty() { by } else { format!("GROUP BY {by}") };
    let [keys, labels, shown] = [keys, labels, shown].map(|list| list.join(", "));
    format!("SELECT {shown} FROM (SELECT {labels} FROM (SELECT {keys} {rows} {by}) AS t)")
}
