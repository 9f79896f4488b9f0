//! Questions about any table without SQL, with labels in place of keys.
//!
//! Names in the SQL that is built here come from the schema or the configuration, and are quoted.
//! What a caller sends only selects among those, or is bound.

mod aggregate;
mod field;
mod figures;
mod filter;
mod groups;
pub mod guides;
mod having;
pub mod kinds;
mod listing;
mod names;
mod operator;
pub mod outline;
mod paths;
mod probes;
mod reading;
pub mod relations;
mod rows;
mod shape;
mod summary;
pub mod tools;
mod view;

use std::collections::BTreeMap;

use bulkhead_ipc::json::{entries, items};
use bulkhead_ipc::{Bounds, Call, Code, Error, Object};
use rusqlite::Statement;
use serde::Deserialize;
use serde_json::Value;

use self::aggregate::{Aggregate, Rates};
use self::kinds::Kind;
pub use self::reading::KnownVerdicts;
use self::rows::Query;
use self::tools::Read;
use self::view::View;
use crate::fault::Fault;
use crate::session::Session;

/// `[tables.NAME]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TableSettings {
    /// SQL for what stands for one of its rows.
    label: Option<String>,
    /// From a column to `Table.column`, or to nothing.
    relations: BTreeMap<String, String>,
    /// More columns, in SQL.
    columns: BTreeMap<String, String>,
    /// What a column's values stand for, where they leave doubt.
    kinds: BTreeMap<String, Kind>,
}

pub fn answer(session: &Session, tool: Read, call: &Call, bounds: Bounds) -> Result<String, Fault> {
    let view = || view_for(session, call);
    let answer = || match tool {
        Read::Info => guides::info(session, bounds),
        Read::QueryRows => rows::answer(&call.parse::<Query>()?.plan(&view()?)?, bounds),
        Read::GetRow => rows::get(&view()?, call.arguments.get("key").unwrap_or(&Value::Null)),
        Read::Sample => rows::sample(&view()?, bounds),
        Read::AggregateStats => call.parse::<Aggregate>()?.plan(&view()?)?.answer(bounds),
        Read::RateAnalysis => call.parse::<Rates>()?.plan(&view()?)?.answer(bounds),
        Read::DescribeColumn | Read::Stats => summary::describe(&view()?, &call.parse()?, bounds),
        Read::ExploreDataset => Ok(guides::explore(&view()?)),
        Read::AnalyseOutcome => guides::analyse_outcome(&view()?, &call.parse()?),
        Read::DataQualityReport => guides::data_quality(&view()?),
    };
    answer().map_err(|fault| match fault {
        Fault::Final(error @ Error { code: Code::InvalidArguments, .. }) => {
            error.or_use("run_sql").into()
        }
        other => other,
    })
}

/// Hands `write` the query for every row that the call asks for. Returns the misfits.
pub fn export(
    session: &Session,
    tool: Read,
    call: &Call,
    write: impl FnOnce(&mut Statement<'_>) -> Result<(), Fault>,
) -> Result<Object, Fault> {
    let view = view_for(session, call)?;
    let listing = match tool {
        Read::QueryRows => call.parse::<Query>()?.plan(&view)?,
        Read::AggregateStats => call.parse::<Aggregate>()?.plan(&view)?.listing,
        Read::RateAnalysis => call.parse::<Rates>()?.plan(&view)?.listing,
        _ => return Err(Error::not_exportable(&call.tool).into()),
    };
    write(&mut listing.prepare(listing.paging.limit.unwrap_or(usize::MAX))?)?;
    listing.filter.misfits()
}

/// An offer that fixes `table` holds its callers to that table, and to the paths that it names.
fn view_for<'a>(session: &'a Session, call: &Call) -> Result<View<'a>, Fault> {
    let mut view = View::of(session, call.text("table"))?;
    if call.fixed.iter().any(|name| name == "table") {
        let texts =
            call.fixed.iter().filter_map(|name| call.arguments.get(name)).flat_map(texts_in);
        let names =
            texts.flat_map(|text| text.split([':', '*'])).map(|name| name.trim_matches([' ', '-']));
        let bare = |name| operator::Operator::split_off(name).map(|(bare, _)| bare);
        view.only_paths = Some(
            names.flat_map(|name| [Some(name), bare(name)]).flatten().map(String::from).collect(),
        );
    }
    Ok(view)
}

fn texts_in(value: &Value) -> Vec<&str> {
    let inner =
        entries(value).flat_map(|(key, value)| [key.as_str()].into_iter().chain(texts_in(value)));
    value.as_str().into_iter().chain(inner).chain(items(value).flat_map(texts_in)).collect()
}

/// Tries what the configuration says about tables.
pub fn check_settings(session: &Session) -> Result<(), Fault> {
    let rules = &session.rules;
    rules
        .tables
        .keys()
        .chain(&rules.main_table)
        .try_for_each(|table| View::of(session, Some(table))?.check())
}

fn settings_of<'a>(session: &'a Session, table: &str) -> Option<&'a TableSettings> {
    by_name(&session.rules.tables, table)
}

fn by_name<'a, T>(all: &'a BTreeMap<String, T>, name: &str) -> Option<&'a T> {
    all.iter().find(|(known, _)| known.trim().eq_ignore_ascii_case(name)).map(|(_, found)| found)
}
