//! The operator's log. The supervisor writes it: to the journal under systemd, or else to standard
//! error, and also to a file if one is set. The front and the workers send it their lines.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bulkhead_ipc::Keyword;
use parking_lot::Mutex;
use serde::Deserialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use crate::text::printable;

static FILE: Mutex<Option<File>> = Mutex::new(None);

/// `[log]`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub format: Keyword<Format>,
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn start(level: Level, format: Format) {
    let journal = stderr_is_journal().then(tracing_journald::layer).and_then(Result::ok);
    let main = match journal {
        Some(journal) => {
            journal.with_field_prefix(None).with_syslog_identifier("bulkhead".to_owned()).boxed()
        }
        None => lines(format, io::stderr),
    };
    install(level, vec![main, lines(format, || ToFile)]);
}

/// For the front, whose standard error the supervisor reads with [`relay`].
pub fn start_relayed(level: Level) {
    install(level, vec![lines(Format::Json, io::stderr)]);
}

type Sink = Box<dyn Layer<Registry> + Send + Sync>;

fn install(level: Level, sinks: Vec<Sink>) {
    // Libraries are left out: rmcp would log whole requests.
    tracing_subscriber::registry()
        .with(sinks)
        .with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level))
        .init();
}

fn lines(format: Format, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> Sink {
    let layer = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    }
}

fn stderr_is_journal() -> bool {
    let stderr = std::fs::metadata("/proc/self/fd/2")
        .ok()
        .map(|file| format!("{}:{}", file.dev(), file.ino()));
    stderr.is_some() && std::env::var("JOURNAL_STREAM").ok() == stderr
}

/// At the start, and after each rotation.
pub fn reopen(path: Option<&Path>) {
    match path
        .map(|path| OpenOptions::new().append(true).create(true).mode(0o640).open(path))
        .transpose()
    {
        Ok(file) => *FILE.lock() = file,
        Err(cause) => tracing::error!("cannot open the file under [log]: {cause}"),
    }
}

struct ToFile;

impl Write for ToFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        FILE.lock().as_mut().map_or(Ok(line.len()), |file| file.write(line))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Logs one line of the front's, with the fields that are known and no others.
pub fn relay(line: &str) {
    let event: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    let field = |name: &str| event[name].as_str().map(printable);
    let message = field("message").unwrap_or_else(|| printable(line));
    let [request_id, caller, source, tool, outcome] =
        ["request_id", "caller", "source", "tool", "outcome"].map(field);
    let duration_ms = event["duration_ms"].as_f64();
    macro_rules! at {
        ($level:expr) => {
            tracing::event!(
                $level,
                request_id,
                caller,
                source,
                tool,
                outcome,
                duration_ms,
                "{message}"
            )
        };
    }
    match event["level"].as_str() {
        Some("INFO") => at!(Level::INFO),
        Some("WARN") => at!(Level::WARN),
        _ => at!(Level::ERROR),
    }
}
