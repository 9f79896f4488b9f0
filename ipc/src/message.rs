//! The complete list of what the front can ask of a worker, and of what a worker can answer.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};

use crate::json::{items, text};
use crate::{Error, Object, Risk, Tool};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered with a [`Description`].
    Describe,
    /// Tries the source itself. Answered with an empty result, or with what is wrong.
    Probe { timeout_ms: u64 },
    /// Runs a tool that only reads.
    Call(Call),
    /// Answered with a [`Preview`] of a write. Must change nothing.
    Preview(DryRun),
    /// Makes a change. An error means that nothing was changed, unless it is `outcome_unknown` or
    /// its details have `mutation_applied`. The result is empty if it would be over the cap.
    Commit(Commit),
    /// Stops the request with this frame's id, which is then answered as usual.
    Cancel,
    /// Answered at once with an empty result, however busy the worker is.
    Ping,
    /// Lowers, for good, the highest risk that this link may ask for. It has no answer. The
    /// supervisor sends it to a root service before the front gets the link.
    Limit(Risk),
}

/// Room in a preview, beyond the cap on results, for what its caller is not shown.
const FINGERPRINT_BYTES: usize = 16 << 10;

impl Request {
    pub fn reply_cap(&self, max_result_bytes: usize) -> usize {
        match self {
            Self::Preview(_) => max_result_bytes + FINGERPRINT_BYTES,
            Self::Call(Call { export: Some(_), .. }) => crate::EXPORT_PART_BYTES,
            _ => max_result_bytes,
        }
    }

    /// For a request that is sent again, when part of its time has gone.
    pub fn shorten_timeout(&mut self, left: Duration) {
        if let Self::Probe { timeout_ms }
        | Self::Call(Call { timeout_ms, .. })
        | Self::Preview(DryRun { call: Call { timeout_ms, .. }, .. })
        | Self::Commit(Commit { call: Call { timeout_ms, .. }, .. }) = self
        {
            *timeout_ms = left.as_millis() as u64;
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The worker's own name for the tool, without the source's prefix.
    pub tool: String,
    /// Already checked against the tool's schema, with aliases resolved.
    pub arguments: Object,
    /// Each alias that the caller used, and what it stands for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases_used: Vec<(String, String)>,
    /// The arguments that an offer has given, and not the caller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixed: Vec<String>,
    /// Only for a tool that is exportable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export: Option<crate::ExportStep>,
    /// Who asks, such as `uid:1000` or `token:ci`.
    pub caller: String,
    pub timeout_ms: u64,
}

impl Call {
    pub fn text(&self, argument: &str) -> Option<&str> {
        self.arguments.get(argument)?.as_str()
    }

    pub fn number(&self, argument: &str) -> Option<u64> {
        self.arguments.get(argument)?.as_u64()
    }

    pub fn flag(&self, argument: &str) -> Option<bool> {
        self.arguments.get(argument)?.as_bool()
    }

    pub fn texts(&self, argument: &str) -> Option<Vec<&str>> {
        Some(items(self.arguments.get(argument)?).map(text).collect())
    }

    /// The tool as one of a closed set, such as a worker's reads or its writes.
    pub fn tool_among<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(StrDeserializer::<serde::de::value::Error>::new(&self.tool)).map_err(|_| {
            Error::denied(
                format!("{} cannot be asked for in this way", self.tool),
                "List the tools.",
            )
        })
    }

    /// The arguments as the tool's own type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(&self.arguments).map_err(|cause| {
            Error::invalid(cause.to_string(), "Compare the arguments with the tool's schema.")
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DryRun {
    pub call: Call,
    /// The fingerprint of a plan for the same call, which waits for approval or has it. The worker
    /// gives the same one if the write would still do the same.
    pub earlier: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub call: Call,
    /// The worker refuses a call that it finds to be above this.
    pub max_risk: Risk,
    /// The preview's. The worker answers `conflict` if it would now do something else.
    pub fingerprint: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preview {
    /// Of this call, which may be above its tool's.
    pub risk: Risk,
    /// Whether the effect was observed, and not just the request validated.
    pub measured: bool,
    /// Why a commit would fail.
    pub failure: Option<Error>,
    pub fingerprint: Option<String>,
    /// For the caller and the approver.
    pub report: Object,
}

impl Preview {
    /// Of a request that was checked and not executed.
    pub fn validated(risk: Risk, report: Object) -> Self {
        Self { risk, measured: false, failure: None, fingerprint: None, report }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// JSON text. For a call, the front hands it to the caller without parsing it.
    Result(String),
    Error(Error),
    /// Any number of these may come before the result or the error.
    Progress(Progress),
    /// The worker exits, to end a thread that will not stop. The requests that it has not answered
    /// have changed nothing, and go to its successor. The frame's id means nothing.
    Leaving,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub done: f64,
    pub total: Option<f64>,
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    pub tools: Vec<Tool>,
    /// If it could not learn its tools. Those of the worker before it then stay listed.
    #[serde(default)]
    pub why_no_tools: Option<Error>,
    /// What an agent should know of this source, for `get_usage_contract`.
    pub notes: Object,
    #[serde(default)]
    pub problems: Vec<String>,
    /// Asks the front to have it described again from time to time.
    #[serde(default)]
    pub may_change: bool,
    /// For how long a slow disk may keep it from answering, before it counts as hung.
    #[serde(default)]
    pub longest_stall_seconds: u8,
    pub confinement: Confinement,
}

/// What holds a process in, as the kernel reported it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    pub pid: u32,
    pub uid: u32,
    /// `None` if Landlock is not in force.
    pub landlock_abi: Option<u8>,
    pub seccomp: bool,
    pub no_new_privs: bool,
    pub capabilities: usize,
    /// What the process may still do, in words.
    pub rights: Vec<String>,
}
