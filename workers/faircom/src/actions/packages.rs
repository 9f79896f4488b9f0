//! Code packages, whose tools take flat arguments instead of a payload.

use bulkhead_ipc::{Argument, Object, Tool, object};
use serde_json::{Value, json};

use super::Draft;
use crate::Job;

/// An argument's name, FairCom's name for it, its JSON type and its description.
pub struct Flat(&'static str, &'static str, &'static str, &'static str);

const DATABASE: Flat = Flat("database_name", "databaseName", "string", "faircom unless given.");
const OWNER: Flat = Flat("owner_name", "ownerName", "string", "admin unless given.");
const NAME: Flat = Flat("code_name", "codeName", "string", "The package's name.");

pub const LIST: &[Flat] = &[
    Flat("name_like", "partialName", "string", "The start of the names."),
    Flat(
        "code_type_filter",
        "codeTypeFilter",
        "strings",
        "Such as integrationTableTransform or getRecordsTransform.",
    ),
    Flat(
        "status_filter",
        "statusFilter",
        "strings",
        "Of developing, testing, active, inactive, deprecated and deleted.",
    ),
    Flat("max_records", "maxRecords", "integer", "At most this many."),
    DATABASE,
    OWNER,
];
pub const DESCRIBE: &[Flat] = &[
    Flat("code_names", "codeNames", "strings", "The packages' names."),
    Flat("code_format", "codeFormat", "string", "utf8 unless given."),
    DATABASE,
    OWNER,
];
pub const REGISTER: &[Flat] = &[
    NAME,
    Flat("code", "code", "string", "JavaScript. FairCom checks its syntax."),
    Flat(
        "code_type",
        "codeType",
        "string",
        "integrationTableTransform, the default, or getRecordsTransform.",
    ),
    Flat("code_status", "codeStatus", "string", "active unless given."),
    Flat("comment", "comment", "string", "About this version."),
    Flat("description", "description", "string", "About the package."),
    Flat("metadata", "metadata", "object", "Replaces the package's metadata."),
    Flat("input_fields", "inputFields", "strings", "The fields that the transform reads."),
    Flat(
        "output_field_definitions",
        "outputFieldDefinitions",
        "objects",
        "The fields that it writes, each as {name, type}.",
    ),
    DATABASE,
    OWNER,
];
pub const CLONE: &[Flat] =
    &[NAME, Flat("new_code_name", "newCodeName", "string", "The copy's name."), DATABASE, OWNER];
pub const REVERT: &[Flat] = &[
    NAME,
    Flat("version", "codeVersion", "integer", "The version to go back to."),
    DATABASE,
    OWNER,
];

const KEPT_IN_METADATA: [&str; 2] = ["inputFields", "outputFieldDefinitions"];

pub fn declare(tool: Tool, arguments: &[Flat], required: &[&str]) -> Tool {
    arguments.iter().fold(tool, |tool, Flat(name, key, kind, about)| {
        let (argument, example) = match *kind {
            "strings" => (Argument::strings(name, about), json!(["to_celsius"])),
            "objects" => {
                (Argument::array(name, about).with("items", json!({ "type": "object" })), json!([]))
            }
            "object" => (Argument::object(name, about), json!({})),
            "integer" => (Argument::integer(name, about).with("minimum", 1), json!(1)),
            _ => (
                Argument::string(name, about),
                json!(if *key == "code" { "record.celsius = 0;" } else { "to_celsius" }),
            ),
        };
        if required.contains(key) {
            tool.required(argument.example(example))
        } else {
            tool.optional(argument)
        }
    })
}

/// Only the keys that were given, so that FairCom leaves the rest as they are.
pub fn params(job: Job<'_>, arguments: &[Flat]) -> Object {
    let given = arguments.iter().filter_map(|Flat(name, key, ..)| {
        Some(((*key).to_owned(), job.call.arguments.get(*name)?.clone()))
    });
    let mut params = object! {
        "databaseName": job.source.database.as_deref().unwrap_or("faircom"),
        "ownerName": "admin",
    };
    if arguments.iter().any(|Flat(_, key, ..)| ["code", "codeFormat"].contains(key)) {
        params.insert("codeFormat".to_owned(), json!("utf8"));
    }
    params.extend(given);
    params
}

pub fn register(draft: &mut Draft) {
    draft.one_of("codeType", &["integrationTableTransform", "getRecordsTransform"]);
    draft.one_of(
        "codeStatus",
        &["developing", "testing", "active", "inactive", "deprecated", "deleted"],
    );
}

/// Completes the parameters, and returns the action.
pub fn create_or_alter(draft: &mut Draft, existing: Option<&Value>) -> &'static str {
    let params = &mut draft.params;
    if existing.is_none() {
        for (key, default) in object! {
            "codeLanguage": "javascript",
            "codeType": "integrationTableTransform",
            "codeStatus": "active",
        } {
            params.entry(key).or_insert(default);
        }
    }
    let latest = |key: &str| params.get(key).or(existing.and_then(|package| package.get(key)));
    let is_table_transform =
        latest("codeType").is_some_and(|kind| kind == "integrationTableTransform");
    let mut metadata = latest("metadata").and_then(Value::as_object).cloned().unwrap_or_default();
    let fields =
        Vec::from_iter(KEPT_IN_METADATA.iter().filter_map(|key| params.shift_remove_entry(*key)));
    if !fields.is_empty() {
        metadata.extend(fields);
        params.insert("metadata".to_owned(), json!(metadata));
        draft.refuse_masked_secrets();
    }
    for key in
        KEPT_IN_METADATA.iter().filter(|key| is_table_transform && !metadata.contains_key(**key))
    {
        draft.warnings.push(format!(
            "Without metadata.{key}, Edge Explorer's wizard may not offer this package."
        ));
    }
    if existing.is_some() { "alterCodePackage" } else { "createCodePackage" }
}
