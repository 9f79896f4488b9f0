//! `bulkhead approvals`, `approve` and `reject`.

use anyhow::Result;
use bulkhead_ipc::Object;
use serde_json::{Value, json};

use super::client::Client;
use super::target::Daemon;
use super::{print, render};

#[derive(clap::Args)]
pub struct Approvals {
    #[command(flatten)]
    daemon: Daemon,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Approvals {
    pub fn run(self) -> Result<()> {
        let mut answer =
            Client::of_daemon(&self.daemon)?.request("bulkhead/approvals", json!({}))?;
        if self.json {
            return print(answer);
        }
        let plans = answer["plans"].as_array_mut().map(std::mem::take).unwrap_or_default();
        if plans.is_empty() {
            return print("No plan that you may see is waiting.");
        }
        plans.into_iter().try_for_each(|plan| print(shown(plan) + "\n"))
    }
}

/// Arguments stay JSON, so that no two that differ look alike.
fn shown(mut plan: Value) -> String {
    if let Some(Value::Object(arguments)) = plan.get_mut("arguments") {
        arguments.values_mut().for_each(|value| *value = value.to_string().into());
    }
    render::readable(&on_one_line_each(plan))
}

/// An agent's line breaks are shown as `\n`, so that its text cannot pass for Bulkhead's.
fn on_one_line_each(value: Value) -> Value {
    match value {
        Value::String(text) => crate::text::printable(&text).into(),
        Value::Array(items) => items.into_iter().map(on_one_line_each).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, field)| (key, on_one_line_each(field)))
            .collect::<Object>()
            .into(),
        other => other,
    }
}

#[derive(clap::Args)]
pub struct Decide {
    /// The plan's id, from `bulkhead approvals`
    id: String,
    /// Why, for the audit log. The caller sees it if the plan is rejected
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    daemon: Daemon,
}

impl Decide {
    pub fn run(self, approve: bool) -> Result<()> {
        let decision = json!({ "plan_id": self.id, "approve": approve, "reason": self.reason });
        Client::of_daemon(&self.daemon)?.request("bulkhead/decide", decision)?;
        print(if approve { "Approved. The caller can now commit it, once." } else { "Rejected." })
    }
}
