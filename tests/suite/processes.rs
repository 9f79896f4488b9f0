use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;
use crate::{ENDLESS, SMALL};

const SECOND_SOURCE: &str = "[sources.other]\nkind = 'sqlite'\npath = 'data/app.db'";
/// Takes a moment, and then ends.
const SLOW: &str = "SELECT count(*) FROM generate_series(1, 3000000)";

#[test]
fn every_process_is_confined() {
    let site = Site::with_database(SMALL, "");
    let daemon = site.daemon();
    assert_eq!(daemon.process().family().len(), 3);
    for process in daemon.process().family() {
        assert_eq!(process.field("status", "CapPrm"), "0000000000000000");
        assert_eq!(process.field("status", "NoNewPrivs"), "1");
    }
    let status = site.run(&["status", "--json"]).json();
    for reported in [&status["front"], &status["sources"][0]["process"]] {
        assert!(reported["landlock_abi"].as_u64() >= Some(1));
        assert_eq!(reported["seccomp"], true);
        assert_eq!(
            Process(reported["pid"].as_u64().unwrap() as u32).field("status", "Seccomp"),
            "2"
        );
    }
}

#[test]
fn a_killed_or_hung_worker_fails_only_its_own_calls_and_comes_back() {
    let site = Site::with_database(SMALL, SECOND_SOURCE);
    let mut agent = site.stdio();
    let other = agent.process().child("other");
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let worker = agent.process().child("app");
        let spared = agent.begin_call("other_run_sql", json!({"query": ENDLESS}));
        let lost = agent.begin_call("run_sql", json!({"query": ENDLESS}));
        worker.wait_until_busy();
        worker.signal(signal);
        let answer = agent.receive();
        assert_eq!(answer["id"], lost);
        assert_eq!(unwrap_result(&answer).unwrap_err()["code"], "unavailable");
        assert_eq!(agent.rows("SELECT 1"), json!([[1]]));
        assert!(!worker.is_alive() && other.is_alive());
        agent.cancel(spared);
    }
}

#[test]
fn a_worker_that_cannot_be_interrupted_is_killed_at_the_deadline() {
    let site = Site::with_database(SMALL, "timeout_seconds = 0.5");
    let mut agent = site.stdio();
    let worker = agent.process().child("app");
    let one_long_step =
        "SELECT instr(printf('%.20000000c', 'a'), printf('%.10000000c', 'a') || 'b')";
    assert_has(agent.refused_sql(one_long_step, "timeout"), "restarted");
    assert_eq!(agent.rows("SELECT 1"), json!([[1]]));
    assert!(!worker.is_alive());
}

#[test]
fn a_worker_that_keeps_dying_is_restarted_ever_more_slowly() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    for _ in 0..40 {
        agent.process().child("app").kill();
        if agent.log().contains("restarting in 80ms") {
            break;
        }
    }
    ["in 10ms", "in 20ms", "in 40ms", "in 80ms"]
        .iter()
        .for_each(|pause| assert_has(agent.log(), pause));
    assert!(agent.tool_names().contains(&"run_sql".to_owned()));
}

#[test]
fn a_killed_front_is_replaced() {
    let site = Site::with_database(SMALL, "");
    let daemon = site.daemon();
    daemon.process().child("front").kill();
    assert_eq!(
        daemon.http().call("run_sql", json!({"query": "SELECT 1"})).unwrap()["rows"],
        json!([[1]])
    );
}

#[test]
fn nothing_outlives_the_supervisor() {
    let site = Site::with_database(SMALL, SECOND_SOURCE);
    let daemon = site.daemon();
    let family = daemon.process().family();
    // Stopped, they cannot leave by themselves.
    daemon.process().signal(Signal::SIGSTOP);
    family[1..].iter().for_each(|child| child.signal(Signal::SIGSTOP));
    daemon.process().kill();
    wait_until("all have gone", || family.iter().all(|process| !process.is_alive()));
}

