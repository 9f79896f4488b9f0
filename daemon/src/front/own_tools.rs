//! Tools about Bulkhead itself. They are made from the live catalogue, and show a caller only what
//! it may use.

use bulkhead_ipc::json::items;
use bulkhead_ipc::{Argument, Group, Object, Risk, Tool, spend};
use serde_json::{Value, json};

use super::calls::Asking;
use super::catalogue::Entry;
use super::disclosure::Origin;
use super::status;

const SERVICE: &str = "bulkhead";
const MAX_AUDIT_BYTES: usize = 60 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum OwnTool {
    CapabilitiesSummary,
    UsageContract,
    RuntimeStatus,
    Health,
    Metrics,
    Audit,
}

impl OwnTool {
    pub const ALL: [Self; 6] = [
        Self::CapabilitiesSummary,
        Self::UsageContract,
        Self::RuntimeStatus,
        Self::Health,
        Self::Metrics,
        Self::Audit,
    ];

    pub fn is_for_every_role(self) -> bool {
        matches!(self, Self::CapabilitiesSummary | Self::UsageContract)
    }

    pub fn declare(self) -> Tool {
        let (name, about) = match self {
            Self::CapabilitiesSummary => (
                "capabilities_summary",
                "Show your role, the sources, and each tool that you may use with its risk.",
            ),
            Self::UsageContract => (
                "get_usage_contract",
                "Show each tool's arguments, aliases and an example, and how writes are confirmed.",
            ),
            Self::RuntimeStatus => {
                ("runtime_status", "Show Bulkhead's version, and each process with its sandbox.")
            }
            Self::Health => {
                ("observability_health", "Try each source, and say which are not working and why.")
            }
            Self::Metrics => (
                "observability_metrics",
                "Show how often each tool was called, with what outcome and for how long.",
            ),
            Self::Audit => ("observability_audit", "Show the latest records of the audit log."),
        };
        let tool = Tool::new(name, Group::Admin, Risk::Read, about);
        let limit =
            Argument::integer("limit", "How many records; 20 unless given.").with("minimum", 1);
        if self == Self::Audit { tool.optional(limit) } else { tool }
    }

    pub async fn answer(self, asking: &Asking<'_>, arguments: &Object) -> Value {
        let status =
            || status::report(asking.front, asking.current, asking.caller, status::Health::Fresh);
        match self {
            Self::CapabilitiesSummary => capabilities(asking),
            Self::UsageContract => usage_contract(asking),
            Self::RuntimeStatus => {
                let mut status = status().await;
                status["service"] = SERVICE.into();
                status["tool_group_allowlist"] = json!(asking.caller.groups());
                (status["metrics_enabled"], status["tracing_enabled"]) =
                    (true.into(), false.into());
                status
            }
            Self::Health => health(&status().await),
            Self::Metrics => metrics(asking),
            Self::Audit => {
                audit(asking, arguments.get("limit").and_then(Value::as_u64).unwrap_or(20))
            }
        }
    }
}

fn usable<'a>(asking: &'a Asking<'_>) -> impl Iterator<Item = &'a Entry> {
    asking.current.catalogue.listed_for(asking.caller)
}

fn may_see(asking: &Asking<'_>, tool: &str) -> bool {
    asking.current.catalogue.find(tool).is_some_and(|entry| entry.judge(asking.caller).is_ok())
}

