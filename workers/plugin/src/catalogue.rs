//! What the plugin offers, at the risk that the administrator gives it and not the one that it
//! claims.

use bulkhead_ipc::{Argument, Call, Error, Form, Group, Object, Risk, Secrets, Tool};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, GetPromptRequest,
    GetPromptRequestParams, ReadResourceRequest, ReadResourceRequestParams,
};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

const LONGEST_NAME: usize = 48;

pub struct Trust {
    read: Vec<WildMatch>,
    dangerous: Vec<WildMatch>,
    pinned: Option<String>,
}

impl Trust {
    pub fn new(read: &[String], dangerous: &[String], pinned: Option<&str>) -> Self {
        let patterns = |texts: &[String]| {
            texts.iter().map(|text| WildMatch::new_case_insensitive(text.trim())).collect()
        };
        Self {
            read: patterns(read),
            dangerous: patterns(dangerous),
            pinned: pinned.map(|digest| digest.trim().to_lowercase()),
        }
    }

    fn risk(&self, own_name: &str) -> Risk {
        let is_among =
            |patterns: &[WildMatch]| patterns.iter().any(|pattern| names(pattern, own_name));
        if is_among(&self.dangerous) {
            Risk::Dangerous
        } else if is_among(&self.read) {
            Risk::Read
        } else {
            Risk::Write
        }
    }

    /// A slip in one would leave a dangerous tool an ordinary write.
    fn idle_patterns(&self, tools: &[(Tool, String)]) -> Vec<String> {
        let is_idle = |pattern: &&WildMatch| !tools.iter().any(|(_, own)| names(pattern, own));
        let idle = self.dangerous.iter().filter(is_idle);
        idle.map(|pattern| format!("{pattern} in dangerous_tools: it matches no tool")).collect()
    }

    pub fn check(&self, digest: &str) -> Result<(), Error> {
        if self.pinned.as_ref().is_none_or(|pinned| pinned == digest) {
            return Ok(());
        }
        let hint = format!("Review them, and then set tools_digest = \"{digest}\".");
        Err(Error::unavailable(
            "the plugin's tools are not the pinned ones, and are withheld",
            hint,
        ))
    }
}

#[derive(Default)]
pub struct Catalogue {
    /// Each with the plugin's own name for it.
    offered: Vec<(Tool, String)>,
    pub digest: String,
    pub problems: Vec<String>,
}

impl Catalogue {
    pub async fn list(plugin: &Peer<RoleClient>, trust: &Trust) -> Result<Self, ServiceError> {
        let has = plugin.peer_info().map(|server| server.capabilities.clone()).unwrap_or_default();
        let mut tools =
            if has.tools.is_some() { plugin.list_all_tools().await? } else { Vec::new() };
        tools.sort_by(|one, other| one.name.cmp(&other.name));
        let mut definitions = json!(tools);
        definitions.sort_all_objects();
        let mut catalogue = Self {
            digest: hex::encode(Sha256::digest(definitions.to_string())),
            ..Self::default()
        };
        if let Err(changed) = trust.check(&catalogue.digest) {
            eprintln!("{changed}");
            return Ok(catalogue);
        }
        for tool in tools {
            let name = plain(&tool.name);
            let risk = trust.risk(&tool.name);
            let group = if risk == Risk::Read { Group::Query } else { Group::Write };
            let declared =
                Tool::new(&name, group, risk, tool.description.as_deref().unwrap_or_default());
            match (1..=LONGEST_NAME).contains(&name.len()) {
                true => catalogue.add(
                    Tool { schema: (*tool.input_schema).clone(), ..declared }.masked_by_schema(),
                    &name,
                    &tool.name,
                ),
                false => catalogue
                    .problems
                    .push(format!("{name:.60}: a name may have 1 to {LONGEST_NAME} characters")),
            }
        }
        catalogue.problems.extend(trust.idle_patterns(&catalogue.offered));
        let reading = |id: String, form, about: Option<String>| Tool {
            form,
            ..Tool::new(&id, Group::Query, Risk::Read, &about.unwrap_or_default())
        };
        // Servers claim these and then lack a part, which should not cost them their tools.
        if has.prompts.is_some() {
            for prompt in plugin.list_all_prompts().await.unwrap_or_default() {
                let declared =
                    reading(format!("prompt {}", prompt.name), Form::Prompt, prompt.description);
                let declared =
                    prompt.arguments.into_iter().flatten().fold(declared, |tool, given| {
                        let argument =
                            Argument::string(&given.name, &given.description.unwrap_or_default());
                        if given.required == Some(true) {
                            tool.required(argument)
                        } else {
                            tool.optional(argument)
                        }
                    });
                catalogue.add(declared, &prompt.name, &prompt.name);
            }
        }
        if has.resources.is_some() {
            let resources = plugin
                .list_all_resources()
                .await
                .unwrap_or_default()
                .into_iter()
                .map(|one| (one.uri, one.name, one.description));
            let templates = plugin
                .list_all_resource_templates()
                .await
                .unwrap_or_default()
                .into_iter()
                .map(|one| (one.uri_template, one.name, one.description));
            for (uri, name, about) in resources.chain(templates) {
                let declared = reading(format!("resource {uri}"), Form::Resource(uri), about);
                catalogue.add(declared.required(Argument::string("uri", "")), &name, &name);
            }
        }
        Ok(catalogue)
    }

