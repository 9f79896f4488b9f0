//! `/diagnostics`, from the same report as `/diagnostics/json`. maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use crate::text::{clipped, printable};

pub fn render(report: &Value) -> String {
    let sources = || items(&report["sources"]);
    let unhealthy = sources().filter(|source| source["healthy"] != true).count();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "Bulkhead" }
            style { (PreEscaped(include_str!("page.css"))) }
            header {
                h1 { "Bulkhead" }
                @if unhealthy == 0 { span.good { "All sources are working" } } @else { span.bad { (unhealthy) " not working" } }
                small { "Version " (text(&report["version"])) ", as seen by " (text(&report["caller"]["name"])) }
            }
            (section("Sources", &["Source", "Kind", "Writes", "Tools", "Restarts", "State"], sources().map(|source| html! {
                @for key in ["name", "kind", "writes", "tools", "restarts"] { td { (text(&source[key])) } }
                td { @if source["healthy"] == true { span.good { "working" } } @else { span.bad { (text(&source["problem"])) } } }
            })))
            (section("What each process may touch", &["Process", "Sandbox", "May"], [process("front", &report["front"])].into_iter().chain(
                sources().map(|source| process(&text(&source["name"]), &source["process"]))
            )))
            (calls(&report["metrics"]))
            (section("Waiting for approval", &["Plan", "Caller", "Tool", "Rows", "Reason", "Arguments"], items(&report["approvals"]).map(|plan| html! {
                td { code { (text(&plan["plan_id"])) } }
                @for value in [&plan["caller"], &plan["tool"], &plan["preview"]["rows_affected"], &plan["reason"]] { td { (text(value)) } }
                td { code { (text(&plan["arguments"])) } }
            })))
            (section("Recent writes", &["Time (UTC)", "Caller", "Tool", "Outcome", "Reason", "Arguments"], items(&report["recent_writes"]).map(|write| html! {
                td.whole { (text(&write["time"]).replace('T', " ").split('.').next().unwrap_or_default()) }
                @for key in ["caller", "tool"] { td { (text(&write[key])) } }
                td { span.good[write["outcome"] == "ok"].bad[write["outcome"] != "ok"] { (text(&write["outcome"])) } }
                td { (text(&write["reason"])) }
                td { code { (text(&write["arguments"])) } }
            })))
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
                table { tr { @for column in columns { th { (column) } } } @for row in rows { tr { (row) } } }
            }
        }
    }
}

fn process(name: &str, held: &Value) -> Markup {
    html! {
        td { (name) }
        td.whole {
            @if let Some(abi) = held["landlock_abi"].as_u64() { "Landlock ABI " (abi) } @else { span.bad { "no Landlock" } }
            @if held["seccomp"] == true { ", seccomp" }
        }
        td { (Vec::from_iter(items(&held["rights"]).map(text)).join("; ")) }
    }
}

fn calls(tools: &Value) -> Markup {
    let figures = Vec::from_iter(tools.as_object().into_iter().flatten().map(|(tool, figures)| {
        let count: f64 = figures["calls"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, count)| count.as_f64())
            .sum();
        let failed = count - figures["calls"]["ok"].as_f64().unwrap_or(0.0);
        (tool, count, failed, figures["seconds"].as_f64().unwrap_or(0.0) * 1000.0 / count)
    }));
    let (most, slowest) = figures
        .iter()
        .fold((0.0, 0.0), |(most, slowest), (_, count, _, ms)| (count.max(most), ms.max(slowest)));
    let bar =
        |share: f64| html! { span.bar style={ "width:" (format!("{:.1}", share * 65.0)) "%" } {} };
    section("Calls", &["Tool", "Failed", "Calls", "Mean time"], figures.iter().map(|(tool, count, failed, ms)| html! {
        td { (tool) } td { (failed) } td.wide { (bar(count / most)) (count) } td.wide { (bar(ms / slowest)) (format!("{ms:.2} ms")) }
    }))
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(&clipped(text, 400)),
        other => printable(&clipped(&other.to_string(), 400)),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
