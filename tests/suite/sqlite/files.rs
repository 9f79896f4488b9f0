//! Reading a database that another program owns.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rusqlite::Connection;
use serde_json::json;

use super::{MODES, site_in};
use crate::support::*;
use crate::{ENDLESS, SMALL};

const COUNT: &str = "SELECT count(*) FROM t";

#[test]
fn reading_changes_no_byte_and_leaves_no_file() {
    for mode in MODES {
        let site = site_in(mode, SMALL, "");
        let before = fs::read(site.path("data/app.db")).unwrap();
        let mut agent = site.stdio();
        assert_eq!(agent.rows(COUNT), json!([[3]]));
        assert_eq!(site.files("data"), ["app.db"]);
        assert_eq!(fs::read(site.path("data/app.db")).unwrap(), before);
    }
}

#[test]
fn reads_are_fresh_while_the_owner_opens_writes_and_closes() {
    for mode in MODES {
        let site = site_in(mode, SMALL, "");
        let mut agent = site.stdio();
        assert_eq!(agent.rows("PRAGMA journal_mode"), json!([[mode]]));
        let mut random = fastrand::Rng::with_seed(6);
        let (mut owner, mut rows) = (None, 3);
        for _ in 0..300 {
            match random.u8(..8) {
                0 | 1 => {
                    owner = None;
                    assert_eq!(site.files("data"), ["app.db"], "the owner could not clean up");
                }
                2 => std::thread::sleep(Duration::from_millis(random.u64(..70))),
                step => {
                    let connection = owner.get_or_insert_with(|| site.owner());
                    connection
                        .execute_batch(
                            "PRAGMA busy_timeout = 0; PRAGMA synchronous = 0; \
                        INSERT INTO t VALUES (0)",
                        )
                        .unwrap();
                    rows += 1;
                    if step == 3 {
                        connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
                    }
                }
            }
            assert_eq!(agent.rows(COUNT), json!([[rows]]), "{mode}");
        }
    }
}

#[test]
fn readers_that_overlap_see_whole_transactions_and_let_the_owner_write() {
    let accounts = "CREATE TABLE t (x, filler); WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL \
        SELECT i + 1 FROM n LIMIT 400)
        INSERT INTO t SELECT 0, zeroblob(1000) FROM n;";
    for mode in MODES {
        let site = site_in(mode, accounts, "");
        let _daemon = site.daemon();
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let mut agent = site.socket();
                    for _ in (0..50_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                        let sums = agent.rows("SELECT min(x) = max(x), count(*) FROM t");
                        assert_eq!(sums, json!([[1, 400]]), "{mode}");
                    }
                });
            }
            let written = (0..150).try_for_each(|_| {
                site.owner().execute_batch("PRAGMA synchronous = 0; UPDATE t SET x = x + 1")
            });
            is_done.store(true, Ordering::Relaxed);
            written.unwrap();
        });
        assert_eq!(site.socket().rows("SELECT min(x) FROM t"), json!([[150]]));
    }
}

#[test]
fn a_long_read_gives_way_to_the_owner() {
    let site = site_in("delete", SMALL, "");
    let mut agent = site.stdio();
    agent.begin_call("run_sql", json!({"query": ENDLESS}));
    agent.process().child("app").wait_until_busy();
    site.owner().execute_batch("PRAGMA busy_timeout = 20000; INSERT INTO t VALUES (4)").unwrap();
}

#[test]
fn the_owner_can_change_the_journal_mode() {
    let site = site_in("delete", SMALL, "");
    let mut agent = site.stdio();
    assert_eq!(agent.rows(COUNT), json!([[3]]));
    let owner = site.owner();
    for (mode, rows) in ["wal", "delete", "wal", "truncate"].into_iter().zip(4..) {
        owner
            .execute_batch(&format!(
                "PRAGMA busy_timeout = 0; PRAGMA journal_mode = {mode}; INSERT INTO t VALUES (0)"
            ))
            .unwrap();
        assert_eq!(agent.rows(COUNT), json!([[rows]]));
    }
}

#[test]
fn a_replaced_database_is_read_anew() {
    for mode in MODES {
        let site = site_in(mode, SMALL, "");
        let mut agent = site.stdio();
        let (live, next) = (site.path("data/app.db"), site.path("next.db"));
        for round in 0..9 {
            let _ = fs::remove_file(&next);
            let sql = format!(
                "PRAGMA journal_mode = {mode}; CREATE TABLE t (c{round}); INSERT INTO t VALUES \
                 ({round})"
            );
            Connection::open(&next).unwrap().execute_batch(&sql).unwrap();
            match round % 3 {
                0 => fs::rename(&next, &live).unwrap(),
                1 => drop(fs::copy(&next, &live).unwrap()),
                _ => {
                    let target = site.path(&format!("v{round} ?#%.db"));
                    fs::rename(&next, &target).unwrap();
                    fs::remove_file(&live).unwrap();
                    symlink(target, &live).unwrap();
                }
            }
            std::thread::sleep(Duration::from_millis(round % 2 * 80));
            let result = agent.call("run_sql", json!({"query": "SELECT * FROM t"}));
            assert_eq!(
                (&result["columns"], &result["rows"]),
                (&json!([format!("c{round}")]), &json!([[round]]))
            );
        }
    }
}

