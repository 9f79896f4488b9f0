//! The one rule for who sees whose arguments: on the status page, in `observability_audit` and in
//! `bulkhead approvals`. A call's reason, rows and error message go with its arguments.

use bulkhead_ipc::Group;
use bulkhead_ipc::json::text;
use serde_json::Value;

use super::Current;
use crate::policy::Caller;

/// Who made a call, and of what.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub identity: &'a str,
    pub source: Option<&'a str>,
    pub tool: &'a str,
}

impl<'a> Origin<'a> {
    pub fn of_record(record: &'a Value) -> Self {
        Self {
            identity: text(&record["identity"]),
            source: record["source"].as_str(),
            tool: text(&record["tool"]),
        }
    }
}

impl Current {
    pub fn shows_arguments(&self, viewer: &Caller<'_>, call: Origin<'_>) -> bool {
        if viewer.is(call.identity) {
            return true;
        }
        if call.source.is_some_and(|source| viewer.approves_for(source)) {
            return true;
        }
        // After a reload, the name may be that of another source's tool.
        let tool =
            self.catalogue.find(call.tool).filter(|entry| entry.source_name() == call.source);
        let could_make_the_call = tool.is_some_and(|entry| entry.judge(viewer).is_ok());
        could_make_the_call && viewer.groups().contains(&Group::Admin)
    }
}
