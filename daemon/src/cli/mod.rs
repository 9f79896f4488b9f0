//! The command line.

mod approvals;
mod audit;
mod client;
mod client_config;
mod connect;
mod demo;
mod export;
mod inspect;
mod manual;
mod reload;
mod render;
mod serve;
mod stats;
mod target;
mod token;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::config::ConfigError;

/// `EX_CONFIG` of sysexits.h.
const BAD_CONFIGURATION: u8 = 78;

/// Lets AI agents use this host's databases, APIs and lab hardware over MCP
#[derive(Parser)]
#[command(name = "bulkhead", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the configuration's listeners, or stdio if it has none
    Serve(serve::Serve),
    /// Serve generated sample data, and print how to try it
    Demo(demo::Demo),
    /// Carry MCP between stdio and the local socket, also across a restart of the daemon
    Connect(connect::Connect),
    /// List the tools that you may use
    Tools(inspect::Tools),
    /// Call a tool
    Call(inspect::Call),
    /// Write every row of a query as CSV or JSON Lines
    Export(export::Export),
    /// Show each source's health and each process's rights
    Status(inspect::Status),
    /// Validate a configuration, try every source and show each process's rights
    Check(inspect::Check),
    /// Show the writes that wait for approval
    Approvals(approvals::Approvals),
    /// Approve a waiting write
    Approve(approvals::Decide),
    /// Reject a waiting write
    Reject(approvals::Decide),
    /// Verify or read the audit log
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Count calls in the usage log, by day, caller, tool and outcome
    Stats(stats::Stats),
    /// Make a token for a caller over HTTP
    Token(token::Token),
    /// Print what to paste into an MCP client
    ClientConfig(client_config::ClientConfig),
    #[command(hide = true)]
    Reload(reload::Reload),
    #[command(hide = true)]
    Manual(manual::Manual),
    #[command(hide = true)]
    Front,
}

/// A failure that has been reported already, and needs only its exit status.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
struct Reported(u8);

pub fn main() -> ExitCode {
    let Err(error) = run(Cli::parse().command) else { return ExitCode::SUCCESS };
    if let Some(Reported(status)) = error.downcast_ref() {
        return ExitCode::from(*status);
    }
    eprintln!("bulkhead: {error:#}");
    if error.is::<ConfigError>() { BAD_CONFIGURATION.into() } else { ExitCode::FAILURE }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(command) => command.run(),
        Command::Demo(command) => command.run(),
        Command::Connect(command) => command.run(),
        Command::Tools(command) => command.run(),
        Command::Call(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Approvals(command) => command.run(),
        Command::Approve(command) => command.run(true),
        Command::Reject(command) => command.run(false),
        Command::Audit(command) => command.run(),
        Command::Stats(command) => command.run(),
        Command::Reload(command) => command.run(),
        Command::Manual(command) => command.run(),
        Command::Token(command) => command.run(),
        Command::ClientConfig(command) => command.run(),
        Command::Front => crate::front::run(),
    }
}

/// Writes a line to standard output. A reader that has had enough, such as `head`, is no fault.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
