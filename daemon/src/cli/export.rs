//! `bulkhead export`.

use std::io::{ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_ipc::{Code, Error, ExportFormat, ExportStep, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Client, show_progress};
use super::target::Target;
use super::{Reported, inspect, render};
use crate::text::printable;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("format").required(true)))]
pub struct Export {
    /// A tool that returns rows, such as shop_run_sql
    tool: String,
    /// Arguments, as for `bulkhead call`
    #[arg(value_name = "KEY=VALUE")]
    arguments: Vec<String>,
    #[command(flatten)]
    target: Target,
    /// Write CSV, with a header
    #[arg(long, group = "format")]
    csv: bool,
    /// Write one JSON object on each line
    #[arg(long, group = "format")]
    jsonl: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Text(String),
    Error(Error),
}

impl Export {
    pub fn run(self) -> Result<()> {
        let arguments = inspect::arguments(&self.arguments)?;
        let mut client = Client::open(&self.target)?;
        let mut ask = |step| self.ask(&mut client, &arguments, step);
        let format = if self.jsonl { ExportFormat::Jsonl } else { ExportFormat::Csv };
        let bulkhead_ipc::Export { id, rows, bytes, invalid } =
            serde_json::from_str(&ask(ExportStep::Begin(format))?)?;

        let mut out = std::io::stdout().lock();
        let shows_progress = std::io::stderr().is_terminal() && !out.is_terminal();
        let mut offset = 0;
        while offset < bytes {
            let mut part = ask(ExportStep::Fetch { id, offset }).inspect_err(|_| {
                eprintln!(
                    "bulkhead: the export is incomplete: it ends after {offset} of {bytes} bytes"
                )
            })?;
            ensure!(
                !part.is_empty(),
                "the export ends after {offset} of {bytes} bytes; run it again"
            );
            offset += part.len() as u64;
            if out.is_terminal() {
                part = Vec::from_iter(part.replace("\r\n", "\n").split('\n').map(printable))
                    .join("\n");
            }
            if shows_progress {
                show_progress(
                    &json!({ "progress": offset, "total": bytes, "message": format!("{rows} rows") }),
                );
            }
            match out.write_all(part.as_bytes()).and_then(|()| out.flush()) {
                Err(cause) if cause.kind() == ErrorKind::BrokenPipe => break,
                written => written?,
            }
        }
        if shows_progress {
            eprintln!();
        }
        for (column, count) in invalid {
            eprintln!(
                "bulkhead: {count} values of {} do not fit its kind, and count for no filter or figure",
                printable(&column)
            );
        }
        Ok(())
    }

    fn ask(&self, client: &mut Client, arguments: &Object, step: ExportStep) -> Result<String> {
        let params = json!({ "name": self.tool, "arguments": arguments, "step": step, "_meta": { "progressToken": 1 } });
        loop {
            match serde_json::from_value(client.request("bulkhead/export", params.clone())?)? {
                Reply::Text(text) => return Ok(text),
                Reply::Error(error) if error.code == Code::RateLimited => {
                    let seconds = error.details.get("retry_after_seconds").and_then(Value::as_u64);
                    std::thread::sleep(Duration::from_secs(seconds.unwrap_or(1)));
                }
                Reply::Error(error) => {
                    eprintln!("{}", render::readable(&error.to_result()));
                    return Err(Reported(1).into());
                }
            }
        }
    }
}
