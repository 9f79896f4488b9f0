//! The path of a tool call: who asks, whether they may, whether it is well formed, then the worker.

use bulkhead_ipc::{Call, Code, Error, Object, Request, suggest};

use super::catalogue::Entry;
use super::{Current, arguments};
use crate::policy::Caller;
use crate::text::clipped;

impl Current {
    /// The error is for a tool that does not exist, which MCP treats apart from one that fails.
    pub fn entry(&self, caller: &Caller<'_>, name: &str) -> Result<&Entry, String> {
        self.catalogue.find(name).ok_or_else(|| {
            let names = self.catalogue.listed_for(caller).map(Entry::name);
            let hint = suggest::hint(name, names, "List the tools for their names.");
            format!("There is no tool {}. {hint}", clipped(name, 100))
        })
    }
}

pub async fn call(caller: &Caller<'_>, entry: &Entry, given: Object) -> Result<String, Error> {
    if !entry.is_open_to(caller) {
        return Err(Error::new(
            Code::Denied,
            format!("the role {} may not use {}", caller.roles().join(" and "), entry.name()),
            "Use a listed tool, or ask the administrator for another role.",
        ));
    }
    let arguments = arguments::check(entry.name(), &entry.tool, given)?;
    let source = &entry.source;
    let call =
        Call { tool: entry.tool.name.clone(), arguments, timeout_ms: source.settings.timeout_ms };
    source.read(Request::Call(call), source.timeout()).await
}
