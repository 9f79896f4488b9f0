//! What agents must not do to the program that owns the database, or to each other's commits.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use rusqlite::Connection;
use serde_json::{Value, json};

use super::{MODES, ONE_LONG_STEP, site_in};
use crate::support::*;
use crate::{ENDLESS, SMALL};

const PATIENT: &str = "writes = 'confirm'\ntimeout_seconds = 100";
/// Reads `t`, and takes a good part of a second.
const SLOW: &str = "SELECT count(*) / (SELECT count(*) FROM t) FROM t, generate_series(1, 1000000)";

fn read(query: &str) -> (&'static str, Value) {
    ("run_sql", json!({ "query": query }))
}

fn insert(flag: &str, query: &str) -> (&'static str, Value) {
    ("sql_execute", with(flag, &json!({ "statement": format!("INSERT INTO t {query}") })))
}

fn begin(agent: &mut Session, (tool, arguments): (&str, Value)) -> u64 {
    agent.begin_call(tool, arguments)
}

/// A database with other tables and pages than the site's.
fn make_backup(site: &Site, mode: &str) -> Vec<u8> {
    let sql = format!(
        "PRAGMA journal_mode = {mode}; CREATE TABLE kept (a, b); CREATE INDEX by_a ON kept (a);
         INSERT INTO kept VALUES (1, zeroblob(50000)); CREATE TABLE t (x); INSERT INTO t VALUES (7)"
    );
    Connection::open(site.path("backup.db")).unwrap().execute_batch(&sql).unwrap();
    fs::read(site.path("backup.db")).unwrap()
}

fn assert_is_the_backup(site: &Site, backup: &[u8]) {
    assert_eq!(site.files("data"), ["app.db"]);
    assert_eq!(site.count("pragma_integrity_check WHERE integrity_check = 'ok'"), 1);
    assert!(fs::read(site.path("data/app.db")).unwrap() == backup);
}

#[test]
fn an_owner_that_closes_during_a_call_leaves_one_whole_file() {
    for (settings, call) in [
        ("", read(ENDLESS)),
        ("", read(ONE_LONG_STEP)),
        ("writes = 'preview'\npreview_seconds = 100", insert("dry_run", ENDLESS)),
    ] {
        let site = site_in("wal", SMALL, settings);
        let (backup, mut agent, owner) = (make_backup(&site, "wal"), site.stdio(), site.owner());
        owner.execute_batch("INSERT INTO t VALUES (4)").unwrap();
        begin(&mut agent, call);
        agent.process().child("app").wait_until_busy();
        owner.execute_batch("PRAGMA busy_timeout = 0; INSERT INTO t VALUES (5)").unwrap();
        drop(owner);
        assert_eq!(site.files("data"), ["app.db"]);

        fs::copy(site.path("data/app.db"), site.path("copy.db")).unwrap();
        let copy = Connection::open(site.path("copy.db")).unwrap();
        assert_eq!(copy.query_one("SELECT count(*) FROM t", [], |row| row.get(0)), Ok(5));
        fs::rename(site.path("backup.db"), site.path("data/app.db")).unwrap();
        assert_is_the_backup(&site, &backup);
    }
}

#[test]
fn an_owner_with_no_busy_timeout_writes_and_checkpoints_during_a_long_read() {
    for mode in MODES {
        let site = site_in(mode, SMALL, "");
        let (mut agent, owner) = (site.stdio(), site.owner());
        owner.execute_batch("PRAGMA busy_timeout = 0; INSERT INTO t VALUES (4)").unwrap();
        begin(&mut agent, read(ENDLESS));
        agent.process().child("app").wait_until_busy();
        owner.execute_batch("INSERT INTO t VALUES (5); VACUUM").unwrap();
        let is_busy = owner.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        assert_eq!(is_busy, Ok(false), "{mode}");
    }
}

#[test]
fn a_slow_query_ends_although_the_owner_never_pauses_that_long() {
    for (mode, stays_open) in [("delete", false), ("wal", false), ("wal", true)] {
        let site = site_in(mode, SMALL, "");
        let (mut agent, is_done) = (site.stdio(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _open = stays_open
                    .then(|| site.owner())
                    .inspect(|owner| owner.execute_batch("SELECT * FROM t").unwrap());
                for _ in (0..1000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    let write = "UPDATE t SET x = x + 1; PRAGMA wal_checkpoint(TRUNCATE)";
                    site.owner().execute_batch(write).unwrap();
                    std::thread::sleep(Duration::from_millis(40));
                }
            });
            let rows = agent.try_call("run_sql", read(SLOW).1);
            is_done.store(true, Ordering::Relaxed);
            assert_eq!(rows.unwrap()["rows"], json!([[1000000]]), "{mode}");
        });
    }
}

