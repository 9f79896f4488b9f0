//! The arguments that the gate adds to every tool that is not a read.

use bulkhead_ipc::{Argument, Object, Tool, clipped};
use serde_json::Value;

const LONGEST_REASON: usize = 1000;

pub struct Flags {
    pub dry_run: bool,
    pub confirmed: bool,
    pub reason: Option<String>,
}

/// The flags' names for one tool. A name that the tool has itself gets the prefix `bulkhead_`.
pub struct FlagNames {
    dry_run: String,
    pub confirm: String,
    reason: String,
    is_unconfirmed: bool,
}

impl FlagNames {
    pub fn add_to(tool: Tool) -> (Tool, Self) {
        let free = |name: &str| match tool.arguments().any(|(own, _)| own == name)
            || tool.aliases.contains_key(name)
        {
            true => format!("bulkhead_{name}"),
            false => name.to_owned(),
        };
        let is_unconfirmed = tool.is_unconfirmed;
        let names = Self {
            dry_run: free("dry_run"),
            confirm: free("confirm_write"),
            reason: free("reason"),
            is_unconfirmed,
        };
        let confirm = Argument::boolean(&names.confirm, "Set to true to make the change.")
            .alias(&free("confirm"));
        let dry_run = Argument::boolean(
            &names.dry_run,
            "Only preview the change. This wins over confirmation.",
        );
        let reason = Argument::string(&names.reason, "Why, for the audit log and the approver.");
        let tool = if is_unconfirmed { tool } else { tool.optional(dry_run).optional(confirm) };
        (tool.optional(reason), names)
    }

    /// Whether the tool only acts, and so has no preview and needs no confirmation.
    pub fn is_unconfirmed(&self) -> bool {
        self.is_unconfirmed
    }

    /// Copies these flags into another tool's arguments, under its names for them.
    pub fn carry(&self, given: &Object, other: &Self, arguments: &mut Object) {
        for (own, others) in [
            (&self.dry_run, &other.dry_run),
            (&self.confirm, &other.confirm),
            (&self.reason, &other.reason),
        ] {
            // Wherever it was asked for, a dry run stays one.
            if own != &self.dry_run || given.get(own) == Some(&Value::Bool(true)) {
                arguments.extend(given.get(own).map(|value| (others.clone(), value.clone())));
            }
        }
    }

    pub(super) fn take_from(&self, arguments: &mut Object) -> Flags {
        let mut is_set = |name: &str| arguments.shift_remove(name) == Some(Value::Bool(true));
        Flags {
            dry_run: is_set(&self.dry_run),
            confirmed: is_set(&self.confirm),
            reason: arguments
                .shift_remove(&self.reason)
                .and_then(|reason| Some(clipped(reason.as_str()?, LONGEST_REASON))),
        }
    }
}
