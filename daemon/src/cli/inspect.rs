//! `bulkhead tools`, `call`, `status` and `check`.

use std::io::IsTerminal;

use anyhow::{Context, Result, bail};
use bulkhead_ipc::json::items;
use bulkhead_ipc::{Confinement, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::target::{Origin, Target};
use super::{Reported, print, render};
use crate::config::{Config, Overrides};
use crate::front::processes_in;

#[derive(clap::Args)]
pub struct Tools {
    #[command(flatten)]
    target: Target,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Tools {
    pub fn run(self) -> Result<()> {
        let list = Client::open(&self.target)?.request("tools/list", json!({}))?;
        if self.json {
            return print(list);
        }
        let rows = items(&list["tools"]).map(|tool| {
            let schema = &tool["inputSchema"];
            let names = schema["properties"].as_object().into_iter().flat_map(Object::keys);
            let arguments = names.map(|name| match items(&schema["required"]).any(|n| n == name) {
                true => name.clone(),
                false => format!("[{name}]"),
            });
            let about = tool["description"].as_str().and_then(|text| text.split(". ").next());
            json!({
                "tool": tool["name"],
                "arguments": Vec::from_iter(arguments).join(" "),
                "does": about,
            })
        });
        print(render::readable(&rows.collect()))
    }
}

#[derive(clap::Args)]
pub struct Call {
    /// A name from `bulkhead tools`
    tool: String,
    /// Arguments. Write an array or an object as JSON: params='[1, "a"]'
    #[arg(value_name = "KEY=VALUE")]
    arguments: Vec<String>,
    #[command(flatten)]
    target: Target,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Call {
    pub fn run(self) -> Result<()> {
        let arguments = arguments(&self.arguments)?;
        let params =
            json!({ "name": self.tool, "arguments": arguments, "_meta": { "progressToken": 1 } });
        let result = Client::open(&self.target)?.request("tools/call", params)?;
        let has_failed = result["isError"] == true;
        for block in items(&result["content"]) {
            let text = block["text"].as_str().map_or_else(|| block.to_string(), String::from);
            match serde_json::from_str(&text).unwrap_or_else(|_| json!(text)) {
                _ if self.json => print(text)?,
                value if has_failed => eprintln!("{}", render::readable(&value)),
                value if std::io::stdout().is_terminal() => {
                    print(render::readable(&render::with_bars(value)))?
                }
                value => print(render::readable(&value))?,
            }
        }
        if has_failed { Err(Reported(1).into()) } else { Ok(()) }
    }
}

/// Values are sent as text: the front knows each argument's type.
pub fn arguments(typed: &[String]) -> Result<Object> {
    let mut arguments = Object::new();
    for argument in typed {
        let (key, value) =
            argument.split_once('=').with_context(|| format!("write {argument:?} as KEY=VALUE"))?;
        if arguments.insert(key.to_owned(), json!(value)).is_some() {
            bail!("{key} is given twice; give it once");
        }
    }
    Ok(arguments)
}

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    target: Target,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub fn run(self) -> Result<()> {
        show_status(Client::open(&self.target)?, self.json)
    }
}

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    origin: Origin,
    /// Show instead what this caller may do, and why
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(self) -> Result<()> {
        // The private instance serves stdio, so it would not judge the listeners.
        Config::new(self.origin.document()?, &Overrides::default())?;
        let mut client = Client::private(&self.origin, &["--trial"])?;
        let Some(caller) = self.caller else { return show_status(client, self.json) };
        let rights = client.request("bulkhead/rights", json!({ "caller": caller }))?;
        print(if self.json { rights.to_string() } else { render::readable(&rights) })
    }
}

/// Fails if a source is not healthy.
fn show_status(mut client: Client, json: bool) -> Result<()> {
    let status = client.request("bulkhead/status", json!({}))?;
    let sources = || items(&status["sources"]);
    if json {
        print(&status)?;
    } else {
        let health = sources().map(|source| {
            let state = source["problem"].as_str().unwrap_or("ok");
            json!({
                "source": source["name"],
                "kind": source["kind"],
                "tools": source["tools"],
                "writes": source["writes"],
                "restarts": source["restarts"],
                "state": state,
            })
        });
        let processes =
            processes_in(&status).filter_map(|(name, process)| process_row(&name, process));
        print(render::readable(&json!({
            "version": status["version"],
            "sources": Value::from_iter(health),
            "processes": Value::from_iter(processes),
        })))?;
        for source in sources() {
            if source["tools_digest"].is_string() {
                print(format_args!(
                    "{} has tools_digest = {}",
                    source["name"], source["tools_digest"]
                ))?;
            }
            for why in items(&source["left_out"]).filter_map(Value::as_str) {
                print(format_args!(
                    "{} leaves out {}",
                    source["name"],
                    crate::text::printable(why)
                ))?;
            }
        }
    }
    if sources().all(|source| source["healthy"] == true) { Ok(()) } else { Err(Reported(1).into()) }
}

fn process_row(name: &str, process: &Value) -> Option<Value> {
    let held = Confinement::deserialize(process).ok()?;
    let landlock =
        held.landlock_abi.map_or("NO LANDLOCK".to_owned(), |abi| format!("Landlock ABI {abi}"));
    let seccomp = if held.seccomp { "seccomp" } else { "NO SECCOMP" };
    Some(json!({
        "process": name, "pid": held.pid, "uid": held.uid,
        "sandbox": format!("{landlock}, {seccomp}, {} capabilities", held.capabilities),
        "may": held.rights.join("; "),
    }))
}
