use std::io::Write;

use serde_json::json;

use crate::SMALL;
use crate::support::*;

fn site_with_writes(count: usize) -> Site {
    let site = Site::with_database(SMALL, "writes = 'confirm'");
    write(&site, count);
    site
}

fn write(site: &Site, count: usize) {
    let mut agent = site.stdio();
    (0..count).for_each(|n| _ = agent.commit(format!("INSERT INTO t VALUES ({n})")));
    agent.finish();
}

#[test]
fn each_step_is_recorded_with_who_what_and_why() {
    let site = Site::with_database(SMALL, "writes = 'preview'");
    let mut agent = site.stdio();
    let change = json!({
        "statement": "INSERT INTO t VALUES (:password)",
        "params": {"password": "executed"},
        "reason": "because",
    });
    agent.call("sql_execute", with("dry_run", &change));
    agent.call("sql_execute", with("confirm", &change));
    let denied = agent.refused_sql("DELETE FROM t", "denied");
    let log = agent.finish();

    let (intent, outcome) = (&site.audit("intent")[0], &site.audit("outcome")[0]);
    assert_eq!(
        json!([intent["v"], intent["caller"], intent["source"], intent["tool"], intent["reason"]]),
        json!([1, "stdio", "app", "sql_execute", "because"])
    );
    assert_eq!(intent["plan_id"], site.audit("preview")[0]["plan_id"]);
    assert_eq!(
        json!([outcome["intent"], outcome["outcome"], outcome["rows_affected"]]),
        json!([intent["seq"], "ok", 1])
    );
    assert!(outcome["duration_ms"].as_f64() > Some(0.0));
    assert_eq!(site.audit("denial")[0]["request_id"], denied["details"]["request_id"]);
    assert_eq!(intent["arguments"]["params"], change["params"]);
    assert_has(log, site.audit("denial")[0]["hash"].as_str().unwrap());

    let shown = |filter: &[&str]| {
        site.run(&[&["audit", "show", "--json"], filter].concat()).ok().lines().count()
    };
    assert_eq!(
        [shown(&[]), shown(&["--tool", "run_sql"]), shown(&["--caller", "other"])],
        [4, 1, 0]
    );
    assert_eq!([shown(&["--since", "1h"]), shown(&["--until", "2020-01-01"])], [4, 0]);
}

