//! OpenAPI's parameter styles. Every name and value is escaped before a separator is added.

use bulkhead_openapi::Parameter;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// A value's parts. An exploded object's are `key=value`.
fn parts(parameter: &Parameter, value: &Value, escape: fn(&str) -> String) -> Vec<String> {
    let one = |value| escape(&plain(value));
    match value {
        _ if parameter.style == "json" => vec![escape(&value.to_string())],
        Value::Array(items) => items.iter().map(one).collect(),
        Value::Object(fields) => {
            let sign = if parameter.explode { '=' } else { ',' };
            fields
                .iter()
                .map(|(key, field)| format!("{}{sign}{}", escape(key), one(field)))
                .collect()
        }
        _ => vec![one(value)],
    }
}

/// Each as `name=value`, for a query or a form.
pub fn pairs(parameter: &Parameter, value: &Value) -> Vec<String> {
    let (name, parts) = (escape(&parameter.name), parts(parameter, value, escape));
    let separator = match parameter.style.as_str() {
        "deepObject" => return nested(name, value),
        _ if parameter.explode && value.is_object() && parameter.style != "json" => return parts,
        _ if parameter.explode => {
            return parts.iter().map(|part| format!("{name}={part}")).collect();
        }
        "spaceDelimited" => "%20",
        "tabDelimited" => "%09",
        "pipeDelimited" => "|",
        _ => ",",
    };
    vec![format!("{name}={}", parts.join(separator))]
}

fn nested(name: String, value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, field)| nested(format!("{name}[{}]", escape(key)), field))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(place, item)| nested(format!("{name}[{place}]"), item))
            .collect(),
        _ => vec![format!("{name}={}", escape(&plain(value)))],
    }
}

pub fn segment(parameter: &Parameter, value: &Value) -> String {
    let parts = parts(parameter, value, escape);
    match parameter.style.as_str() {
        "label" => format!(".{}", parts.join(if parameter.explode { "." } else { "," })),
        "matrix" => pairs(parameter, value).iter().map(|pair| format!(";{pair}")).collect(),
        _ => parts.join(","),
    }
}

pub fn header(parameter: &Parameter, value: &Value) -> String {
    parts(parameter, value, str::to_owned).join(",")
}
