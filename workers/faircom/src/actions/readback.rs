//! Looks at what a write is about, before it and after. FairCom can report success and change
//! nothing, so only what is seen is called verified.

use std::time::{Duration, Instant};

use bulkhead_ipc::{Code, Error, MASK, Object, object};
use serde_json::{Value, json};

use crate::Job;
use crate::api::{data, found};

const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(300);
/// Keys that say what to act on, or how, and are not stored as they are sent.
const NOT_STORED: &[&str] = &[
    "inputName",
    "outputName",
    "topic",
    "codeName",
    "newCodeName",
    "codeVersion",
    "codeFormat",
    "comment",
    "unitId",
    "rebuildTable",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Thing {
    Input,
    Output,
    Table,
    Topic,
    CodePackage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Unchecked,
    Creates(Thing),
    Alters(Thing),
    /// Creates or alters.
    Sets(Thing),
    Deletes(Thing),
}

impl Thing {
    fn word(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Output => "output",
            Self::Table => "table",
            Self::Topic => "topic",
            Self::CodePackage => "code_package",
        }
    }

    /// The names that `params` are about: as they will be, if `afterwards`.
    fn names(self, params: &Object, afterwards: bool) -> Vec<&str> {
        let (new, old): (_, &[_]) = match self {
            Self::Input => ("newInputName", &["inputName"]),
            Self::Output => ("newOutputName", &["outputName"]),
            Self::Table => ("newTableName", &["tableName", "tableNames"]),
            Self::Topic => ("topic", &["topic"]),
            Self::CodePackage => ("newCodeName", &["codeName"]),
        };
        let names = params
            .get(new)
            .filter(|_| afterwards)
            .or_else(|| old.iter().find_map(|key| params.get(*key)));
        let names =
            names.map(|names| names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice));
        names.into_iter().flatten().filter_map(Value::as_str).collect()
    }

    async fn look_up(
        self,
        job: Job<'_>,
        name: &str,
        params: &Object,
    ) -> Result<Option<Value>, Error> {
        let mut place = params.clone();
        place.retain(|key, _| ["databaseName", "ownerName"].contains(&key.as_str()));
        let in_place = |more: Object| place.clone().into_iter().chain(more).collect::<Object>();
        let (api, action, params) = match self {
            Self::Input => ("hub", "describeInputs", object! { "inputNames": [name] }),
            Self::Output => ("hub", "describeOutputs", object! { "outputNames": [name] }),
            Self::Table => (
                "hub",
                "describeIntegrationTables",
                object! { "tables": [in_place(object! { "tableName": name })] },
            ),
            Self::Topic => ("mq", "describeTopics", object! { "topics": [name] }),
            Self::CodePackage => (
                "admin",
                "describeCodePackages",
                in_place(object! { "codeNames": [name], "codeFormat": "utf8" }),
            ),
        };
        Ok(found(job.read(api, action, &params).await)?
            .and_then(|envelope| data(&envelope).first().cloned()))
    }
}

impl Effect {
    fn thing(self) -> Option<Thing> {
        match self {
            Self::Unchecked => None,
            Self::Creates(thing)
            | Self::Alters(thing)
            | Self::Sets(thing)
            | Self::Deletes(thing) => Some(thing),
        }
    }

    /// What is there now. Fails if the write could not do what it says.
    pub async fn look_before(self, job: Job<'_>, params: &Object) -> Result<Vec<Value>, Error> {
        let Some(thing) = self.thing() else { return Ok(Vec::new()) };
        let (word, mut current) = (thing.word(), Vec::new());
        for name in thing.names(params, matches!(self, Self::Creates(_))) {
            match (self, thing.look_up(job, name, params).await) {
                // Which code means "no such thing" is not documented. Then FairCom itself decides.
                (_, Err(error)) if error.code == Code::UpstreamError => {}
                (_, Err(error)) => return Err(error),
                (Self::Creates(_), Ok(Some(_))) => {
                    return Err(Error::new(
                        Code::Conflict,
                        format!("the {word} {name} exists already"),
                        "Alter it, or choose another name.",
                    ));
                }
                (Self::Alters(_) | Self::Deletes(_), Ok(None)) => {
                    let error = Error::new(
                        Code::NotFound,
                        format!("FairCom has no {word} {name}"),
                        "Check the name with the matching list tool.",
                    );
                    return Err(error.with("reason_code", format!("{word}_not_found")));
                }
                (_, Ok(found)) => current.extend(found),
            }
        }
        Ok(current)
    }

