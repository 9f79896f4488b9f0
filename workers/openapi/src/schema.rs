//! Schemas with no references and only common keywords, so that every client takes them.

use bulkhead_ipc::json::{entries, items, text};
use serde_json::{Map, Value, json};

use crate::Document;

const KEPT: &[&str] = &[
    "enum",
    "const",
    "format",
    "default",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "readOnly",
];
const TYPES: &[&str] = &["string", "integer", "number", "boolean", "array", "object", "null"];
/// Fewer bytes than any schema with a type takes, for giving up early.
const LEAST_BYTES: usize = 12;

impl Document {
    /// As deep as fits in `max_bytes`. What lies deeper, or holds itself, keeps only its type.
    pub fn portable(&self, schema: &Value, max_bytes: usize) -> Value {
        let attempt = |depth| {
            let mut inliner =
                Inliner { document: self, open: Vec::new(), nodes_left: max_bytes / LEAST_BYTES };
            inliner
                .inline(schema, depth)
                .filter(|inlined| depth == 0 || inlined.to_string().len() <= max_bytes)
        };
        [8, 5, 3, 2, 1, 0].into_iter().find_map(attempt).unwrap_or(json!({}))
    }
}

struct Inliner<'a> {
    document: &'a Document,
    open: Vec<&'a Value>,
    nodes_left: usize,
}

impl<'a> Inliner<'a> {
    /// `None` once the nodes are used up.
    fn inline(&mut self, given: &'a Value, depth: usize) -> Option<Value> {
        self.nodes_left = self.nodes_left.checked_sub(1)?;
        let Ok(schema) = self.document.resolve(given) else { return Some(json!({})) };
        if schema["type"] == "file"
            || schema["format"] == "binary"
            || schema["contentMediaType"] == "application/octet-stream"
        {
            return Some(json!({
                "type": "object",
                "description": "A file: filename, text or base64, and perhaps content_type.",
            }));
        }
        let is_open = self.open.iter().any(|open| std::ptr::eq(*open, schema));
        let mut out: Map<_, _> = entries(schema)
            .filter(|(key, _)| KEPT.contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        if let Some(about) = given["description"].as_str().or(schema["description"].as_str()) {
            out.insert("description".to_owned(), json!(format!("{about:.300}")));
        }
        let mut out = Value::Object(out);
        if depth > 0 && !is_open {
            self.open.push(schema);
            self.add_children(schema, depth, &mut out)?;
            self.open.pop();
        }
        let mut types = Vec::from_iter(
            items(&schema["type"])
                .chain([&schema["type"]])
                .map(text)
                .filter(|kind| TYPES.contains(kind)),
        );
        let is_nullable =
            types.contains(&"null") || schema["nullable"] == true || schema["x-nullable"] == true;
        types.retain(|kind| *kind != "null");
        match types[..] {
            [] if schema["type"] == "null" => return Some(json!({ "type": "null" })),
            [kind] => out["type"] = json!(kind),
            _ => {}
        }
        if out["type"] == "array" && out.get("items").is_none() {
            out["items"] = json!({});
        }
        Some(if is_nullable { json!({ "anyOf": [out, { "type": "null" }] }) } else { out })
    }

    fn add_children(&mut self, schema: &'a Value, depth: usize, out: &mut Value) -> Option<()> {
        for part in items(&schema["allOf"]) {
            for (key, value) in entries(&self.inline(part, depth)?) {
                match (&mut out[key], value.clone()) {
                    (Value::Object(known), Value::Object(more)) => known.extend(more),
                    (Value::Array(known), Value::Array(more)) if key == "required" => {
                        known.extend(more)
                    }
                    (known @ Value::Null, value) => *known = value,
                    _ => {}
                }
            }
        }
        for (name, property) in entries(&schema["properties"]) {
            out["properties"][name] = self.inline(property, depth - 1)?;
        }
        let mut required = Vec::from_iter(
            items(&schema["required"]).chain(items(&out["required"])).map(text).map(String::from),
        );
        required.retain(|name| out["properties"][name]["readOnly"] != true);
        required.sort();
        required.dedup();
        if !required.is_empty() {
            out["required"] = json!(required);
        }
        for key in
            ["items", "additionalProperties"].into_iter().filter(|key| schema[key].is_object())
        {
            out[key] = self.inline(&schema[key], depth - 1)?;
        }
        if let Some(choices) = schema.get("anyOf").or(schema.get("oneOf")) {
            out["anyOf"] = items(choices)
                .map(|choice| self.inline(choice, depth - 1))
                .collect::<Option<_>>()?;
        }
        Some(())
    }
}
