//! Methods for Bulkhead's own commands. They are not tools, and neither HTTP nor SSE carries them.

use std::sync::Arc;

use bulkhead_ipc::json::text;
use bulkhead_ipc::{ExportStep, Group, Object};
use rmcp::ErrorData;
use rmcp::model::{CustomRequest, CustomResult, ErrorCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::gate::approvals;
use super::{Current, Front, status};
use crate::policy::{Caller, Credential};

/// `bulkhead/export`, which is judged, charged and logged as a call of its tool.
#[derive(Deserialize)]
pub struct ExportAsked {
    pub name: String,
    pub arguments: Object,
    pub step: ExportStep,
}

pub fn export_asked(
    request: &CustomRequest,
    credential: Option<&Credential>,
) -> Option<Result<ExportAsked, ErrorData>> {
    let is_local = matches!(credential, Some(Credential::Peer(_) | Credential::Stdio));
    (is_local && request.method == "bulkhead/export").then(|| {
        ExportAsked::deserialize(request.params.as_ref().unwrap_or(&Value::Null))
            .map_err(|cause| ErrorData::invalid_params(cause.to_string(), None))
    })
}

/// `credential` is that of the stream, if the request came on one.
pub async fn answer(
    front: &Arc<Front>,
    current: &Current,
    caller: &Caller<'_>,
    credential: Option<&Credential>,
    request: CustomRequest,
) -> Result<CustomResult, ErrorData> {
    let params = request.params.unwrap_or_default();
    let answer = match (request.method.as_str(), credential) {
        ("bulkhead/status", Some(Credential::Peer(_) | Credential::Stdio)) => {
            fresh_status(front, current, caller).await
        }
        ("bulkhead/rights", Some(Credential::Stdio)) if current.settings.is_trial => {
            status::rights_of(current, text(&params["caller"]))
        }
        ("bulkhead/approvals", Some(Credential::Peer(_))) => {
            Ok(json!({ "plans": approvals::waiting_for(front, current, caller) }))
        }
        ("bulkhead/decide", Some(Credential::Peer(_))) => match serde_json::from_value(params) {
            Ok(decision) => approvals::decide(front, caller, decision).await,
            Err(cause) => Err(cause.to_string()),
        },
        _ => return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None)),
    };
    answer.map(CustomResult).map_err(|why| ErrorData::invalid_params(why, None))
}

/// It probes every source, so it is charged like a call.
async fn fresh_status(
    front: &Front,
    current: &Current,
    caller: &Caller<'_>,
) -> Result<Value, String> {
    if !current.settings.is_trial && !caller.groups().contains(&Group::Diagnostics) {
        return Err("Your role lacks the group `diagnostics`. Ask the administrator.".to_owned());
    }
    let _flight = front.admit(current, &caller.identity).map_err(|error| error.to_string())?;
    Ok(status::report(front, current, caller, status::Health::Fresh).await)
}