#[test]
fn a_log_that_a_crash_or_a_copy_left_is_read() {
    for sidecars in [&["-wal"][..], &["-wal", "-shm"]] {
        let original = site_in("wal", SMALL, "");
        let owner = original.owner();
        owner.execute_batch("INSERT INTO t VALUES (4)").unwrap();
        let site = Site::with_database("", "");
        for suffix in [""].iter().chain(sidecars) {
            let name = format!("data/app.db{suffix}");
            fs::copy(original.path(&name), site.path(&name)).unwrap();
        }
        let before = site.files("data");
        let mut agent = site.stdio();
        assert_eq!(agent.rows(COUNT), json!([[4]]));
        assert_eq!(site.files("data"), before);

        let next_owner = site.owner();
        next_owner.execute_batch("INSERT INTO t VALUES (5)").unwrap();
        assert_eq!(agent.rows(COUNT), json!([[5]]));
    }
}

#[test]
fn a_locked_database_is_busy_until_it_is_not() {
    let site = Site::with_database(SMALL, "timeout_seconds = 0.3");
    let mut agent = site.stdio();
    let owner = site.owner();
    owner.execute_batch("BEGIN EXCLUSIVE; DELETE FROM t").unwrap();
    assert_eq!(agent.refused_sql(COUNT, "busy")["retryable"], true);
    owner.execute_batch("ROLLBACK").unwrap();
    assert_eq!(agent.rows(COUNT), json!([[3]]));
}

#[test]
fn a_link_at_a_sidecars_name_is_not_followed() {
    let elsewhere = site_in("wal", SMALL, "");
    let site = site_in("wal", SMALL, "");
    fs::copy(elsewhere.path("data/app.db"), site.path("data/app.db")).unwrap();
    let owner = elsewhere.owner();
    owner.execute_batch("INSERT INTO t VALUES ('secret')").unwrap();
    symlink(elsewhere.path("data/app.db-wal"), site.path("data/app.db-wal")).unwrap();
    site.configure(&(site.read("bulkhead.toml") + "timeout_seconds = 0.3"));
    assert_has(site.stdio().refused_sql("SELECT * FROM t", "unavailable"), "-wal");
}

#[test]
fn an_unusable_file_says_why_and_can_be_put_right() {
    let site = Site::with_database(SMALL, "");
    let (path, spare) = (site.path("data/app.db"), site.path("spare.db"));
    fs::rename(&path, &spare).unwrap();
    let mut agent = site.stdio();
    assert!(agent.tool_names().contains(&"run_sql".to_owned()));
    assert_has(agent.refused_sql(COUNT, "unavailable"), "app.db does not exist");
    agent.server.as_ref().unwrap().wait_for_log("app.db does not exist");

    fs::create_dir(&path).unwrap();
    assert_has(agent.refused_sql(COUNT, "unavailable"), "not a regular file");
    fs::remove_dir(&path).unwrap();
    fs::write(&path, "name,age\n").unwrap();
    assert_has(agent.refused_sql(COUNT, "unavailable"), "not a SQLite database");

    fs::set_permissions(&spare, fs::Permissions::from_mode(0o000)).unwrap();
    fs::rename(&spare, &path).unwrap();
    assert_has(agent.refused_sql(COUNT, "unavailable"), "permission denied");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o400)).unwrap();
    assert_eq!(agent.rows(COUNT), json!([[3]]));
}

/// Seeded. The log spans several regions of its index, and is started again now and then.
#[test]
fn reads_of_a_long_log_agree_with_the_owner() {
    let site = site_in("wal", "CREATE TABLE t (id INTEGER PRIMARY KEY, x, filler)", "");
    let (mut agent, owner, mut random) = (site.stdio(), site.owner(), fastrand::Rng::with_seed(3));
    owner
        .execute_batch(
            "PRAGMA wal_autocheckpoint = 0; PRAGMA synchronous = 0; PRAGMA cache_size = 5",
        )
        .unwrap();
    let sum = "SELECT CAST(total(id * x) + total(length(filler)) AS INTEGER) FROM t";
    let mut longest = 0;
    for round in 0..120 {
        let (first, rows) = (random.u32(..1500), random.u32(1..600));
        let write = format!(
            "WITH n (i) AS (SELECT {first} UNION SELECT i + 1 FROM n LIMIT {rows})
             REPLACE INTO t SELECT i, {round}, zeroblob(3000 + {round}) FROM n"
        );
        let step = match random.u8(..24) {
            0 => "PRAGMA wal_checkpoint(RESTART)".to_owned(),
            1..4 => format!("BEGIN; {write}; ROLLBACK"),
            _ => write,
        };
        owner.execute_batch(&step).unwrap();
        let expected: i64 = owner.query_one(sum, [], |row| row.get(0)).unwrap();
        assert_eq!(agent.rows(sum), json!([[expected]]), "round {round}");
        longest = longest.max(fs::metadata(site.path("data/app.db-shm")).unwrap().len());
    }
    assert!(longest >= 3 * 32_768);
}

#[test]
fn a_database_that_is_moved_behind_a_link_is_read_with_its_new_log() {
    let site = site_in("wal", SMALL, "");
    let mut agent = site.stdio();
    assert_eq!(agent.rows(COUNT), json!([[3]]));
    fs::rename(site.path("data/app.db"), site.path("moved.db")).unwrap();
    symlink(site.path("moved.db"), site.path("data/app.db")).unwrap();
    let owner = site.owner();
    owner.execute_batch("INSERT INTO t VALUES (4)").unwrap();
    assert_eq!(agent.rows(COUNT), json!([[4]]));
}
