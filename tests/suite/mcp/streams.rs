use std::fs::File;

use serde_json::json;

use super::*;
use crate::SMALL;
use crate::support::*;

#[test]
fn every_revision_is_spoken() {
    let site = Site::with_database(SMALL, "");
    let _daemon = site.daemon();
    let open = || {
        [
            Session::connect(&site.path("mcp.sock")),
            Session::spawn(site.serve_command().args(["--transport", "stdio"])),
        ]
    };
    for revision in HANDSHAKE_REVISIONS {
        for mut agent in open() {
            assert_eq!(agent.initialize(revision)["result"]["protocolVersion"], revision);
            assert_eq!(agent.rows("SELECT 1"), json!([[1]]));
        }
    }
    for mut agent in open() {
        assert_has(agent.ask("server/discover", self_contained(json!({}))), "2026-07-28");
        let answer = agent.ask("tools/call", self_contained(select_one()));
        assert_eq!(answer["result"]["resultType"], "complete");
        assert_eq!(answer["result"].get("structuredContent"), None);
        assert_eq!(unwrap_result(&answer).unwrap()["rows"], json!([[1]]));
    }
}

#[test]
fn schemas_are_flat_described_and_annotated() {
    for tool in Site::with_database(SMALL, "").stdio().tools() {
        let schema = &tool["inputSchema"];
        assert_eq!(schema["type"], "object");
        assert!(
            tool["annotations"]["readOnlyHint"].is_boolean() && tool["description"].is_string()
        );
        for argument in schema["properties"].as_object().unwrap().values() {
            assert!(argument["type"].is_string() && argument["description"].is_string(), "{tool}");
            assert_eq!(argument["type"] == "array", argument["items"].is_object());
        }
        ["$ref", "anyOf", "oneOf", "allOf"]
            .iter()
            .for_each(|keyword| assert_lacks(schema, keyword));
    }
}

#[test]
fn wrong_arguments_get_the_expected_ones_and_an_example() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    let error = agent.refusal("run_sql", json!({"qeury": "SELECT 1"}), "invalid_arguments");
    assert_eq!(error["hint"], "Did you mean query?");
    assert_eq!(
        error["details"]["expected_args"],
        json!({"query": "string, required", "params": "array, optional"})
    );
    assert!(error["details"]["example_payload"]["query"].is_string());

    let unknown = agent.ask("tools/call", json!({"name": "run_sq"}));
    assert_eq!(unknown["error"]["code"], -32602);
    assert_has(unknown, "Did you mean run_sql?");
}

#[test]
fn unfit_lines_are_answered_and_spoil_nothing() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    for (line, code) in [
        ("{not json".to_owned(), -32700),
        (format!("{{\"id\":1,\"method\":\"ping\",\"params\":{}", "[".repeat(100_000)), -32700),
        (r#"{"id":9}"#.to_owned(), -32600),
        ("[]".to_owned(), -32600),
        ("x".repeat(3 << 20), -32600),
    ] {
        agent.send(line);
        assert_eq!(agent.receive()["error"]["code"], code);
    }
    agent.send(format!("\r\n\u{feff}{}\r", request(70, "ping", json!({}))));
    assert_eq!(agent.receive()["id"], 70);
}

#[test]
fn a_batch_gets_a_batch() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    let notice = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    agent.send(json!([
        request(7, "tools/call", select_one()),
        notice,
        request(8, "ping", json!({})),
        5
    ]));
    let answers = agent.receive();
    let mut ids =
        Vec::from_iter(answers.as_array().unwrap().iter().map(|answer| answer["id"].as_u64()));
    ids.sort();
    assert_eq!(ids, [None, Some(7), Some(8)]);
}

#[test]
fn files_work_as_stdio_and_stdout_holds_only_answers() {
    let site = Site::new();
    let input =
        site.write("in", request(1, "tools/call", self_contained(select_one())).to_string());
    let mut command = site.command(&["serve", "--sqlite", "missing.db"]);
    let output = Output::of(
        command.stdin(File::open(input).unwrap()).stdout(File::create(site.path("out")).unwrap()),
    );
    assert_has(&output.stderr, "missing.db does not exist");
    output.ok();
    let answer = serde_json::from_str(&site.read("out")).unwrap();
    assert_eq!(unwrap_result(&answer).unwrap_err()["code"], "unavailable");
}

#[test]
fn the_socket_serves_only_the_callers_that_it_knows() {
    let me = nix::unistd::getuid().as_raw();
    let site =
        Site::with_database(SMALL, &format!("[callers.other]\nuser = {}\nrole = 'admin'", me + 1));
    let daemon = site.daemon();
    assert_has(
        &site.socket().ask("tools/call", select_one())["error"],
        &format!("does not know uid {me}"),
    );
    daemon.stop();

    site.write(
        "conf.d/me.toml",
        format!("[callers.team]\ngroup = {}\nrole = 'analyst'", nix::unistd::getgid()),
    );
    let _daemon = site.daemon();
    assert_eq!(site.run(&["status", "--json"]).json()["caller"]["name"], "team");
}
