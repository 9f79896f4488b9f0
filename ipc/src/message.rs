//! The complete list of what the front can ask of a worker, and of what a worker can answer.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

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
    Preview(Call),
    /// Makes a change. An error means that nothing was changed, unless it is `outcome_unknown` or
    /// its details have `mutation_applied`. The result is empty if it would be over the cap.
    Commit(Commit),
    /// Stops the request with this frame's id, which is then answered as usual.
    Cancel,
    /// Answered at once with an empty result, however busy the worker is.
    Ping,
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

    /// The arguments as the tool's own type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(&self.arguments).map_err(|cause| {
            Error::invalid(cause.to_string(), "Compare the arguments with the tool's schema.")
        })
    }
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
