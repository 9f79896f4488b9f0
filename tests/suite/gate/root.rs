use std::process::Command;

use serde_json::json;

use crate::SMALL;
use crate::support::*;

#[test]
#[ignore = "needs root: make test-root"]
fn with_the_audit_disk_full_writes_are_refused_and_reads_work() {
    let site = Site::with_database(SMALL, "writes = 'confirm'\n[audit]\npath = 'disk/audit.jsonl'");
    std::fs::create_dir(site.path("disk")).unwrap();
    let script = "mount -t tmpfs -o size=64k none disk; head -c 49152 /dev/zero >disk/ballast; \
        exec \"$0\" serve --config bulkhead.toml";
    let mut command = Command::new("unshare");
    let mut agent = Session::spawn(
        command
            .args(["-m", "sh", "-ec", script])
            .arg(executable("bulkhead"))
            .current_dir(site.path("")),
    )
    .initialized();
    let disk = format!("/proc/{}/cwd/disk", agent.process().0);

    let insert = json!({"statement": "INSERT INTO t VALUES (0)", "confirm": true});
    let results = Vec::from_iter((0..40).map(|_| agent.try_call("sql_execute", insert.clone())));
    let applied = results.iter().take_while(|result| result.is_ok()).count();
    assert!((1..40).contains(&applied));
    results[applied..]
        .iter()
        .for_each(|result| assert_has(result.as_ref().unwrap_err(), "No space left"));
    assert_eq!(agent.rows("SELECT count(*) - 3 FROM t"), json!([[applied]]));

    std::fs::remove_file(format!("{disk}/ballast")).unwrap();
    agent.call("sql_execute", insert);
    let verdict = site.run(&["audit", "verify", &format!("{disk}/audit.jsonl")]).ok();
    assert_has(verdict, &format!("from record 1 to {}.", 2 * (applied + 1)));
}

#[test]
#[ignore = "needs root: make test-root"]
fn a_database_that_cannot_be_written_says_which_permission_it_needs() {
    let site = Site::with_database(SMALL, "writes = 'confirm'");
    for path in ["data", "data/app.db"] {
        std::os::unix::fs::chown(site.path(path), Some(4242), None).unwrap();
        assert_has(
            site.stdio().refused_commit("INSERT INTO t VALUES (0)", "unavailable"),
            "Let uid 0 write",
        );
    }
}
