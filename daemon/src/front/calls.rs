//! The path of a tool call: whether the caller may, whether it is well formed, then the gate or the
//! worker, and last the account of it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bulkhead_ipc::{
    Call, Code, Error, ExportStep, Object, Request, Risk, clipped, object, suggest,
};

use super::answer::Answer;
use super::catalogue::{Entry, Target};
use super::link::Interest;
use super::{Current, Front, arguments, gate};
use crate::audit;
use crate::policy::Caller;

const ARGUMENT_BYTES_IN_DENIAL: usize = 1 << 10;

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

/// One call, and everything that it is judged by.
pub struct Asking<'a> {
    pub front: &'a Arc<Front>,
    pub current: &'a Current,
    pub caller: &'a Caller<'a>,
    pub entry: &'a Entry,
    pub request_id: String,
    pub started: Instant,
    pub interest: Interest,
    /// Only for Streamable HTTP, where the request has been admitted already.
    pub address: Option<IpAddr>,
    pub export: Option<ExportStep>,
}

impl Asking<'_> {
    pub async fn call(mut self, mut given: Object) -> Result<Answer, Error> {
        let dispatched = self.dispatch(&mut given);
        let outcome = self.attempt(dispatched.map(|()| given.clone())).await;
        let code = outcome.as_ref().err().map(|error| error.code);
        self.front.metrics.count_call(self.entry, code, self.started.elapsed());
        self.front.journal.note(&self, outcome.as_ref().err());
        outcome.map_err(|error| {
            if error.code == Code::Denied {
                self.front.metrics.count_denial("policy");
                let mut record = object! { "event": "denial" };
                let given = audit::masked_unchecked(self.entry.tool.masking.for_log(&given));
                record.extend(self.facts());
                record.extend(audit::arguments_within(&given, ARGUMENT_BYTES_IN_DENIAL));
                record.extend(
                    object! { "outcome": error.code, "message": clipped(&error.message, 300) },
                );
                self.front.denials.record(&self.front.audit, record);
            }
            self.naming_other_tool(error).with("request_id", &self.request_id)
        })
    }

    /// The worker knows which tool might get further, and the front whether the caller has it.
    fn naming_other_tool(&self, mut error: Error) -> Error {
        let Some(tool) = error.take_other_tool() else { return error };
        let is_it = |other: &&Entry| {
            other.tool.name == tool
                && other.source_name() == self.entry.source_name()
                && other.fixed.is_empty()
        };
        if let Some(other) = self
            .current
            .catalogue
            .listed_for(self.caller)
            .find(is_it)
            .filter(|_| self.entry.tool.name != tool)
        {
            error.hint =
                format!("{} For what this tool cannot do, use {}.", error.hint, other.name());
        }
        error
    }

    pub(super) fn judge(&self) -> Result<(), Error> {
        self.entry.judge(self.caller).map_err(|why| {
            let hint = "Use a listed tool, or ask the administrator.";
            Error::denied(format!("you may not use {}: {why}", self.entry.name()), hint)
        })
    }

    async fn attempt(&self, given: Result<Object, Error>) -> Result<Answer, Error> {
        let entry = self.entry;
        let _flight = self
            .address
            .is_none()
            .then(|| self.front.admit(self.current, &self.caller.identity))
            .transpose()?;
        let given = given?;
        self.judge()?;
        if self.export.is_some() && !(entry.tool.is_exportable && entry.tool.risk == Risk::Read) {
            return Err(Error::not_exportable(entry.name()));
        }
        let aliases = entry.tool.aliases.iter().filter(|(alias, _)| given.contains_key(*alias));
        let aliases_used = aliases.map(|(alias, name)| (alias.clone(), name.clone())).collect();
        let mut arguments = arguments::check(entry.name(), &entry.tool, given)?;
        arguments.extend(entry.fixed.clone());
        // The rarer paths are boxed, so that a read's future stays small.
        let (source, flags) = match &entry.target {
            Target::Worker { source, flags } => (source, flags),
            Target::Own(tool) => {
                return Ok(Answer::of_front(Box::pin(tool.answer(self, &arguments)).await));
            }
        };
        let call = Call {
            tool: entry.tool.name.clone(),
            arguments,
            aliases_used,
            fixed: entry.fixed.keys().cloned().collect(),
            export: self.export,
            caller: self.caller.identity.clone(),
            timeout_ms: source.settings.timeout_ms,
        };
        if let Some(flags) = flags {
            return Box::pin(gate::pass(self, source, flags, call)).await;
        }
        let text =
            source.read(Request::Call(call), source.timeout(), self.interest.clone()).await?;
        Ok(Answer::of_worker(text, entry.is_relayed()))
    }

    /// Who asked for what, for an audit record.
    pub fn facts(&self) -> Object {
        object! {
            "request_id": self.request_id,
            "caller": self.caller.name,
            "identity": self.caller.identity,
            "source": self.entry.source_name(),
            "tool": self.entry.name(),
        }
    }
}
