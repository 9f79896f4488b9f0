//! The options that say which Bulkhead a command is about.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::config::{ConfigError, Document};

pub const SYSTEM_CONFIG: &str = "/etc/bulkhead/bulkhead.toml";

/// Where a configuration comes from.
#[derive(Clone, Default, clap::Args)]
pub struct Origin {
    /// The configuration file [default for serve and check: /etc/bulkhead/bulkhead.toml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use this one SQLite database, with no configuration file
    #[arg(long, value_name = "FILE", conflicts_with = "config")]
    pub sqlite: Option<PathBuf>,
    /// With --sqlite: allow writes, each with confirm_write
    #[arg(long, requires = "sqlite")]
    pub allow_writes: bool,
}

impl Origin {
    pub fn is_given(&self) -> bool {
        self.config.is_some() || self.sqlite.is_some()
    }

    pub fn document(&self) -> Result<Document> {
        if !self.is_given()
            && let Some(document) = Document::from_environment()?
        {
            return Ok(document);
        }
        match (&self.config, &self.sqlite) {
            (Some(file), _) => Ok(Document::load(file)?),
            (None, Some(database)) => {
                let writes = if self.allow_writes { "confirm" } else { "off" };
                let source = json!({
                    "kind": "sqlite",
                    "path": serde_json::to_value(database)?,
                    "prefix": "",
                    "writes": writes,
                });
                Ok(Document::from_tree(json!({ "sources": { "sqlite": source } })))
            }
            // One that cannot be reached may well exist, and the error then says why.
            (None, None) if Path::new(SYSTEM_CONFIG).try_exists().unwrap_or(true) => {
                Ok(Document::load(SYSTEM_CONFIG.as_ref())?)
            }
            (None, None) => Err(ConfigError(format!(
                "there is no {SYSTEM_CONFIG}. Give --config FILE or --sqlite FILE, or try \
                 `bulkhead demo`."
            )))?,
        }
    }

    /// The arguments that start a private instance on stdio, from any folder.
    pub fn serve_arguments(&self) -> Result<Vec<OsString>> {
        let mut arguments = Vec::from(["serve", "--transport", "stdio"].map(OsString::from));
        for (option, file) in [("--config", &self.config), ("--sqlite", &self.sqlite)] {
            if let Some(file) = file {
                arguments.extend([option.into(), std::path::absolute(file)?.into()]);
            }
        }
        arguments.extend(self.allow_writes.then(|| "--allow-writes".into()));
        Ok(arguments)
    }
}

#[derive(Clone, clap::Args)]
pub struct Socket {
    /// The daemon's socket
    #[arg(
        long = "socket",
        env = "BULKHEAD_SOCKET",
        default_value = "/run/bulkhead/mcp.sock",
        id = "socket",
        value_name = "PATH"
    )]
    pub path: PathBuf,
}

/// The daemon on the local socket or, given a configuration, a private instance.
#[derive(Clone, clap::Args)]
pub struct Target {
    #[command(flatten)]
    pub socket: Socket,
    #[command(flatten)]
    pub origin: Origin,
}

/// The running daemon.
#[derive(clap::Args)]
pub struct Daemon {
    #[command(flatten)]
    pub socket: Socket,
    /// Use the socket that this configuration names
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}
