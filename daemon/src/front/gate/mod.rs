//! The one gate that every write of every kind of source goes through.

pub mod approvals;
mod commit;
mod flags;
mod plans;
mod preview;

use std::sync::Arc;
use std::time::Instant;

use bulkhead_ipc::{Call, Code, Error, Masking, Object, clipped, object};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::flags::FlagNames;
use self::flags::Flags;
pub use self::plans::Plans;
use self::plans::{Claim, Key};
use super::Front;
use super::answer::Answer;
use super::calls::Asking;
use super::link::Interest;
use super::source::Source;
use crate::audit;
use crate::config::Writes;

type Outcome = Result<Answer, Error>;

/// One call of a tool that is not a read.
struct Write {
    front: Arc<Front>,
    source: Arc<Source>,
    call: Call,
    key: Key,
    reason: Option<String>,
    /// What each of its audit records says.
    facts: Object,
    masking: Masking,
    started: Instant,
    interest: Interest,
    is_relayed: bool,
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
    let mut facts = asking.facts();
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
        masking: asking.entry.tool.masking.clone(),
        started: asking.started,
        interest,
        is_relayed: asking.entry.is_relayed(),
    };

    let level = source.settings.writes;
    if level == Writes::Approve && !names.is_unconfirmed() && !asking.current.settings.has_socket {
        let message = "this source's writes need approval, and this instance has no socket for it";
        return Err(Error::denied(message, "Use the daemon, through `bulkhead connect` or HTTP."));
    }
    if dry_run {
        return Ok(Answer::of_front(Value::Object(write.preview().await?.0)));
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
        // Each commit leaves two records, so those of a caller who keeps being denied are tried
        // first.
        if write.front.denials.is_flooding(asking.caller.name)
            && let Some(denial @ Error { code: Code::Denied, .. }) =
                write.ask_preview().await?.failure
        {
            return Err(denial);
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
                Ok(answer) => Ok(answer.replayed()),
                Err(error) => Err(error.with("replayed", true)),
            }
        }
    }
}

impl Write {
    fn logged_arguments(&self) -> Value {
        self.masking.for_log(&self.call.arguments).into()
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
