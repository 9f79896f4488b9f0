//! The one gate that every write of every kind of source goes through.

pub mod approvals;
mod flags;
mod plans;

use std::sync::Arc;
use std::time::Instant;

use bulkhead_ipc::{Call, Code, Commit, Error, Object, Preview, Request, object};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::flags::FlagNames;
use self::flags::Flags;
pub use self::plans::Plans;
use self::plans::{APPROVAL_TIME, Approval, Claim, Key, PREVIEW_LIFE, Plan};
use super::Front;
use super::calls::Asking;
use super::link::{Failure, Interest, Outcome};
use super::source::Source;
use crate::audit;
use crate::config::Writes;
use crate::text::{clipped, random_hex};

pub const PREVIEW_START: &str = r#"{"mode":"dry_run""#;
/// An approver has to be able to read all of them.
const MAX_ARGUMENT_BYTES_TO_APPROVE: usize = 64 << 10;

/// One call of a tool that is not a read.
struct Write {
    front: Arc<Front>,
    source: Arc<Source>,
    call: Call,
    key: Key,
    reason: Option<String>,
    /// What each of its audit records says.
    facts: Object,
    started: Instant,
    interest: Interest,
}

pub async fn pass(
    asking: &Asking<'_>,
    source: &Arc<Source>,
    names: &FlagNames,
    mut call: Call,
) -> Outcome {
    let Flags { dry_run, confirmed, reason } = names.take_from(&mut call.arguments);
    let key = Key {
        identity: asking.caller.identity.clone(),
        source: source.id,
        tool: call.tool.clone(),
        arguments: audit::arguments_digest(&call.arguments),
    };
    let mut facts = asking.facts(&call.arguments, super::calls::ARGUMENT_BYTES_IN_AUDIT);
    facts.extend(reason.iter().map(|reason| ("reason".to_owned(), json!(reason))));
    // An act is reversible, so unlike a commit it stops when its caller goes.
    let withdrawn = CancellationToken::new();
    let _withdraw_if_dropped = withdrawn.clone().drop_guard();
    let interest = Interest {
        withdrawn: names.is_unconfirmed().then_some(withdrawn),
        ..asking.interest.clone()
    };
    let write = Write {
        front: asking.front.clone(),
        source: source.clone(),
        call,
        key,
        reason,
        facts,
        started: asking.started,
        interest,
    };

    let level = source.settings.writes;
    if level == Writes::Approve && !names.is_unconfirmed() && !asking.current.settings.has_socket {
        let message = "this source's writes need approval, and this instance has no socket for it";
        return Err(Error::new(
            Code::Denied,
            message,
            "Use the daemon, through `bulkhead connect` or HTTP.",
        ));
    }
    if dry_run {
        return Ok(Value::Object(write.preview().await?.0).to_string());
    }
    if names.is_unconfirmed() {
        return write.commit_detached(None).await;
    }
    if !confirmed {
        let (preview, failure) = write.preview().await?;
        return Err(failure.filter(|failure| failure.code == Code::Denied).unwrap_or_else(|| {
            let hint = format!(
                "Check details.preview, then send the same call with {}: true.",
                names.confirm
            );
            Error::new(
                Code::ConfirmationRequired,
                "nothing was changed: a write has to be confirmed",
                hint,
            )
            .with("reason_code", "missing_write_confirmation")
            .with("preview", preview)
        }));
    }
    if level == Writes::Confirm {
        // Each commit leaves two records, so those of a caller who keeps being denied are tried first.
        if write.front.denials.is_flooding(asking.caller.name) {
            write
                .ask_preview()
                .await?
                .failure
                .filter(|failure| failure.code == Code::Denied)
                .map_or(Ok(()), Err)?;
        }
        return write.commit_detached(None).await;
    }
    let claim =
        write.front.plans.lock().claim(&write.key, write.reason.as_deref(), Instant::now())?;
    match claim {
        Claim::Fresh(ticket) => write.commit_detached(Some(ticket)).await,
        Claim::Repeat(mut first) => {
            let first = first.wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
            match first.unwrap_or_else(|| Err(Error::outcome_unknown("the first commit was lost")))
            {
                Ok(text) => Ok(with_keys(text, object! { "replayed": true })),
                Err(error) => Err(error.with("replayed", true)),
            }
        }
    }
}

