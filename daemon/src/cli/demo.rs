//! `bulkhead demo`.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::client_config::{Client, Route};
use super::{print, serve, token};
use crate::config::{Config, Document, Overrides, Transport};
use crate::supervisor::{self, Programs};

#[derive(clap::Args)]
pub struct Demo {
    #[command(flatten)]
    overrides: Overrides,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        crate::log::start(tracing::Level::WARN, crate::log::Format::Text);
        let folder = tempfile::Builder::new().prefix("bulkhead-demo-").tempdir()?;
        let (database, socket) = (folder.path().join("shop.db"), folder.path().join("mcp.sock"));
        let (programs, manual) = (Programs::find()?, folder.path().join("manual"));
        let worker =
            |kind| programs.worker(kind).map(Command::new).map_err(|fault| anyhow!(fault.message));
        for (kind, flag, path) in
            [("sqlite", "--write-sample", &database), ("docs", "--write-manual", &manual)]
        {
            ensure!(
                worker(kind)?.arg(flag).arg(path).status()?.success(),
                "cannot make the sample data"
            );
        }
        // It ends when this process closes its input.
        let mut upstream = worker("rest")?
            .arg("--sample-upstream")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let url = upstream.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let mut api = toml::from_str::<serde_json::Value>(include_str!(
            "../../../packaging/examples/records.toml"
        ))?["sources"]["records"]
            .take();
        (api["base_url"], api["writes"]) =
            (json!(url.context("the sample API did not start")??), json!("confirm"));

        let mut document = Document::from_tree(json!({
            "listen": { "socket": serde_json::to_value(&socket)?, "http": "127.0.0.1:0" },
            "audit": { "path": serde_json::to_value(folder.path().join("audit.jsonl"))? },
            "sources": {
                "shop": {
                    "kind": "sqlite",
                    "path": serde_json::to_value(&database)?,
                    "prefix": "",
                    "writes": "preview",
                },
                "records": api,
                "manual": { "kind": "docs", "pages": serde_json::to_value(&manual)?, "prefix": "" },
            },
        }));
        let token = token::from_environment().map_or_else(token::generate, Ok)?;
        serve::admit(&mut document, &token);
        let read = || Ok(Config::new(document.clone(), &self.overrides)?);
        let config = read()?;
        let path = config.listen.http.path.clone();
        let is_stdio = self.overrides.transport == Some(Transport::Stdio);
        supervisor::serve(config, &read, false, |address| {
            if !is_stdio && let Err(cause) = invite(&socket, address, &path, &token) {
                eprintln!("bulkhead: {cause}");
            }
        })
    }
}

fn invite(socket: &Path, address: Option<SocketAddr>, path: &str, token: &str) -> Result<()> {
    let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from);
    let (bulkhead, socket_word) = (quoted(&std::env::current_exe()?)?, quoted(socket)?);
    let snippet = Client::ClaudeCode.snippet(&Route::to_socket(socket)?)?;
    let url = address.map(|address| format!("http://{address}{path}")).unwrap_or_default();
    let page = address.map(|address| format!("http://{address}/diagnostics")).unwrap_or_default();
    print(format_args!(
        r#"Bulkhead is serving a sample shop, a sample API and its own manual.
Ctrl-C stops it and removes the data.

Paste this into Claude Code's .mcp.json, Cursor or Gemini CLI (`bulkhead client-config` has others):

{snippet}

Over HTTP it is at {url} with the header
Authorization: Bearer {token}
and {page} is its status page, with that token as the password.

Or try it from another terminal:

  export BULKHEAD_SOCKET={socket_word}
  {bulkhead} tools
  {bulkhead} call run_sql query='SELECT * FROM monthly_sales'
  change='UPDATE products SET stock = stock + 50 WHERE stock < 5'
  {bulkhead} call sql_execute statement="$change" dry_run=true
  {bulkhead} call sql_execute statement="$change" confirm_write=true reason=restock
  {bulkhead} call create_record body='{{"name":"Valve check"}}' dry_run=true
  {bulkhead} call search_guide query='approve a write'
  {bulkhead} status
"#
    ))
}