#[test]
fn requests_read_before_the_end_of_input_are_answered() {
    // Longer than rmcp by itself would wait.
    let site = Site::with_database(SMALL, "timeout_seconds = 6");
    let mut agent = site.stdio();
    let family = agent.process().family();
    for query in [ENDLESS, SLOW, "SELECT 1"] {
        agent.begin_call("run_sql", json!({"query": query}));
    }
    agent.close_input();
    assert_eq!(std::iter::from_fn(|| agent.try_receive()).count(), 3);
    assert_eq!(agent.server.as_mut().unwrap().exit_status(), Some(0));
    assert!(family.iter().all(|process| !process.is_alive()));
}

#[test]
fn sigterm_lets_calls_in_flight_finish() {
    let site = Site::with_database(SMALL, "timeout_seconds = 1");
    let daemon = site.daemon();
    let mut agent = site.socket();
    agent.begin_call("run_sql", json!({"query": ENDLESS}));
    daemon.process().child("app").wait_until_busy();
    daemon.stop();
    assert_has(agent.receive(), "after 1 s");
    assert!(!site.path("mcp.sock").exists());
}

#[test]
fn cancelling_or_hanging_up_stops_the_work() {
    let site = Site::with_database(SMALL, "timeout_seconds = 600");
    let daemon = site.daemon();
    let worker = daemon.process().child("app");

    let mut agent = site.socket();
    let id = agent.begin_call("run_sql", json!({"query": ENDLESS}));
    worker.wait_until_busy();
    agent.cancel(id);
    worker.wait_until_idle();
    assert_eq!(agent.rows("SELECT 1"), json!([[1]]));

    agent.begin_call("run_sql", json!({"query": ENDLESS}));
    worker.wait_until_busy();
    drop(agent);
    worker.wait_until_idle();

    let call =
        request(1, "tools/call", json!({"name": "run_sql", "arguments": {"query": ENDLESS}}));
    let connection = daemon.http().begin("POST", "/mcp", &call.to_string());
    worker.wait_until_busy();
    drop(connection);
    worker.wait_until_idle();
    assert!(worker.is_alive());
}

#[test]
fn slow_queries_do_not_hold_up_other_callers() {
    let site = Site::with_database(SMALL, "timeout_seconds = 600");
    let daemon = site.daemon();
    let mut hog = site.socket();
    (0..5).for_each(|_| _ = hog.begin_call("run_sql", json!({"query": ENDLESS})));
    daemon.process().child("app").wait_until_busy();
    assert_eq!(site.socket().rows("SELECT count(*) FROM t"), json!([[3]]));
}

#[test]
fn a_flood_of_calls_gets_its_own_answers_on_bounded_threads() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    let query = "SELECT ?, count(*) FROM generate_series(1, 50000)";
    for n in 2..102 {
        assert_eq!(agent.begin_call("run_sql", json!({"query": query, "params": [n]})), n);
    }
    for _ in 0..100 {
        let answer = agent.receive();
        assert_eq!(unwrap_result(&answer).unwrap()["rows"][0][0], answer["id"]);
    }
    let family = agent.process().family();
    let threads: u32 = family
        .iter()
        .map(|process| process.field("status", "Threads").parse::<u32>().unwrap())
        .sum();
    assert!(family.len() == 3 && threads < 60, "{threads} threads");
}

#[test]
fn a_full_queue_answers_busy() {
    let site = Site::with_database(SMALL, "timeout_seconds = 600");
    let mut agent = site.stdio();
    let owner = site.owner();
    owner.execute_batch("BEGIN EXCLUSIVE").unwrap();
    (0..600).for_each(|_| _ = agent.begin_call("run_sql", json!({"query": "SELECT * FROM t"})));
    assert_has(unwrap_result(&agent.receive()).unwrap_err(), "too many calls");
    drop(owner);
    let codes =
        (1..600).map(|_| unwrap_result(&agent.receive()).err().map(|error| error["code"].clone()));
    assert!(codes.flatten().all(|code| code == "busy"));
    assert_eq!(agent.rows("SELECT 1"), json!([[1]]));
}