#[test]
fn verify_names_the_first_changed_missing_or_reordered_record() {
    let site = site_with_writes(6);
    let original = Vec::from_iter(site.read(AUDIT_LOG).split_inclusive('\n').map(String::from));
    assert_has(site.verify().ok(), "whole from record 1 to 12");
    let mut random = fastrand::Rng::with_seed(8);
    for round in 0..60 {
        let (mut lines, at) = (original.clone(), random.usize(..11));
        let expected = match round % 4 {
            0 => {
                let place = random.usize(..lines[at].len() - 1);
                lines[at].replace_range(place..=place, "#");
                "was changed".to_owned()
            }
            1 => {
                lines.remove(at);
                format!("record {} is missing", at + 1)
            }
            2 => {
                lines.swap(at, at + 1);
                format!("record {} is out of order", at + 1)
            }
            _ => {
                lines.insert(at + 1, "junk~\n".to_owned());
                format!("text before record {}", at + 2)
            }
        };
        site.write(AUDIT_LOG, lines.concat());
        let output = site.verify();
        assert_eq!(output.status, 1);
        assert_has(&output.stderr, &expected);
        assert_has(
            &output.stderr,
            &format!("audit.jsonl:{}:", at + if round % 4 == 3 { 3 } else { 1 }),
        );
    }

    site.write(AUDIT_LOG, original[..10].concat());
    let head = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["hash"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    site.run(&["audit", "verify", "--head", &head(&original[9])]).ok();
    assert_has(site.run(&["audit", "verify", "--head", &head(&original[11])]).stderr, "cut short");
}

#[test]
fn the_chain_goes_on_across_restarts_rotation_and_a_torn_write() {
    let site = site_with_writes(1);
    let mut compressed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    compressed.write_all(site.read(AUDIT_LOG).as_bytes()).unwrap();
    site.write(&format!("{AUDIT_LOG}.2.gz"), compressed.finish().unwrap());
    site.write(AUDIT_LOG, "");
    write(&site, 1);
    std::fs::rename(site.path(AUDIT_LOG), site.path(&format!("{AUDIT_LOG}.1"))).unwrap();
    write(&site, 1);

    // All of the last outcome but its newline.
    site.write(AUDIT_LOG, site.read(AUDIT_LOG).trim_end());
    assert_has(site.verify().ok(), "not written whole");
    write(&site, 1);
    assert_eq!(site.audit("outcome")[0]["outcome"], "outcome_unknown");
    assert_eq!(site.verify().ok().matches("whole from record 1 ").count(), 1);

    std::fs::remove_file(site.path(&format!("{AUDIT_LOG}.1"))).unwrap();
    assert_has(site.verify().stderr, "record 3 is missing");
}

#[test]
fn two_instances_keep_a_chain_each() {
    let site = Site::with_database(SMALL, "writes = 'confirm'\n[audit]\npath = 'logs/audit.jsonl'");
    let mut agents = [site.stdio(), site.stdio()];
    (0..6).for_each(|n| _ = agents[n % 2].commit("INSERT INTO t VALUES (0)"));
    assert_eq!(site.verify().ok().matches("whole from record 1 to 6").count(), 2);
}

#[test]
fn a_flood_of_denials_is_counted_and_not_stored() {
    let site = Site::with_database(SMALL, "writes = 'confirm'");
    let mut agent = site.stdio();
    let padding = " ".repeat(5000);
    for _ in 0..300 {
        agent.refused_sql(&format!("DELETE FROM t{padding}"), "denied");
        agent.refused_commit("DROP TABLE t", "denied");
    }
    agent.finish();
    let denials = site.audit("denial");
    let counted: u64 = denials
        .iter()
        .map(|record| {
            record["suppressed"].as_u64().unwrap_or(0) + u64::from(record["tool"].is_string())
        })
        .sum();
    assert_eq!(counted, 600);
    assert!(
        denials.len() < 110
            && site.audit("intent").len() < 60
            && site.read(AUDIT_LOG).len() < 250_000
    );
}

#[test]
fn with_no_audit_log_writes_are_refused_and_reads_work() {
    let site =
        Site::with_database(SMALL, "writes = 'confirm'\n[audit]\npath = 'data/app.db/audit.jsonl'");
    let mut agent = site.stdio();
    assert_has(
        agent.refused_commit("INSERT INTO t VALUES (4)", "unavailable"),
        "audit log cannot be written",
    );
    assert_eq!(agent.rows("SELECT count(*) FROM t"), json!([[3]]));
}

#[test]
fn a_denial_masks_secrets_in_an_object_that_was_sent_as_text() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    let arguments = json!({ "sql": "DELETE FROM t", "params": r#"{"password":"marked"}"# });
    agent.refusal("sql_execute", arguments, "denied");
    agent.finish();
    let masked = json!({ "sql": "DELETE FROM t", "params": "[redacted]" });
    assert_eq!(site.audit("denial")[0]["arguments"], masked);
}

#[test]
fn an_intent_holds_all_that_was_executed_and_the_chain_goes_on_after_a_long_one() {
    let site = Site::with_database(SMALL, "writes = 'confirm'");
    let statement = format!("/*{}*/ INSERT INTO t VALUES ('at the end')", "x".repeat(900_000));
    let mut agent = site.stdio();
    agent.commit(statement.clone());
    assert_has(agent.call("observability_audit", json!({})), "arguments_bytes");
    agent.finish();
    assert!(site.audit("intent")[0]["arguments"]["statement"] == statement);

    // As a crash leaves it.
    site.write(AUDIT_LOG, site.read(AUDIT_LOG).split_inclusive('\n').next().unwrap());
    write(&site, 1);
    assert_eq!(site.audit("outcome")[0]["outcome"], "outcome_unknown");
    assert_has(site.verify().ok(), "whole from record 1 to 4");
}

/// Makes `fdatasync` fail for this thread and all that it starts.
fn break_syncs() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let filter = SeccompFilter::new(
        [(libc::SYS_fdatasync, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EIO as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn a_decision_that_cannot_be_synced_is_voided_and_its_plan_still_waits() {
    let site = Site::with_database(SMALL, &format!("writes = 'approve'\n{}", me_as_approver()));
    let start = || {
        break_syncs();
        site.daemon()
    };
    let daemon = std::thread::scope(|scope| scope.spawn(start).join().unwrap());
    let write = json!({ "statement": "INSERT INTO t VALUES (4)" });
    let plan =
        daemon.http().call("sql_execute", with("dry_run", &write)).unwrap()["plan_id"].take();
    for (command, event, count) in [("approve", "approval", 0), ("reject", "rejection", 1)] {
        assert_has(
            site.run(&[command, plan.as_str().unwrap()]).stderr,
            "audit log cannot be written",
        );
        let void = &site.audit("void")[count];
        assert_eq!([&void["voids"], &void["plan_id"]], [&site.audit(event)[0]["seq"], &plan]);
        let commit = daemon.http().call("sql_execute", with("confirm", &write));
        assert_eq!(commit.unwrap_err()["code"], "approval_pending");
    }
    site.verify().ok();
}
