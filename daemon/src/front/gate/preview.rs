//! A dry run: the worker's account of a write, and the plan that it buys.

use std::time::Instant;

use bulkhead_ipc::json::text;
use bulkhead_ipc::{Code, DryRun, Error, Object, Preview, Request, object};
use serde_json::{Value, json};

use super::Write;
use super::approvals::ApprovalRequest;
use super::plans::{APPROVAL_TIME, Approval, PREVIEW_LIFE, Plan};
use crate::audit;
use crate::config::Writes;
use crate::front::link::Interest;
use crate::text::random_hex;

/// An approver has to be able to read all of them.
const MAX_ARGUMENT_BYTES_TO_APPROVE: usize = 64 << 10;

impl Write {
    pub(super) async fn ask_preview(&self) -> Result<Preview, Error> {
        let earlier = self.front.plans.lock().fingerprint_under_approval(&self.key, Instant::now());
        let dry_run = DryRun { call: self.call.clone(), earlier };
        let reply = self
            .source
            .read(Request::Preview(dry_run), self.source.timeout(), Interest::default())
            .await?;
        let mut preview: Preview = serde_json::from_str(&reply).map_err(Error::internal)?;
        let why = preview
            .report
            .get("dangerous_because")
            .and_then(Value::as_str)
            .unwrap_or("the worker says so");
        preview.failure =
            preview.risk.check(self.source.settings.max_risk(), why).err().or(preview.failure);
        Ok(preview)
    }

    /// The preview as its caller sees it, and why a commit would fail.
    pub(super) async fn preview(&self) -> Result<(Object, Option<Error>), Error> {
        let needs_approval = self.source.settings.writes == Writes::Approve;
        let arguments = Value::Object(self.masking.for_approver(&self.call.arguments));
        if needs_approval && arguments.to_string().len() > MAX_ARGUMENT_BYTES_TO_APPROVE {
            let message = format!(
                "an approver is shown at most {MAX_ARGUMENT_BYTES_TO_APPROVE} bytes of arguments"
            );
            return Err(Error::too_large(message, "Split the write into smaller ones."));
        }
        let Preview { risk, measured, failure, fingerprint, report } =
            match self.ask_preview().await {
                Err(error) if error.code != Code::Denied => {
                    let _ = self.front.audit.note(self.preview_record(Some(&error))).await;
                    return Err(error);
                }
                preview => preview?,
            };
        let mut shown = object! {
            "mode": "dry_run",
            "plan_id": null,
            "would_succeed": failure.is_none(),
            "measured": measured,
            "risk": risk,
        };
        shown.extend(failure.iter().map(|failure| ("error".to_owned(), json!(failure))));
        shown.extend(report);
        shown.insert("mutation_applied".to_owned(), false.into());

        let mut plan_id = random_hex::<6>().map_err(Error::internal)?;
        let now = Instant::now();
        if failure.is_some() {
            self.front.plans.lock().withdraw(&self.key);
        } else if self.source.settings.writes != Writes::Confirm {
            let (life, approval) = match needs_approval {
                true => (
                    APPROVAL_TIME,
                    Approval::Waiting(self.approval_request(arguments, &shown).into()),
                ),
                false => (PREVIEW_LIFE, Approval::NotNeeded),
            };
            let plan =
                Plan { id: plan_id, fingerprint, expires: now + life, approval, spent: None };
            plan_id = self.front.plans.lock().add(self.key.clone(), plan, now);
        }
        shown.insert("plan_id".to_owned(), json!(plan_id));
        if needs_approval && failure.is_none() {
            shown.insert(
                "next_step".to_owned(),
                json!(format!("An approver runs `bulkhead approve {plan_id}`; then confirm.")),
            );
        }

        let mut record = self.preview_record(failure.as_ref());
        record.extend(object! {
            "plan_id": plan_id,
            "risk": risk,
            "rows_affected": shown.get("rows_affected"),
        });
        let is_denied = failure.as_ref().is_some_and(|failure| failure.code == Code::Denied);
        if is_denied {
            self.front.denials.record(&self.front.audit, record);
        } else if let Err(error) = self.front.audit.note(record).await {
            self.front.plans.lock().withdraw(&self.key);
            return Err(error);
        }
        Ok((shown, failure))
    }

    fn preview_record(&self, error: Option<&Error>) -> Object {
        let mut record = self.record("preview", error);
        record
            .extend(audit::arguments_within(&self.logged_arguments(), audit::SHORT_ARGUMENT_BYTES));
        record
    }

    fn approval_request(&self, arguments: Value, preview: &Object) -> ApprovalRequest {
        let mut preview = preview.clone();
        preview.retain(|key, _| {
            !["mode", "plan_id", "would_succeed", "mutation_applied"].contains(&key.as_str())
        });
        ApprovalRequest {
            caller: text(&self.facts["caller"]).to_owned(),
            identity: self.key.identity.clone(),
            source: self.source.settings.name.clone(),
            tool: text(&self.facts["tool"]).to_owned(),
            reason: self.reason.clone(),
            requested: format!("{:.0}", jiff::Timestamp::now()),
            arguments,
            logged_arguments: self.logged_arguments(),
            preview,
        }
    }
}
