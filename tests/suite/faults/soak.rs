//! Mixed calls while everything around them fails. `make soak` makes a million.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::support::faircom::{FairCom, PASSWORD};
use crate::support::*;

const IN_FLIGHT: u64 = 50;
const MOST_FAULTS: usize = 3000;
const SOURCES: [&str; 4] = ["app", "api", "edge", "guide"];
/// Freed memory is not always given back.
const SLACK_KILOBYTES: u64 = 8000;

/// The marks of the calls, by how they ended. Only those of writes are kept.
#[derive(Default)]
struct Tally {
    outcomes: BTreeMap<String, u64>,
    written: Vec<String>,
    perhaps_written: Vec<String>,
}

fn mark(n: u64) -> String {
    format!("call-{n}-end")
}

fn is_write(n: u64) -> bool {
    n % 500 == 499
}

/// Its answer has to hold its mark.
fn call(n: u64) -> (&'static str, Value) {
    let sql = |query| json!({ "query": query, "params": [mark(n)] });
    match n % 10 {
        _ if is_write(n) => {
            ("sql_execute", with("confirm", &sql("INSERT INTO marks VALUES (?) RETURNING mark")))
        }
        0 | 1 => ("api_get", json!({ "mark": mark(n) })),
        2 => ("edge_sql_query", sql("SELECT ? AS mark")),
        3 => ("guide_get_page", json!({ "path": mark(n) })),
        _ => ("run_sql", sql("SELECT ?, count(*) FROM sqlite_schema")),
    }
}

impl Tally {
    fn note(&mut self, n: u64, answer: &Value) {
        let result = unwrap_result(answer);
        let outcome =
            result.as_ref().map_or_else(|error| error["code"].as_str().unwrap(), |_| "ok");
        match outcome {
            "ok" | "not_found" => assert_has(answer, &mark(n)),
            "outcome_unknown" if is_write(n) => self.perhaps_written.push(mark(n)),
            "unavailable" | "timeout" | "busy" => {}
            _ => panic!("{n}: {answer}"),
        }
        self.written.extend((is_write(n) && outcome == "ok").then(|| mark(n)));
        *self.outcomes.entry(outcome.to_owned()).or_default() += 1;
    }

    /// Most go over the socket, many at once, while one of each batch goes over HTTP.
    fn make_calls(&mut self, agent: &mut Session, http: &Http, calls: std::ops::Range<u64>) {
        for first in calls.step_by(IN_FLIGHT as usize) {
            let by_http = first + first / IN_FLIGHT % IN_FLIGHT;
            let others = (first..first + IN_FLIGHT).filter(|n| *n != by_http);
            let mut waiting: HashMap<u64, u64> =
                others.map(|n| (agent.begin_call(call(n).0, call(n).1), n)).collect();
            let (name, arguments) = call(by_http);
            let params = json!({ "name": name, "arguments": arguments });
            self.note(by_http, &http.ask("tools/call", params).json());
            while !waiting.is_empty() {
                let answer = agent.receive();
                let n = waiting.remove(&answer["id"].as_u64().unwrap()).expect("one answer each");
                self.note(n, &answer);
            }
        }
    }
}

fn unreliable_api() -> Stub {
    Stub::start(|asked| match fastrand::u16(..2000) {
        0 => Answer::Hang,
        1 | 2 => Answer::Close,
        3..6 => Answer::Reply(200, "not a header\r\n".to_owned(), vec![0xff]),
        _ => Answer::json(200, json!([asked.target])),
    })
}

/// Each reload replaces one worker, and each source in turn loses another to a signal.
fn make_trouble(site: &Site, daemon: &Daemon, faircom: &FairCom, is_done: &AtomicBool) {
    let goes_on = |round: &usize| *round < SOURCES.len() || !is_done.load(Ordering::Relaxed);
    for round in (0..MOST_FAULTS).take_while(goes_on) {
        let signal = if round % 5 == 0 { SIGSTOP } else { SIGKILL };
        let victim = if round % 8 == 4 { "committer" } else { SOURCES[round % 4] };
        daemon.process().child(victim).signal(signal);
        let change = format!("[sources.{}]\nmax_rows = {}", SOURCES[(round + 1) % 4], round + 100);
        site.write("conf.d/change.toml", change);
        assert_has(daemon.reload(), "reloaded; serving");
        faircom.state().tokens.clear();
        faircom.state().mishap = Some(("getRecordsUsingSQL", Answer::Close));
        std::thread::sleep(Duration::from_millis(1200));
    }
}

