//! `bulkhead audit verify` and `show`.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bulkhead_ipc::clipped;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde_json::{Value, json};

use super::target::SYSTEM_CONFIG;
use super::{print, render};
use crate::audit::{Record, Verifier, files};
use crate::config::{self, Config, Document, Overrides};

#[derive(clap::Subcommand)]
pub enum Audit {
    /// Check that no record was changed, removed or moved
    Verify(Verify),
    /// Print records
    Show(Show),
}

impl Audit {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Verify(command) => command.run(),
            Self::Show(command) => command.run(),
        }
    }
}

#[derive(clap::Args)]
struct Logs {
    /// Log files in any order, gzipped or not [default: the configuration's]
    files: Vec<PathBuf>,
    /// Read this configuration's logs, rotated ones included
    #[arg(long, value_name = "FILE", conflicts_with = "files")]
    config: Option<PathBuf>,
}

impl Logs {
    /// Each chain's files, in order.
    fn chains(self) -> Result<Vec<Vec<PathBuf>>> {
        let mut paths = self.files;
        if paths.is_empty() {
            let system = Some(PathBuf::from(SYSTEM_CONFIG)).filter(|file| file.exists());
            let log = match self.config.or(system) {
                Some(file) => {
                    Config::new(Document::load(&file)?, &Overrides::default())?.audit_path
                }
                None => config::default_audit_path(),
            };
            let log = log.context("there is no audit log; name its files")?;
            paths = files::all(&log).with_context(|| {
                format!("cannot list the logs at {} (the service's need root)", log.display())
            })?;
            ensure!(!paths.is_empty(), "there is no audit log at {}", log.display());
        }
        let mut chains = BTreeMap::<String, Vec<(u64, PathBuf)>>::new();
        for path in paths {
            let first = lines(&path)?
                .find_map(|line| line.map(|line| Record::parse(&line)).transpose())
                .transpose()?;
            let Record { chain, seq, .. } = first.unwrap_or_default();
            chains.entry(chain).or_default().push((seq, path));
        }
        chains.values_mut().for_each(|files| files.sort());
        Ok(chains
            .into_values()
            .map(|files| files.into_iter().map(|(_, path)| path).collect())
            .collect())
    }
}

fn lines(path: &Path) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
    let cannot_read = move || format!("cannot read {}", path.display());
    let log = File::open(path).and_then(files::reader).with_context(cannot_read)?;
    Ok(files::lines(log).map(move |line| line.with_context(cannot_read)))
}

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    logs: Logs,
    /// A hash from an "audit chain head" line of the journal, which the log must still hold
    #[arg(long, value_name = "HASH")]
    head: Option<String>,
}

impl Verify {
    fn run(self) -> Result<()> {
        let (mut missing_head, mut summaries) = (self.head, Vec::new());
        for chain in self.logs.chains()? {
            let mut verifier = Verifier::default();
            for path in &chain {
                for (line, number) in lines(path)?.zip(1..) {
                    verifier
                        .check(&line?, || format!("{}:{number}", path.display()))
                        .map_err(|why| anyhow!(why))?;
                    missing_head.take_if(|head| {
                        verifier.last.as_ref().is_some_and(|last| last.hash == *head)
                    });
                }
            }
            verifier.finish().map_err(|why| anyhow!(why))?;
            if let Some(Record { chain, seq, hash, .. }) = &verifier.last {
                summaries.push(format!(
                    "Chain {chain} is whole from record {} to {seq}. Its head is {hash}.",
                    verifier.first_seq
                ));
            }
            if verifier.torn_bytes > 0 {
                summaries.push(format!(
                    "It ends in {} bytes of a record that was not written whole.",
                    verifier.torn_bytes
                ));
            }
        }
        if let Some(head) = missing_head {
            bail!("no record has the hash {head}, so the log was cut short or written anew");
        }
        print(if summaries.is_empty() {
            "There are no records.".to_owned()
        } else {
            summaries.join("\n")
        })
    }
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    logs: Logs,
    /// Only this caller, by name or identity
    #[arg(long)]
    caller: Option<String>,
    /// Only this tool
    #[arg(long)]
    tool: Option<String>,
    /// From this time, in UTC unless it has an offset, or this long ago: 2027-01-02T09:00, 2h, 7d
    #[arg(long, value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Print the records whole, as JSON Lines
    #[arg(long)]
    json: bool,
}

fn parse_time(text: &str) -> Result<Timestamp, jiff::Error> {
    let ago = || {
        Ok(Timestamp::now()
            .to_zoned_datetime(TimeZone::UTC)
            .checked_sub(text.parse::<jiff::Span>()?)?
            .timestamp())
    };
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
    text.parse().or_else(|_: jiff::Error| ago()).or_else(|_: jiff::Error| in_utc())
}

impl Show {
    fn run(self) -> Result<()> {
        let Self { logs, caller, tool, since, until, json } = self;
        let is_wanted = |record: &Value| {
            let time: Option<Timestamp> =
                record["time"].as_str().and_then(|time| time.parse().ok());
            caller
                .as_ref()
                .is_none_or(|name| record["caller"] == *name || record["identity"] == *name)
                && tool.as_ref().is_none_or(|name| record["tool"] == *name)
                && since.is_none_or(|since| time >= Some(since))
                && until.is_none_or(|until| time < Some(until))
        };
        let mut rows = Vec::new();
        for path in logs.chains()?.concat() {
            for line in lines(&path)? {
                match serde_json::from_slice::<Value>(&line?).ok().filter(is_wanted) {
                    Some(record) if json => print(record)?,
                    Some(record) => rows.push(row(&record)),
                    None => {}
                }
            }
        }
        rows.sort_by_key(|row| row["time"].to_string());
        if json { Ok(()) } else { print(render::readable(&rows.into())) }
    }
}

fn row(record: &Value) -> Value {
    let shown =
        |key: &str| record.get(key).filter(|value| !value.is_null()).cloned().unwrap_or(json!(""));
    let about = ["arguments", "arguments_start", "message", "plan_id"]
        .iter()
        .find_map(|key| record.get(key));
    json!({
        "time": shown("time"),
        "event": shown("event"),
        "caller": shown("caller"),
        "identity": shown("identity"),
        "tool": shown("tool"),
        "outcome": shown("outcome"),
        "reason": shown("reason"),
        "about": about.map(|about| clipped(&about.to_string(), 120)).unwrap_or_default(),
    })
}
