//! `[roles.*]`.

use bulkhead_ipc::{Group, Keyword, Object, Rejection, suggest};
use serde::Deserialize;

use super::{each, keyword};
use crate::policy::{Filter, Role};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    preset: Option<String>,
    groups: Option<Vec<Keyword<Group>>>,
    sources: Option<Vec<String>>,
    tools: Option<Vec<String>>,
    #[serde(default)]
    deny_groups: Vec<Keyword<Group>>,
    #[serde(default)]
    deny_sources: Vec<String>,
    #[serde(default)]
    deny_tools: Vec<String>,
}

pub struct Roles(Vec<Role>);

impl Roles {
    pub fn new(tables: &Object, sources: &Object) -> Result<Self, Rejection> {
        let presets = Self(Role::PRESETS.into_iter().filter_map(Role::preset).collect());
        let custom = each("roles", tables, |name, table| {
            if presets.find("", name).is_ok() {
                return Err(Rejection::new("", "that is the name of a preset; choose another"));
            }
            Rejection::parse::<Table>(table)?.into_role(name, &presets, sources)
        })?;
        Ok(Self([presets.0, custom].concat()))
    }

    pub fn find(&self, key: &str, name: &str) -> Result<Role, Rejection> {
        let names = || self.0.iter().map(|role| role.name.as_str());
        self.0.iter().find(|role| keyword(&role.name) == keyword(name)).cloned().ok_or_else(|| {
            let all = format!("Use one of: {}.", Vec::from_iter(names()).join(", "));
            Rejection::new(
                key,
                format!("there is no role {name:?}. {}", suggest::hint(name, names(), &all)),
            )
        })
    }
}

impl Table {
    fn into_role(self, name: &str, presets: &Roles, sources: &Object) -> Result<Role, Rejection> {
        // A role that grants nothing by name only reads.
        let implied =
            if self.groups.is_some() || self.tools.is_some() { "admin" } else { "read_only" };
        let mut groups = presets.find("preset", self.preset.as_deref().unwrap_or(implied))?.groups;
        groups.retain(|group| {
            let is_in = |list: &[Keyword<Group>]| list.iter().any(|listed| listed.0 == *group);
            self.groups.as_deref().is_none_or(is_in) && !is_in(&self.deny_groups)
        });
        let filter = Filter::new(self.sources, self.deny_sources);
        // A misspelt denial would deny nothing.
        if let Some(stray) = filter
            .deny
            .iter()
            .find(|pattern| !sources.keys().any(|name| Filter::matches(pattern, name)))
        {
            let hint = suggest::hint(stray, sources.keys().map(String::as_str), "Remove it.");
            return Err(Rejection::new(
                "deny_sources",
                format!("no source matches {stray:?}. {hint}"),
            ));
        }
        Ok(Role {
            name: name.to_owned(),
            groups,
            sources: filter,
            tools: Filter::new(self.tools, self.deny_tools),
        })
    }
}
