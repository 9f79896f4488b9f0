//! An owner lives one seeded life twice: alone, and among agents that do their worst.
//! `make soak-owner` makes it longer.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use serde_json::json;

use super::*;
use crate::ENDLESS;
use crate::sqlite::{MODES, ONE_LONG_STEP, site_in};

/// Every transaction leaves the sum at 0.
const LEDGER: &str = "CREATE TABLE t (x, filler); CREATE INDEX by_x ON t (x);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 500)
    INSERT INTO t SELECT i * sign, zeroblob(400) FROM n, (SELECT 1 AS sign UNION SELECT -1);";
const SUMS: [&str; 2] = [
    "SELECT total(x), count(*) % 2 FROM t NOT INDEXED",
    "SELECT total(x), count(*) % 2 FROM generate_series(1, 200) CROSS JOIN t NOT INDEXED",
];
const MOST_ACTS: usize = 200_000;

/// All that the owner sees. Its busy timeout is 3 s, so a longer wait shows as an error.
fn live(site: &Site, seed: u64, steps: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut shell, mut seen) = (None, Vec::new());
    let when_closed = |script: &str| Output::of(&mut as_owner(site, script)).ok();
    when_closed("cp app.db saved");
    for step in 0..steps {
        let (n, size) = (random.u32(1..1000), random.u32(..20_000));
        let mut open = |lines: &str| shell.get_or_insert_with(|| Shell::open(site)).run(lines);
        let said = match random.u8(..16) {
            0..4 => open(&format!("INSERT INTO t VALUES ({n}, zeroblob({size})), (-{n}, NULL);")),
            4 => open(&format!(
                "BEGIN IMMEDIATE; UPDATE t SET x = -x;\nDELETE FROM t WHERE abs(x) = {n}; COMMIT;"
            )),
            5 => open("PRAGMA cache_size = 5; BEGIN IMMEDIATE; UPDATE t SET x = x + 1; ROLLBACK;"),
            6 | 7 => open("PRAGMA wal_checkpoint(TRUNCATE);"),
            8 => open("VACUUM;"),
            9 => open("PRAGMA integrity_check;\n.sha3sum"),
            10 => open(".restore saved"),
            last => {
                shell = None;
                when_closed(match last {
                    11 | 12 => "cp app.db saved; sqlite3 saved .sha3sum; ls -A",
                    13 => "cp saved next; mv next app.db; ls -A",
                    _ => "ls -A",
                })
            }
        };
        seen.push(format!("{step}: {said}"));
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
    }
    drop(shell);
    seen.push(Shell::open(site).run("PRAGMA integrity_check;"));
    seen
}

/// Returns how many of its reads were answered.
fn pester(site: &Site, seed: u64, is_done: &AtomicBool) -> usize {
    let (mut random, mut answered) = (fastrand::Rng::with_seed(seed), 0);
    for _ in (0..MOST_ACTS).take_while(|_| !is_done.load(Ordering::Relaxed)) {
        let mut agent = site.socket();
        let slow = random.choice([ENDLESS, ONE_LONG_STEP]).unwrap();
        let dry_run = |statement: &str| json!({ "statement": statement, "dry_run": true });
        let (tool, arguments) = match random.u8(..12) {
            0 => ("run_sql", json!({ "query": slow })),
            1 => ("sql_execute", dry_run(&format!("INSERT INTO t (x) {slow}"))),
            2 | 3 => ("sql_execute", dry_run("UPDATE t SET x = 1 WHERE x > 0")),
            _ => ("run_sql", json!({ "query": random.choice(SUMS) })),
        };
        agent.begin_call(tool, arguments);
        if random.u8(..4) == 0 {
            std::thread::sleep(Duration::from_millis(random.u64(..100)));
            continue;
        }
        match unwrap_result(&agent.receive()) {
            Ok(read) if tool == "run_sql" => {
                assert_eq!(read["rows"], json!([[0.0, 0]]));
                answered += 1;
            }
            Ok(preview) => assert_eq!(preview["would_succeed"], true),
            Err(error) => {
                let why = error["message"].as_str().unwrap();
                let is_expected = ["timeout", "busy"].iter().any(|code| error["code"] == *code);
                assert!(is_expected || why.starts_with("the worker for app"), "{error}");
            }
        }
    }
    answered
}

#[test]
#[ignore = "needs root: make test-root"]
fn the_owner_sees_the_same_alone_and_among_agents() {
    let steps = std::env::var("BULKHEAD_OWNER_STEPS").map_or(200, |steps| steps.parse().unwrap());
    for (mode, seed) in MODES.into_iter().zip(1..) {
        let [alone, shared] = [(); 2].map(|()| {
            let site = site_in(mode, LEDGER, "writes = 'preview'\ntimeout_seconds = 1.5");
            as_root(
                &site,
                &format!("chown -R {OWNER}:{OWNER} data; chmod 750 data; chmod 640 data/*"),
            );
            site
        });
        let expected = live(&alone, seed, steps);
        assert_eq!(expected.last().unwrap(), "ok");
        assert_lacks(expected.concat(), "rror");

        let daemon = shared.daemon();
        follow_hint(&shared, &shared.socket().refused_sql(SUMS[0], "unavailable"));
        let (is_done, kills) = (AtomicBool::new(false), AtomicU64::new(0));
        std::thread::scope(|scope| {
            let (site, is_done) = (&shared, &is_done);
            let agents = [0, 1, 2, 3]
                .map(|agent| scope.spawn(move || pester(site, seed * 10 + agent, is_done)));
            scope.spawn(|| {
                for victim in ["app", "committer"].iter().cycle().take(MOST_ACTS) {
                    std::thread::sleep(Duration::from_millis(1300));
                    if is_done.load(Ordering::Relaxed) {
                        break;
                    }
                    // It may have left by itself just now.
                    let pid = nix::unistd::Pid::from_raw(daemon.process().child(victim).0 as i32);
                    kills.fetch_add(
                        nix::sys::signal::kill(pid, nix::sys::signal::SIGKILL).is_ok().into(),
                        Ordering::Relaxed,
                    );
                }
            });
            let seen = scope.spawn(|| live(site, seed, steps)).join();
            is_done.store(true, Ordering::Relaxed);
            seen.unwrap()
                .iter()
                .zip(&expected)
                .for_each(|(seen, expected)| assert_eq!(seen, expected, "{mode}"));
            let answered: usize = agents.into_iter().map(|agent| agent.join().unwrap()).sum();
            println!("{mode}: {steps} steps, among {answered} answered reads and {kills:?} kills");
            assert!(answered > 0 && kills.load(Ordering::Relaxed) > 0);
        });
    }
}
