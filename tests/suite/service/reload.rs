//! SIGHUP, and what systemd is told.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use serde_json::json;

use super::count_rows;
use crate::SMALL;
use crate::support::*;

#[test]
fn a_hundred_reloads_and_rotations_under_load_lose_no_call_and_no_record() {
    let site =
        Site::with_database(&format!("PRAGMA journal_mode = WAL; {SMALL}"), "writes = 'confirm'");
    let daemon = site.daemon();
    let worker = daemon.process().child("app").0;
    let (is_done, http) = (AtomicBool::new(false), daemon.http());
    let until_done =
        || std::iter::from_fn(|| (!is_done.load(Ordering::Relaxed)).then_some(())).take(100_000);
    let writes = std::thread::scope(|scope| {
        scope.spawn(|| {
            until_done().for_each(|()| drop(http.call("run_sql", count_rows()).unwrap()))
        });
        let writer = scope.spawn(|| {
            let mut session = site.socket();
            until_done().map(|()| session.commit("INSERT INTO t VALUES (0)")).count()
        });
        for round in (1..=100).rev() {
            fs::rename(site.path(AUDIT_LOG), site.path(&format!("{AUDIT_LOG}.{round}"))).unwrap();
            assert_has(daemon.reload(), "reloaded; serving");
        }
        is_done.store(true, Ordering::Relaxed);
        writer.join().unwrap()
    });
    assert_eq!(daemon.process().child("app").0, worker);
    daemon.stop();
    site.verify().ok();
    let logs = site
        .files("state/bulkhead")
        .into_iter()
        .map(|name| site.read(&format!("state/bulkhead/{name}")));
    assert_eq!(String::from_iter(logs).matches(r#""event":"outcome""#).count(), writes);
    assert_eq!(site.count("t WHERE x = 0"), writes as i64);
    assert!(writes > 0);
}

#[test]
fn a_reload_revokes_callers_announces_tools_and_survives_a_bad_file() {
    let site = Site::with_database(SMALL, "");
    site.write("conf.d/guest.toml", caller_with_token("guest", "g", "read_only"));
    let daemon = site.daemon();
    let (guest, mut session) = (daemon.http().with_token("g"), site.socket());
    guest.call("run_sql", count_rows()).unwrap();

    site.write("conf.d/guest.toml", "[limits]\nmax_bdy_bytes = 1");
    assert_has(daemon.reload(), "guest.toml");
    guest.call("run_sql", count_rows()).unwrap();

    site.write("conf.d/guest.toml", "[sources.more]\nkind = 'sqlite'\npath = '../data/app.db'");
    daemon.reload();
    assert_eq!(guest.ask("tools/list", json!({})).status, 401);
    wait_until("the client hears of the change", || {
        session.call("more_run_sql", count_rows());
        !session.notices.is_empty()
    });
    assert_eq!(session.notices[0]["method"], "notifications/tools/list_changed");
}

#[test]
fn a_reload_replaces_only_the_workers_whose_files_have_changed() {
    let site = Site::new();
    site.add_source("guide", "docs", "pages = 'guide'");
    site.add_source("api", "rest", "base_url = 'http://127.0.0.1:1'\nopenapi = 'api.yaml'");
    site.write("api.yaml", "openapi: 3.0.0\npaths: {/a: {$ref: 'path.yaml'}}");
    let edit = |word| {
        site.write("guide/deep/page.md", word);
        site.write("path.yaml", format!("get: {{operationId: {word}}}"));
    };
    edit("before");
    let daemon = site.daemon();
    let workers = daemon.process().children();
    daemon.reload();
    assert_eq!(daemon.process().children(), workers);

    edit("after");
    daemon.reload();
    let mut agent = site.socket();
    assert_eq!(agent.call("guide_get_page", json!({ "path": "deep/page" }))["markdown"], "after");
    assert!(agent.tool_names().contains(&"api_after".to_owned()));
}

#[test]
fn a_subscriber_hears_that_the_tools_have_changed() {
    let site = Site::with_database(SMALL, "");
    let daemon = site.daemon();
    let mut agent = Session::connect(&site.path("mcp.sock"));
    let wanted = json!({ "notifications": { "toolsListChanged": true } });
    agent.begin("subscriptions/listen", crate::mcp::self_contained(wanted));
    assert_has(agent.receive_line().unwrap(), "acknowledged");
    site.add_source("more", "sqlite", "path = 'data/app.db'");
    daemon.reload();
    assert_has(agent.receive_line().unwrap(), "notifications/tools/list_changed");
}

#[test]
fn the_watchdog_is_fed_only_while_the_front_answers() {
    let site = Site::with_database(SMALL, "[listen]\nsocket = 'mcp.sock'");
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut serve = site.serve_command();
    let daemon = Daemon::start(
        serve.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", "40000"),
    );
    let next = || {
        let mut notice = [0; 512];
        let length = systemd.recv(&mut notice).ok()?;
        Some(String::from_utf8_lossy(&notice[..length]).into_owned())
    };
    let wait_for =
        |part: &str| std::iter::from_fn(next).find(|notice| notice.contains(part)).expect(part);
    assert_has(wait_for("READY=1"), "with 1 source");
    wait_for("WATCHDOG=1");
    daemon.process().signal(Signal::SIGHUP);
    wait_for("RELOADING=1");
    wait_for("READY=1");

    let front = daemon.process().child("front");
    front.signal(Signal::SIGSTOP);
    systemd.set_read_timeout(Some(std::time::Duration::from_millis(300))).unwrap();
    assert!(std::iter::from_fn(next).take(200).count() < 200, "the feeding never stopped");
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    front.signal(Signal::SIGCONT);
    wait_for("WATCHDOG=1");
    daemon.process().signal(Signal::SIGTERM);
    wait_for("STOPPING=1");
}

#[test]
fn one_request_id_joins_the_error_the_log_and_the_audit_record() {
    let site =
        Site::with_database(SMALL, "writes = 'confirm'\n[log]\nformat = 'json'\nfile = 'log'");
    let mut session = site.stdio();
    let error = session.refusal("sql_execute", json!({ "statement": "DELETE FROM t" }), "denied");
    session.finish();
    let id = &error["details"]["request_id"];
    assert!(id.is_string(), "{error}");
    let log = site.read("log");
    let mut lines =
        log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert_eq!(lines.find(|line| line["request_id"] == *id).unwrap()["tool"], "sql_execute");
    assert_eq!(site.audit("denial")[0]["request_id"], *id);
}
