use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

const ROUNDS: u64 = 200;
const WRITES_PER_ROUND: u64 = 8;

#[test]
fn no_kill_loses_repeats_or_hides_a_write() {
    let site = Site::with_database("CREATE TABLE t (n, half, filler)", "writes = 'confirm'");
    let mut random = fastrand::Rng::with_seed(9);
    let mut acknowledged = BTreeSet::new();
    for round in 0..ROUNDS {
        if round == ROUNDS / 2 {
            let to_wal = || site.owner().execute_batch("PRAGMA journal_mode = wal").is_ok();
            wait_until("the last round's locks are gone", to_wal);
        }
        let mut agent = site.stdio();
        // Also shows that a journal left by the last round is rolled back.
        agent.rows("SELECT count(*) FROM t");
        let family = agent.process().family();
        let mut numbers = Vec::new();
        for n in round * WRITES_PER_ROUND..(round + 1) * WRITES_PER_ROUND {
            let halves =
                [1, 2].map(|half| format!("INSERT INTO t VALUES ({n}, {half}, randomblob(3000))"));
            numbers.push((
                agent.begin_call(
                    "sql_execute",
                    json!({"statement": halves, "confirm": true, "reason": n}),
                ),
                n,
            ));
        }
        let mut answers = Vec::from_iter((0..random.u8(..4)).map(|_| agent.receive()));
        std::thread::sleep(Duration::from_micros(random.u64(..4000)));
        family[round as usize % family.len()].kill();
        agent.close_input();
        answers.extend(std::iter::from_fn(|| agent.try_receive()));
        let successes = answers.iter().filter(|answer| unwrap_result(answer).is_ok());
        acknowledged.extend(
            successes.map(|answer| numbers.iter().find(|(id, _)| answer["id"] == *id).unwrap().1),
        );
        wait_until("all have gone", || family.iter().all(|process| !process.is_alive()));
    }
    site.stdio().finish();

    let owner = site.owner();
    assert_eq!(
        owner.query_one("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(),
        "ok"
    );
    let mut stored = owner.prepare("SELECT n, count(*) FROM t GROUP BY n").unwrap();
    let stored = stored
        .query_map([], |row| Ok((row.get::<_, i64>(0)? as u64, row.get::<_, i64>(1)?)))
        .unwrap();
    let applied = BTreeSet::from_iter(stored.map(Result::unwrap).map(|(n, halves)| {
        assert_eq!(halves, 2, "write {n}");
        n
    }));
    let (intents, outcomes) = (site.audit("intent"), site.audit("outcome"));
    let intended = BTreeSet::from_iter(
        intents.iter().map(|record| record["reason"].as_str().unwrap().parse().unwrap()),
    );
    assert!(
        !acknowledged.is_empty()
            && acknowledged.is_subset(&applied)
            && applied.is_subset(&intended)
    );
    assert_eq!(intents.len(), outcomes.len());
    assert!(outcomes.iter().any(|record| record["outcome"] == "outcome_unknown"));
    assert_has(site.verify().ok(), "whole from record 1 ");
}
