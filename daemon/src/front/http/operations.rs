//! Health, readiness, metrics and diagnostics.

use bulkhead_ipc::Group;
use futures_util::future::join_all;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use serde_json::{Value, json};

use super::page;
use super::reply::{JSON, Refusal, Response, respond};
use crate::front::disclosure::Origin;
use crate::front::gate::approvals::{self, WaitingPlan};
use crate::front::{Current, Front, status};
use crate::policy::Caller;

const RECENT_WRITES: usize = 20;
const WITHHELD: &str = "[withheld]";

pub fn health() -> Response {
    respond(StatusCode::OK, JSON, r#"{"status":"ok"}"#)
}

/// Only a caller who may see the diagnostics learns which source is at fault.
pub async fn readiness(front: &Front, current: &Current, caller: Option<Caller<'_>>) -> Response {
    let problems = join_all(current.sources.iter().map(|source| source.recent_problem())).await;
    let is_ready = !front.draining.is_cancelled() && problems.iter().all(Option::is_none);
    let (status, word) = if is_ready {
        (StatusCode::OK, "ready")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not_ready")
    };
    let mut body = json!({ "status": word, "reason": if is_ready { "ok" } else { word } });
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
    // That others have written is shown to those who could have, or could read the result.
    let is_listed = |call: Origin<'_>| {
        let may_use = |group: &Group| caller.may_use(*group, call.source, call.tool).is_ok();
        call.source.is_some() && [Group::Query, Group::Write].iter().any(may_use)
    };
    let if_shown = |call: Origin<'_>, value: Value| {
        if current.shows_arguments(caller, call) { value } else { json!(WITHHELD) }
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
        .filter(|record| record["event"] == "intent" && is_listed(Origin::of_record(record)))
        .take(RECENT_WRITES);
    let writes = intents.map(|intent| {
        let arguments = intent.get("arguments").unwrap_or(&intent["arguments_start"]);
        json!({
            "time": intent["time"],
            "caller": intent["caller"],
            "tool": intent["tool"],
            "reason": if_shown(Origin::of_record(intent), intent["reason"].clone()),
            "arguments": if_shown(Origin::of_record(intent), arguments.clone()),
            "outcome": outcome_of(intent),
        })
    });
    let waiting = approvals::waiting(front, |request| is_listed(request.origin()));
    let waiting = waiting.iter().map(|WaitingPlan { plan_id, request }| {
        json!({
            "plan_id": plan_id,
            "caller": request.caller,
            "identity": request.identity,
            "source": request.source,
            "tool": request.tool,
            "reason": if_shown(request.origin(), json!(request.reason)),
            "requested": request.requested,
            "arguments": if_shown(request.origin(), request.logged_arguments.clone()),
            "preview": { "rows_affected": request.preview.get("rows_affected") },
        })
    });
    let mut report = status::report(front, current, caller, status::Health::Recent).await;
    (report["service"], report["tool_group_allowlist"], report["metrics"]) =
        (json!("bulkhead"), json!(caller.groups()), json!(tools));
    (report["approvals"], report["recent_writes"]) = (waiting.collect(), writes.collect());
    report
}
