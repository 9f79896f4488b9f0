use serde_json::json;

use crate::SMALL;
use crate::support::*;

const INSERT: &str = "INSERT INTO t VALUES (4)";

#[test]
fn with_writes_off_there_is_no_write_tool() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    assert_lacks(json!(agent.tool_names()), "sql_execute");
    assert_has(agent.refused_commit(INSERT, "denied"), "`writes` off");
    assert_eq!(site.count("t"), 3);
}

#[test]
fn confirm_needs_the_flag_and_dry_run_wins() {
    let site = Site::with_database(SMALL, "writes = 'confirm'");
    let mut agent = site.stdio();
    let unconfirmed =
        agent.refusal("sql_execute", json!({"statement": INSERT}), "confirmation_required");
    assert_eq!(unconfirmed["details"]["preview"]["rows_affected"], 1);
    let both = agent.call(
        "sql_execute",
        json!({"statement": INSERT, "confirm_write": true, "dry_run": "true"}),
    );
    assert_eq!((&both["mutation_applied"], site.count("t")), (&json!(false), 3));
    assert_eq!(
        agent.call("sql_execute", json!({"sql": INSERT, "confirm": "true"}))["mutation_applied"],
        true
    );
    assert_eq!(site.count("t"), 4);

    let command =
        ["call", "--sqlite", "data/app.db", "--allow-writes", "sql_execute", "confirm=true"];
    site.run(&[&command[..], &[&format!("sql={INSERT}")]].concat()).ok();
    assert_eq!(site.count("t"), 5);
}

#[test]
fn a_preview_buys_its_own_caller_one_commit() {
    let site = Site::with_database(SMALL, "writes = 'preview'");
    let daemon = site.daemon();
    let mut agent = site.socket();
    agent.refused_commit(INSERT, "confirmation_required");
    agent.refused_commit(INSERT, "confirmation_required");
    let preview = agent.preview(INSERT);
    assert_eq!((&preview["would_succeed"], &preview["measured"]), (&json!(true), &json!(true)));
    agent.refused_commit("INSERT INTO t VALUES (5)", "confirmation_required");
    let commit =
        json!({"confirm_write": true, "statement": INSERT, "reason": "a reason may be added"});
    assert_eq!(
        daemon.http().call("sql_execute", commit.clone()).unwrap_err()["code"],
        "confirmation_required"
    );

    (0..10).for_each(|_| _ = agent.begin_call("sql_execute", commit.clone()));
    let results = Vec::from_iter((0..10).map(|_| unwrap_result(&agent.receive()).unwrap()));
    assert!(
        results
            .iter()
            .all(|result| result["plan_id"] == preview["plan_id"] && result["rows_affected"] == 1)
    );
    assert_eq!(results.iter().filter(|result| result["replayed"] == true).count(), 9);
    assert_eq!(site.count("t"), 4);

    agent.preview(INSERT);
    assert_eq!(agent.commit(INSERT).get("replayed"), None);
    assert_eq!(site.count("t"), 5);
}

#[test]
fn a_client_that_hangs_up_does_not_cancel_its_commit() {
    let site = Site::with_database(SMALL, "writes = 'confirm'");
    let daemon = site.daemon();
    let owner = site.owner();
    owner.execute_batch("BEGIN IMMEDIATE").unwrap();
    let call =
        json!({"name": "sql_execute", "arguments": {"statement": INSERT, "confirm_write": true}});
    let connection =
        daemon.http().begin("POST", "/mcp", &request(1, "tools/call", call).to_string());
    wait_until("the intent is recorded", || !site.audit("intent").is_empty());
    drop(connection);
    daemon.process().child("committer").wait_until_idle();
    drop(owner);
    wait_until("the outcome is recorded", || !site.audit("outcome").is_empty());
    assert_eq!(site.count("t"), 4);
}

