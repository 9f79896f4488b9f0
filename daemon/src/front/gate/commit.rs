//! A commit: its intent on disk, then the worker, then its outcome.

use bulkhead_ipc::{Code, Commit, Error, Request, commit_within_cap, object};
use serde_json::json;

use super::plans::Ticket;
use super::{Outcome, Write};
use crate::front::answer::Answer;
use crate::front::link::Failure;

impl Write {
    /// A task of its own, so that a client who hangs up does not cancel it.
    pub(super) async fn commit_detached(self, ticket: Option<Ticket>) -> Outcome {
        let task = self.front.work.clone().spawn(async move {
            let outcome = self.commit(ticket.as_ref()).await;
            if let Some(ticket) = ticket {
                self.front.plans.lock().settle(&self.key, ticket, &outcome);
            }
            outcome
        });
        task.await.unwrap_or_else(|_| Err(Error::outcome_unknown("the commit's task panicked")))
    }

    async fn commit(&self, ticket: Option<&Ticket>) -> Outcome {
        let mut intent = object! { "event": "intent" };
        intent.extend(self.facts.clone());
        intent.insert("arguments".to_owned(), self.logged_arguments());
        if let Some(Ticket { plan_id, approved_by, .. }) = ticket {
            intent.extend(object! { "plan_id": plan_id, "approved_by": approved_by });
        }
        let intent = self.front.audit.intent(intent).await?;
        let outcome = self.send(ticket.and_then(|ticket| ticket.fingerprint.clone())).await;

        let mut record = self.record("outcome", outcome.as_ref().err());
        if let Some(result) = outcome.as_ref().ok().and_then(Answer::fields) {
            let known = |key: &str| Some((key.to_owned(), json!(result.get(key)?)));
            record.extend(["rows_affected", "job_id"].into_iter().filter_map(known));
        }
        self.front.audit.outcome(intent, record).await;

        let mut keys = object! { "mutation_applied": true };
        keys.extend(ticket.map(|ticket| ("plan_id".to_owned(), json!(ticket.plan_id))));
        outcome.map(|answer| answer.with_keys(&keys))
    }

    async fn send(&self, fingerprint: Option<String>) -> Outcome {
        let (source, call) = (&self.source, self.call.clone());
        let commit = Commit { call, max_risk: source.settings.max_risk(), fingerprint };
        let reply = source.ask(Request::Commit(commit), source.timeout(), self.interest.clone());
        let cap = source.settings.bounds.max_result_bytes;
        match reply.await.map(|outcome| commit_within_cap(outcome, cap)) {
            Err(unsent @ (Failure::Full | Failure::Closed | Failure::Returned)) => {
                Err(source.explain(unsent))
            }
            Err(lost) => Err(Error::outcome_unknown(&source.explain(lost).message)),
            Ok(Err(error)) if error.code == Code::Internal => {
                Err(Error::outcome_unknown(&error.message))
            }
            Ok(Ok(text)) if text.is_empty() => Ok(Answer::of_front(json!({ "truncated": true }))),
            Ok(outcome) => outcome.map(|text| Answer::of_worker(text, self.is_relayed)),
        }
    }
}