    /// Call this once FairCom has accepted the write.
    pub async fn read_back(self, job: Job<'_>, params: &Object) -> Result<Value, Error> {
        let Some(thing) = self.thing() else {
            return Ok(json!({ "status": "skipped", "reason": "no_verifiable_fields" }));
        };
        let (started, mut attempts) = (Instant::now(), 0);
        loop {
            attempts += 1;
            let seen = match self.compare(job, thing, params).await {
                Ok(seen) => seen,
                Err(error) => {
                    return Ok(json!({ "status": "unverified", "reason": error.message }));
                }
            };
            if seen.mismatches.is_empty() {
                return Ok(seen.summary(attempts));
            }
            if started.elapsed() >= PATIENCE || job.stop.remaining() < 2 * PAUSE {
                let hint = "Describe it to see what it has now. For a table's fields or retention, try rebuildTable: true.";
                return Err(Error::new(
                    Code::UpstreamError,
                    "FairCom reported success, but reading back does not show the change",
                    hint,
                )
                .with("reason_code", "mutation_not_applied")
                .with("post_commit_verification_timeout", true)
                .with(
                    "mutation_applied",
                    if seen.verified.is_empty() { json!(false) } else { json!("partly") },
                )
                .with("verified_fields", seen.verified)
                .with("mismatches", seen.mismatches));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn compare(self, job: Job<'_>, thing: Thing, params: &Object) -> Result<Seen, Error> {
        let mut seen = Seen::default();
        for name in thing.names(params, true) {
            let record = thing.look_up(job, name, params).await?;
            if record.is_none() || !matches!(self, Self::Alters(_) | Self::Sets(_)) {
                seen.note(
                    "exists",
                    &json!(!matches!(self, Self::Deletes(_))),
                    Some(&json!(record.is_some())),
                );
            }
            if let Some(record) = record.filter(|_| !matches!(self, Self::Deletes(_))) {
                let is_identity = |key: &str| match thing {
                    Thing::Table => ["tableName", "databaseName", "ownerName"].contains(&key),
                    Thing::CodePackage => ["databaseName", "ownerName"].contains(&key),
                    _ => false,
                };
                let stored = params
                    .iter()
                    .filter(|(key, _)| !NOT_STORED.contains(&key.as_str()) && !is_identity(key));
                stored.for_each(|(key, value)| seen.compare(key, value, &record));
            }
        }
        Ok(seen)
    }
}

#[derive(Default)]
struct Seen {
    verified: Vec<String>,
    unobserved: Vec<String>,
    mismatches: Vec<Value>,
}

impl Seen {
    fn compare(&mut self, key: &str, sent: &Value, record: &Value) {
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
                self.note(
                    key,
                    &sent,
                    Some(&sent.as_array().into_iter().flatten().filter(gone).cloned().collect()),
                );
            }
            ("transformSteps", _) => {
                let steps = |list: &Value| {
                    Some(
                        json!({ "count": list.as_array()?.len(), "codeNames": names(list, "codeName") }),
                    )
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

    fn note(&mut self, field: &str, expected: &Value, observed: Option<&Value>) {
        let is_text = ["code", "description"].contains(&field);
        match observed.filter(|observed| **observed != MASK) {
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

    fn summary(self, attempts: u32) -> Value {
        let status = match (self.verified.is_empty(), self.unobserved.is_empty()) {
            (true, _) => "skipped",
            (false, false) => "partly_verified",
            (false, true) => "verified",
        };
        let mut summary = json!({ "status": status, "attempts": attempts, "verified_fields": self.verified, "unobserved_fields": self.unobserved });
        if status == "skipped" {
            summary["reason"] = json!("no_verifiable_fields");
        }
        summary
    }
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
            let shown = Vec::from_iter(wanted.iter().filter_map(|(key, value)| {
                Some((all.get(key).filter(|shown| **shown != MASK)?, value))
            }));
            (wanted.is_empty() || !shown.is_empty())
                && shown.iter().all(|(other, value)| holds(other, value, is_text))
        }
        _ if is_text => observed == expected,
        _ => {
            plain(observed).eq_ignore_ascii_case(&plain(expected))
                || observed.as_f64().is_some_and(|x| Some(x) == expected.as_f64())
        }
    }
}
