//! The official SDKs and conformance suite.

use std::process::Command;

use serde_json::{Value, json};

use crate::SMALL;
use crate::support::*;

/// Runs a client script over each transport. It prints the tools' names and one result.
fn assert_lists_and_calls(client: impl Fn() -> Command) {
    let site = Site::with_database(SMALL, "");
    let daemon = site.daemon();
    let paths = [executable("bulkhead"), site.path("data/app.db"), site.path("mcp.sock")];
    let [bulkhead, database, socket] = paths.each_ref().map(|path| path.to_str().unwrap());
    for route in [
        &["stdio", bulkhead, "serve", "--sqlite", database][..],
        &["stdio", bulkhead, "connect", "--socket", socket],
        &["http", &daemon.url(), TOKEN],
    ] {
        let seen = Output::of(client().args(route).env("HOME", site.path(""))).json();
        assert_has(&seen["tools"], "\"run_sql\"");
        let result: Value = serde_json::from_str(seen["text"].as_str().unwrap()).unwrap();
        assert_eq!(result["rows"], json!([[6]]), "{route:?}");
    }
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn the_python_sdk_lists_and_calls() {
    for mode in ["legacy", "auto"] {
        assert_lists_and_calls(|| {
            let mut python = Command::new(tool("python/bin/python"));
            python.arg(repository("tests/outside/sdk_client.py")).arg(mode);
            python
        });
    }
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn the_typescript_sdk_lists_and_calls() {
    for major in ["1", "2"] {
        assert_lists_and_calls(|| {
            let mut node = Command::new(tool("bin/node"));
            node.arg(repository("tests/outside/sdk_client.cjs"))
                .arg(major)
                .env("NODE_PATH", tool("node_modules"));
            node
        });
    }
}

/// Each check of `scenario` that did not pass. At least one must have passed.
pub fn conformance_failures(url: &str, revision: &str, scenario: &str) -> Vec<String> {
    let site = Site::new();
    let mut suite = Command::new(tool("bin/node"));
    suite.arg(tool("node_modules/.bin/conformance")).current_dir(site.path(""));
    suite.args([
        "server",
        "--url",
        url,
        "--spec-version",
        revision,
        "--scenario",
        scenario,
        "-o",
        "out",
    ]);
    let output = Output::of(&mut suite);
    let run = site.files("out").pop().unwrap_or_else(|| panic!("{scenario}: {output:?}"));
    let checks: Vec<Value> =
        serde_json::from_str(&site.read(&format!("out/{run}/checks.json"))).unwrap();
    assert!(checks.iter().any(|check| check["status"] == "SUCCESS"), "{scenario}: {checks:?}");
    let failed = checks.iter().filter(|check| check["status"] == "FAILURE");
    failed.map(|check| format!("{scenario}:{} {}", check["id"], check["errorMessage"])).collect()
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn the_conformance_suite_passes_where_it_needs_no_fixture_tool() {
    let site = Site::with_database(SMALL, "[callers.suite]\nanonymous = true\nrole = 'read_only'");
    let daemon = site.daemon();
    let both = ["tools-list", "dns-rebinding-protection"];
    // Before 2026, two more scenarios are only about sessions, and there are none.
    let mut failures = Vec::new();
    for (revision, own) in [
        ("2025-11-25", &["server-initialize", "ping"][..]),
        (
            "2026-07-28",
            &[
                "server-stateless",
                "server-sse-multiple-streams",
                "http-header-validation",
                "input-required-result-unsupported-methods",
            ],
        ),
    ] {
        for scenario in both.iter().chain(own) {
            failures.extend(conformance_failures(&daemon.url(), revision, scenario));
        }
    }
    failures.retain(|failure| !failure.contains("does not list the diagnostic tool"));
    assert_eq!(failures, [""; 0]);
}
