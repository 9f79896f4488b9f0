//! Questions about any table without SQL, with labels in place of keys.
//!
//! Names in the SQL that is built here come from the schema or the configuration, and are quoted.
//! What a caller sends only selects among those, or is bound.

mod filter;
mod groups;
pub mod guides;
pub mod relations;
mod rows;
mod summary;
pub mod tools;
mod view;

use std::collections::BTreeMap;

use bulkhead_ipc::{Bounds, Call};
use serde::Deserialize;
use serde_json::Value;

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
}

pub fn answer(session: &Session, tool: Read, call: &Call, bounds: Bounds) -> Result<String, Fault> {
    let view = || View::of(session, call.text("table"));
    match tool {
        Read::Info => guides::info(session, bounds),
        Read::QueryRows => rows::query(&view()?, &call.parse()?, bounds),
        Read::GetRow => rows::get(&view()?, call.arguments.get("key").unwrap_or(&Value::Null)),
        Read::Sample => rows::sample(&view()?, bounds),
        Read::AggregateStats => groups::aggregate(&view()?, &call.parse()?, bounds),
        Read::RateAnalysis => groups::rates(&view()?, &call.parse()?, bounds),
        Read::DescribeColumn | Read::Stats => summary::describe(&view()?, &call.parse()?, bounds),
        Read::ExploreDataset => Ok(guides::explore(&view()?)),
        Read::AnalyseOutcome => guides::analyse_outcome(&view()?, &call.parse()?),
        Read::DataQualityReport => guides::data_quality(&view()?),
    }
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
