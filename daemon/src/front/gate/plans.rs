//! Previews that can still be committed, and commits that can still be replayed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bulkhead_ipc::{Code, Error};
use tokio::sync::watch;

use super::Outcome;
use super::approvals::ApprovalRequest;
use crate::control::SourceId;

const MAX_PLANS: usize = 1024;
pub const PREVIEW_LIFE: Duration = Duration::from_secs(10 * 60);
pub const APPROVAL_TIME: Duration = Duration::from_secs(60 * 60);

/// What makes a commit the same as a preview.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub identity: String,
    pub source: SourceId,
    pub tool: String,
    pub arguments: [u8; 32],
}

pub struct Plan {
    pub id: String,
    pub fingerprint: Option<String>,
    pub expires: Instant,
    pub approval: Approval,
    /// Set once a commit has begun. Its value is the outcome, when there is one.
    pub spent: Option<watch::Receiver<Option<Outcome>>>,
}

impl Plan {
    fn is_under_approval(&self) -> bool {
        self.spent.is_none()
            && matches!(
                self.approval,
                Approval::Waiting(_) | Approval::Deciding | Approval::Given(_)
            )
    }
}

pub enum Approval {
    NotNeeded,
    Waiting(Box<ApprovalRequest>),
    /// The decision is on its way to the audit log.
    Deciding,
    Given(String),
    Refused(String),
}

pub enum Claim {
    Fresh(Ticket),
    Repeat(watch::Receiver<Option<Outcome>>),
}

/// The right to commit once.
pub struct Ticket {
    pub plan_id: String,
    pub fingerprint: Option<String>,
    pub approved_by: Option<String>,
    outcome: watch::Sender<Option<Outcome>>,
}

#[derive(Default)]
pub struct Plans(HashMap<Key, Plan>);

impl Plans {
    /// Returns the plan's id. The same preview again keeps its plan, and so its approval.
    pub fn add(&mut self, key: Key, plan: Plan, now: Instant) -> String {
        self.0.retain(|_, plan| plan.expires > now);
        if let Some(known) = self.0.get_mut(&key)
            && known.fingerprint == plan.fingerprint
            && known.is_under_approval()
        {
            return known.id.clone();
        }
        if self.0.len() >= MAX_PLANS && !self.0.contains_key(&key) {
            self.evict();
        }
        self.0.entry(key).insert_entry(plan).get().id.clone()
    }

    pub fn fingerprint_under_approval(&self, key: &Key, now: Instant) -> Option<String> {
        let plan = self.0.get(key).filter(|plan| plan.expires > now && plan.is_under_approval());
        plan?.fingerprint.clone()
    }

    /// Drops the oldest plan of whoever has most, so that a flood costs only its sender.
    fn evict(&mut self) {
        let mut held = HashMap::<&str, usize>::new();
        self.0.keys().for_each(|key| *held.entry(&key.identity).or_default() += 1);
        let worst = self.0.iter().max_by_key(|(key, plan)| {
            (held[key.identity.as_str()], std::cmp::Reverse(plan.expires))
        });
        if let Some(key) = worst.map(|(key, _)| key.clone()) {
            self.0.remove(&key);
        }
    }

    /// After a preview that failed, an earlier one no longer counts.
    pub fn withdraw(&mut self, key: &Key) {
        if self.0.get(key).is_some_and(|plan| plan.spent.is_none()) {
            self.0.remove(key);
        }
    }

    pub fn claim(&mut self, key: &Key, reason: Option<&str>, now: Instant) -> Result<Claim, Error> {
        let plan = self.0.get_mut(key).filter(|plan| plan.expires > now).ok_or_else(|| {
            Error::new(
                Code::ConfirmationRequired,
                "this source commits only what was previewed, and these arguments have no recent \
                 preview that would succeed",
                "Send the same arguments with dry_run: true, check the preview, then confirm.",
            )
        })?;
        if let Some(outcome) = &plan.spent {
            return Ok(Claim::Repeat(outcome.clone()));
        }
        if let (Approval::Waiting(request), Some(reason)) = (&mut plan.approval, reason) {
            request.reason.get_or_insert_with(|| reason.to_owned());
        }
        let id = &plan.id;
        let approved_by = match &plan.approval {
            Approval::NotNeeded => None,
            Approval::Given(approver) => Some(approver.clone()),
            Approval::Waiting(_) | Approval::Deciding => {
                let hint = format!(
                    "Ask an approver to run `bulkhead approve {id}`, then send this call again."
                );
                return Err(Error::new(Code::ApprovalPending, "the plan waits for approval", hint)
                    .with("plan_id", id));
            }
            Approval::Refused(why) => {
                let hint = "Do not send it again as it is. Ask the approver what should change.";
                return Err(Error::denied(format!("the plan was rejected: {why}"), hint)
                    .with("plan_id", id));
            }
        };
        let (outcome, spent) = watch::channel(None);
        plan.spent = Some(spent);
        plan.expires = plan.expires.max(now + PREVIEW_LIFE);
        Ok(Claim::Fresh(Ticket {
            plan_id: id.clone(),
            fingerprint: plan.fingerprint.clone(),
            approved_by,
            outcome,
        }))
    }

    /// A commit that changed nothing and may be tried again leaves its plan unspent.
    pub fn settle(&mut self, key: &Key, ticket: Ticket, outcome: &Outcome) {
        if outcome
            .as_ref()
            .is_err_and(|error| error.retryable && !error.details.contains_key("mutation_applied"))
            && let Some(plan) = self.0.get_mut(key).filter(|plan| plan.id == ticket.plan_id)
        {
            plan.spent = None;
        }
        ticket.outcome.send_replace(Some(outcome.clone()));
    }

    pub fn live(&mut self, now: Instant) -> impl Iterator<Item = (&Key, &mut Plan)> {
        self.0.iter_mut().filter(move |(_, plan)| plan.expires > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(identity: &str, number: usize) -> Key {
        Key {
            identity: identity.to_owned(),
            source: 0,
            tool: number.to_string(),
            arguments: [0; 32],
        }
    }

    fn plan(now: Instant) -> Plan {
        Plan {
            id: "p".to_owned(),
            fingerprint: None,
            expires: now + PREVIEW_LIFE,
            approval: Approval::NotNeeded,
            spent: None,
        }
    }

    #[test]
    fn a_plan_expires() {
        let (mut plans, now) = (Plans::default(), Instant::now());
        plans.add(key("a", 0), plan(now), now);
        assert!(plans.claim(&key("a", 0), None, now + PREVIEW_LIFE).is_err());
        assert!(plans.claim(&key("a", 0), None, now + PREVIEW_LIFE / 2).is_ok());
    }

    #[test]
    fn a_flood_of_plans_is_bounded_and_costs_only_its_sender() {
        let (mut plans, now) = (Plans::default(), Instant::now());
        plans.add(key("quiet", 0), plan(now), now);
        (0..MAX_PLANS + 50).for_each(|number| _ = plans.add(key("loud", number), plan(now), now));
        assert_eq!(plans.live(now).count(), MAX_PLANS);
        assert!(plans.claim(&key("quiet", 0), None, now).is_ok());
    }
}
