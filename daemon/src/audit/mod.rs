//! The audit log: JSON Lines in which each record holds the hash of the one before.

pub mod files;
mod handle;
mod record;
mod redact;
mod verify;
mod writer;

pub use handle::Audit;
pub use record::Record;
pub use redact::{arguments_digest, arguments_within, masked_unchecked};
pub use verify::Verifier;
pub use writer::LogFiles;

/// Of arguments, in a preview's record and in what is kept in memory. An intent has them all.
pub const SHORT_ARGUMENT_BYTES: usize = 16 << 10;
