//! What the manual says, against the executables.

mod root;

use std::fmt::Write;

use bulkhead_ipc::json::{entries, items, text};
use serde_json::{Value, json};

use crate::SMALL;
use crate::support::*;

const REFERENCE: &str = include_str!("../../../docs/tools.md");
const GATES_OWN: [&str; 3] = ["dry_run", "confirm_write", "reason"];

fn site_with_every_tool() -> Site {
    let (site, all) = (Site::with_database(SMALL, ""), "writes = 'confirm'\ndangerous = true");
    let paths = Value::from_iter((0..31).map(|n| (format!("/{n}"), json!({ "get": {} }))));
    let document = json!({ "openapi": "3.0.0", "info": { "title": "the API" }, "paths": paths });
    site.write("guide/api.json", document.to_string());
    site.configure("");
    for (kind, settings) in [
        ("sqlite", "path = 'data/app.db'"),
        ("faircom", "base_url = 'http://127.0.0.1:1'\ntoken.env = 'UNSET'"),
        ("rest", "base_url = 'http://127.0.0.1:1'\nopenapi = 'guide/api.json'"),
        ("docs", "pages = 'guide'\nopenapi = 'guide/api.json'"),
        ("lab", "state_folder = 'lab'"),
    ] {
        site.add_source(kind, kind, &format!("{settings}\n{all}"));
    }
    site
}

fn reference_row(tool: &Value, facts: &Value, name: &str) -> String {
    let schema = &tool["inputSchema"];
    let own =
        entries(&schema["properties"]).filter(|(name, _)| !GATES_OWN.contains(&name.as_str()));
    let arguments = own.map(|(name, _)| match items(&schema["required"]).any(|n| n == name) {
        true => format!("**{name}**"),
        false => name.clone(),
    });
    let about = text(&facts["description"]).replace("the 31 ", "the ");
    let (group, risk) = (text(&facts["group"]), text(&facts["risk_level"]));
    let arguments = Vec::from_iter(arguments).join(", ");
    format!("| `{name}` | {group} | {risk} | {} | {arguments} |", about.trim_end_matches('.'))
}

#[test]
fn the_tool_reference_matches_the_code() {
    let site = site_with_every_tool();
    let mut agent = site.stdio();
    let summary = agent.call("capabilities_summary", json!({}));
    let (mut page, mut section) = (REFERENCE.split("\n## ").next().unwrap().to_owned(), "");
    for (tool, facts) in agent.tools().iter().zip(items(&summary["tools"])) {
        let kind = facts["source"].as_str().unwrap_or("Bulkhead's own");
        if std::mem::replace(&mut section, kind) != kind {
            let columns = "| Tool | Group | Risk | Does | Arguments |\n|---|---|---|---|---|";
            writeln!(page, "\n## {kind}\n\n{columns}").unwrap();
        }
        let name = text(&tool["name"]).trim_start_matches(&format!("{kind}_"));
        writeln!(page, "{}", reference_row(tool, facts, name)).unwrap();
    }
    if std::env::var_os("BULKHEAD_REWRITE").is_some() {
        std::fs::write(repository("docs/tools.md"), &page).unwrap();
    }
    assert!(page == REFERENCE, "docs/tools.md is stale. BULKHEAD_REWRITE=1 rewrites it.");
}

#[test]
fn each_executable_links_only_its_own_job() {
    let signs = [
        ("SQLite", "SQLite format 3"),
        ("an HTTP client", "reqwest"),
        ("serial ports", "cfsetspeed"),
    ];
    for (name, expected) in [
        ("bulkhead", None),
        ("bulkhead-plugin", None),
        ("bulkhead-sqlite", Some("SQLite")),
        ("bulkhead-docs", Some("SQLite")),
        ("bulkhead-faircom", Some("an HTTP client")),
        ("bulkhead-rest", Some("an HTTP client")),
        ("bulkhead-lab", Some("serial ports")),
    ] {
        let code = std::fs::read(executable(name)).unwrap();
        let found =
            signs.iter().filter(|(_, sign)| memchr::memmem::find(&code, sign.as_bytes()).is_some());
        assert_eq!(
            Vec::from_iter(found.map(|(part, _)| *part)),
            Vec::from_iter(expected),
            "{name}"
        );
    }
}
