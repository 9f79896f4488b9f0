//! `[sources.*]`: the keys that every kind has. The rest are for the worker to judge.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bulkhead_ipc::{Bounds, Keyword, Object, Rejection, Risk, WorkerRole};
use serde::{Deserialize, Serialize};

use super::{ConfigError, Document, is_plain_name, keyword, secrets, within};

const COMMON_KEYS: &[&str] = &[
    "kind",
    "description",
    "path",
    "socket",
    "prefix",
    "writes",
    "dangerous",
    "timeout_seconds",
    "max_result_bytes",
    "max_rows",
    "keep",
    "offer",
];

#[derive(Deserialize)]
struct Common {
    kind: String,
    description: Option<String>,
    path: Option<PathBuf>,
    socket: Option<PathBuf>,
    prefix: Option<String>,
    #[serde(default)]
    writes: Keyword<Writes>,
    #[serde(default)]
    dangerous: bool,
    timeout_seconds: Option<f64>,
    max_result_bytes: Option<usize>,
    max_rows: Option<usize>,
    keep: Option<Vec<String>>,
    #[serde(default)]
    offer: BTreeMap<String, Offer>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    pub from: String,
    pub description: Option<String>,
    pub uri: Option<String>,
    #[serde(default)]
    pub fixed: Object,
}

#[derive(Clone, PartialEq)]
pub struct Source {
    pub settings: SourceSettings,
    /// The file that the supervisor opens for the worker.
    pub path: Option<PathBuf>,
    /// Where a worker listens that is a root service of its own.
    pub socket: Option<PathBuf>,
    pub folder: PathBuf,
    pub folders_of_keys: BTreeMap<String, PathBuf>,
    pub own_keys: Object,
    /// Those that are in `own_keys`.
    pub secrets: Vec<String>,
}

/// What the front knows of a source.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceSettings {
    pub name: String,
    pub kind: String,
    /// What it holds, in the administrator's words.
    pub description: Option<String>,
    pub prefix: String,
    pub writes: Writes,
    pub dangerous: bool,
    pub timeout_ms: u64,
    pub bounds: Bounds,
    /// Which of the worker's tools are offered under their own names. `None` is all.
    pub keep: Option<Vec<String>>,
    pub offers: BTreeMap<String, Offer>,
}

/// What a commit needs.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Writes {
    #[default]
    Off,
    Confirm,
    Preview,
    Approve,
}

impl Writes {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Off => "writes are off",
            Self::Confirm => "a write needs confirm_write",
            Self::Preview => "a write needs a dry_run, then the same arguments with confirm_write",
            Self::Approve => {
                "a write needs a dry_run, an approver's consent, then the same arguments with \
                 confirm_write"
            }
        }
    }
}

impl SourceSettings {
    pub fn max_risk(&self) -> Risk {
        match (self.writes, self.dangerous) {
            (Writes::Off, _) => Risk::Read,
            (_, false) => Risk::Write,
            (_, true) => Risk::Dangerous,
        }
    }
}

impl Source {
    pub(super) fn new(name: &str, table: &Object, document: &Document) -> Result<Self, Rejection> {
        let common: Common = Rejection::parse(table)?;
        let prefix = common.prefix.unwrap_or_else(|| format!("{name}_"));
        if !is_plain_name(&prefix) {
            return Err(Rejection::new("prefix", "use only letters, digits, `_` and `-`"));
        }
        let timeout =
            within("timeout_seconds", common.timeout_seconds.unwrap_or(30.0), 0.01..=86_400.0)?;
        let bounds = Bounds {
            max_rows: within("max_rows", common.max_rows.unwrap_or(200), 1..=10_000_000)?,
            max_result_bytes: within(
                "max_result_bytes",
                common.max_result_bytes.unwrap_or(64 << 10),
                1024..=64 << 20,
            )?,
        };
        let mut own_keys = table.clone();
        own_keys.retain(|key, _| !COMMON_KEYS.contains(&key.as_str()));
        if let Some(key) = own_keys.keys().next().filter(|_| common.socket.is_some()) {
            return Err(Rejection::new(
                key,
                "a worker behind `socket` has its own configuration; set this there",
            ));
        }
        let folder_of = |key: &str| document.folder_of(&["sources", name, key]);
        let secrets = secrets::resolve(&mut own_keys, &["sources", name], document);
        Ok(Self {
            settings: SourceSettings {
                name: name.to_owned(),
                kind: keyword(&common.kind),
                description: common
                    .description
                    .map(|text| text.trim().to_owned())
                    .filter(|text| !text.is_empty()),
                prefix,
                writes: common.writes.0,
                dangerous: common.dangerous,
                timeout_ms: (timeout * 1000.0) as u64,
                bounds,
                keep: common.keep,
                offers: common.offer,
            },
            path: common.path.map(|path| folder_of("path").join(path)),
            socket: common.socket.map(|path| folder_of("socket").join(path)),
            folder: folder_of("kind"),
            folders_of_keys: own_keys.keys().map(|key| (key.clone(), folder_of(key))).collect(),
            own_keys,
            secrets,
        })
    }

    pub fn worker_roles(&self) -> &'static [WorkerRole] {
        let writes_a_file =
            self.path.is_some() && self.socket.is_none() && self.settings.writes != Writes::Off;
        if writes_a_file {
            &[WorkerRole::Reader, WorkerRole::Committer]
        } else {
            &[WorkerRole::Sole]
        }
    }

    /// Places a fault that was found in this source's table.
    pub fn explain(&self, fault: Rejection, document: &Document) -> ConfigError {
        let also_valid = if fault.key.len() == 1 { COMMON_KEYS } else { &[] };
        document.explain(fault.under(&["sources", &self.settings.name]), also_valid)
    }
}