fn capabilities(asking: &Asking<'_>) -> Value {
    let tools = usable(asking).map(|entry| {
        json!({
            "name": entry.name(),
            "source": entry.source_name(),
            "group": entry.tool.group,
            "risk_level": entry.tool.risk,
            "idempotent": entry.tool.risk == Risk::Read,
            "stability": "stable",
            "description": entry.tool.description.split(". ").next(),
        })
    });
    let sources = asking.current.sources_of(asking.caller).map(|source| {
        let settings = &source.settings;
        json!({
            "name": settings.name,
            "kind": settings.kind,
            "description": settings.description,
            "writes": settings.writes,
            "dangerous": settings.dangerous,
            "max_rows": settings.bounds.max_rows,
            "max_result_bytes": settings.bounds.max_result_bytes,
        })
    });
    json!({
        "service": SERVICE,
        "transport_modes": ["stdio", "socket", "http", "sse"],
        "security": {
            "caller": asking.caller.name,
            "roles": asking.caller.roles(),
            "tool_groups": asking.caller.groups(),
        },
        "sources": Value::from_iter(sources),
        "tools": Value::from_iter(tools),
        "metadata": { "version": env!("CARGO_PKG_VERSION") },
    })
}

fn usage_contract(asking: &Asking<'_>) -> Value {
    let by_tool = |part: fn(&Tool) -> Value| -> Object {
        let parts = usable(asking).map(|entry| (entry.name().to_owned(), part(&entry.tool)));
        parts.filter(|(_, part)| *part != json!({})).collect()
    };
    let notes = asking.current.sources_of(asking.caller).filter_map(|source| {
        let notes = source.description()?.notes.clone();
        (!notes.is_empty()).then(|| (source.settings.name.clone(), json!(notes)))
    });
    let levels = asking
        .current
        .sources_of(asking.caller)
        .map(|source| (source.settings.name.clone(), json!(source.settings.writes.in_words())));
    json!({
        "contract_version": env!("CARGO_PKG_VERSION"),
        "required_call_order": levels.collect::<Object>(),
        "session_requirements": "None. HTTP keeps no session, and any Mcp-Session-Id is ignored.",
        "transport_notes": "Each result is one text block of JSON. A failure has error.code, \
            error.message and error.hint.",
        "canonical_arg_keys": by_tool(|tool| tool.arguments().map(|(key, _)| json!(key)).collect()),
        "supported_aliases": by_tool(|tool| json!(tool.aliases)),
        "minimal_payload_examples": by_tool(|tool| json!(tool.example)),
        "example_validity": "Examples show the shape. Their names and values are invented.",
        "dialect_notes": notes.collect::<Object>(),
    })
}

fn health(status: &Value) -> Value {
    let sources = || items(&status["sources"]);
    let details = sources().map(|source| {
        json!({
            "source": source["name"],
            "healthy": source["healthy"],
            "problem": source["problem"],
        })
    });
    let is_ok = sources().all(|source| source["healthy"] == true);
    json!({
        "service": SERVICE,
        "status": if is_ok { "ok" } else { "degraded" },
        "details": Value::from_iter(details),
    })
}

fn metrics(asking: &Asking<'_>) -> Value {
    let mut tools = asking.front.metrics.by_tool();
    tools.retain(|tool, _| may_see(asking, tool));
    let calls: Object =
        tools.iter().map(|(tool, figures)| (tool.clone(), json!(figures.calls))).collect();
    let seconds: Object =
        tools.iter().map(|(tool, figures)| (tool.clone(), json!(figures.seconds))).collect();
    json!({ "service": SERVICE, "tool_calls": calls, "tool_seconds_total": seconds })
}

fn audit(asking: &Asking<'_>, limit: u64) -> Value {
    let mut records = asking.front.audit.recent();
    records
        .retain(|record| asking.current.shows_arguments(asking.caller, Origin::of_record(record)));
    let mut room = MAX_AUDIT_BYTES;
    let fits = |record: &&Value| spend(&mut room, record.to_string().len());
    let latest = records.iter().rev().take(limit as usize).take_while(fits);
    let mut events = Vec::from_iter(latest.map(
        |record| json!({ "type": record["event"], "timestamp": record["time"], "details": record }),
    ));
    events.reverse();
    json!({
        "service": SERVICE,
        "truncated": events.len() < records.len(),
        "events": events,
        "hint": "Only recent records are kept in memory. `bulkhead audit show` reads them all.",
    })
}
