//! Every source's tools, under the names that callers use.

use std::collections::HashMap;
use std::sync::Arc;

use bulkhead_ipc::{Risk, Tool};
use rmcp::model::ToolAnnotations;

use super::source::Source;
use crate::config::is_plain_name;
use crate::policy::Caller;

/// The most that every known client accepts.
const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub struct Catalogue {
    entries: Vec<Entry>,
    by_name: HashMap<String, usize>,
}

pub struct Entry {
    pub source: Arc<Source>,
    /// As the worker declared it.
    pub tool: Tool,
    /// As clients see it.
    pub listing: rmcp::model::Tool,
}

impl Catalogue {
    pub fn new(sources: &[Arc<Source>]) -> Result<Self, String> {
        let mut catalogue = Self::default();
        for source in sources {
            for tool in source.description().iter().flat_map(|description| &description.tools) {
                catalogue.add(Entry::new(source, tool))?;
            }
        }
        Ok(catalogue)
    }

    fn add(&mut self, entry: Entry) -> Result<(), String> {
        let (name, source) = (entry.name(), &entry.source.settings.name);
        if name.is_empty() || name.len() > LONGEST_NAME || !is_plain_name(name) {
            return Err(format!(
                "the source {source} has a tool named {name:?}, but clients accept only 1 to \
                 {LONGEST_NAME} letters, digits, `_` and `-`. Give the source a shorter prefix."
            ));
        }
        if let Some(earlier) = self.by_name.insert(name.to_owned(), self.entries.len()) {
            let other = &self.entries[earlier].source.settings.name;
            return Err(format!(
                "the sources {other} and {source} both have a tool named {name}. Give one of them \
                 another prefix."
            ));
        }
        self.entries.push(entry);
        Ok(())
    }

    pub fn find(&self, name: &str) -> Option<&Entry> {
        self.by_name.get(name).map(|index| &self.entries[*index])
    }

    pub fn listed_for<'a>(&'a self, caller: &'a Caller<'_>) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(|entry| entry.is_open_to(caller))
    }
}

impl Entry {
    fn new(source: &Arc<Source>, tool: &Tool) -> Self {
        let name = format!("{}{}", source.settings.prefix, tool.name);
        let annotations = ToolAnnotations::new()
            .read_only(tool.risk == Risk::Read)
            .destructive(tool.risk >= Risk::Write)
            .idempotent(tool.risk == Risk::Read)
            .open_world(false);
        let listing = rmcp::model::Tool::new(name, tool.description.clone(), tool.schema.clone());
        Self { source: source.clone(), tool: tool.clone(), listing: listing.annotate(annotations) }
    }

    pub fn name(&self) -> &str {
        &self.listing.name
    }

    /// The one decision behind both listing and calling.
    pub fn is_open_to(&self, caller: &Caller<'_>) -> bool {
        caller.may_use(self.tool.group)
    }
}
