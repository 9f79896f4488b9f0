use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::mcp::outside::conformance_failures;
use crate::support::*;

fn fixture(settings: &str) -> Site {
    let site = Site::new();
    site.add_plugin("it", &format!("prefix = ''\n{settings}"));
    site
}

/// The first text of a result, or of an error.
fn text_of(agent: &mut Session, tool: &str, arguments: Value) -> Result<String, String> {
    let answer = agent.ask("tools/call", json!({ "name": tool, "arguments": arguments }));
    let text = answer["result"]["content"][0]["text"]
        .as_str()
        .unwrap_or_else(|| panic!("{answer}"))
        .to_owned();
    if answer["result"]["isError"] == true { Err(text) } else { Ok(text) }
}

fn act(agent: &mut Session, act: &str, on: impl ToString) -> Result<String, String> {
    text_of(agent, "act", json!({ "act": act, "on": on.to_string() }))
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn a_plugin_has_its_grants_and_nothing_else() {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [granted, other] =
        listeners.each_ref().map(|listener| listener.local_addr().unwrap().port());
    let site = fixture(&format!(
        "read_tools = ['act']\nwrite_paths = ['work']\nconnect_ports = [{granted}]\n\
         env.KEY.file = 'own-key'"
    ));
    ["own-key", "secret", "work/file"].iter().for_each(|name| drop(site.write(name, name)));
    let daemon = site.daemon();
    let (agent, front) = (&mut site.socket(), daemon.process().child("front").0);
    let path = |name| site.path(name).display().to_string();
    for (attempt, on) in [
        ("write", path("work/file")),
        ("write", "temporary".to_owned()),
        ("tcp", granted.to_string()),
    ] {
        act(agent, attempt, on).unwrap();
    }
    if cfg!(target_arch = "x86_64") {
        act(agent, "open_as_musl", path("work/file")).unwrap();
    }
    let mut attempts = vec![
        ("read", path("secret")),
        ("read", path(AUDIT_LOG)),
        ("write", path("bulkhead.toml")),
        ("unix", path("mcp.sock")),
        ("read", format!("/proc/{front}/cmdline")),
        ("signal", front.to_string()),
        ("leave", String::new()),
    ];
    // Where the kernel cannot limit ports, the status has to say so.
    let status = site.run(&["status"]).ok();
    attempts.extend((!status.contains("ANY TCP port")).then(|| ("tcp", other.to_string())));
    for (attempt, on) in attempts {
        let error = act(agent, attempt, &on).expect_err(&on);
        assert!(
            ["Errno 13", "Errno 38", "Errno 1]"].iter().any(|refusal| error.contains(refusal)),
            "{attempt} {on}: {error}"
        );
    }
    assert_eq!(act(agent, "held", "").unwrap(), "[]");
    let env = act(agent, "env", "").unwrap();
    assert_has(&env, "'KEY': '[redacted]'");
    assert_lacks(env, "BULKHEAD");

    let child = Process(act(agent, "child", "").unwrap().parse().unwrap());
    daemon.process().kill();
    wait_until("its child has ended", || !child.is_alive());
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn a_plugin_that_misbehaves_harms_only_its_call() {
    let site = fixture("read_tools = ['act', 'extra']\ntimeout_seconds = 3");
    let agent = &mut site.stdio();
    act(agent, "print", 15 << 20).unwrap();
    act(agent, "grow", "extra").unwrap();
    wait_until("the new tool is listed", || agent.tool_names().contains(&"extra".to_owned()));
    for (fault, on, code) in
        [("hang", 0, "timeout"), ("crash", 0, "unavailable"), ("print", 20 << 20, "unavailable")]
    {
        assert_has(act(agent, fault, on).unwrap_err(), code);
        wait_until("it serves again", || act(agent, "held", "").is_ok());
    }
    assert_has(agent.log(), "notifications/cancelled");
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn a_plugin_that_has_all_the_calls_it_can_take_is_not_restarted() {
    let site =
        fixture("read_tools = ['act']\ntimeout_seconds = 8\n[limits]\nmax_calls_per_caller = 5000");
    let daemon = site.daemon();
    let (worker, mut agents) = (daemon.process().child("it"), [(); 8].map(|()| site.socket()));
    for agent in &mut agents {
        (0..250).for_each(|_| _ = agent.begin_call("act", json!({ "act": "hang" })));
    }
    let mut codes = Vec::new();
    for agent in &mut agents {
        codes.extend((0..250).map(|_| unwrap_result(&agent.receive()).unwrap_err()["code"].take()));
    }
    let [taken, refused] =
        ["timeout", "busy"].map(|code| codes.iter().filter(|one| *one == code).count());
    assert!(taken >= 512 && refused > 0 && taken + refused == 2000, "{taken} {refused}");
    assert!(worker.is_alive());
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn its_tools_are_writes_and_can_be_pinned() {
    let site = fixture("writes = 'confirm'");
    let agent = &mut site.stdio();
    let crash = json!({ "act": "crash", "on": "" });
    assert_has(agent.refusal("act", crash.clone(), "confirmation_required"), r#""executed":false"#);
    assert_eq!(agent.call("act", with("dry_run", &crash))["call"]["arguments"], crash);
    assert_eq!(
        text_of(agent, "test_simple_text", json!({ "confirm_write": true })).unwrap(),
        "plain"
    );
    let too_long = json!({ "act": "fill", "on": "1500000", "confirm_write": true });
    assert_eq!(agent.call("act", too_long), json!({ "mutation_applied": true, "truncated": true }));
    let long = json!({ "act": "print", "on": "1".repeat(100_000), "dry_run": true });
    assert_eq!(agent.call("act", long)["truncated"], true);
    agent.refusal("act", with("confirm_write", &crash), "outcome_unknown");

    let report = site.run(&["check", "--config", "bulkhead.toml"]).ok();
    let pin = report.lines().find_map(|line| line.split_once("\"it\" has ")).unwrap().1;
    let site = fixture(&format!("read_tools = ['*']\n{pin}"));
    let agent = &mut site.stdio();
    act(agent, "grow", "extra").unwrap();
    wait_until("its tools are withheld", || !agent.tool_names().contains(&"act".to_owned()));
    assert_has(agent.call("observability_health", json!({})), "not the pinned ones");
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn a_secret_that_is_a_word_in_a_name_is_masked_only_in_what_is_said() {
    let site = fixture("read_tools = ['*']\nenv.ONE.file = 'one'\nenv.TWO.file = 'two'");
    site.write("one", "simple");
    site.write("two", "plain");
    let agent = &mut site.stdio();
    assert_eq!(text_of(agent, "test_simple_text", json!({})).unwrap(), "[redacted]");
    assert_has(json!(agent.tools()), r#""description":"test_[redacted]_text""#);
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn a_tool_whose_name_clashes_waits_for_the_reload_that_makes_room() {
    let site = fixture("read_tools = ['*']");
    site.add_source("app", "sqlite", "path = 'missing.db'");
    let daemon = site.daemon();
    let agent = &mut site.socket();
    act(agent, "grow", "app_run_sql").unwrap();
    daemon.wait_for_log("keeping the tools as they were");
    site.write("conf.d/prefix.toml", "[sources.app]\nprefix = 'other_'");
    daemon.reload();
    assert_eq!(text_of(agent, "app_run_sql", json!({})).unwrap(), "new");
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn a_pattern_may_have_the_plugins_own_spelling_and_a_repeat_is_marked() {
    let site = fixture(
        "writes = 'preview'\nread_tools = ['act', 'db.*']\ndangerous_tools = ['db.w*', 'wpie']",
    );
    let agent = &mut site.stdio();
    ["db.wipe", "db_reset", "db.query"].iter().for_each(|name| drop(act(agent, "grow", name)));
    wait_until("they are listed", || agent.tool_names().contains(&"db_query".to_owned()));
    assert_eq!(agent.call("db_query", json!({})), "new");
    agent.refusal("db_reset", json!({}), "confirmation_required");
    agent.refusal("db_wipe", json!({ "dry_run": true }), "denied");
    let report = site.run(&["check", "--config", "bulkhead.toml"]).ok();
    assert_has(report, "wpie in dangerous_tools: it matches no tool");

    agent.call("test_simple_text", json!({ "dry_run": true }));
    let commit = json!({ "name": "test_simple_text", "arguments": { "confirm_write": true } });
    assert_lacks(agent.ask("tools/call", commit.clone()), "replayed");
    assert_eq!(
        agent.ask("tools/call", commit)["result"]["content"][1]["text"],
        r#"{"replayed":true}"#
    );
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn a_resource_is_read_only_as_its_closest_template_allows() {
    let offer = |name: &str, uri: &str| {
        format!("offer.{name} = {{ from = 'resource test://template/{{id}}/data', {uri} }}\n")
    };
    let site = fixture(&format!(
        "{}{}[roles.most]\ndeny_tools = ['private']\n[callers.me]\nstdio = true\nrole = 'most'",
        offer("private", "uri = 'test://template/0/data'"),
        offer("first", "uri = 'my://first', fixed.uri = 'test://template/1/data'"),
    ));
    let agent = &mut site.stdio();
    let mut read = |uri| agent.ask("resources/read", json!({ "uri": uri }));
    assert_eq!(read("my://first")["result"]["contents"][0]["text"], "test://template/1/data");
    assert_eq!(
        read("test://template/2/data")["result"]["contents"][0]["text"],
        "test://template/2/data"
    );
    for uri in ["test://template/0/data", "test://template/2/other"] {
        assert_has(read(uri), "no such resource");
    }
    let site = fixture(&offer("wide", "uri = 'test://{any}'"));
    assert_has(site.run(&["check", "--config", "bulkhead.toml"]).stderr, "is not of the form");
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn its_tools_stay_listed_while_it_fails_to_start() {
    let site = Site::new();
    let script = std::fs::read(repository("tests/outside/fixture_plugin.py")).unwrap();
    let script = site.write("server.py", script);
    let launch = format!("command = ['/usr/bin/python3', {script:?}]\nread_paths = [{script:?}]");
    site.add_source("it", "plugin", &format!("prefix = ''\nread_tools = ['*']\n{launch}"));
    let agent = &mut site.stdio();
    site.write("server.py", "");
    act(agent, "crash", "").unwrap_err();
    wait_until("it says why", || act(agent, "held", "").unwrap_err().contains("did not start"));
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn a_missing_right_is_named() {
    let site = Site::new();
    site.configure(&format!(
        "[sources.it]\nkind = 'plugin'\ncommand = ['/usr/bin/python3', {:?}]",
        site.write("server.py", "")
    ));
    let output = site.run(&["check", "--config", "bulkhead.toml"]);
    assert_has(output.stdout, "read_paths");
    assert_has(output.stderr, "server.py': [Errno 13]");
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn the_official_filesystem_git_and_time_servers_work_unchanged() {
    let site = Site::new();
    let (inside, outside) =
        (site.write("work/note.txt", "inside"), site.write("private.txt", "outside"));
    Output::of(Command::new("git").args(["init", "-q"]).arg(site.path("work"))).ok();
    let source = |name: &str, command: Value| {
        format!(
            "[sources.{name}]\nkind = 'plugin'\nread_tools = ['*']\nread_paths = ['work']\n\
             env.PATH = '{}:/usr/bin'\ncommand = {command}\n",
            tool("bin").display()
        )
    };
    site.configure(
        &[
            source("files", json!([tool("node_modules/.bin/mcp-server-filesystem"), "/"])),
            source("git", json!([tool("plugins/bin/mcp-server-git")])),
            source("time", json!([tool("plugins/bin/mcp-server-time"), "--local-timezone=UTC"])),
        ]
        .concat(),
    );
    let agent = &mut site.stdio();
    assert_eq!(
        text_of(agent, "files_read_text_file", json!({ "path": inside })).unwrap(),
        "inside"
    );
    assert_has(
        text_of(agent, "files_read_text_file", json!({ "path": outside })).unwrap_err(),
        "EACCES",
    );
    assert_has(
        text_of(agent, "git_git_status", json!({ "repo_path": site.path("work") })).unwrap(),
        "note.txt",
    );
    let noon =
        json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" });
    assert_has(text_of(agent, "time_convert_time", noon).unwrap(), "T21:00");
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn the_conformance_suites_tools_resources_and_prompts_pass_through() {
    let site = fixture("read_tools = ['*']\n[callers.suite]\nanonymous = true\nrole = 'read_only'");
    let daemon = site.daemon();
    let scenarios = "tools-call-simple-text tools-call-image tools-call-audio \
        tools-call-embedded-resource \
        tools-call-mixed-content tools-call-error tools-call-with-progress resources-list \
        resources-read-text \
        resources-read-binary resources-templates-read prompts-list prompts-get-simple \
        prompts-get-with-args \
        prompts-get-embedded-resource prompts-get-with-image";
    let failures = scenarios
        .split(' ')
        .flat_map(|scenario| conformance_failures(&daemon.url(), "2026-07-28", scenario));
    assert_eq!(Vec::from_iter(failures), [""; 0]);
}
