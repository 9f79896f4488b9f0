//! Approving and rejecting plans. Only the socket reaches this, and no tool does.

use std::time::Instant;

use bulkhead_ipc::{clipped, object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::plans::{Approval, PREVIEW_LIFE};
use crate::front::Front;
use crate::policy::Caller;

#[derive(Deserialize)]
pub struct Decision {
    plan_id: String,
    approve: bool,
    reason: Option<String>,
}

/// An approver sees the plans of its sources, and any caller its own.
pub fn waiting_for(front: &Front, caller: &Caller<'_>) -> Vec<Value> {
    waiting(front, |identity, request| identity == caller.identity || may_decide(caller, request))
}

/// The plans that wait, oldest first, of those whose caller and request are wanted.
pub fn waiting(front: &Front, is_wanted: impl Fn(&str, &Value) -> bool) -> Vec<Value> {
    let mut plans = front.plans.lock();
    let shown = plans.live(Instant::now()).filter_map(|(key, plan)| {
        let Approval::Waiting(request) = &plan.approval else { return None };
        let mut shown = object! { "plan_id": plan.id };
        shown.extend(request.as_object()?.clone());
        is_wanted(&key.identity, request).then_some(Value::Object(shown))
    });
    let mut shown = Vec::from_iter(shown);
    shown.sort_by_key(|plan| plan["requested"].to_string());
    shown
}

fn may_decide(caller: &Caller<'_>, request: &Value) -> bool {
    caller.is_approver()
        && request["source"].as_str().is_some_and(|source| caller.sees_source(source))
}

pub async fn decide(
    front: &Front,
    caller: &Caller<'_>,
    decision: Decision,
) -> Result<Value, String> {
    let Decision { plan_id, approve, reason } = decision;
    let reason = reason.map(|reason| clipped(&reason, 1000));
    let mut record = object! {
        "event": if approve { "approval" } else { "rejection" },
        "caller": caller.name,
        "identity": caller.identity,
        "plan_id": clipped(&plan_id, 64),
        "reason": reason,
    };
    let request = match take_request(front, caller, &plan_id) {
        Ok(request) => request,
        Err(why) => {
            record.extend(object! { "event": "denial", "outcome": "denied", "message": why });
            front.denials.record(&front.audit, record);
            return Err(why);
        }
    };
    record.extend(object! {
        "source": request["source"],
        "tool": request["tool"],
        "requested_by": request["identity"],
        "outcome": "ok",
    });
    let recorded = front.audit.decision(record).await;

    let now = Instant::now();
    if let Some((_, plan)) = front.plans.lock().live(now).find(|(_, plan)| plan.id == plan_id) {
        plan.expires = plan.expires.max(now + PREVIEW_LIFE);
        plan.approval = match (&recorded, approve) {
            (Err(_), _) => Approval::Waiting(request),
            (Ok(_), true) => Approval::Given(caller.identity.clone()),
            (Ok(_), false) => Approval::Refused(reason.unwrap_or("no reason was given".to_owned())),
        };
    }
    recorded
        .map(|_| json!({ "plan_id": plan_id, "approved": approve }))
        .map_err(|error| error.to_string())
}

fn take_request(front: &Front, caller: &Caller<'_>, plan_id: &str) -> Result<Value, String> {
    if !caller.is_approver() {
        return Err(format!(
            "{} is not an approver. That takes `approver = true` in its [callers] table.",
            caller.identity
        ));
    }
    let unknown = || {
        "No such plan is waiting: it is decided, expired or replaced. See `bulkhead approvals`."
            .to_owned()
    };
    let mut plans = front.plans.lock();
    let (key, plan) =
        plans.live(Instant::now()).find(|(_, plan)| plan.id == plan_id).ok_or_else(unknown)?;
    let request = match &plan.approval {
        Approval::Waiting(request) if may_decide(caller, request) => request.clone(),
        _ => return Err(unknown()),
    };
    if key.identity == caller.identity {
        return Err("Nobody decides their own plan. Ask another approver.".to_owned());
    }
    plan.approval = Approval::Deciding;
    Ok(request)
}