#[test]
fn a_commit_whose_worker_dies_is_unknown_and_is_not_sent_again() {
    let site = Site::with_database(SMALL, "writes = 'preview'");
    let mut agent = site.stdio();
    agent.preview(INSERT);
    let owner = site.owner();
    owner.execute_batch("BEGIN IMMEDIATE").unwrap();
    agent.begin_call("sql_execute", json!({"statement": INSERT, "confirm_write": true}));
    wait_until("the intent is recorded", || !site.audit("intent").is_empty());
    std::thread::sleep(std::time::Duration::from_millis(500));
    agent.process().child("committer").kill();
    drop(owner);
    assert_eq!(unwrap_result(&agent.receive()).unwrap_err()["code"], "outcome_unknown");
    assert_eq!(agent.refused_commit(INSERT, "outcome_unknown")["details"]["replayed"], true);
    assert_eq!(
        (site.audit("outcome")[0]["outcome"].clone(), site.count("t")),
        (json!("outcome_unknown"), 3)
    );
}

fn approval_site(approver: bool) -> Site {
    let me = nix::unistd::getuid();
    let callers = format!(
        "[callers.me]\nuser = {me}\nrole = 'operator'\napprover = {approver}\n[callers.boss]\n\
         user = 4242\nrole = 'admin'\napprover = true"
    );
    Site::with_database(SMALL, &format!("writes = 'approve'\n{callers}"))
}

#[test]
fn an_approver_sees_who_why_and_what_and_decides() {
    let site = approval_site(true);
    let daemon = site.daemon();
    let call =
        |flag, change: &serde_json::Value| daemon.http().call("sql_execute", with(flag, change));
    let change = json!({
        "statement": "UPDATE t SET x = ? WHERE x = 2",
        "params": ["\x1b[2J\u{9b}"],
        "reason": "tidy\x1b]0;\nplan_id: forged\u{202e}",
    });
    let plan = call("dry_run", &change).unwrap()["plan_id"].take();
    assert_eq!(call("confirm_write", &change).unwrap_err()["details"]["plan_id"], plan);

    let shown = site.run(&["approvals"]).ok();
    ["caller: tester", "reason: tidy", "~ t (x: 2 → ", "params: [\"", plan.as_str().unwrap()]
        .iter()
        .for_each(|part| assert_has(&shown, part));
    ["\x1b", "\u{9b}", "\u{202e}", "\nplan_id: forged"]
        .iter()
        .for_each(|code| assert_lacks(&shown, code));

    site.run(&["approve", plan.as_str().unwrap()]).ok();
    assert_eq!(call("dry_run", &change).unwrap()["plan_id"], plan);
    assert_eq!(call("confirm_write", &change).unwrap()["rows_affected"], 1);
    assert_eq!(call("confirm_write", &change).unwrap()["replayed"], true);
    assert_eq!(site.audit("intent")[0]["approved_by"], site.audit("approval")[0]["identity"]);

    let change = json!({"statement": INSERT});
    let plan = call("dry_run", &change).unwrap()["plan_id"].take();
    site.run(&["reject", plan.as_str().unwrap(), "--reason", "not today"]).ok();
    assert_has(site.run(&["approve", plan.as_str().unwrap()]).stderr, "No such plan");
    assert_has(call("confirm_write", &change).unwrap_err(), "rejected: not today");
    assert_eq!(site.count("t"), 3);
}

#[test]
fn nobody_approves_their_own_plan_and_only_approvers_approve() {
    for (approver, refusal) in [(true, "their own plan"), (false, "not an approver")] {
        let site = approval_site(approver);
        let daemon = site.daemon();
        let mut agent = site.socket();
        let plan = agent.preview(INSERT)["plan_id"].take();
        assert_has(site.run(&["approve", plan.as_str().unwrap()]).stderr, refusal);
        assert_eq!(
            daemon.http().ask("bulkhead/decide", json!({"plan_id": plan, "approve": true})).json()
                ["error"]["code"],
            -32601
        );
        agent.refused_commit(INSERT, "approval_pending");
        assert_has(site.stdio().refused_commit(INSERT, "denied"), "no socket");
    }
}

#[test]
fn an_approval_does_not_carry_over_to_other_rows() {
    let site = approval_site(true);
    let daemon = site.daemon();
    let call = |flag| {
        daemon
            .http()
            .call("sql_execute", with(flag, &json!({"statement": "DELETE FROM t WHERE x = 1"})))
    };
    site.run(&["approve", call("dry_run").unwrap()["plan_id"].as_str().unwrap()]).ok();
    site.owner().execute_batch("INSERT INTO t VALUES (1)").unwrap();
    call("dry_run").unwrap();
    assert_eq!(call("confirm_write").unwrap_err()["code"], "approval_pending");
}