impl Write {
    async fn ask_preview(&self) -> Result<Preview, Error> {
        let text = self
            .source
            .read(Request::Preview(self.call.clone()), self.source.timeout(), Interest::default())
            .await?;
        let mut preview: Preview = serde_json::from_str(&text).map_err(Error::internal)?;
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
    async fn preview(&self) -> Result<(Object, Option<Error>), Error> {
        let needs_approval = self.source.settings.writes == Writes::Approve;
        let arguments = audit::redacted(&self.call.arguments);
        if needs_approval && arguments.to_string().len() > MAX_ARGUMENT_BYTES_TO_APPROVE {
            let message = format!(
                "an approver is shown at most {MAX_ARGUMENT_BYTES_TO_APPROVE} bytes of arguments"
            );
            return Err(Error::new(Code::TooLarge, message, "Split the write into smaller ones."));
        }
        let Preview { risk, measured, failure, fingerprint, report } =
            match self.ask_preview().await {
                Err(error) if error.code != Code::Denied => {
                    let _ = self.front.audit.note(self.record("preview", Some(&error))).await;
                    return Err(error);
                }
                preview => preview?,
            };
        let mut shown = object! { "mode": "dry_run", "plan_id": null, "would_succeed": failure.is_none(), "measured": measured, "risk": risk };
        shown.extend(failure.iter().map(|failure| ("error".to_owned(), json!(failure))));
        shown.extend(report);
        shown.insert("mutation_applied".to_owned(), false.into());

        let mut plan_id = random_hex::<6>().map_err(Error::internal)?;
        let now = Instant::now();
        if failure.is_some() {
            self.front.plans.lock().withdraw(&self.key);
        } else if self.source.settings.writes != Writes::Confirm {
            let (life, approval) = match needs_approval {
                true => {
                    (APPROVAL_TIME, Approval::Waiting(self.approval_request(arguments, &shown)))
                }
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

        let mut record = self.record("preview", failure.as_ref());
        record.extend(object! { "plan_id": plan_id, "risk": risk, "rows_affected": shown.get("rows_affected") });
        let is_denied = failure.as_ref().is_some_and(|failure| failure.code == Code::Denied);
        if is_denied {
            self.front.denials.record(&self.front.audit, record);
        } else if let Err(error) = self.front.audit.note(record).await {
            self.front.plans.lock().withdraw(&self.key);
            return Err(error);
        }
        Ok((shown, failure))
    }

    fn approval_request(&self, arguments: Value, preview: &Object) -> Value {
        let mut preview = preview.clone();
        preview.retain(|key, _| {
            !["mode", "plan_id", "would_succeed", "mutation_applied"].contains(&key.as_str())
        });
        json!({
            "caller": self.facts["caller"], "identity": self.key.identity, "source": self.source.settings.name,
            "tool": self.facts["tool"], "reason": self.reason, "requested": format!("{:.0}", jiff::Timestamp::now()),
            "arguments": arguments, "preview": preview,
        })
    }

    /// A task of its own, so that a client who hangs up does not cancel it.
    async fn commit_detached(self, ticket: Option<plans::Ticket>) -> Outcome {
        let task = self.front.work.clone().spawn(async move {
            let outcome = self.commit(ticket.as_ref()).await;
            if let Some(ticket) = ticket {
                self.front.plans.lock().settle(&self.key, ticket, &outcome);
            }
            outcome
        });
        task.await.unwrap_or_else(|_| Err(Error::outcome_unknown("the commit's task panicked")))
    }

    async fn commit(&self, ticket: Option<&plans::Ticket>) -> Outcome {
        let mut intent = object! { "event": "intent" };
        intent.extend(self.facts.clone());
        intent.extend(ticket.into_iter().flat_map(
            |ticket| object! { "plan_id": ticket.plan_id, "approved_by": ticket.approved_by },
        ));
        let intent = self.front.audit.intent(intent).await?;

        let (max_risk, fingerprint) =
            (self.source.settings.max_risk(), ticket.and_then(|ticket| ticket.fingerprint.clone()));
        let commit = Request::Commit(Commit { call: self.call.clone(), max_risk, fingerprint });
        let outcome =
            match self.source.ask(commit, self.source.timeout(), self.interest.clone()).await {
                Err(failure @ (Failure::Full | Failure::Closed)) => {
                    Err(self.source.explain(failure))
                }
                Err(failure) => Err(Error::outcome_unknown(&self.source.explain(failure).message)),
                Ok(Err(error)) if error.code == Code::Internal => {
                    Err(Error::outcome_unknown(&error.message))
                }
                Ok(reply @ Err(_)) => self.source.within_cap(reply),
                // The change was made, however long the worker's account of it.
                Ok(reply) => Ok(self
                    .source
                    .within_cap(reply)
                    .unwrap_or_else(|_| r#"{"truncated":true}"#.to_owned())),
            };

        let mut record = self.record("outcome", outcome.as_ref().err());
        record.retain(|key, _| !key.starts_with("arguments"));
        let result = outcome
            .as_ref()
            .ok()
            .and_then(|text| serde_json::from_str::<Object>(text).ok())
            .unwrap_or_default();
        record.extend(
            result
                .into_iter()
                .filter(|(key, _)| ["rows_affected", "job_id"].contains(&key.as_str())),
        );
        self.front.audit.outcome(intent, record).await;
        let mut keys = object! { "mutation_applied": true };
        keys.extend(ticket.map(|ticket| ("plan_id".to_owned(), json!(ticket.plan_id))));
        outcome.map(|text| with_keys(text, keys))
    }

    fn record(&self, event: &str, error: Option<&Error>) -> Object {
        let mut record = object! { "event": event };
        record.extend(self.facts.clone());
        record.extend(match error {
            Some(error) => {
                object! { "outcome": error.code, "message": clipped(&error.message, 500) }
            }
            None => object! { "outcome": "ok" },
        });
        record.insert(
            "duration_ms".to_owned(),
            json!(self.started.elapsed().as_micros() as f64 / 1000.0),
        );
        record
    }
}

/// Adds the keys that a JSON object lacks, and leaves the rest of its text as it is.
fn with_keys(text: String, keys: Object) -> String {
    type Shallow<'a> = std::collections::HashMap<String, &'a serde_json::value::RawValue>;
    let Ok(known) = serde_json::from_str::<Shallow<'_>>(&text) else { return text };
    let added = keys.iter().filter(|(key, _)| !known.contains_key(*key));
    let mut fields = Vec::from_iter(added.map(|(key, value)| format!("{}:{value}", json!(key))));
    let trimmed = text.trim();
    fields.extend((!known.is_empty()).then(|| trimmed[1..trimmed.len() - 1].to_owned()));
    format!("{{{}}}", fields.join(","))
}
