use serde_json::json;

use crate::support::*;
use crate::{ENDLESS, SMALL};

fn bridge(site: &Site) -> Session {
    Session::spawn(&mut site.command(&["connect"])).initialized()
}

#[test]
fn a_client_goes_on_across_a_restart() {
    let site = Site::with_database(SMALL, "");
    let daemon = site.daemon();
    let mut agent = bridge(&site);
    assert_eq!(agent.rows("SELECT 1"), json!([[1]]));
    daemon.stop();
    let daemon = site.daemon();
    assert_eq!(agent.rows("SELECT 2"), json!([[2]]));

    daemon.process().child("front").kill();
    daemon.stop();
    agent.begin_call("run_sql", json!({"query": "SELECT 3"}));
    let _daemon = site.daemon();
    agent.close_input();
    assert_eq!(unwrap_result(&agent.receive()).unwrap()["rows"], json!([[3]]));
    assert_eq!(agent.server.as_mut().unwrap().exit_status(), Some(0));
}

#[test]
fn a_lost_call_is_sent_again_only_if_it_is_known_to_read() {
    let site = Site::with_database(SMALL, "timeout_seconds = 2");
    let daemon = site.daemon();
    let mut agent = bridge(&site);
    for code in ["outcome_unknown", "timeout"] {
        let worker = daemon.process().child("app");
        agent.begin_call("run_sql", json!({"query": ENDLESS}));
        worker.wait_until_busy();
        daemon.process().child("front").kill();
        assert_eq!(unwrap_result(&agent.receive()).unwrap_err()["code"], code);
        agent.tools();
    }
}

#[test]
fn with_no_daemon_it_says_what_to_do() {
    let output = Site::new().run(&["connect"]);
    assert_eq!((output.status, output.stdout.as_str()), (1, ""));
    assert_has(output.stderr, "start Bulkhead");
}
