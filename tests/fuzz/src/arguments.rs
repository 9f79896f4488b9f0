//! A client's message, and arguments against a schema, which a plugin may have written. The input
//! is the schema, a line break and the arguments.

use bulkhead_daemon::parsers::{check_arguments, parse, split_batch};
use bulkhead_ipc::{Group, Object, Risk, Tool};
use serde_json::Value;

pub fn check(input: &[u8]) {
    let messages = split_batch(input).ok().flatten().unwrap_or(vec![input]);
    messages.into_iter().for_each(|message| drop(parse(message)));

    let mut lines = input.splitn(2, |byte| *byte == b'\n').map(serde_json::from_slice::<Object>);
    let (Some(Ok(schema)), Some(Ok(given))) = (lines.next(), lines.next()) else { return };
    let tool = Tool { schema, ..Tool::new("t", Group::Query, Risk::Read, "") };
    let Ok(checked) = check_arguments("t", &tool, given) else { return };
    assert!(tool.required_arguments().all(|name| checked.contains_key(name)));
    for (name, schema) in tool.arguments() {
        assert!(checked.get(name).is_none_or(|value| fits(value, schema)), "{name}: {checked:?}");
    }
}

fn fits(value: &Value, schema: &Value) -> bool {
    if let Some(choices) = schema["enum"].as_array() {
        return choices.contains(value);
    }
    let is_of_type = match schema["type"].as_str() {
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64() || value.is_u64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => true,
    };
    let bound = |key: &str| value.as_f64().zip(schema[key].as_f64());
    is_of_type
        && bound("minimum").is_none_or(|(number, least)| number >= least)
        && bound("maximum").is_none_or(|(number, most)| number <= most)
}
