//! `bulkhead stats`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use maxminddb::{PathElement::Key, Reader};
use serde_json::{Value, json};

use super::target::SYSTEM_CONFIG;
use super::{print, render};
use crate::config::{Config, Document, Overrides};
use crate::usage::{self, Line};

#[derive(clap::Args)]
pub struct Stats {
    /// How many days, today included
    #[arg(long, default_value_t = 7)]
    days: u16,
    /// The configuration that names the usage log
    #[arg(long, value_name = "FILE", default_value = SYSTEM_CONFIG)]
    config: PathBuf,
    /// Or the log's folder
    #[arg(long, value_name = "FOLDER", alias = "dir")]
    folder: Option<PathBuf>,
    /// An MMDB country database
    #[arg(long, value_name = "FILE")]
    geoip: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub fn run(self) -> Result<()> {
        let settings = match self.folder {
            Some(folder) => usage::Settings { folder: Some(folder), ..Default::default() },
            None => Config::new(Document::load(&self.config)?, &Overrides::default())?.usage,
        };
        let folder = settings.folder.context("the usage log is off; set `folder` under [usage]")?;
        let open = |file: PathBuf| {
            Reader::open_readfile(&file).with_context(|| format!("cannot use {}", file.display()))
        };
        let countries = self.geoip.or(settings.geoip).map(open).transpose()?;

        let (mut counts, mut calls, mut unreadable) =
            (BTreeMap::<&str, BTreeMap<String, u64>>::new(), 0, 0);
        let files =
            usage::files(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        for (day, path) in files
            .into_iter()
            .filter(|(day, _)| (usage::today() - *day).get_days() < self.days.into())
        {
            for line in BufReader::new(File::open(&path)?).split(b'\n') {
                let Ok(Line { v, caller, tool, outcome, network, .. }) =
                    serde_json::from_slice(&line?)
                else {
                    unreadable += 1;
                    continue;
                };
                ensure!(
                    v <= usage::VERSION,
                    "{} has format {v}, which needs a newer Bulkhead",
                    path.display()
                );
                let country = countries.as_ref().map(|countries| {
                    let code = network.and_then(|address| {
                        countries
                            .lookup(address)
                            .ok()?
                            .decode_path(&[Key("country"), Key("iso_code")])
                            .ok()?
                    });
                    ("country", code.unwrap_or("unknown".to_owned()))
                });
                calls += 1;
                for (by, name) in [
                    ("day", day.to_string()),
                    ("caller", caller),
                    ("tool", tool),
                    ("outcome", outcome),
                ]
                .into_iter()
                .chain(country)
                {
                    *counts.entry(by).or_default().entry(name).or_default() += 1;
                }
            }
        }
        let mut report = json!({ "calls": calls, "unreadable_lines": unreadable });
        for (by, counts) in counts {
            let rows = || {
                counts
                    .iter()
                    .map(|(name, calls)| json!({ by: name, "calls": calls }))
                    .collect::<Value>()
            };
            report[format!("by_{by}")] = if self.json { json!(counts) } else { rows() };
        }
        print(if self.json { report.to_string() } else { render::readable(&report) })
    }
}
