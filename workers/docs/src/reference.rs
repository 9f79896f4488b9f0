//! What the OpenAPI document says.

use std::collections::BTreeMap;

use bulkhead_ipc::json::{entries, items, text};
use bulkhead_ipc::{Error, Object, suggest};
use bulkhead_openapi::{Document, Operation};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// `[statuses.NAME]`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Status {
    meaning: Option<String>,
    #[serde(default)]
    next: Vec<String>,
}

pub struct Reference {
    pub document: Document,
    pub statuses: BTreeMap<String, Status>,
}

impl Reference {
    fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.document.operations.iter().chain(&self.document.webhooks)
    }

    fn resolved<'a>(&'a self, value: &'a Value) -> &'a Value {
        self.document.resolve(value).unwrap_or(&Value::Null)
    }

    fn outline(&self, operation: &Operation) -> Value {
        let security = operation.source.get("security").unwrap_or(&self.document.root["security"]);
        let schemes = Vec::from_iter(items(security).flat_map(entries).map(|(name, _)| name));
        json!({
            "method": operation.method,
            "path": operation.path,
            "operationId": operation.id,
            "summary": operation.summary(),
            "authentication": schemes,
        })
    }

    pub fn list(&self, tag: Option<&str>, offset: usize) -> Value {
        let tags = |operation: &Operation| {
            Vec::from_iter(items(&operation.source["tags"]).map(|tag| text(tag).to_lowercase()))
        };
        let outlines = |all: &[Operation]| {
            let chosen = all.iter().filter(|operation| {
                tag.is_none_or(|tag| tags(operation).contains(&tag.trim().to_lowercase()))
            });
            Vec::from_iter(chosen.map(|operation| self.outline(operation)))
        };
        let endpoints = outlines(&self.document.operations);
        json!({
            "total": endpoints.len(),
            "tags": std::collections::BTreeSet::from_iter(self.operations().flat_map(tags)),
            "authentication": self.document.components("securitySchemes"),
            "endpoints": endpoints.get(offset..).unwrap_or_default(),
            "webhooks": outlines(&self.document.webhooks),
        })
    }

    pub fn endpoint(&self, name: &str, max_bytes: usize) -> Result<Value, Error> {
        let operation = self.operations().find(|operation| operation.is_called(name));
        let operation = operation.ok_or_else(|| {
            unknown(
                "endpoint",
                name,
                self.operations().filter_map(|operation| operation.id.as_deref()),
            )
        })?;
        let schema = |schema: &Value| self.document.portable(schema, max_bytes / 6);
        let mut result = self.outline(operation);
        result["description"] = operation.source["description"].clone();
        result["parameters"] = operation
            .parameters
            .iter()
            .map(|parameter| {
                json!({
                    "name": parameter.name,
                    "in": parameter.place,
                    "required": parameter.required,
                    "description": parameter.description,
                    "schema": schema(&parameter.schema),
                })
            })
            .collect();
        result["request"] =
            json!(operation.body.as_ref().map(
                |body| json!({ "media_type": body.media_type, "schema": schema(&body.schema) })
            ));
        for (status, response) in entries(&operation.source["responses"]) {
            let response = self.resolved(response);
            result["responses"][status] = json!({
                "description": response["description"],
                "schema": media(response).get("schema").map(schema),
            });
        }
        result["examples"] = self.examples_of(operation).into();
        Ok(result)
    }

    pub fn schema(&self, name: &str, max_bytes: usize) -> Result<Value, Error> {
        let names = entries(self.document.components("schemas")).map(|(name, _)| name.as_str());
        let schema =
            self.component("schemas", name).ok_or_else(|| unknown("schema", name, names))?;
        Ok(json!({ "name": name, "schema": self.document.portable(schema, max_bytes / 2) }))
    }

    fn component(&self, kind: &str, name: &str) -> Option<&Value> {
        let all = self.document.components(kind);
        all.get(name).or_else(|| {
            Some(entries(all).find(|(known, _)| known.eq_ignore_ascii_case(name.trim()))?.1)
        })
    }

    /// Only what the document has: none is made up.
    pub fn examples(&self, name: &str) -> Result<Value, Error> {
        let named = self
            .component("examples", name)
            .map(|example| json!([self.resolved(example)["value"]]));
        let of_schema =
            || self.component("schemas", name).map(|schema| json!(self.samples(schema)));
        let of_operation = || {
            Some(
                self.examples_of(self.operations().find(|operation| operation.is_called(name))?)
                    .into(),
            )
        };
        let names = ["examples", "schemas"]
            .into_iter()
            .flat_map(|kind| entries(self.document.components(kind)))
            .map(|(name, _)| name.as_str());
        let examples = named
            .or_else(of_schema)
            .or_else(of_operation)
            .ok_or_else(|| unknown("example, schema or endpoint", name, names))?;
        Ok(json!({ "name": name, "examples": examples }))
    }

    fn examples_of(&self, operation: &Operation) -> Object {
        let request = [("request", &operation.source["requestBody"])];
        let parts = request.into_iter().chain(
            entries(&operation.source["responses"])
                .map(|(status, response)| (status.as_str(), response)),
        );
        let samples = parts.map(|(name, part)| {
            let media = media(self.resolved(part));
            (name.to_owned(), [self.samples(media), self.samples(&media["schema"])].concat())
        });
        samples
            .filter(|(_, samples)| !samples.is_empty())
            .map(|(name, samples)| (name, json!(samples)))
            .collect()
    }

    fn samples<'a>(&'a self, holder: &'a Value) -> Vec<&'a Value> {
        let holder = self.resolved(holder);
        let named = entries(&holder["examples"])
            .map(|(_, example)| self.resolved(example).get("value").unwrap_or(example));
        holder.get("example").into_iter().chain(items(&holder["examples"])).chain(named).collect()
    }

    pub fn lifecycle(&self) -> Value {
        let mut enums = Object::new();
        for (name, schema) in entries(self.document.components("schemas")) {
            let properties = entries(&schema["properties"])
                .map(|(key, property)| (format!("{name}.{key}"), key, property));
            for (place, own_name, schema) in
                [(name.clone(), name, schema)].into_iter().chain(properties)
            {
                let is_status =
                    ["status", "state"].iter().any(|word| own_name.to_lowercase().ends_with(word));
                enums.extend(
                    schema.get("enum").filter(|_| is_status).map(|values| (place, values.clone())),
                );
            }
        }
        json!({ "enums": enums, "statuses": self.statuses })
    }
}

/// Swagger has the schema in the response itself.
fn media(part: &Value) -> &Value {
    entries(&part["content"]).next().map_or(part, |(_, media)| media)
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    Error::not_found(
        format!("there is no {what} {name}"),
        suggest::hint(name, known, "List the endpoints for their names."),
    )
}
