//! Everything that Bulkhead's processes may say to each other.
//!
//! A worker has two sockets. On its [`Channel`] the supervisor gives it a [`Setup`] and opens its
//! files. On its link the front sends each [`Request`] and gets one [`Reply`], in [`frame`]s.
//! Nothing here knows MCP.

#![forbid(unsafe_code)]

mod channel;
mod error;
mod export;
pub mod frame;
pub mod json;
mod masking;
mod message;
mod room;
mod scrub;
mod secret;
mod setup;
pub mod suggest;
mod tool;

pub use channel::Channel;
pub use error::{Code, Error};
pub use export::{EXPORT_PART_BYTES, Export, ExportFormat, ExportStep};
pub use masking::Masking;
pub use message::{
    Call, Commit, Confinement, Description, DryRun, Preview, Progress, Reply, Request,
};
pub use room::{clipped, commit_within_cap, spend, within_cap};
pub use scrub::Secrets;
pub use secret::{MASK, Secret, is_secret_name, mask_secrets, secrets_in};
pub use setup::{
    Bounds, FileRefusal, FileReply, FileRequest, FileRole, Keyword, LEAVING_STATUS, Rejection,
    Setup, Sidecar, Verdict, WorkerRole,
};
pub use tool::{Argument, Form, Group, Risk, Tool};

/// A JSON object.
pub type Object = serde_json::Map<String, serde_json::Value>;

/// Like `json!`, for an [`Object`].
#[macro_export]
macro_rules! object {
    ($($fields:tt)*) => {
        match ::serde_json::json!({ $($fields)* }) {
            ::serde_json::Value::Object(object) => object,
            _ => unreachable!("braces make an object"),
        }
    };
}
