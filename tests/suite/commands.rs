use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::SMALL;
use crate::support::*;

#[test]
fn call_prints_a_table_or_json_and_fails_with_its_tool() {
    let site = Site::with_database(SMALL, "");
    let call =
        |more: &[&str]| site.run(&[&["call", "--sqlite", "data/app.db", "run_sql"], more].concat());
    assert_eq!(call(&["query=SELECT ? = 2", "params=[2]", "--json"]).json()["rows"], json!([[1]]));
    let table = call(&["query=SELECT char(27) || '[2J' AS shown"]).ok();
    assert_has(&table, "│ \\u{1b}[2J │");
    assert_lacks(&table, "\x1b");

    let failure = call(&["query=SELECT * FROM tt"]);
    assert_eq!((failure.status, failure.stdout.as_str()), (1, ""));
    assert_has(failure.stderr, "Did you mean t?");
    assert_has(call(&["SELECT 1"]).stderr, "KEY=VALUE");
}

#[test]
fn tools_status_and_check_report_on_each_source() {
    let site = Site::with_database(SMALL, "");
    let _daemon = site.daemon();
    assert_has(site.run(&["tools"]).ok(), "query [params]");
    assert_has(site.run(&["status"]).ok(), "Landlock ABI");
    assert_has(site.run(&["check", "--config", "bulkhead.toml"]).ok(), "open no file");

    std::fs::remove_file(site.path("data/app.db")).unwrap();
    for command in [&["status"][..], &["check", "--config", "bulkhead.toml"]] {
        let output = site.run(command);
        assert_eq!(output.status, 1);
        assert_has(output.stdout, "does not exist");
    }
}

#[test]
fn a_new_token_works_with_the_table_that_is_printed_for_it() {
    let site = Site::with_database(SMALL, "");
    let output = site.run(&["token", "robot"]);
    let token = output.stderr.split_whitespace().find(|word| word.starts_with("bh_")).unwrap();
    assert_lacks(&output.stdout, token);
    site.write("conf.d/robot.toml", &output.stdout);
    assert!(site.daemon().http().with_token(token).call("list_tables", json!({})).is_ok());
}

#[test]
fn each_clients_entry_starts_a_working_server() {
    let site = Site::with_database(SMALL, "");
    let _daemon = site.daemon();
    for (client, key) in [
        ("claude-code", "mcpServers"),
        ("claude-desktop", "mcpServers"),
        ("cursor", "mcpServers"),
        ("vscode", "servers"),
        ("codex", "mcp_servers"),
        ("gemini", "mcpServers"),
    ] {
        for target in [&[][..], &["--sqlite", "data/app.db"]] {
            let text = site.run(&[&["client-config", client], target].concat()).ok();
            let file: Value = if client == "codex" {
                toml::from_str(&text).unwrap()
            } else {
                serde_json::from_str(&text).unwrap()
            };
            let entry = &file[key]["bulkhead"];
            let mut command = Command::new(entry["command"].as_str().unwrap());
            command
                .args(entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
            command.env("XDG_STATE_HOME", site.path("state"));
            assert_eq!(
                Session::spawn(command.current_dir("/")).initialized().rows("SELECT max(x) FROM t"),
                json!([[3]])
            );
        }
    }
    let gemini = site.run(&["client-config", "gemini", "--url", "http://localhost:1/mcp"]).json();
    assert_eq!(gemini["mcpServers"]["bulkhead"]["httpUrl"], "http://localhost:1/mcp");
}

#[test]
fn the_demos_own_instructions_work() {
    let site = Site::new();
    let mut demo =
        Running::start(site.command(&["demo"]).env("TMPDIR", site.path("")).stdout(Stdio::piped()));
    let lines = BufReader::new(demo.child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let commands =
        lines.skip_while(|line| !line.contains("export ")).take_while(|line| !line.is_empty());
    let script = Vec::from_iter(commands).join("\n");
    let shown = Output::of(Command::new("sh").arg("-ec").arg(script)).ok();
    ["2026-12", "stock: 0 → 50", "mutation_applied: true"]
        .iter()
        .for_each(|part| assert_has(&shown, part));

    demo.process().signal(Signal::SIGINT);
    assert_eq!(demo.exit_status(), Some(0));
    assert_eq!(site.files(""), [""; 0]);
}
