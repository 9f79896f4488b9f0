//! The `hub`, `mq` and `admin` actions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Refusal, names, page};

/// By kind, and by name in lower case.
#[derive(Default)]
pub struct Objects(BTreeMap<(&'static str, String), Value>);

/// The noun in its actions, its API, the key of its name, and the key of a list of names.
const KINDS: [(&str, &str, &str, &str); 5] = [
    ("Input", "hub", "inputName", "inputNames"),
    ("Output", "hub", "outputName", "outputNames"),
    ("IntegrationTable", "hub", "tableName", "tables"),
    ("Topic", "mq", "topic", "topics"),
    ("CodePackage", "admin", "codeName", "codeNames"),
];

fn merge(record: &mut Value, params: &Value) {
    for (key, value) in params.as_object().unwrap() {
        record[key] = if key == "tableName" {
            json!(value.as_str().unwrap().to_lowercase())
        } else {
            value.clone()
        };
    }
}

impl Objects {
    pub fn act(&mut self, api: &str, action: &str, params: &Value) -> Result<Value, Refusal> {
        match (api, action) {
            ("admin", "listServices") => {
                let services = json!([
                    { "serviceName": "modbus", "enabled": true },
                    { "serviceName": "opcua", "enabled": false },
                ]);
                return Ok(json!({ "listeners": [], "integrationServices": services }));
            }
            ("admin", "manageService") | ("hub", "testIntegrationTableTransformSteps") => {
                return Ok(json!({}));
            }
            _ => {}
        }
        let kind = KINDS.iter().find(|(noun, own_api, ..)| {
            action.trim_end_matches('s').ends_with(noun) && *own_api == api
        });
        let &(noun, _, name_key, list_key) =
            kind.ok_or((14701, format!("unknown action {api}.{action}")))?;
        let verb = &action[..action.find(noun).unwrap()];
        let missing = || (if noun == "CodePackage" { 101 } else { 100 }, format!("no such {noun}"));
        let key = (noun, params[name_key].as_str().unwrap_or_default().to_lowercase());
        match verb {
            "list" => {
                return Ok(page(
                    self.0
                        .iter()
                        .filter(|((kind, _), _)| *kind == noun)
                        .map(|(_, record)| record[name_key].clone()),
                    params,
                ));
            }
            "describe" => {
                let found = Vec::from_iter(
                    names(&params[list_key]).filter_map(|name| self.0.get(&(noun, name))),
                );
                let shown = |record: &&Value| {
                    if noun == "Topic" {
                        json!({ "name": record["topic"], "persistence": record })
                    } else {
                        (*record).clone()
                    }
                };
                return if found.is_empty() && noun != "Topic" {
                    Err(missing())
                } else {
                    Ok(json!({ "data": Value::from_iter(found.iter().map(shown)) }))
                };
            }
            "delete" => names(&params["tableNames"])
                .chain([key.1])
                .for_each(|name| drop(self.0.remove(&(noun, name)))),
            _ if key.1.is_empty() => return Err((12025, format!("{name_key} is missing"))),
            "create" if self.0.contains_key(&key) => {
                return Err((12020, "the name exists".to_owned()));
            }
            "create" if params["serviceName"] == "opcua" => {
                return Err((12048, format!("cannot connect with {}", params["settings"])));
            }
            "create" | "configure" => {
                merge(
                    self.0.entry(key).or_insert(json!({
                        "fields": [],
                        "retentionPeriod": 4,
                        "codeVersion": 1,
                        "history": [params["code"]],
                    })),
                    params,
                );
                if noun == "Input" {
                    let table = params["tableName"].as_str().unwrap_or_default().to_lowercase();
                    self.0.entry(("IntegrationTable", table.clone())).or_insert(json!({
                        "tableName": table,
                        "fields": [{ "name": "source_payload" }],
                        "retentionPeriod": 4,
                    }));
                }
            }
            "clone" => {
                let mut copy = self.0.get(&key).ok_or_else(missing)?.clone();
                copy["codeName"] = params["newCodeName"].clone();
                self.0.insert((noun, params["newCodeName"].as_str().unwrap().to_lowercase()), copy);
            }
            "revert" => {
                let record = self.0.get_mut(&key).ok_or_else(missing)?;
                let version = params["codeVersion"]
                    .as_u64()
                    .ok_or((12025, "codeVersion is missing".to_owned()))?;
                record["code"] = record["history"][version as usize - 1].clone();
            }
            "alter" => alter(self.0.get_mut(&key).ok_or_else(missing)?, params.clone()),
            _ => return Err((14701, format!("unknown action {action}"))),
        }
        Ok(json!({}))
    }
}

fn alter(record: &mut Value, mut params: Value) {
    let changes = params.as_object_mut().unwrap();
    if let Some(Value::Array(added)) = changes.remove("addFields") {
        record["fields"].as_array_mut().unwrap().extend(added);
    }
    // Success without effect.
    if changes.remove("rebuildTable") != Some(json!(true)) {
        changes.remove("retentionPeriod");
    }
    merge(record, &params);
}