/// Too large to be copied, so that a read has to lock it in the end. Nearly all of it is a hole.
fn make_large(site: &Site) {
    fs::File::options()
        .write(true)
        .open(site.path("data/app.db"))
        .unwrap()
        .set_len(2 << 30)
        .unwrap();
}

#[test]
fn a_read_that_has_taken_a_lock_gives_way_whatever_its_statement_does() {
    for mode in MODES {
        let site = site_in(mode, SMALL, "timeout_seconds = 100");
        let owner = site.owner();
        make_large(&site);
        owner.execute_batch("PRAGMA busy_timeout = 3000; INSERT INTO t VALUES (4)").unwrap();
        let mut agent = site.stdio();
        // It turns to one long step once the owner has written six times.
        let query = format!(
            "SELECT iif((SELECT count(*) FROM t) < 10, ({ENDLESS}), ({ONE_LONG_STEP} LIMIT 1))"
        );
        begin(&mut agent, read(if mode == "wal" { ONE_LONG_STEP } else { &query }));
        for _ in 0..if mode == "wal" { 1 } else { 7 } {
            agent.process().child("app").wait_until_busy();
            if mode == "wal" {
                std::thread::sleep(Duration::from_millis(200));
            }
            owner.execute_batch("INSERT INTO t VALUES (0)").unwrap();
            let is_busy = owner.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            assert_eq!(is_busy, Ok(false), "{mode}");
        }
    }
}

#[test]
fn a_write_that_cannot_be_interrupted_keeps_to_its_limit() {
    for mode in MODES {
        for (flag, worker, setting) in
            [("dry_run", "app", "preview_seconds"), ("confirm", "committer", "commit_seconds")]
        {
            let site = site_in(mode, SMALL, &format!("{PATIENT}\npreview_seconds = 0.5"));
            let mut agent = site.stdio();
            begin(&mut agent, insert(flag, ONE_LONG_STEP));
            agent.process().child(worker).wait_until_busy();
            assert_has(unwrap_result(&agent.receive()).unwrap_err(), setting);
            site.owner()
                .execute_batch("PRAGMA busy_timeout = 3000; INSERT INTO t VALUES (4)")
                .unwrap();
            agent.commit("INSERT INTO t VALUES (5)");
            assert_eq!(site.count("t"), 5);
            wait_until("no sidecar is left", || site.files("data") == ["app.db"]);
        }
    }
}

#[test]
fn a_reader_that_hangs_up_ends_no_commit_and_no_other_read() {
    let site = site_in("wal", SMALL, &format!("{PATIENT}\ncommit_seconds = 100"));
    let daemon = site.daemon();
    let (reader, owner) = (daemon.process().child("app"), site.owner());
    owner.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (mut writer, mut rude, mut bystander) = (site.socket(), site.socket(), site.socket());
    begin(&mut rude, read(ONE_LONG_STEP));
    reader.wait_until_busy();
    begin(&mut writer, insert("confirm", "VALUES (4)"));
    drop(rude);
    wait_until("the reader is replaced", || {
        assert_eq!(bystander.rows("SELECT count(*) FROM t"), json!([[3]]));
        !reader.is_alive()
    });
    drop(owner);
    assert_eq!(unwrap_result(&writer.receive()).unwrap()["rows_affected"], 1);
}

#[test]
fn commits_that_wait_behind_one_that_cannot_be_interrupted_are_made_once() {
    let site = site_in("delete", SMALL, &format!("{PATIENT}\ncommit_seconds = 1"));
    let mut agent = site.stdio();
    let stuck = begin(&mut agent, insert("confirm", ONE_LONG_STEP));
    agent.process().child("committer").wait_until_busy();
    (0..5).for_each(|n| _ = begin(&mut agent, insert("confirm", &format!("VALUES ({n})"))));
    for answer in (0..6).map(|_| agent.receive()) {
        let code = unwrap_result(&answer).err().map(|error| error["code"].clone());
        assert_eq!(code, (answer["id"] == stuck).then(|| json!("timeout")), "{answer}");
    }
    assert_eq!(site.count("t"), 8);
}

#[test]
fn the_owner_and_a_quiet_caller_get_their_turns_among_slow_writes() {
    for (mode, flag) in
        [("wal", "dry_run"), ("delete", "dry_run"), ("wal", "confirm"), ("delete", "confirm")]
    {
        let others = caller_with_token("quiet", "quiet", "operator");
        let site = site_in(mode, SMALL, &format!("{PATIENT}\npreview_seconds = 0.5\n{others}"));
        let daemon = site.daemon();
        let mut loud = site.socket();
        (0..60).for_each(|_| _ = begin(&mut loud, insert(flag, ENDLESS)));
        for _ in 0..2 {
            std::thread::sleep(Duration::from_millis(300));
            site.owner()
                .execute_batch("PRAGMA busy_timeout = 3000; INSERT INTO t VALUES (0)")
                .unwrap();
        }
        let (tool, arguments) = insert("confirm", "VALUES (0)");
        daemon.http().with_token("quiet").call(tool, arguments).unwrap();
        let ended = site.audit("outcome").len();
        assert!(ended < 30, "the quiet caller came after {ended}");
    }
}

