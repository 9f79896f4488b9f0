//! The audit log: JSON Lines in which each record holds the hash of the one before.

pub mod files;
mod handle;
mod record;
mod redact;
mod verify;
mod writer;

pub use handle::Audit;
pub use record::Record;
pub use redact::{arguments_digest, mask_json_text, redacted};
pub use verify::Verifier;
pub use writer::LogFiles;
