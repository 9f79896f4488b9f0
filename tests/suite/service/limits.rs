//! What one client cannot do to another.

use std::io::Write;
use std::net::TcpStream;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;

use super::count_rows;
use crate::SMALL;
use crate::support::*;

#[test]
fn a_thousand_idle_or_dripping_connections_leave_room_for_a_caller() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let site = Site::with_database(SMALL, "[limits]\nmax_connections = 600");
    let daemon = site.daemon();
    let mut session = site.socket();
    let drip = format!("POST /mcp HTTP/1.1\r\nX: {}", "x".repeat(20_000));
    let held = Vec::from_iter((0..1000).map(|number| {
        let mut stream = TcpStream::connect(("127.0.0.1", daemon.port)).unwrap();
        stream.write_all(&drip.as_bytes()[..number % 2 * drip.len()]).unwrap();
        stream
    }));
    daemon.http().call("run_sql", count_rows()).unwrap();
    session.call("run_sql", count_rows());
    let peak = daemon.process().child("front").field("status", "VmHWM");
    assert!(peak.parse::<u32>().unwrap() < 100_000, "{peak}");
    assert_has(daemon.http().get("/metrics").body, "bulkhead_connections 600");
    drop(held);
}

#[test]
fn a_flooding_caller_is_told_to_wait_and_another_is_served() {
    let limits = "[limits]\nrate_per_second = 0.01\nrate_burst = 5";
    let site = Site::with_database(
        SMALL,
        &format!("{limits}\n{}", caller_with_token("flood", "f", "read_only")),
    );
    let daemon = site.daemon();
    for token in ["f", "wrong"] {
        let flood = daemon.http().with_token(token);
        let replies = Vec::from_iter((0..50).map(|_| flood.ask("tools/list", json!({}))));
        assert_eq!(replies.iter().filter(|reply| reply.status == 429).count(), 45);
        assert_has(&replies[49].head, "retry-after: ");
    }
    daemon.http().call("run_sql", count_rows()).unwrap();
    assert_eq!(daemon.http().with("X", &"x".repeat(70_000)).get("/health").status, 431);
}

#[test]
fn a_forwarded_address_counts_only_from_a_trusted_proxy() {
    let site = Site::with_database(SMALL, "");
    site.write("conf.d/blocked", "\u{feff}# Scanners\r\n 203.0.113.0/24 \r\n");
    let trust = |proxies: &str| {
        site.write(
            "conf.d/proxy.toml",
            format!("[listen]\nblocklist = 'blocked'\ntrusted_proxies = [{proxies}]"),
        )
    };
    trust("");
    let daemon = site.daemon();
    let status_from = |hops: &str| {
        daemon.http().with("X-Forwarded-For", hops).ask("tools/list", json!({})).status
    };
    for (proxies, hops, status) in [
        ("", "203.0.113.9", 200),
        ("'192.0.2.0/24'", "203.0.113.9", 200),
        ("'loopback'", "203.0.113.9", 403),
        ("'1'", "203.0.113.9, 10.0.0.1", 200),
        ("'Private'", "198.51.100.1, 203.0.113.9, 10.0.0.1", 403),
        ("'any'", "203.0.113.9, 198.51.100.1", 403),
    ] {
        trust(proxies);
        daemon.reload();
        assert_eq!(status_from(hops), status, "{proxies} {hops}");
    }
    trust("");
    site.write("conf.d/blocked", "127.0.0.1");
    daemon.reload();
    assert_eq!(status_from("198.51.100.1"), 403);
}

#[test]
fn a_stalled_log_holds_no_call_up() {
    let site = Site::with_database(SMALL, "[log]\nfile = 'log.fifo'");
    nix::unistd::mkfifo(&site.path("log.fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let _never_read = std::fs::File::options().read(true).write(true).open(site.path("log.fifo"));
    let mut agent = site.stdio();
    // 200 failures are logged at once, and these have enough bytes to fill two pipes.
    let query = format!("SELECT * FROM \"{}\"", "\u{1}".repeat(200));
    (0..200).for_each(|_| _ = agent.refused_sql(&query, "not_found"));
}

#[test]
fn guesses_are_recorded_and_slowed_and_lock_nobody_out() {
    use std::io::{BufRead, BufReader};
    use std::time::{Duration, Instant};

    for path in ["/ready", "/metrics"] {
        let site = Site::with_database(SMALL, "[limits]\nrate_per_second = 0.01\nrate_burst = 5");
        let daemon = site.daemon();
        daemon.http().with("Authorization", "").get("/ready");
        (0..6).for_each(|guess| _ = daemon.http().with_token(&guess.to_string()).get(path));
        wait_until("they are recorded", || site.audit("denial").len() == 6);

        // Only a least time is asked for, which no slow machine can upset.
        for (token, is_right) in [("wrong", false), (TOKEN, true)] {
            let started = Instant::now();
            let reply = daemon.http().with_token(token).get(path);
            assert!(started.elapsed() >= Duration::from_millis(250), "{token} at {path}");
            assert_eq!(reply.body.contains("app"), is_right, "{reply:?}");
        }

        let guessers = Vec::from_iter(
            (0..50).map(|_| daemon.http().with_token("wrong").begin("GET", path, "")),
        );
        daemon.http().call("run_sql", count_rows()).unwrap();
        for guesser in guessers {
            assert_has(
                BufReader::new(guesser).lines().next().unwrap().unwrap(),
                if path == "/ready" { "200" } else { "429" },
            );
        }
    }
}
