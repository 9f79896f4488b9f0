//! Compares what was sent with what FairCom shows afterwards.

use bulkhead_ipc::MASK;
use bulkhead_ipc::json::items;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Seen {
    pub verified: Vec<String>,
    unobserved: Vec<String>,
    pub mismatches: Vec<Value>,
}

impl Seen {
    pub fn compare(&mut self, key: &str, sent: &Value, record: &Value) {
        let names = |list: &Value, key: &str| -> Option<Value> {
            Some(
                list.as_array()?
                    .iter()
                    .map(|item| item.get(key).unwrap_or(item).clone())
                    .filter(Value::is_string)
                    .collect(),
            )
        };
        let fields = || names(&record["fields"], "name");
        match (key, sent) {
            ("settings", Value::Object(settings)) => {
                settings.iter().for_each(|(key, value)| self.compare(key, value, record))
            }
            ("fields" | "addFields", _) => {
                self.note(key, &names(sent, "name").unwrap_or_default(), fields().as_ref())
            }
            ("deleteFields", _) => {
                let gone = |name: &&Value| {
                    fields().is_some_and(|fields| !holds(&fields, &json!([name]), false))
                };
                let sent = names(sent, "name").unwrap_or_default();
                self.note(key, &sent, Some(&items(&sent).filter(gone).cloned().collect()));
            }
            ("transformSteps", _) => {
                let steps = |list: &Value| {
                    Some(json!({
                        "count": list.as_array()?.len(),
                        "codeNames": names(list, "codeName"),
                    }))
                };
                self.note(key, &steps(sent).unwrap_or_default(), steps(&record[key]).as_ref());
            }
            ("newTableName", _) => self.note(key, sent, record.get("tableName")),
            _ => self.note(
                key,
                sent,
                [record, &record["settings"], &record["persistence"]]
                    .iter()
                    .find_map(|part| part.get(key)),
            ),
        }
    }

    pub fn note(&mut self, field: &str, expected: &Value, observed: Option<&Value>) {
        let is_text = ["code", "description"].contains(&field);
        match observed.filter(|observed| !is_masked(observed)) {
            None => self.unobserved.push(field.to_owned()),
            Some(observed) if holds(observed, expected, is_text) => {
                self.verified.push(field.to_owned())
            }
            Some(observed) => {
                let mut mismatch =
                    json!({ "field": field, "expected": expected, "observed": observed });
                bulkhead_ipc::mask_secrets(&mut mismatch);
                self.mismatches.push(mismatch);
            }
        }
    }

    pub fn summary(self, attempts: u32) -> Value {
        let status = match (self.verified.is_empty(), self.unobserved.is_empty()) {
            (true, _) => "skipped",
            (false, false) => "partly_verified",
            (false, true) => "verified",
        };
        let mut summary = json!({
            "status": status,
            "attempts": attempts,
            "verified_fields": self.verified,
            "unobserved_fields": self.unobserved,
        });
        if status == "skipped" {
            summary["reason"] = json!("no_verifiable_fields");
        }
        summary
    }
}

fn is_masked(value: &Value) -> bool {
    let fields = value.as_object().filter(|fields| !fields.is_empty());
    *value == MASK || fields.is_some_and(|fields| fields.values().all(is_masked))
}

/// Whether what FairCom shows includes what was sent. It folds names to lower case, may turn
/// numbers into strings, and drops the keys that it does not use.
fn holds(observed: &Value, expected: &Value, is_text: bool) -> bool {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    match (observed, expected) {
        (Value::Array(all), Value::Array(wanted)) => {
            wanted.iter().all(|item| all.iter().any(|other| holds(other, item, is_text)))
        }
        (Value::Object(all), Value::Object(wanted)) => {
            let shown = Vec::from_iter(
                wanted.iter().filter_map(|(key, value)| Some((all.get(key)?, value))),
            );
            (wanted.is_empty() || !shown.is_empty())
                && shown
                    .iter()
                    .all(|(other, value)| **other == MASK || holds(other, value, is_text))
        }
        _ if is_text => observed == expected,
        _ => {
            plain(observed).eq_ignore_ascii_case(&plain(expected))
                || observed.as_f64().is_some_and(|x| Some(x) == expected.as_f64())
        }
    }
}
