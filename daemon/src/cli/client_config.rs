//! `bulkhead client-config`.

use std::ffi::OsString;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use serde_json::{Value, json};

use super::print;
use super::target::Target;
use super::token::VARIABLE;

#[derive(clap::Args)]
pub struct ClientConfig {
    /// The client [default: each of them]
    #[arg(ignore_case = true)]
    client: Option<Client>,
    #[command(flatten)]
    target: Target,
    /// Connect over HTTP, with the token in BULKHEAD_TOKEN
    #[arg(long, conflicts_with_all = ["config", "sqlite"])]
    url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Codex,
    #[value(alias = "gemini-cli")]
    Gemini,
}

pub enum Route {
    /// The arguments with which the client starts `bulkhead`.
    Stdio(Vec<OsString>),
    Http(String),
}

impl ClientConfig {
    pub fn run(self) -> Result<()> {
        let Target { socket, origin } = self.target;
        let route = match self.url {
            Some(url) => Route::Http(url),
            None if origin.is_given() => Route::Stdio(origin.serve_arguments()?),
            None => Route::to_socket(&socket.path)?,
        };
        if let Some(client) = self.client {
            let snippet = client.snippet(&route)?;
            eprintln!("Put this in {}:", client.file());
            return print(snippet);
        }
        Client::value_variants().iter().try_for_each(|client| {
            let snippet = client.snippet(&route).unwrap_or_else(|why| why.to_string());
            print(format_args!("# {}\n{snippet}\n", client.file()))
        })
    }
}

impl Route {
    pub fn to_socket(path: &std::path::Path) -> Result<Self> {
        Ok(Self::Stdio(vec![
            "connect".into(),
            "--socket".into(),
            std::path::absolute(path)?.into(),
        ]))
    }
}

impl Client {
    fn file(self) -> &'static str {
        match self {
            Self::ClaudeCode => ".mcp.json (Claude Code)",
            Self::ClaudeDesktop => "~/.config/Claude/claude_desktop_config.json (Claude Desktop)",
            Self::Cursor => ".cursor/mcp.json (Cursor)",
            Self::Vscode => ".vscode/mcp.json (VS Code)",
            Self::Codex => "~/.codex/config.toml (Codex)",
            Self::Gemini => "~/.gemini/settings.json (Gemini CLI)",
        }
    }

    pub fn snippet(self, route: &Route) -> Result<String> {
        let entry = match route {
            Route::Stdio(arguments) => self.stdio_entry(arguments)?,
            Route::Http(url) => self.http_entry(url)?,
        };
        let servers = json!({ "bulkhead": entry });
        Ok(match self {
            Self::Codex => {
                toml::to_string(&json!({ "mcp_servers": servers }))?.trim_end().to_owned()
            }
            Self::Vscode => format!("{:#}", json!({ "servers": servers })),
            _ => format!("{:#}", json!({ "mcpServers": servers })),
        })
    }

    fn stdio_entry(self, arguments: &[OsString]) -> Result<Value> {
        let text = |word: &OsString| {
            word.to_str().map(String::from).ok_or(anyhow!("{word:?} is not UTF-8"))
        };
        let command = text(&std::env::current_exe()?.into())?;
        let arguments = arguments.iter().map(text).collect::<Result<Vec<_>>>()?;
        Ok(match self {
            Self::Vscode => json!({ "type": "stdio", "command": command, "args": arguments }),
            _ => json!({ "command": command, "args": arguments }),
        })
    }

    /// Each client reads the token from the environment, so that the file can be shared.
    fn http_entry(self, url: &str) -> Result<Value> {
        let headers = |scope| json!({ "Authorization": format!("Bearer ${{{scope}{VARIABLE}}}") });
        Ok(match self {
            Self::ClaudeCode => json!({ "type": "http", "url": url, "headers": headers("") }),
            Self::Cursor => json!({ "url": url, "headers": headers("env:") }),
            Self::Vscode => json!({ "type": "http", "url": url, "headers": headers("env:") }),
            Self::Codex => json!({ "url": url, "bearer_token_env_var": VARIABLE }),
            Self::Gemini => json!({ "httpUrl": url, "headers": headers("") }),
            Self::ClaudeDesktop => {
                bail!("Claude Desktop has no HTTP entry; leave out --url to use the socket")
            }
        })
    }
}
