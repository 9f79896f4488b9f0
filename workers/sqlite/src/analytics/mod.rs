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

use bulkhead_ipc::{Bounds, Call, Error};
use serde::Deserialize;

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

pub fn answer(session: &Session, call: &Call, bounds: Bounds) -> Result<String, Fault> {
    let table = call.text("table");
    if call.tool == "info" {
        return guides::info(session, bounds);
    }
    let view = View::of(session, table)?;
    match call.tool.as_str() {
        "query_rows" => rows::query(&view, &call.parse()?, bounds),
        "get_row" => rows::get(&view, &call.arguments["key"]),
        "sample" => rows::sample(&view, bounds),
        "aggregate_stats" => groups::aggregate(&view, &call.parse()?, bounds),
        "rate_analysis" => groups::rates(&view, &call.parse()?, bounds),
        "describe_column" | "stats" => summary::describe(&view, &call.parse()?, bounds),
        "explore_dataset" => Ok(guides::explore(&view)),
        "analyse_outcome" => guides::analyse_outcome(&view, &call.parse()?),
        "data_quality_report" => guides::data_quality(&view),
        other => Err(Error::internal(format!("no tool {other} reads")).into()),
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
