//! `bulkhead serve`.

use anyhow::Result;
use serde_json::json;
use tracing::Level;

use super::target::Origin;
use super::token;
use crate::config::{Config, Document, Overrides, variables};
use crate::policy::digest_of;
use crate::supervisor;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    origin: Origin,
    #[command(flatten)]
    overrides: Overrides,
    /// The least severe lines to log: error, warn, info or debug
    #[arg(long, env = "BULKHEAD_LOG_LEVEL", default_value = "info")]
    log_level: Level,
    #[arg(long, hide = true)]
    trial: bool,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let given = token::from_environment();
        let needs_token =
            given.is_none() && self.origin.sqlite.is_some() && self.overrides.asks_for_http();
        let fresh = needs_token.then(token::generate).transpose()?;
        let read = || {
            let mut document = self.origin.document()?;
            // A file says who its callers are; a variable that happens to be set must not add one.
            if let Some(token) =
                given.as_ref().or(fresh.as_ref()).filter(|_| !document.is_from_file())
            {
                admit(&mut document, token);
            }
            Ok(Config::new(document, &self.overrides)?)
        };
        let config = read()?;
        crate::log::start(self.log_level, config.log.format.0);
        supervisor::serve(config, &read, self.trial, |_| {
            if let Some(token) = &fresh {
                eprintln!("Token for this run (set BULKHEAD_TOKEN to choose one): {token}");
            }
        })
    }
}

pub fn admit(document: &mut Document, token: &str) {
    let role = if document.tree.contains_key("roles") { variables::ROLE } else { "default" };
    let callers = document.tree.entry("callers").or_insert(json!({}));
    callers["token"] = json!({ "token_sha256": hex::encode(digest_of(token)), "role": role });
}
