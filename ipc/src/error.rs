//! The one shape in which a failed call reaches its caller.

use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Object;

const OTHER_TOOL: &str = "or_use";
const MAX_DETAILED_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidArguments,
    NotFound,
    Denied,
    ConfirmationRequired,
    ApprovalPending,
    Conflict,
    Busy,
    RateLimited,
    TooLarge,
    Timeout,
    Unavailable,
    UpstreamError,
    OutcomeUnknown,
    Internal,
}

impl Code {
    /// Whether the same call, unchanged, may work later.
    fn is_retryable(self) -> bool {
        matches!(self, Self::ApprovalPending | Self::Busy | Self::RateLimited | Self::Unavailable)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error<Details = Box<Object>> {
    pub code: Code,
    /// The cause.
    pub message: String,
    /// The next step.
    pub hint: String,
    pub retryable: bool,
    pub details: Details,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Self {
        let (message, hint) = (message.into(), hint.into());
        Self { code, message, hint, retryable: code.is_retryable(), details: Box::default() }
    }

    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::InvalidArguments, message, hint)
    }

    pub fn not_found(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::NotFound, message, hint)
    }

    pub fn denied(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::Denied, message, hint)
    }

    pub fn too_large(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::TooLarge, message, hint)
    }

    pub fn unavailable(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message, hint)
    }

    pub fn upstream(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::UpstreamError, message, hint)
    }

    pub fn internal(cause: impl fmt::Display) -> Self {
        let hint = "This is a fault in Bulkhead. Ask the administrator to read its log.";
        Self::new(Code::Internal, cause.to_string(), hint)
    }

    pub fn not_exportable(tool: &str) -> Self {
        let hint = "Export run_sql, query_rows, aggregate_stats, rate_analysis or a defined tool \
            that reads, of a SQLite source.";
        Self::invalid(format!("{tool} cannot be exported"), hint)
    }

    pub fn outcome_unknown(why: &str) -> Self {
        let message = format!("the write may or may not have been made: {why}");
        Self::new(
            Code::OutcomeUnknown,
            message,
            "Read the data to see which, before you send it again.",
        )
    }

    /// A long one loses its details, whose tree could be many times as large as their text.
    pub(crate) fn from_untrusted(json: &[u8]) -> serde_json::Result<Self> {
        if json.len() <= MAX_DETAILED_BYTES {
            return serde_json::from_slice(json);
        }
        let Error { code, message, hint, retryable, details: IgnoredAny } =
            serde_json::from_slice(json)?;
        Ok(Self { retryable, ..Self::new(code, message, hint) })
    }

    #[must_use]
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.details.insert(key.to_owned(), json!(value));
        self
    }

    /// Names a tool of the same source that might get further. The front adds that to the hint, if
    /// the caller has it.
    #[must_use]
    pub fn or_use(self, tool: &str) -> Self {
        self.with(OTHER_TOOL, tool)
    }

    pub fn take_other_tool(&mut self) -> Option<String> {
        serde_json::from_value(self.details.shift_remove(OTHER_TOOL)?).ok()
    }

    /// The text of a failed call's result.
    pub fn to_result(&self) -> Value {
        json!({ "error": self })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}. {}", self.message.trim_end_matches('.'), self.hint)
    }
}

impl std::error::Error for Error {}
