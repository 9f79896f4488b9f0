//! The `bulkhead` executable: the supervisor, the front, and the commands for people.
//!
//! This is the only crate that knows MCP, and it knows nothing about any one kind of source.

#![forbid(unsafe_code)]

mod audit;
mod cli;
mod config;
mod control;
mod front;
mod log;
mod policy;
mod supervisor;
mod text;
mod usage;

pub use cli::main;

/// For the fuzz targets.
pub mod parsers {
    pub use crate::front::arguments::check as check_arguments;
    pub use crate::front::jsonrpc::{parse, split_batch};
}