#[derive(Debug)]
struct Footprint {
    kilobytes: u64,
    /// 0 before Linux 6.2, which tells only the size of the table.
    descriptors: u64,
    descriptor_table: u64,
    threads: u64,
}

fn footprint(process: Process) -> Footprint {
    Footprint {
        kilobytes: process.figure("RssAnon"),
        descriptors: std::fs::metadata(format!("/proc/{}/fd", process.0)).unwrap().len(),
        descriptor_table: process.figure("FDSize"),
        threads: process.figure("Threads"),
    }
}

#[test]
fn every_call_gets_its_own_answer_once_and_nothing_leaks() {
    let calls = std::env::var("BULKHEAD_SOAK_CALLS").map_or(20_000, |calls| calls.parse().unwrap());
    let (api, faircom) = (unreliable_api(), FairCom::start(""));
    let site = Site::with_database("CREATE TABLE marks (mark)", "writes = 'confirm'");
    let route = "operations.get.route = 'GET /{mark}'\ntimeout_seconds = 0.3";
    site.add_source("api", "rest", &format!("base_url = '{}'\n{route}", api.url()));
    site.add_source("edge", "faircom", &faircom.settings());
    site.add_source("guide", "docs", "pages = 'guide'");
    site.write("password", PASSWORD);
    site.write("guide/page.md", "# Page");
    let daemon = site.daemon();
    let (mut agent, http, mut tally) = (site.socket(), daemon.http(), Tally::default());
    let lasting = [daemon.process(), daemon.process().child("front")];
    tally.make_calls(&mut agent, &http, 0..500);
    daemon.reload();
    let (before, is_done) = (lasting.map(footprint), AtomicBool::new(false));

    std::thread::scope(|scope| {
        scope.spawn(|| make_trouble(&site, &daemon, &faircom, &is_done));
        let made = scope.spawn(|| tally.make_calls(&mut agent, &http, 500..calls)).join();
        is_done.store(true, Ordering::Relaxed);
        made.unwrap()
    });
    wait_until("all is well again", || site.run(&["status"]).status == 0);
    wait_until("no process is left over", || daemon.process().family().len() == 3 + SOURCES.len());
    // Only a worker that is left alone can show a leak. Its upstream goes on failing.
    let (settled, end) = (calls + calls / 20, calls + calls / 4);
    tally.make_calls(&mut agent, &http, calls..settled);
    let workers = SOURCES.map(|source| daemon.process().child(source));
    let workers_before = workers.map(footprint);
    tally.make_calls(&mut agent, &http, settled..end);
    let workers_after = workers.map(footprint);
    println!("{SOURCES:?} before: {workers_before:?}\nand after: {workers_after:?}");
    for (now, then) in workers_after.iter().zip(&workers_before) {
        assert!(now.kilobytes < then.kilobytes + SLACK_KILOBYTES);
        assert!(now.descriptors <= then.descriptors + IN_FLIGHT);
    }

    let has_no_more = |(now, then): (Footprint, &Footprint)| {
        now.descriptors <= then.descriptors && now.threads <= then.threads
    };
    wait_until("no descriptor or thread is left over", || {
        lasting.map(footprint).into_iter().zip(&before).all(has_no_more)
    });
    let after = lasting.map(footprint);
    let faults = daemon.log().matches("reloaded").count() - 1;
    println!("{:?}, in {faults} rounds of faults", tally.outcomes);
    println!("The supervisor and the front before: {before:?}\nand after: {after:?}");
    assert!(tally.outcomes["ok"] > calls / 2 && tally.outcomes["unavailable"] > 0);
    for (now, then) in after.iter().zip(&before) {
        assert!(now.kilobytes < then.kilobytes + SLACK_KILOBYTES);
        assert_eq!(now.descriptor_table, then.descriptor_table);
    }

    let count = |mark: &String| site.count(&format!("marks WHERE mark = '{mark}'"));
    assert!(tally.written.iter().all(|mark| count(mark) == 1));
    let unsure: i64 = tally.perhaps_written.iter().map(|mark| count(mark).min(1)).sum();
    assert_eq!(site.count("marks"), tally.written.len() as i64 + unsure);
    agent.close_input();
    assert_eq!(agent.try_receive(), None);
    daemon.stop();
    site.verify().ok();
}
