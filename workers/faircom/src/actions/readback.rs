//! Looks at what a write is about, before it and after. FairCom can report success and change
//! nothing, so only what is seen is called verified.

use std::time::{Duration, Instant};

use bulkhead_ipc::{Code, Error, Object, object};
use serde_json::{Value, json};

use super::seen::Seen;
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
                    let error = Error::not_found(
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
                let hint = "Describe it to see what it has now. For a table's fields or \
                    retention, try rebuildTable: true.";
                return Err(Error::upstream(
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
