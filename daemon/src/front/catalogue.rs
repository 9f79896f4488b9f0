//! Every source's tools, under the names that callers use.

use std::collections::HashMap;
use std::sync::Arc;

use bulkhead_ipc::{Risk, Tool};
use rmcp::model::ToolAnnotations;

use super::gate::FlagNames;
use super::own_tools::OwnTool;
use super::source::Source;
use crate::config::is_plain_name;
use crate::policy::Caller;

/// The most that every known client accepts.
const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub struct Catalogue {
    entries: Vec<Entry>,
    by_name: HashMap<String, usize>,
    by_unlisted_name: HashMap<String, usize>,
}

pub struct Entry {
    pub target: Target,
    /// As the worker declared it, with the gate's arguments added.
    pub tool: Tool,
    /// As clients see it.
    pub listing: rmcp::model::Tool,
}

pub enum Target {
    Own(OwnTool),
    /// A read has no flags.
    Worker {
        source: Arc<Source>,
        flags: Option<FlagNames>,
    },
}

impl Catalogue {
    pub fn new(sources: &[Arc<Source>]) -> Result<Self, String> {
        let mut catalogue = Self::default();
        for source in sources {
            for tool in source.description().iter().flat_map(|description| &description.tools) {
                catalogue.add(Entry::of_worker(source, tool.clone()))?;
            }
        }
        for own in OwnTool::ALL {
            let tool = own.declare();
            catalogue.add(Entry::new(tool.name.clone(), tool, Target::Own(own)))?;
        }
        Ok(catalogue)
    }

    fn add(&mut self, entry: Entry) -> Result<(), String> {
        let (name, source) = (entry.name(), entry.source_name().unwrap_or("Bulkhead itself"));
        if name.is_empty() || name.len() > LONGEST_NAME || !is_plain_name(name) {
            return Err(format!(
                "the source {source} has a tool named {name:?}, but clients accept only 1 to \
                 {LONGEST_NAME} letters, digits, `_` and `-`. Give the source a shorter prefix."
            ));
        }
        if let Some(earlier) = self.by_name.insert(name.to_owned(), self.entries.len()) {
            let other = self.entries[earlier].source_name().unwrap_or_default();
            return Err(format!(
                "the sources {other} and {source} both have a tool named {name}. Give one of them \
                 another prefix."
            ));
        }
        if let Target::Worker { source, .. } = &entry.target {
            for unlisted in &entry.tool.unlisted_names {
                self.by_unlisted_name
                    .insert(format!("{}{unlisted}", source.settings.prefix), self.entries.len());
            }
        }
        self.entries.push(entry);
        Ok(())
    }

    pub fn find(&self, name: &str) -> Option<&Entry> {
        self.by_name
            .get(name)
            .or_else(|| self.by_unlisted_name.get(name))
            .map(|index| &self.entries[*index])
    }

    pub fn listed_for<'a>(&'a self, caller: &'a Caller<'_>) -> impl Iterator<Item = &'a Entry> {
        self.all().filter(|entry| entry.judge(caller).is_ok())
    }

    pub fn all(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }
}

impl Entry {
    fn of_worker(source: &Arc<Source>, tool: Tool) -> Self {
        let name = format!("{}{}", source.settings.prefix, tool.name);
        let (tool, flags) = match tool.risk {
            Risk::Read => (tool, None),
            _ => {
                let (tool, flags) = FlagNames::add_to(tool);
                (tool, Some(flags))
            }
        };
        Self::new(name, tool, Target::Worker { source: source.clone(), flags })
    }

    fn new(name: String, tool: Tool, target: Target) -> Self {
        let annotations = ToolAnnotations::new()
            .read_only(tool.risk == Risk::Read)
            .destructive(tool.risk >= Risk::Write)
            .idempotent(tool.risk == Risk::Read)
            .open_world(false);
        let listing = rmcp::model::Tool::new(name, tool.description.clone(), tool.schema.clone());
        Self { target, tool, listing: listing.annotate(annotations) }
    }

    pub fn name(&self) -> &str {
        &self.listing.name
    }

    pub fn source_name(&self) -> Option<&str> {
        match &self.target {
            Target::Own(_) => None,
            Target::Worker { source, .. } => Some(&source.settings.name),
        }
    }

    /// The one decision behind both listing and calling. The error says why not.
    pub fn judge(&self, caller: &Caller<'_>) -> Result<(), String> {
        let by_role = || caller.may_use(self.tool.group, self.source_name(), self.name());
        let allowed = match &self.target {
            Target::Own(tool) if tool.is_for_every_role() => return Ok(()),
            Target::Own(_) => return by_role(),
            Target::Worker { source, .. } => by_role().map(|()| source.settings.max_risk())?,
        };
        match allowed {
            _ if self.tool.risk <= allowed => Ok(()),
            Risk::Read => Err("its source has `writes` off".to_owned()),
            _ => Err("it is dangerous, and its source does not have `dangerous = true`".to_owned()),
        }
    }
}
