//! One call, and the checks that most tools start with.

use bulkhead_ipc::{Call, Error, Object, object};
use serde_json::Value;

use crate::{Lab, names};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub lab: &'a Lab,
    pub call: &'a Call,
}

impl<'a> Request<'a> {
    pub fn of(lab: &'a Lab, call: &'a Call) -> Result<Self, Error> {
        let request = Self { lab, call };
        names::caller(&call.caller)?;
        for (key, configured) in [
            ("fc_server", &lab.settings.fc_server),
            ("lg_coordinator", &lab.settings.lg_coordinator),
        ] {
            if request.text(key).is_some_and(|given| Some(given) != configured.as_deref()) {
                let message = format!("{key} comes from the configuration alone");
                return Err(Error::denied(message, "Leave it out."));
            }
        }
        Ok(request)
    }

    pub fn caller(&self) -> &'a str {
        &self.call.caller
    }

    /// An empty string counts as not given, as it does in fc-mcp.
    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.call.text(key).filter(|text| !text.is_empty())
    }

    pub fn board(&self) -> Result<&'a str, Error> {
        names::word("resource_id", self.text("resource_id").unwrap_or_default())
    }

    /// The board, if the caller holds it. Its lease is renewed.
    pub fn held_board(&self) -> Result<&'a str, Error> {
        let board = self.board()?;
        self.lab.locks.renew(board, self.caller(), self.lab.settings.lease()).map(|()| board)
    }

    /// The same, and no job is using it.
    pub fn free_board(&self) -> Result<&'a str, Error> {
        let board = self.held_board()?;
        self.lab.jobs.refuse_if_running(board).map(|()| board)
    }

    /// How much text from a board or a program fits in a result, even if all of it needs escaping.
    pub fn room(&self) -> usize {
        self.lab.bounds.max_result_bytes / 8
    }

    pub fn finish(&self, fields: Object) -> String {
        let mode = if self.lab.settings.etcd.is_some() { "cluster" } else { "single" };
        let mut result = object! {
            "success": true,
            "operation": self.call.tool,
            "resource_id": self.text("resource_id"),
            "mode": mode,
        };
        result.extend(fields);
        Value::Object(result).to_string()
    }
}
