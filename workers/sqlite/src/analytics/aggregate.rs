//! `aggregate_stats` and `rate_analysis`: figures for each group, chosen, sorted and paged.

use bulkhead_ipc::{Bounds, Error, Object, object, suggest};
use serde::Deserialize;
use serde_json::json;

use super::figures::{Figure, Outcome};
use super::filter::Filter;
use super::groups::{Group, grouped};
use super::having::condition;
use super::listing::{Listing, Paging};
use super::names::{Names, Order, Sorting};
use super::operator::Operator;
use super::shape::only;
use super::view::View;
use crate::fault::Fault;
use crate::query::{Page, RowFormat};
use crate::schema::quoted;

const MOST_GROUPS: usize = 8;

#[derive(Deserialize)]
pub struct Grouping {
    #[serde(default, alias = "dimension")]
    group_by: Names,
    #[serde(default)]
    filters: Object,
    #[serde(default)]
    having: Object,
    #[serde(default)]
    order_by: Names,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Deserialize)]
pub struct Aggregate {
    metric: Names,
    #[serde(default)]
    column: Names,
    #[serde(flatten)]
    grouping: Grouping,
}

#[derive(Deserialize)]
pub struct Rates {
    outcome: String,
    rate_name: Option<String>,
    #[serde(flatten)]
    grouping: Grouping,
}

pub struct Grouped<'a> {
    pub listing: Listing<'a>,
    head: Object,
    has_groups: bool,
}

impl Aggregate {
    pub fn plan<'a>(&self, view: &'a View<'a>) -> Result<Grouped<'a>, Fault> {
        let figures = Figure::all(view, &self.metric.all(), &self.column.all())?;
        self.grouping.plan(view, figures, 0)
    }
}

impl Rates {
    pub fn plan<'a>(&self, view: &'a View<'a>) -> Result<Grouped<'a>, Fault> {
        let outcome = view.field(&self.outcome)?;
        let x = outcome.shown();
        let yes = format!(
            "count(*) FILTER (WHERE CASE {x} WHEN 0 THEN 0 WHEN 1 THEN 1 ELSE yes_no({x}) END)"
        );
        let rate = Figure {
            name: self.rate_name.clone().unwrap_or("rate_pct".to_owned()),
            short_name: "rate",
            outcome: Outcome::Number,
            sql: format!("round(100.0 * {yes} / count({x}), 2)"),
        };
        let figures = vec![
            Figure {
                name: format!("{}_count", outcome.name),
                short_name: "yes",
                outcome: Outcome::Number,
                sql: yes,
            },
            Figure {
                name: "total_count".to_owned(),
                short_name: "count",
                outcome: Outcome::Number,
                sql: format!("count({x})"),
            },
            rate,
        ];
        let mut grouped = self.grouping.plan(view, figures, 2)?;
        grouped.head.shift_insert(0, "dimension".to_owned(), json!(self.grouping.group_by));
        Ok(grouped)
    }
}

/// The columns of a grouped query. More figures may be needed than are shown.
struct Columns {
    groups: Vec<Group>,
    figures: Vec<Figure>,
}

impl Grouping {
    /// The figure at `leading` decides the order, unless the caller does.
    fn plan<'a>(
        &self,
        view: &'a View<'a>,
        figures: Vec<Figure>,
        leading: usize,
    ) -> Result<Grouped<'a>, Fault> {
        let names = self.group_by.all();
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
        let shown_groups =
            groups.iter().enumerate().map(|(n, group)| format!("g{n} AS {}", quoted(&group.name)));
        let shown_figures = figures
            .iter()
            .enumerate()
            .map(|(n, figure)| format!("m{n} AS {}", quoted(&figure.name)));
        let shown = Vec::from_iter(shown_groups.chain(shown_figures)).join(", ");
        let head = if groups.is_empty() {
            object! {}
        } else {
            object! { "figure": figures[leading].name }
        };

        let mut columns = Columns { groups, figures };
        let order = self.order(&mut columns, leading)?;
        let mut params = filter.params.clone();
        let mut having = vec!["1".to_owned()];
        for (key, value) in &self.having {
            let (name, operator) = Operator::split_off(key)
                .filter(|_| !columns.has(key))
                .unwrap_or((key, Operator::Is));
            let Place::Figure(place) = columns.find(name)? else {
                let message = format!("`having` is for figures, and {name} is a group");
                return Err(Error::invalid(message, "Choose groups with `filters`.").into());
            };
            having.push(condition(&columns.figures[place], place, operator, value, &mut params)?);
        }
        let measures = Vec::from_iter(columns.figures.iter().map(|figure| figure.sql.as_str()));
        let sql = format!(
            "SELECT {shown} FROM ({}) AS o WHERE {}",
            grouped(&columns.groups, &measures, &filter.rows()),
            having.join(" AND ")
        );
        let listing = Listing { view, filter, sql, params, order, paging: self.paging };
        Ok(Grouped { listing, head, has_groups: !names.is_empty() })
    }

    fn order(&self, columns: &mut Columns, leading: usize) -> Result<Order, Error> {
        let (mut order, asked) = (Order::default(), self.order_by.all());
        for text in &asked {
            let Sorting { name, is_downwards } = Sorting::parse(text, |name| columns.has(name));
            match columns.find(name)? {
                Place::Figure(n) => {
                    order.then_by(&columns.figures[n].name, &format!("o.m{n}"), is_downwards)
                }
                Place::Group(n) => {
                    order.then_by(&columns.groups[n].name, &format!("o.g{n}"), is_downwards)
                }
            }
        }
        let keeps_own_order = self.paging.limit.is_none()
            && columns.groups.first().is_some_and(|group| group.is_bucket);
        if asked.is_empty() && !keeps_own_order {
            order.then_by(&columns.figures[leading].name, &format!("o.m{leading}"), true);
        }
        for (n, group) in columns.groups.iter().enumerate() {
            order.then_by(&group.name, &format!("o.g{n}"), false);
        }
        Ok(order)
    }
}

