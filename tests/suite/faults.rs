//! Mixed calls while everything around them fails.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::SMALL;
use crate::support::*;

const IN_FLIGHT: u64 = 50;
const SECRET: &str = "marked-secret";

/// Returns how many succeeded. Each has to get one answer, and its own.
fn make_calls(agent: &mut Session, calls: u64) -> usize {
    let mut successes = 0;
    for batch in 0..calls / IN_FLIGHT {
        let mut waiting: HashMap<u64, String> = (batch * IN_FLIGHT..(batch + 1) * IN_FLIGHT)
            .map(|n| {
                let mark = format!("call-{n}-end");
                let id = match n % 4 {
                    0 => agent.begin_call("api_get", json!({ "mark": mark })),
                    _ => agent.begin_call(
                        "run_sql",
                        json!({ "query": "SELECT ? FROM t", "params": [mark] }),
                    ),
                };
                (id, mark)
            })
            .collect();
        while !waiting.is_empty() {
            let answer = agent.receive();
            let mark =
                waiting.remove(&answer["id"].as_u64().unwrap()).expect("one answer for each");
            assert_lacks(&answer, SECRET);
            match unwrap_result(&answer) {
                Ok(result) => {
                    assert_has(result, &mark);
                    successes += 1;
                }
                Err(error) => assert!(
                    ["unavailable", "timeout"].contains(&error["code"].as_str().unwrap()),
                    "{error}"
                ),
            }
        }
    }
    successes
}

#[test]
fn every_call_gets_its_own_answer_once_and_nothing_leaks() {
    let calls = std::env::var("BULKHEAD_SOAK_CALLS").map_or(10_000, |calls| calls.parse().unwrap());
    let upstream = Stub::start(|asked| match fastrand::u16(..2000) {
        0 => Answer::Hang,
        1 | 2 => Answer::Close,
        3..6 => Answer::Reply(200, "not a header\r\n".to_owned(), vec![0xff]),
        _ => Answer::json(200, json!([asked.target, asked.header("authorization")])),
    });
    let api = format!(
        "[sources.api]\nkind = 'rest'\nbase_url = '{}'\nauth.token.file = 'token'\n\
         timeout_seconds = 0.3\noperations.get.route = 'GET /{{mark}}'",
        upstream.url()
    );
    let site = Site::with_database(SMALL, &api);
    site.write("token", SECRET);
    let daemon = site.daemon();
    let (mut agent, front) = (site.socket(), daemon.process().child("front"));
    let footprint = || {
        let kilobytes: u64 = front.field("status", "RssAnon").parse().unwrap();
        (kilobytes, front.field("status", "FDSize"), daemon.process().family().len())
    };
    make_calls(&mut agent, 500);
    let (before, is_done) = (footprint(), AtomicBool::new(false));

    let successes = std::thread::scope(|scope| {
        scope.spawn(|| {
            let faults =
                [("app", Signal::SIGKILL), ("api", Signal::SIGKILL), ("app", Signal::SIGSTOP)];
            for (source, signal) in faults
                .into_iter()
                .cycle()
                .take(3000)
                .take_while(|_| !is_done.load(Ordering::Relaxed))
            {
                daemon.process().child(source).signal(signal);
                daemon.reload();
                std::thread::sleep(Duration::from_millis(1200));
            }
        });
        let successes = scope.spawn(|| make_calls(&mut agent, calls)).join();
        is_done.store(true, Ordering::Relaxed);
        successes.unwrap()
    });
    wait_until("all is well again", || site.run(&["status"]).status == 0);
    let after = footprint();
    println!(
        "{successes} of {calls} succeeded. The front's kB, its fd table and the processes: \
         {before:?}, then {after:?}"
    );
    assert!(successes as u64 > calls / 2);
    assert!(
        after.0 < before.0 + 8000 && (&after.1, after.2) == (&before.1, before.2),
        "{before:?} {after:?}"
    );
    let arguments =
        String::from_iter(daemon.process().family().iter().map(|process| process.file("cmdline")));
    let pages = ["/metrics", "/diagnostics", "/diagnostics/json"]
        .map(|path| daemon.http().get(path).body)
        .concat();
    [arguments, pages, daemon.log(), site.read(AUDIT_LOG)]
        .iter()
        .for_each(|text| assert_lacks(text, SECRET));
}
