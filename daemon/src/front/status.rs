//! The state of each process and source, as far as a caller may see it.

use bulkhead_ipc::json::{items, text};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::catalogue::Target;
use super::{Current, Front};
use crate::policy::Caller;

#[derive(Clone, Copy)]
pub enum Health {
    Fresh,
    Recent,
}

pub async fn report(
    front: &Front,
    current: &Current,
    caller: &Caller<'_>,
    health: Health,
) -> Value {
    let sources = current.sources_of(caller).map(|source| async move {
        let tools = current.catalogue.listed_for(caller);
        let tools =
            tools.filter(|entry| entry.source_name() == Some(&source.settings.name)).count();
        let problem = match health {
            Health::Fresh => source.probe().await.err().map(|error| error.to_string()),
            Health::Recent => source.recent_problem().await,
        };
        let description = source.description();
        let description = description.as_deref();
        json!({
            "name": source.settings.name,
            "kind": source.settings.kind,
            "writes": source.settings.writes,
            "healthy": problem.is_none(),
            "problem": problem,
            "left_out": description.map(|description| &description.problems),
            "tools_digest": description.and_then(|known| known.notes.get("tools_digest")),
            "tools": tools,
            "restarts": source.restarts(),
            "process": description.map(|description| &description.confinement),
            "committer": source.committers_confinement(),
        })
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "caller": { "name": caller.name, "identity": caller.identity, "roles": caller.roles() },
        "front": front.confinement,
        "sources": join_all(sources).await,
    })
}

/// Each process of a report, by a name for people.
pub fn processes_in(report: &Value) -> impl Iterator<Item = (String, &Value)> {
    let workers = items(&report["sources"]).flat_map(|source| {
        let name = text(&source["name"]);
        let committer = Some(&source["committer"]).filter(|process| !process.is_null());
        let committer = committer.map(|process| (format!("{name} (committer)"), process));
        [(name.to_owned(), &source["process"])].into_iter().chain(committer)
    });
    [("(front)".to_owned(), &report["front"])].into_iter().chain(workers)
}

/// What one caller may do, and why not the rest.
pub fn rights_of(current: &Current, name: &str) -> Result<Value, String> {
    let policy = &current.settings.policy;
    let caller = policy.named(name).ok_or_else(|| {
        let names = Vec::from_iter(policy.rules.iter().map(|rule| rule.name.as_str()));
        format!("There is no caller {name:?}. Use one of: {}.", names.join(", "))
    })?;
    let tools = current.catalogue.all().map(|entry| {
        let verdict = entry.judge(&caller);
        let granted = || match &entry.target {
            Target::Own(tool) if tool.is_for_every_role() => "every role has it".to_owned(),
            Target::Worker { source, flags: Some(flags) } if !flags.is_unconfirmed() => {
                format!("the role allows it, and {}", source.settings.writes.in_words())
            }
            _ => "the role allows it".to_owned(),
        };
        json!({
            "tool": entry.name(), "group": entry.tool.group, "risk": entry.tool.risk,
            "allowed": verdict.is_ok(), "why": verdict.err().unwrap_or_else(granted),
        })
    });
    Ok(json!({
        "caller": name,
        "roles": caller.roles(),
        "approver": caller.is_approver(),
        "tools": Value::from_iter(tools),
    }))
}