    fn add(&mut self, tool: Tool, shown_name: &str, own_name: &str) {
        match self.offered.iter().any(|(known, _)| known.name == tool.name) {
            true => self.problems.push(format!("{own_name}: another has the same name")),
            false => self.offered.push((
                Tool { relayed_as: Some(shown_name.to_owned()), ..tool },
                own_name.to_owned(),
            )),
        }
    }

    /// Names are left as they are, so that calls still work where a weak secret is a word in one.
    pub fn tools(&self, secrets: &Secrets) -> Vec<Tool> {
        let scrubbed = |mut tool: Tool| {
            tool.description = secrets.scrub(&tool.description);
            scrub_prose(&mut tool.schema, secrets);
            if let Form::Resource(uri) = &mut tool.form {
                *uri = secrets.scrub(uri);
            }
            tool
        };
        self.offered.iter().map(|(tool, _)| scrubbed(tool.clone())).collect()
    }

    pub fn find(&self, name: &str) -> Result<&(Tool, String), Error> {
        self.offered.iter().find(|(tool, _)| tool.name == name).ok_or_else(|| {
            Error::not_found(format!("the plugin no longer offers {name}"), "List the tools again.")
        })
    }

    pub fn request(&self, call: Call) -> Result<ClientRequest, Error> {
        let (tool, name) = self.find(&call.tool)?;
        Ok(match tool.form {
            Form::Prompt => GetPromptRequest::new(
                GetPromptRequestParams::new(name).with_arguments(call.arguments),
            )
            .into(),
            Form::Resource(_) => {
                ReadResourceRequest::new(call.parse::<ReadResourceRequestParams>()?).into()
            }
            Form::Tool | Form::Unlisted | Form::Dispatcher => CallToolRequest::new(
                CallToolRequestParams::new(name.clone()).with_arguments(call.arguments),
            )
            .into(),
        })
    }
}

/// With `_` for each character that some client refuses in a name.
fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn names(pattern: &WildMatch, own_name: &str) -> bool {
    pattern.matches(own_name) || pattern.matches(&plain(own_name))
}

fn scrub_prose(schema: &mut Object, secrets: &Secrets) {
    for (key, value) in schema {
        match value {
            Value::String(text) if ["default", "description", "title"].contains(&key.as_str()) => {
                *text = secrets.scrub(text);
            }
            Value::Object(inner) => scrub_prose(inner, secrets),
            Value::Array(items) => items
                .iter_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|inner| scrub_prose(inner, secrets)),
            _ => {}
        }
    }
}
