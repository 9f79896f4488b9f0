//! `[sources.NAME.offer.NAME]`: a tool, resource or prompt under another name, with arguments
//! fixed.

use bulkhead_ipc::json::text;
use bulkhead_ipc::{Form, Object, Tool, suggest};
use serde_json::Value;

use super::{arguments, resources};
use crate::config::Offer;

/// What the offer is made from, and its fixed arguments in their declared types.
pub fn original(offer: &Offer, tools: &[Tool]) -> Result<(Tool, Object), String> {
    let mut tool = tools.iter().find(|tool| tool.name == offer.from).cloned().ok_or_else(|| {
        let hint = suggest::hint(
            &offer.from,
            tools.iter().map(|tool| tool.name.as_str()),
            "Give its name without the prefix.",
        );
        format!("the source has no {}. {hint}", offer.from)
    })?;
    let mut all_optional = tool.clone();
    all_optional.schema.shift_remove("required");
    // An empty value that is fixed stays fixed.
    all_optional.selectors.clear();
    let fixed = arguments::check(&offer.from, &all_optional, offer.fixed.clone())
        .map_err(|error| error.message)?;
    match (&mut tool.form, &offer.uri) {
        (Form::Resource(uri), Some(offered)) => {
            let relayed = fixed.get("uri").map_or(offered.as_str(), text);
            if tool.relayed_as.is_some() && !resources::fits(uri, relayed) {
                return Err(format!(
                    "the plugin would be asked for {relayed}, which is not of the form {uri}. \
                     Change `uri`, or set `fixed.uri`."
                ));
            }
            uri.clone_from(offered);
        }
        (form @ Form::Unlisted, None) => *form = Form::Tool,
        (Form::Tool | Form::Prompt | Form::Dispatcher, None) => {}
        _ => return Err("a resource needs `uri`, and nothing else has one".to_owned()),
    }
    tool.description = offer.description.clone().unwrap_or(tool.description);
    tool.unlisted_names.clear();
    Ok((tool, fixed))
}

/// Takes arguments out of a declaration.
pub fn withhold(tool: &mut Tool, fixed: &Object) {
    if let Some(Value::Object(properties)) = tool.schema.get_mut("properties") {
        properties.retain(|name, _| !fixed.contains_key(name));
    }
    if let Some(Value::Array(required)) = tool.schema.get_mut("required") {
        required.retain(|name| !fixed.keys().any(|fixed| name == fixed));
    }
    tool.aliases.retain(|_, name| !fixed.contains_key(name));
    tool.example.retain(|name, _| !fixed.contains_key(name));
}
