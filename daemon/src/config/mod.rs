//! The configuration, checked as far as it can be without starting a worker.

mod callers;
mod document;
mod listen;
mod network;
mod roles;
mod secrets;
mod sources;
pub mod variables;

use std::num::NonZeroU32;
use std::path::PathBuf;

use bulkhead_ipc::{Object, Rejection};
use nix::unistd::User;
use serde::{Deserialize, Serialize};

pub use self::document::Document;
pub use self::listen::{HttpSettings, Listen, Overrides, Tls, Transport};
pub use self::sources::{Offer, Source, SourceSettings, Writes};
use crate::policy::Policy;
use crate::{log, usage};

/// A fault that the administrator has to fix. It has its own exit status.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

pub struct Config {
    pub document: Document,
    /// The account to change to, if started as root.
    pub user: Option<User>,
    pub allow_no_landlock: bool,
    pub listen: Listen,
    pub limits: Limits,
    /// `None` if it is not set and there is no folder for state.
    pub audit_path: Option<PathBuf>,
    pub log: log::Settings,
    pub usage: usage::Settings,
    pub policy: Policy,
    pub sources: Vec<Source>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tables {
    user: Option<String>,
    sandbox: SandboxTable,
    listen: listen::Table,
    limits: Limits,
    audit: AuditTable,
    log: log::Settings,
    usage: usage::Settings,
    roles: Object,
    callers: Object,
    sources: Object,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SandboxTable {
    allow_no_landlock: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AuditTable {
    path: Option<PathBuf>,
}

pub fn default_audit_path() -> Option<PathBuf> {
    let absolute =
        |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let state =
        absolute("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Some(state?.join("bulkhead/audit.jsonl"))
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub rate_per_second: Option<f64>,
    pub rate_burst: NonZeroU32,
    pub max_body_bytes: usize,
    pub max_connections: usize,
    pub max_calls_per_caller: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let rate_burst = NonZeroU32::new(200).expect("it is not zero");
        Self {
            rate_per_second: None,
            rate_burst,
            max_body_bytes: 1 << 20,
            max_connections: 1024,
            max_calls_per_caller: 256,
        }
    }
}

impl Config {
    pub fn new(document: Document, overrides: &Overrides) -> Result<Self, ConfigError> {
        Self::check(document.clone(), overrides).map_err(|fault| document.explain(fault, &[]))
    }

    pub fn refuse_what_needs_a_restart(&self, new: &Self) -> Result<(), ConfigError> {
        let changed = [
            ("user", self.user != new.user),
            ("[sandbox]", self.allow_no_landlock != new.allow_no_landlock),
            ("listen.socket", self.listen.socket != new.listen.socket),
            ("listen.http", self.listen.address != new.listen.address),
            (
                "whether there is TLS",
                self.listen.http.tls.is_some() != new.listen.http.tls.is_some(),
            ),
            ("audit.path", self.audit_path != new.audit_path),
            ("log.format", self.log.format.0 != new.log.format.0),
        ];
        match changed.into_iter().find(|(_, is_changed)| *is_changed) {
            Some((what, _)) => {
                Err(ConfigError(format!("{what} has changed, and that takes a restart")))
            }
            None => Ok(()),
        }
    }

    fn check(document: Document, overrides: &Overrides) -> Result<Self, Rejection> {
        let mut tables: Tables = Rejection::parse(&document.tree)?;
        let overrides = &document.with_defaults(overrides);
        let user = tables.user.map(|name| callers::find_user("user", &name)).transpose()?;
        let own_uid = user.as_ref().map_or_else(nix::unistd::geteuid, |user| user.uid);
        within("limits.max_body_bytes", tables.limits.max_body_bytes, 1024..=64 << 20)?;

        within(
            "limits.rate_per_second",
            tables.limits.rate_per_second.unwrap_or(1.0),
            0.001..=1e9,
        )?;
        within("limits.max_connections", tables.limits.max_connections, 1..=16_000)?;
        within("limits.max_calls_per_caller", tables.limits.max_calls_per_caller, 1..=16_000)?;
        for (key, path) in [
            (["log", "file"], &mut tables.log.file),
            (["usage", "folder"], &mut tables.usage.folder),
            (["usage", "geoip"], &mut tables.usage.geoip),
        ] {
            *path = path.take().map(|path| document.folder_of(&key).join(path));
        }
        let roles = roles::Roles::new(&tables.roles, &tables.sources)?;
        let (policy, socket_is_shared) = callers::policy(&tables.callers, &roles, own_uid)?;
        let may_approve =
            tables.listen.socket.is_some() && policy.rules.iter().any(|rule| rule.approver);
        let listen = Listen::new(tables.listen, overrides, &document, socket_is_shared)?;
        listen.check_callers(&policy, &document)?;
        let sources = each("sources", &tables.sources, |name, table| {
            let source = Source::new(name, table, &document)?;
            if source.settings.writes == Writes::Approve && !may_approve {
                let message =
                    "approval needs `socket` under [listen], and a caller with `approver = true`";
                return Err(Rejection::new("writes", message));
            }
            Ok(source)
        })?;
        let audit_path =
            tables.audit.path.map(|path| document.folder_of(&["audit", "path"]).join(path));
        Ok(Self {
            document,
            user,
            allow_no_landlock: tables.sandbox.allow_no_landlock,
            listen,
            limits: tables.limits,
            log: tables.log,
            usage: tables.usage,
            audit_path: audit_path.or_else(default_audit_path),
            policy,
            sources,
        })
    }
}

/// Reads each named table of a section, such as `[sources.*]`.
fn each<T>(
    section: &str,
    tables: &Object,
    mut read: impl FnMut(&str, &Object) -> Result<T, Rejection>,
) -> Result<Vec<T>, Rejection> {
    let mut read_one = |name: &str, table: &serde_json::Value| {
        let table = table.as_object().ok_or_else(|| {
            Rejection::new("", format!("this must be a table; start it with [{section}.NAME]"))
        })?;
        if name.is_empty() || name.len() > 32 || !is_plain_name(name) {
            return Err(Rejection::new("", "a name is 1 to 32 letters, digits, `_` and `-`"));
        }
        read(name, table)
    };
    let located = |(name, table): (&String, _)| {
        read_one(name, table).map_err(|fault| fault.under(&[section, name]))
    };
    tables.iter().map(located).collect()
}

/// Whether every MCP client accepts these characters in a tool's name.
pub fn is_plain_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

fn within<T>(key: &str, value: T, range: std::ops::RangeInclusive<T>) -> Result<T, Rejection>
where
    T: PartialOrd + std::fmt::Display,
{
    if range.contains(&value) {
        return Ok(value);
    }
    let (least, most) = range.into_inner();
    Err(Rejection::new(key, format!("{value} is out of range; use {least} to {most}")))
}

/// A keyword as people type it, in any letter case and with stray spaces.
fn keyword(text: &str) -> String {
    text.trim().to_lowercase()
}
