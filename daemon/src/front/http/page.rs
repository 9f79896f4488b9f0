//! `/diagnostics`, from the same report as `/diagnostics/json`. maud escapes every value.

use bulkhead_ipc::clipped;
use bulkhead_ipc::json::{entries, items};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use crate::front::processes_in;
use crate::text::printable;

pub fn render(report: &Value) -> String {
    let unhealthy = items(&report["sources"]).filter(|source| source["healthy"] != true).count();
    let (version, caller) = (text(&report["version"]), text(&report["caller"]["name"]));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "Bulkhead" }
            style { (PreEscaped(include_str!("page.css"))) }
            header {
                h1 { "Bulkhead" }
                @if unhealthy == 0 { span.good { "All sources are working" } }
                @else { span.bad { (unhealthy) " not working" } }
                small { "Version " (version) ", as seen by " (caller) }
            }
            (sources(&report["sources"]))
            (processes(report))
            (calls(&report["metrics"]))
            (approvals(&report["approvals"]))
            (writes(&report["recent_writes"]))
        }
    };
    page.into_string()
}

fn section(title: &str, columns: &[&str], rows: impl Iterator<Item = Markup>) -> Markup {
    let rows = Vec::from_iter(rows);
    html! {
        section {
            h2 { (title) }
            @if rows.is_empty() { small { "None." } } @else {
                table {
                    tr { @for column in columns { th { (column) } } }
                    @for row in rows { tr { (row) } }
                }
            }
        }
    }
}

fn cells(record: &Value, keys: &[&str]) -> Markup {
    html! { @for key in keys { td { (text(&record[key])) } } }
}

fn sources(sources: &Value) -> Markup {
    let row = |source: &Value| {
        html! {
            (cells(source, &["name", "kind", "writes", "tools", "restarts"]))
            @if source["healthy"] == true { td { span.good { "working" } } }
            @else { td { span.bad { (text(&source["problem"])) } } }
        }
    };
    let columns = ["Source", "Kind", "Writes", "Tools", "Restarts", "State"];
    section("Sources", &columns, items(sources).map(row))
}

fn processes(report: &Value) -> Markup {
    let row = |(name, held): (String, &Value)| {
        html! {
            td { (name) }
            td.whole {
                @if let Some(abi) = held["landlock_abi"].as_u64() { "Landlock ABI " (abi) }
                @else { span.bad { "no Landlock" } }
                @if held["seccomp"] == true { ", seccomp" }
            }
            td { (Vec::from_iter(items(&held["rights"]).map(text)).join("; ")) }
        }
    };
    section(
        "What each process may touch",
        &["Process", "Sandbox", "May"],
        processes_in(report).map(row),
    )
}

fn calls(tools: &Value) -> Markup {
    let figures = Vec::from_iter(entries(tools).map(|(tool, figures)| {
        let count: f64 = entries(&figures["calls"]).filter_map(|(_, count)| count.as_f64()).sum();
        let failed = count - figures["calls"]["ok"].as_f64().unwrap_or(0.0);
        (tool, count, failed, figures["seconds"].as_f64().unwrap_or(0.0) * 1000.0 / count)
    }));
    let (most, slowest) = figures
        .iter()
        .fold((0.0, 0.0), |(most, slowest), (_, count, _, ms)| (count.max(most), ms.max(slowest)));
    let bar = |share: f64| html! { span.bar style=(format!("width:{:.1}%", share * 65.0)) {} };
    let rows = figures.iter().map(|(tool, count, failed, ms)| {
        html! {
            td { (tool) }
            td { (failed) }
            td.wide { (bar(count / most)) (count) }
            td.wide { (bar(ms / slowest)) (format!("{ms:.2} ms")) }
        }
    });
    section("Calls", &["Tool", "Failed", "Calls", "Mean time"], rows)
}

fn approvals(plans: &Value) -> Markup {
    let row = |plan: &Value| {
        html! {
            td { code { (text(&plan["plan_id"])) } }
            (cells(plan, &["caller", "tool"]))
            td { (text(&plan["preview"]["rows_affected"])) }
            td { (text(&plan["reason"])) }
            td { code { (text(&plan["arguments"])) } }
        }
    };
    let columns = ["Plan", "Caller", "Tool", "Rows", "Reason", "Arguments"];
    section("Waiting for approval", &columns, items(plans).map(row))
}

fn writes(writes: &Value) -> Markup {
    let row = |write: &Value| {
        let (time, is_ok) = (text(&write["time"]).replace('T', " "), write["outcome"] == "ok");
        html! {
            td.whole { (time.split('.').next().unwrap_or_default()) }
            (cells(write, &["caller", "tool"]))
            td { span.good[is_ok].bad[!is_ok] { (text(&write["outcome"])) } }
            td { (text(&write["reason"])) }
            td { code { (text(&write["arguments"])) } }
        }
    };
    let columns = ["Time (UTC)", "Caller", "Tool", "Outcome", "Reason", "Arguments"];
    section("Recent writes", &columns, items(writes).map(row))
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(&clipped(text, 400)),
        other => printable(&clipped(&other.to_string(), 400)),
    }
}
