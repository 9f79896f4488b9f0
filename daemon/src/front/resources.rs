//! Resources and prompts, in MCP's forms. To policy and to workers they are tools that read.

use bulkhead_ipc::json::text;
use bulkhead_ipc::{Code, Error, Form, Object, object};
use percent_encoding::percent_decode_str;
use rmcp::ErrorData;
use rmcp::model::{Prompt, PromptArgument, Resource, ResourceTemplate};

use super::catalogue::Entry;

pub const JSON: &str = "application/json";

impl Entry {
    fn uri(&self) -> Option<&str> {
        match &self.tool.form {
            Form::Resource(uri) => Some(uri),
            _ => None,
        }
    }

    pub fn as_resource(&self) -> Option<Resource> {
        let resource = Resource::new(self.uri().filter(|uri| !uri.contains('{'))?, self.name());
        Some(resource.with_description(&self.tool.description))
    }

    pub fn as_template(&self) -> Option<ResourceTemplate> {
        let template =
            ResourceTemplate::new(self.uri().filter(|uri| uri.contains('{'))?, self.name());
        Some(template.with_description(&self.tool.description))
    }

    pub fn as_prompt(&self) -> Option<Prompt> {
        let arguments = self.tool.arguments().map(|(name, schema)| {
            let mut argument =
                PromptArgument::new(name).with_description(text(&schema["description"]));
            argument.required =
                Some(self.tool.required_arguments().any(|required| required == name));
            argument
        });
        (self.tool.form == Form::Prompt).then(|| {
            Prompt::new(self.name(), Some(&self.tool.description), Some(arguments.collect()))
        })
    }

    /// How many bytes of a URI it fixes, and whether that is all of it.
    pub fn precision(&self) -> (usize, bool) {
        let uri = self.uri().unwrap_or_default();
        (literals(uri).map(str::len).sum(), !uri.contains('{'))
    }

    /// The arguments in `uri`, if it is this resource's. Each `{name}` is a whole segment.
    pub fn arguments_in(&self, uri: &str) -> Option<Object> {
        if self.is_relayed() {
            let matches = fits(self.uri()?, uri) && !uri.starts_with("bulkhead:");
            let is_fixed = self.fixed.contains_key("uri");
            return matches.then(|| {
                if is_fixed {
                    Object::new()
                } else {
                    object! { "uri": uri }
                }
            });
        }
        let (mut given, mut arguments) = (uri.split('/'), Object::new());
        for expected in self.uri()?.split('/') {
            let segment = given.next()?;
            match expected.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(name) => drop(arguments.insert(
                    name.to_owned(),
                    percent_decode_str(segment).decode_utf8().ok()?.into(),
                )),
                None if segment == expected => {}
                None => return None,
            }
        }
        given.next().is_none().then_some(arguments)
    }
}

/// What a URI template has outside its braces.
fn literals(template: &str) -> impl Iterator<Item = &str> {
    template.split(['{', '}']).step_by(2)
}

/// Whether a plugin's template could stand for `uri`.
pub fn fits(template: &str, uri: &str) -> bool {
    let [first, between @ .., last] = &Vec::from_iter(literals(template))[..] else {
        return template == uri;
    };
    let middle = uri.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|middle| {
            between.iter().try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

/// Only tools have a result that can say that it failed.
pub fn protocol_error(error: Error) -> ErrorData {
    let (message, data) = (error.to_string(), Some(error.to_result()));
    match error.code {
        Code::NotFound | Code::InvalidArguments | Code::Denied => {
            ErrorData::invalid_params(message, data)
        }
        _ => ErrorData::internal_error(message, data),
    }
}
