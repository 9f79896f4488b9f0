//! Health, readiness, metrics and diagnostics.

use bulkhead_ipc::Group;
use bulkhead_ipc::json::text;
use futures_util::future::join_all;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::reply::{JSON, Refusal, Response, respond};
use super::{guard, page};
use crate::front::gate::approvals;
use crate::front::{Current, Front, status};
use crate::policy::Caller;

const RECENT_WRITES: usize = 20;

pub fn health() -> Response {
    respond(StatusCode::OK, JSON, r#"{"status":"ok"}"#)
}

/// Only a caller who may see the diagnostics learns which source is at fault.
pub async fn readiness(front: &Front, current: &Current, headers: &HeaderMap) -> Response {
    let problems = join_all(current.sources.iter().map(|source| source.recent_problem())).await;
    let is_ready = !front.draining.is_cancelled() && problems.iter().all(Option::is_none);
    let (status, word) = if is_ready {
        (StatusCode::OK, "ready")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not_ready")
    };
    let mut body = json!({ "status": word, "reason": if is_ready { "ok" } else { word } });
    let caller = guard::credential(headers, true)
        .and_then(|credential| current.settings.policy.identify(&credential));
    if let Some(caller) = caller.filter(|caller| caller.groups().contains(&Group::Diagnostics)) {
        let seen = current
            .sources
            .iter()
            .zip(problems)
            .filter(|(source, _)| caller.sees_source(&source.settings.name));
        body["sources"] = Value::Object(
            seen.map(|(source, problem)| {
                (source.settings.name.clone(), json!(problem.unwrap_or("ok".to_owned())))
            })
            .collect(),
        );
    }
    respond(status, JSON, body.to_string())
}

pub async fn page(
    front: &Front,
    current: &Current,
    caller: &Caller<'_>,
    path: &str,
) -> Result<Response, Refusal> {
    if !caller.groups().contains(&Group::Diagnostics) {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "This token's role does not have the group diagnostics.",
        ));
    }
    let mut response = match path {
        "/metrics" => {
            let text = front.metrics.exposition(front, current, caller).await;
            respond(
                StatusCode::OK,
                prometheus::TEXT_FORMAT,
                text.map_err(|cause| {
                    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
                })?,
            )
        }
        "/diagnostics/json" => {
            respond(StatusCode::OK, JSON, diagnostics(front, current, caller).await.to_string())
        }
        _ => respond(
            StatusCode::OK,
            "text/html; charset=utf-8",
            page::render(&diagnostics(front, current, caller).await),
        ),
    };
    response.headers_mut().extend([
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (
            header::CONTENT_SECURITY_POLICY,
            HeaderValue::from_static(
                "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
            ),
        ),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    Ok(response)
}

async fn diagnostics(front: &Front, current: &Current, caller: &Caller<'_>) -> Value {
    let mut tools = front.metrics.by_tool();
    tools.retain(|tool, _| {
        current
            .catalogue
            .find(tool)
            .is_some_and(|entry| entry.source_name().is_none_or(|name| caller.sees_source(name)))
    });
    // What others wrote is shown only to those who could have written it, or could read the result.
    let may_read = |record: &Value| {
        let (source, tool) = (record["source"].as_str(), text(&record["tool"]));
        source.is_some()
            && [Group::Query, Group::Write]
                .iter()
                .any(|group| caller.may_use(*group, source, tool).is_ok())
    };
    let records = front.audit.recent();
    let outcome_of = |intent: &Value| {
        records
            .iter()
            .find(|record| record["intent"] == intent["seq"])
            .map_or(json!("running"), |record| record["outcome"].clone())
    };
    let intents = records
        .iter()
        .rev()
        .filter(|record| record["event"] == "intent" && may_read(record))
        .take(RECENT_WRITES);
    let writes = intents.map(|intent| {
        let arguments = intent.get("arguments").unwrap_or(&intent["arguments_start"]);
        json!({
            "time": intent["time"],
            "caller": intent["caller"],
            "tool": intent["tool"],
            "reason": intent["reason"],
            "arguments": arguments,
            "outcome": outcome_of(intent),
        })
    });
    let waiting =
        approvals::waiting(front, |_, request| may_read(request)).into_iter().map(|mut plan| {
            plan["preview"] = json!({ "rows_affected": plan["preview"]["rows_affected"] });
            plan
        });
    let mut report = status::report(front, current, caller, status::Health::Recent).await;
    (report["service"], report["tool_group_allowlist"], report["metrics"]) =
        (json!("bulkhead"), json!(caller.groups()), json!(tools));
    (report["approvals"], report["recent_writes"]) = (waiting.collect(), writes.collect());
    report
}
