//! The statistics that can be asked of a group of rows.

use bulkhead_ipc::{Error, suggest};

use super::field::{Field, Origin};
use super::kinds::periods::Period;
use super::kinds::{Kind, Verdict};
use super::view::View;
use crate::fault::Fault;

const MOST_FIGURES: usize = 24;
/// What is left over when large amounts with few decimals cancel out.
const NOISE_IN_MONEY: f64 = 1e-8;

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    Count,
    DistinctCount,
    Sum,
    Avg,
    Min,
    Max,
    Median,
    Stddev,
    /// Of the sum over all groups, in percent.
    Share,
}

pub const METRICS: [(&str, Metric); 9] = [
    ("count", Metric::Count),
    ("avg", Metric::Avg),
    ("sum", Metric::Sum),
    ("min", Metric::Min),
    ("max", Metric::Max),
    ("median", Metric::Median),
    ("distinct_count", Metric::DistinctCount),
    ("stddev", Metric::Stddev),
    ("share", Metric::Share),
];

/// A column of a grouped result.
pub struct Figure {
    pub name: String,
    /// Another name for it, if no other figure has the same.
    pub short_name: &'static str,
    /// An aggregate, or a window over aggregates.
    pub sql: String,
    pub outcome: Outcome,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Number,
    Date,
    Text,
}

impl Figure {
    pub fn count_of_rows() -> Self {
        Self {
            name: "count".to_owned(),
            short_name: "count",
            outcome: Outcome::Number,
            sql: "count(*)".to_owned(),
        }
    }

    /// Each metric of each column. `sum:total` has its own column, and in a list a plain `count`
    /// counts rows.
    pub fn all(view: &View<'_>, metrics: &[&str], columns: &[&str]) -> Result<Vec<Self>, Fault> {
        let columns = Vec::from_iter(columns.iter().copied().filter(|name| *name != "*"));
        let mut figures: Vec<Self> = Vec::new();
        for text in metrics {
            let (word, own) =
                text.split_once(':').map_or((*text, None), |(word, own)| (word, Some(own.trim())));
            let (short_name, metric) = named(word)?;
            let of_rows = columns.is_empty() || (metric == Metric::Count && metrics.len() > 1);
            let columns = match own {
                Some(own) => vec![Some(own)],
                None if of_rows => vec![None],
                None => columns.iter().copied().map(Some).collect(),
            };
            for column in columns {
                let field = column.map(|name| view.field(name)).transpose()?;
                let outcome =
                    match field.as_ref().filter(|_| matches!(metric, Metric::Min | Metric::Max)) {
                        Some(field) => match view.readings.verdict(field)?.kind {
                            Kind::Number(_) => Outcome::Number,
                            Kind::Date(_) => Outcome::Date,
                            Kind::Text | Kind::YesNo => Outcome::Text,
                        },
                        None => Outcome::Number,
                    };
                let (name, sql) = match (field, metric) {
                    (Some(field), _) => {
                        (format!("{short_name}_{}", field.name), measure(view, metric, &field)?)
                    }
                    (None, Metric::Count) => (short_name.to_owned(), "count(*)".to_owned()),
                    (None, Metric::Share) => (short_name.to_owned(), share_of("count(*)")),
                    (None, _) => {
                        return Err(Error::invalid(
                            format!("{short_name} needs a column"),
                            "Give `column`.",
                        )
                        .into());
                    }
                };
                if figures.len() == MOST_FIGURES {
                    return Err(Error::too_large(
                        format!("a call may have {MOST_FIGURES} figures"),
                        "Ask for fewer.",
                    )
                    .into());
                }
                if figures.iter().all(|figure| figure.name != name) {
                    figures.push(Self { name, short_name, sql, outcome });
                }
            }
        }
        if figures.is_empty() {
            return Err(no_such_metric("").into());
        }
        Ok(figures)
    }
}

fn named(word: &str) -> Result<(&'static str, Metric), Error> {
    METRICS
        .into_iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(word.trim()))
        .ok_or_else(|| no_such_metric(word))
}

fn no_such_metric(word: &str) -> Error {
    let names = METRICS.map(|(name, _)| name);
    let hint = suggest::hint(word, names, "Use one of those, or a list of them.");
    Error::invalid(format!("metric must be one of {}", names.join(", ")), hint)
}

fn measure(view: &View<'_>, metric: Metric, field: &Field) -> Result<String, Fault> {
    let (readings, shown) = (&view.readings, field.shown());
    let of_numbers = |function: &str| {
        let numbers = readings.numbers(field)?;
        let sql = format!("{function}({numbers})");
        Ok::<_, Fault>(match (function, &field.origin) {
            ("sum", _) => tidy_sum(&numbers, &readings.verdict(field)?),
            (_, Origin::Product { .. }) => format!("tidy({sql}, 0)"),
            _ => sql,
        })
    };
    let extreme = |function: &str| match readings.sure_verdict(field)?.kind {
        Kind::Date(_) => {
            Ok(Period::Second.name_of(&format!("{function}({})", readings.moments(field)?)))
        }
        Kind::Number(_) => of_numbers(function),
        Kind::Text | Kind::YesNo => Ok(format!("{function}({shown})")),
    };
    match metric {
        Metric::Count => Ok(format!("count({})", readings.if_it_fits(field)?)),
        Metric::DistinctCount => Ok(format!(
            "count(DISTINCT {}) FILTER (WHERE {} NOTNULL)",
            readings.identity(field)?,
            readings.if_it_fits(field)?
        )),
        Metric::Sum => of_numbers("sum"),
        Metric::Avg => of_numbers("avg"),
        Metric::Median => of_numbers("median"),
        Metric::Stddev => of_numbers("stddev"),
        Metric::Min => extreme("min"),
        Metric::Max => extreme("max"),
        Metric::Share => Ok(share_of(&format!("sum({})", readings.numbers(field)?))),
    }
}

pub fn tidy_sum(numbers: &str, verdict: &Verdict) -> String {
    let noise = if verdict.has_few_decimals { NOISE_IN_MONEY } else { 0.0 };
    format!("tidy(sum({numbers}), {noise:e})")
}

fn share_of(aggregate: &str) -> String {
    format!("round(100.0 * {aggregate} / total({aggregate}) OVER (), 2)")
}