#[test]
fn a_file_that_is_replaced_during_a_commit_stays_whole_and_the_commit_fails() {
    for mode in MODES {
        for (by_rename, owner_was_open) in [(true, false), (true, true), (false, false)] {
            let site = site_in(mode, SMALL, &format!("{PATIENT}\ncommit_seconds = 100"));
            let (backup, mut agent) = (make_backup(&site, mode), site.stdio());
            let owner = owner_was_open.then(|| site.owner());
            owner.iter().for_each(|owner| owner.execute_batch("INSERT INTO t VALUES (4)").unwrap());
            let statements = [
                "INSERT INTO t VALUES (5)".to_owned(),
                format!("INSERT INTO t {}", SLOW.replace("1000000", "20000000")),
            ];
            agent.begin_call("sql_execute", json!({ "statement": statements, "confirm": true }));
            // Stopped, it cannot finish before the file is replaced.
            let committer = agent.process().child("committer");
            committer.wait_until_busy();
            committer.signal(Signal::SIGSTOP);
            drop(owner);
            match by_rename {
                true => fs::rename(site.path("backup.db"), site.path("data/app.db")).unwrap(),
                false => fs::write(site.path("data/app.db"), &backup).unwrap(),
            }
            committer.signal(Signal::SIGCONT);
            let error = unwrap_result(&agent.receive()).unwrap_err();
            assert_eq!(error["code"], "conflict", "{mode} {error}");
            assert_has(error, "replaced");
            assert_is_the_backup(&site, &backup);
        }
    }
}

#[test]
fn an_owner_that_closes_during_a_slow_commit_soon_has_its_commits_in_the_file() {
    let site = site_in("wal", SMALL, &format!("{PATIENT}\ncommit_seconds = 100"));
    let (mut agent, owner) = (site.stdio(), site.owner());
    owner.execute_batch("INSERT INTO t VALUES ('the last')").unwrap();
    begin(&mut agent, insert("confirm", ENDLESS));
    agent.process().child("committer").wait_until_busy();
    drop(owner);
    wait_until("the file has it", || {
        String::from_utf8_lossy(&fs::read(site.path("data/app.db")).unwrap()).contains("the last")
    });
    assert!(site.audit("outcome").is_empty());
}

#[test]
fn what_a_killed_committer_leaves_is_cleared_by_the_next() {
    for mode in MODES {
        let site = site_in(mode, SMALL, &format!("{PATIENT}\ncommit_seconds = 100"));
        let mut agent = site.stdio();
        // More than SQLite's cache holds, so that it reaches the files.
        let large = "INSERT INTO t SELECT zeroblob(1000000) FROM generate_series(1, 80)";
        let statements = [large.to_owned(), format!("INSERT INTO t {ENDLESS}")];
        agent.begin_call("sql_execute", json!({ "statement": statements, "confirm": true }));
        let size =
            |name: &String| site.path("data").join(name).metadata().map_or(0, |file| file.len());
        wait_until("it has", || site.files("data").iter().map(size).sum::<u64>() > 5_000_000);
        agent.process().child("committer").kill();
        assert_eq!(unwrap_result(&agent.receive()).unwrap_err()["code"], "outcome_unknown");
        wait_until("no sidecar is left", || site.files("data") == ["app.db"]);
        assert_eq!(agent.rows("SELECT count(*) FROM t"), json!([[3]]));
    }
}

#[test]
fn raw_pages_are_for_no_agent() {
    let site = Site::with_database(SMALL, "writes = 'confirm'\ndangerous = true");
    let mut agent = site.stdio();
    agent.refused_sql("SELECT data FROM SQLite_dbpage", "denied");
    agent.refused_sql("SELECT count(*) FROM sqlite_dbpage('main')", "denied");
    agent.refused_commit("INSERT INTO t SELECT data FROM sqlite_dbpage", "denied");
    agent.refused_commit("CREATE VIRTUAL TABLE pages USING sqlite_dbpage", "denied");
    agent.commit("CREATE VIEW pages AS SELECT data FROM sqlite_dbpage");
    assert!(agent.try_call("run_sql", json!({ "query": "SELECT * FROM pages" })).is_err());
}
