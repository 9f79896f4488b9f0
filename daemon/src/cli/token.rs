//! `bulkhead token`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::print;
use crate::config::is_plain_name;
use crate::policy::digest_of;
use crate::text::random_hex;

pub const VARIABLE: &str = "BULKHEAD_TOKEN";

#[derive(clap::Args)]
pub struct Token {
    /// The caller's name in the configuration and the logs
    #[arg(default_value = "agent")]
    name: String,
    /// The caller's role
    #[arg(long, default_value = "read_only")]
    role: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Token {
    pub fn run(self) -> Result<()> {
        let Self { name, role, json } = self;
        ensure!(
            is_plain_name(&name) && is_plain_name(&role),
            "use only letters, digits, `_` and `-`"
        );
        let token = generate()?;
        let digest = hex::encode(digest_of(&token));
        if json {
            return print(json!({ "token": token, "token_sha256": digest }));
        }
        eprintln!("Give the caller this token. It is not stored, and cannot be shown again.\n");
        eprintln!("    {token}\n\nAdd this to the configuration:\n");
        print(format_args!("[callers.{name}]\ntoken_sha256 = \"{digest}\"\nrole = \"{role}\""))
    }
}

pub fn generate() -> Result<String> {
    Ok(format!("bh_{}", random_hex::<32>()?))
}

pub fn from_environment() -> Option<String> {
    std::env::var(VARIABLE)
        .or_else(|_| std::env::var("FC_MCP_AUTH_TOKEN"))
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
}