#[derive(Clone, Copy)]
enum Place {
    Figure(usize),
    Group(usize),
}

impl Columns {
    /// Each with its full name and its short one, which is a figure's metric or a period's column.
    fn all(&self) -> impl Iterator<Item = (Place, &str, &str)> {
        let figures = self
            .figures
            .iter()
            .enumerate()
            .map(|(n, figure)| (Place::Figure(n), figure.name.as_str(), figure.short_name));
        let groups = self.groups.iter().enumerate().map(|(n, Group { name, .. })| {
            (Place::Group(n), name.as_str(), name.split(':').next().unwrap_or_default())
        });
        figures.chain(groups)
    }

    fn has(&self, name: &str) -> bool {
        self.all().any(|(_, known, _)| known.eq_ignore_ascii_case(name))
    }

    fn find(&mut self, name: &str) -> Result<Place, Error> {
        let is_it =
            |known: &str| known.replace(' ', "").eq_ignore_ascii_case(&name.replace(' ', ""));
        if is_it("count") && self.figures.iter().all(|figure| figure.short_name != "count") {
            self.figures.push(Figure::count_of_rows());
        }
        let by_short_name = || only(self.all().filter(|(_, _, short)| is_it(short)));
        let found = self.all().find(|(_, full, _)| is_it(full)).or_else(by_short_name);
        found.map(|(place, ..)| place).ok_or_else(|| {
            let names = Vec::from_iter(self.all().map(|(_, name, _)| name));
            let hint = suggest::hint(
                name,
                names.iter().copied(),
                &format!("Use one of {}.", json!(names)),
            );
            Error::invalid(format!("the result has no figure or group {name}"), hint)
        })
    }
}

impl Grouped<'_> {
    pub fn answer(self, mut bounds: Bounds) -> Result<String, Fault> {
        let Self { listing, head: own, has_groups } = self;
        let Listing { view, filter, paging, .. } = &listing;
        bounds.max_rows = bounds.max_rows.min(paging.limit.unwrap_or(usize::MAX));
        let bounds = listing.leaving_room(bounds);
        let page =
            Page::of(&mut listing.prepare(bounds.max_rows + 1)?, bounds, RowFormat::Objects)?
                .or_too_large(bounds)?;
        let mut head = own;
        head.extend(object! { "truncated": page.cut_by.is_some(), "count": page.count });
        head.extend(
            page.cut_by
                .map(|_| ("next_offset".to_owned(), json!(paging.offset as usize + page.count))),
        );
        head.extend(listing.notes()?);
        let may_have_no_rows = page.count == 0
            || (!has_groups && (page.rows.ends_with(":0}") || page.rows.ends_with(":null}")));
        if paging.offset == 0 && may_have_no_rows {
            let sql = format!("SELECT 1 {} LIMIT 1", filter.rows());
            if view.objects(&sql, &filter.params)?.is_empty() {
                head.insert("hint".to_owned(), json!(filter.explain_empty()?));
            } else if page.count == 0 {
                head.insert("hint".to_owned(), json!("No group meets `having`."));
            }
        }
        Ok(page.after(head, "results"))
    }
}
