//! `describe_connector_schema` and `validate_connector_payloads`, which change nothing.

use bulkhead_ipc::{Argument, Error, Group, Object, Risk, Tool, mask_secrets, object};
use serde_json::{Value, json};

use super::connectors::{INPUT_EXAMPLE, OUTPUT_EXAMPLE};
use super::modbus;
use super::table::ACTIONS;
use crate::Job;

const MAX_PAYLOADS: usize = 100;
const CHECKED_ACTIONS: [&str; 10] = [
    "createInput",
    "alterInput",
    "deleteInput",
    "createOutput",
    "alterOutput",
    "deleteOutput",
    "createIntegrationTable",
    "alterIntegrationTable",
    "deleteIntegrationTables",
    "manageService",
];

pub fn tools() -> [Tool; 2] {
    let schema = "Show what a connector's payload needs, with an example that works.";
    let validate =
        "Check connector payloads, and show them as FairCom would get them. Nothing is changed.";
    [
        Tool::new("describe_connector_schema", Group::Admin, Risk::Read, schema)
            .required(
                Argument::string("service_name", "Only Modbus has a profile.")
                    .with("enum", ["modbus"])
                    .example("modbus"),
            )
            .optional(
                Argument::string("direction", "input unless given.")
                    .with("enum", ["input", "output"]),
            ),
        Tool::new("validate_connector_payloads", Group::Admin, Risk::Read, validate)
            .optional(
                Argument::string("action", "createInput unless given.")
                    .with("enum", CHECKED_ACTIONS),
            )
            .optional(Argument::object("payload", "One payload."))
            .optional(
                Argument::array("payloads", "Or several.")
                    .with("items", json!({ "type": "object" })),
            ),
    ]
}

pub fn describe_schema(job: Job<'_>) -> Result<Object, Error> {
    let direction = job.call.text("direction").unwrap_or("input");
    let example = if direction == "input" { INPUT_EXAMPLE } else { OUTPUT_EXAMPLE };
    Ok(object! {
        "service_name": "modbus",
        "direction": direction,
        "schema_version": 1,
        "schema": modbus::schema(direction == "input"),
        "known_good_example": serde_json::from_str::<Value>(example).map_err(Error::internal)?,
    })
}

pub async fn validate_payloads(job: Job<'_>) -> Result<Object, Error> {
    let name = job.call.text("action").unwrap_or("createInput");
    let action =
        ACTIONS.iter().find(|action| action.action == name).ok_or_else(|| Error::internal(name))?;
    let payloads = match (job.call.arguments.get("payload"), job.call.arguments.get("payloads")) {
        (Some(one), None) => std::slice::from_ref(one),
        (None, Some(Value::Array(several))) if (1..=MAX_PAYLOADS).contains(&several.len()) => {
            several
        }
        _ => {
            return Err(Error::invalid(
                "there is nothing to check, or too much",
                format!("Give payload, or 1 to {MAX_PAYLOADS} payloads."),
            ));
        }
    };
    let mut results = Vec::new();
    for (index, payload) in payloads.iter().enumerate() {
        let draft = action.draft(job, payload.as_object().cloned().unwrap_or_default()).await?;
        let mut result = json!({
            "index": index,
            "status": if draft.problems.is_empty() { "valid" } else { "invalid" },
            "action": name,
            "errors": draft.problems,
            "warnings": draft.warnings,
            "schema_service": draft.profile,
            "normalized_payload": draft.params,
            "forwarded_payload": draft.params,
        });
        mask_secrets(&mut result);
        results.push(result);
    }
    let (total, valid) =
        (results.len(), results.iter().filter(|result| result["status"] == "valid").count());
    let summary = json!({
        "total": total,
        "valid": valid,
        "invalid": total - valid,
        "all_valid": valid == total,
    });
    Ok(object! { "mode": "preflight", "action": name, "summary": summary, "results": results })
}
