//! Every source's tools, under the names that callers use.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bulkhead_ipc::{Form, Object, Risk, Tool};
use rmcp::model::ToolAnnotations;

use super::gate::FlagNames;
use super::offers;
use super::own_tools::OwnTool;
use super::source::Source;
use crate::config::is_plain_name;
use crate::policy::Caller;

/// The most that every known client accepts.
const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub struct Catalogue {
    entries: Vec<Entry>,
    resources_and_prompts: Vec<Entry>,
    other_names: HashSet<(String, Form)>,
    by_name: HashMap<String, usize>,
    by_unlisted_name: HashMap<String, usize>,
}

pub struct Entry {
    pub target: Target,
    /// As the worker declared it, with the gate's arguments added.
    pub tool: Tool,
    /// As clients see it.
    pub listing: rmcp::model::Tool,
    /// Arguments that the administrator has given, and callers cannot.
    pub fixed: Object,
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
            catalogue.add_source(source)?;
        }
        for own in OwnTool::ALL {
            let tool = own.declare();
            catalogue.add(Entry::new(tool.name.clone(), tool, Target::Own(own)))?;
        }
        Ok(catalogue)
    }

    fn add_source(&mut self, source: &Arc<Source>) -> Result<(), String> {
        let (Some(description), settings) = (source.description(), &source.settings) else {
            return Ok(());
        };
        let has = |name: &&String| description.tools.iter().any(|tool| tool.name == **name);
        // Its worker could not learn its tools, and says why when it is probed.
        if description.tools.is_empty() {
            return Ok(());
        }
        if let Some(name) = settings.keep.iter().flatten().find(|name| !has(name)) {
            return Err(format!("sources.{}.keep: the source has no {name}", settings.name));
        }
        let is_kept =
            |tool: &&Tool| settings.keep.as_ref().is_none_or(|keep| keep.contains(&tool.name));
        for mut tool in description.tools.iter().filter(is_kept).cloned() {
            if let (Form::Resource(uri), None) = (&mut tool.form, &tool.relayed_as) {
                *uri = format!("bulkhead://{}/{uri}", settings.name);
            }
            let name = tool.relayed_as.as_ref().unwrap_or(&tool.name).clone();
            self.add(Entry::of_worker(source, &name, tool, Object::new()))?;
        }
        for (name, offer) in &settings.offers {
            let (tool, fixed) = offers::original(offer, &description.tools)
                .map_err(|why| format!("sources.{}.offer.{name}: {why}", settings.name))?;
            self.add(Entry::of_worker(source, name, tool, fixed))?;
        }
        Ok(())
    }

    fn add(&mut self, entry: Entry) -> Result<(), String> {
        if matches!(entry.tool.form, Form::Resource(_) | Form::Prompt) {
            if !self.other_names.insert((entry.name().to_owned(), entry.tool.form.clone())) {
                return Err(format!(
                    "two sources offer {}. Give one of them another prefix.",
                    entry.name()
                ));
            }
            self.resources_and_prompts.push(entry);
            return Ok(());
        }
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
        self.all().filter(|entry| entry.tool.form != Form::Unlisted && entry.judge(caller).is_ok())
    }

    pub fn resources_and_prompts<'a>(
        &'a self,
        caller: &'a Caller<'_>,
    ) -> impl Iterator<Item = &'a Entry> {
        self.resources_and_prompts.iter().filter(|entry| entry.may_be_read_by(caller))
    }

    /// Only a source's closest matches count, so that a wide template is no way round a denial.
    pub fn resource(&self, caller: &Caller<'_>, uri: &str) -> Option<(&Entry, Object)> {
        let entries = self.resources_and_prompts.iter();
        let matches =
            Vec::from_iter(entries.filter_map(|entry| Some((entry, entry.arguments_in(uri)?))));
        let is_closest = |entry: &Entry| {
            matches.iter().all(|(other, _)| {
                other.source_name() != entry.source_name() || other.precision() <= entry.precision()
            })
        };
        matches.iter().find(|(entry, _)| entry.may_be_read_by(caller) && is_closest(entry)).cloned()
    }

    pub fn all(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }
}

impl Entry {
    fn of_worker(source: &Arc<Source>, name: &str, tool: Tool, fixed: Object) -> Self {
        let name = format!("{}{name}", source.settings.prefix);
        let (mut tool, flags) = match tool.risk {
            Risk::Read => (tool, None),
            _ => {
                let (tool, flags) = FlagNames::add_to(tool);
                (tool, Some(flags))
            }
        };
        offers::withhold(&mut tool, &fixed);
        if let Some(about) = &source.settings.description {
            tool.description = format!("{} Source: {about}", tool.description);
        }
        Self { fixed, ..Self::new(name, tool, Target::Worker { source: source.clone(), flags }) }
    }

    fn new(name: String, tool: Tool, target: Target) -> Self {
        let annotations = ToolAnnotations::new()
            .read_only(tool.risk == Risk::Read)
            .destructive(tool.risk >= Risk::Write)
            .idempotent(tool.risk == Risk::Read)
            .open_world(false);
        let listing = rmcp::model::Tool::new(name, tool.description.clone(), tool.schema.clone());
        Self { target, tool, listing: listing.annotate(annotations), fixed: Object::new() }
    }

    pub fn name(&self) -> &str {
        &self.listing.name
    }

    pub fn is_relayed(&self) -> bool {
        self.tool.relayed_as.is_some()
    }

    pub fn source_name(&self) -> Option<&str> {
        match &self.target {
            Target::Own(_) => None,
            Target::Worker { source, .. } => Some(&source.settings.name),
        }
    }

    fn may_be_read_by(&self, caller: &Caller<'_>) -> bool {
        self.tool.risk == Risk::Read && self.judge(caller).is_ok()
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
