//! Approving and rejecting plans. Only the socket reaches this, and no tool does.

use std::sync::Arc;
use std::time::Instant;

use bulkhead_ipc::{Object, clipped, object};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::plans::{Approval, PREVIEW_LIFE};
use crate::front::disclosure::Origin;
use crate::front::{Current, Front};
use crate::policy::Caller;

/// What an approver is shown.
#[derive(Clone, Serialize)]
pub struct ApprovalRequest {
    pub caller: String,
    pub identity: String,
    pub source: String,
    pub tool: String,
    pub reason: Option<String>,
    pub requested: String,
    pub arguments: Value,
    /// For those who may see the arguments, but do not decide.
    #[serde(skip)]
    pub logged_arguments: Value,
    pub preview: Object,
}

impl ApprovalRequest {
    pub fn origin(&self) -> Origin<'_> {
        Origin { identity: &self.identity, source: Some(&self.source), tool: &self.tool }
    }
}

#[derive(Serialize)]
pub struct WaitingPlan {
    pub plan_id: String,
    #[serde(flatten)]
    pub request: ApprovalRequest,
}

#[derive(Deserialize)]
pub struct Decision {
    plan_id: String,
    approve: bool,
    reason: Option<String>,
}

/// Those whose arguments the caller may see.
pub fn waiting_for(front: &Front, current: &Current, caller: &Caller<'_>) -> Vec<WaitingPlan> {
    let mut plans = waiting(front, |request| current.shows_arguments(caller, request.origin()));
    for WaitingPlan { request, .. } in &mut plans {
        if !caller.approves_for(&request.source) {
            request.arguments = request.logged_arguments.take();
        }
    }
    plans
}

/// Oldest first.
pub fn waiting(front: &Front, is_wanted: impl Fn(&ApprovalRequest) -> bool) -> Vec<WaitingPlan> {
    let mut plans = front.plans.lock();
    let shown = plans.live(Instant::now()).filter_map(|(_, plan)| {
        let Approval::Waiting(request) = &plan.approval else { return None };
        is_wanted(request)
            .then(|| WaitingPlan { plan_id: plan.id.clone(), request: *request.clone() })
    });
    let mut shown = Vec::from_iter(shown);
    shown.sort_by(|one, other| one.request.requested.cmp(&other.request.requested));
    shown
}

pub async fn decide(
    front: &Arc<Front>,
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
        "source": request.source,
        "tool": request.tool,
        "requested_by": request.identity,
        "outcome": "ok",
    });
    let decided = match approve {
        true => Approval::Given(caller.identity.clone()),
        false => Approval::Refused(reason.unwrap_or("no reason was given".to_owned())),
    };
    let answer = json!({ "plan_id": plan_id, "approved": approve });
    // A task of its own, so that an approver who hangs up leaves no record without its effect.
    let applied =
        front.work.spawn(record_and_apply(front.clone(), plan_id, record, request, decided));
    applied.await.map_err(|cause| cause.to_string())?.map(|()| answer)
}

async fn record_and_apply(
    front: Arc<Front>,
    plan_id: String,
    record: Object,
    request: Box<ApprovalRequest>,
    decided: Approval,
) -> Result<(), String> {
    let recorded = front.audit.decision(record).await;
    let mut plans = front.plans.lock();
    let plan = plans.live(Instant::now()).map(|(_, plan)| plan).find(|plan| plan.id == plan_id);
    match (recorded, plan) {
        (Ok(_), Some(plan)) => {
            plan.approval = decided;
            Ok(())
        }
        (Ok(seq), None) => {
            let why = "the plan was replaced or withdrawn while it was being decided";
            front.audit.void(seq, why);
            Err(format!("Nothing was decided: {why}. See `bulkhead approvals`."))
        }
        (Err(error), plan) => {
            if let Some(plan) = plan {
                plan.approval = Approval::Waiting(request);
            }
            Err(error.to_string())
        }
    }
}

fn take_request(
    front: &Front,
    caller: &Caller<'_>,
    plan_id: &str,
) -> Result<Box<ApprovalRequest>, String> {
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
        Approval::Waiting(request) if caller.approves_for(&request.source) => request.clone(),
        _ => return Err(unknown()),
    };
    if key.identity == caller.identity {
        return Err("Nobody decides their own plan. Ask another approver.".to_owned());
    }
    plan.approval = Approval::Deciding;
    plan.expires = plan.expires.max(Instant::now() + PREVIEW_LIFE);
    Ok(request)
}
