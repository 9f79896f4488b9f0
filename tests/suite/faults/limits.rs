//! The manual's limits, just below and far above. Each process has a cap on its memory, and the
//! front has to live through it all.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::json;

use crate::SMALL;
use crate::lab::bench::pty;
use crate::support::faircom::{FairCom, PASSWORD};
use crate::support::*;

const MIB: usize = 1 << 20;
const MEMORY_CAP_KILOBYTES: usize = 600_000;

/// Runs `trial` against a daemon under the cap. No process may have been replaced by its end.
fn under_caps(site: &Site, trial: impl FnOnce(&Daemon, &mut Session)) {
    let script =
        format!("ulimit -d {MEMORY_CAP_KILOBYTES} && exec \"$0\" serve --config bulkhead.toml");
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script]).arg(executable("bulkhead")).current_dir(site.path(""));
    let daemon = site.daemon_of(command.env("XDG_STATE_HOME", site.path("state")));
    let processes = daemon.process().children();
    trial(&daemon, &mut site.socket());
    assert_eq!(daemon.process().children(), processes);
}

fn query_of_length(bytes: usize) -> String {
    let call =
        request(1, "tools/call", json!({ "name": "run_sql", "arguments": { "sql": "SELECT 7" } }));
    let call = call.to_string();
    call.replace("SELECT", &format!("SELECT{}", " ".repeat(bytes - call.len())))
}

#[test]
fn messages() {
    under_caps(&Site::with_database(SMALL, ""), |daemon, agent| {
        let nested = |depth| {
            let value = "[".repeat(depth) + &"]".repeat(depth);
            query_of_length(200).replace(r#""sql""#, &format!(r#""params":{value},"sql""#))
        };
        let nested_in_text = |depth| {
            let params = "[".repeat(depth) + &"]".repeat(depth);
            let arguments = json!({ "sql": "SELECT ?", "params": params });
            request(1, "tools/call", json!({ "name": "run_sql", "arguments": arguments }))
                .to_string()
        };
        let batch =
            |count| json!(Vec::from_iter((0..count).map(|id| request(id, "ping", json!({})))));
        for (message, expected) in [
            (query_of_length(MIB), "[[7]]"),
            (query_of_length(64 * MIB), "max_body_bytes"),
            (nested(120), "invalid_arguments"),
            (nested_in_text(125), "more than 120 deep"),
            (nested(400_000), "recursion limit"),
            (batch(100).to_string(), r#""id":99"#),
            (batch(15_000).to_string(), "1 to 100 messages"),
        ] {
            assert_has(daemon.http().send("POST", "/mcp", &message).body, expected);
            agent.send(&message);
            assert_has(agent.receive(), expected);
        }
        for (bytes, status) in [(31 << 10, 200), (8 * MIB, 431)] {
            assert_eq!(daemon.http().with("X", &"x".repeat(bytes)).get("/health").status, status);
        }
    });
}

#[test]
fn senders_that_stall() {
    let site = Site::with_database(SMALL, "");
    under_caps(&site, |daemon, agent| {
        let whole = daemon.http().to_wire("POST", "/mcp", &query_of_length(200));
        let by_http = [20, whole.len() - 20].map(|length| {
            let mut stream = TcpStream::connect(("127.0.0.1", daemon.port)).unwrap();
            stream.write_all(&whole.as_bytes()[..length]).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream
        });
        let mut by_socket = UnixStream::connect(site.path("mcp.sock")).unwrap();
        by_socket.write_all(b"{").unwrap();
        by_socket.set_read_timeout(Some(PATIENCE)).unwrap();

        agent.send(query_of_length(2 * MIB));
        assert_has(agent.receive(), "max_body_bytes");

        let [_, in_body] = by_http.map(|stream| std::io::read_to_string(stream).unwrap());
        assert_has(in_body, "408");
        assert_eq!(by_socket.read(&mut [0]).unwrap(), 0);
        // One that is only idle stays.
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert_eq!(agent.rows("SELECT 7"), json!([[7]]));
    });
}

#[test]
fn sqlite_reads() {
    under_caps(&Site::with_database(SMALL, "timeout_seconds = 100"), |_, agent| {
        let mut is_cut =
            |sql: &str| agent.call("run_sql", json!({ "sql": sql }))["truncated"].take();
        assert_eq!(is_cut("SELECT * FROM generate_series(1, 200)"), false);
        assert_eq!(is_cut("SELECT * FROM generate_series(1, 1 << 50)"), true);
        assert_eq!(is_cut("SELECT printf('%.65000c', 'x') AS x"), false);
        assert_eq!(is_cut("SELECT printf('%.65000c', 'x') FROM generate_series(1, 1 << 50)"), true);

        let value = |bytes: usize| format!("SELECT length(zeroblob({bytes}) || '') + 1");
        agent.rows(&value(64 * MIB));
        agent.refused_sql(&value(2000 * MIB), "too_large");
        let values = |count| {
            let columns =
                Vec::from_iter((0..count).map(|n| format!("max(zeroblob(1e7) || x || {n})")));
            format!("SELECT typeof(max({})) FROM t", columns.join(", "))
        };
        agent.rows(&values(8));
        agent.refused_sql(&values(120), "too_large");

        let among = |count| json!({ "filters": { "x": Vec::from_iter(0..count) } });
        assert_eq!(agent.call("query_rows", among(500))["count"], 3);
        agent.refusal("query_rows", among(100_000), "too_large");
        let grouped = |count| json!({ "metric": "count", "group_by": vec!["x"; count] });
        assert_eq!(agent.call("aggregate_stats", grouped(8))["count"], 3);
        agent.refusal("aggregate_stats", grouped(200_000), "invalid_arguments");
    });
}

#[test]
fn sqlite_answers_far_over_the_cap() {
    let sql = "CREATE TABLE big (id INTEGER PRIMARY KEY, x TEXT);
        CREATE VIEW many AS SELECT printf('%d%.999999c', value, 'x') AS x FROM generate_series(1, 150);
        INSERT INTO big VALUES (1, printf('%.5000000c', 'x'))";
    under_caps(&Site::with_database(sql, "timeout_seconds = 100"), |_, agent| {
        agent.refusal("get_row", json!({ "table": "big", "key": 1 }), "too_large");
        let summary = agent.call("describe_column", json!({ "table": "many", "column": "x" }));
        assert_eq!(json!([summary["total"], summary["truncated"]]), json!([150, true]));
        let query = json!({ "sql": "SELECT json_extract('{}', x) FROM big" });
        assert_has(agent.try_call("run_sql", query).unwrap_err(), "JSON path");
    });
}

#[test]
#[ignore = "fills 4 GiB of disk: make soak"]
fn sorts_and_medians() {
    under_caps(&Site::with_database(SMALL, "timeout_seconds = 100"), |_, agent| {
        let median = |rows: u64| format!("SELECT median(value) FROM generate_series(1, {rows})");
        assert_eq!(agent.rows(&median(15_999_999)), json!([[8e6]]));
        agent.refused_sql(&median(1 << 50), "too_large");
        let sorted = |rows: u64| {
            let columns = "value, printf('%.4000c', 'x')";
            format!("SELECT {columns} FROM generate_series(1, {rows}) ORDER BY -value")
        };
        assert_eq!(agent.rows(&sorted(1_000_000))[0][0], 1_000_000);
        assert_has(agent.refused_sql(&sorted(1 << 50), "too_large"), "temporary file");
    });
}

#[test]
fn plans() {
    under_caps(&Site::with_database(SMALL, "writes = 'preview'"), |_, agent| {
        let insert = |n: u32| format!("INSERT INTO t VALUES ({n})");
        (0..1024).for_each(|n| _ = agent.preview(insert(n)));
        agent.commit(insert(0));
        (1024..3000).for_each(|n| _ = agent.preview(insert(n)));
        agent.refused_commit(insert(1), "confirmation_required");
        agent.commit(insert(2999));
    });
}

#[test]
fn writes() {
    let site = Site::with_database(SMALL, "writes = 'confirm'\ntimeout_seconds = 100");
    site.add_source("held", "sqlite", "path = 'data/app.db'\nwrites = 'approve'");
    let me = nix::unistd::geteuid();
    site.write(
        "conf.d/me.toml",
        format!("[callers.me]\nuser = {me}\nrole = 'admin'\napprover = true"),
    );
    under_caps(&site, |_, agent| {
        let insert = "INSERT INTO t VALUES (0)";
        assert_eq!(agent.commit(vec![insert; 1000])["rows_affected"], 1000);
        agent.refused_commit(vec![insert; 30_000], "invalid_arguments");

        let padded = |bytes| json!({ "sql": format!("{insert}{}", " ".repeat(bytes)) });
        agent.call("held_sql_execute", with("dry_run", &padded(65_000)));
        agent.refusal("held_sql_execute", with("dry_run", &padded(1_000_000)), "too_large");
        for (bytes, key) in [(16_000, "arguments"), (1_000_000, "arguments_start")] {
            agent.call("sql_execute", with("dry_run", &padded(bytes)));
            let record = site.audit("preview").pop().unwrap();
            assert!(record.get(key).is_some() && record.to_string().len() < 17_000);
        }
    });
}

/// A list of rows, in about so many bytes.
fn rows(bytes: usize) -> String {
    let row = format!(r#"{{"id":12345678901234567890123,"name":"{}"}},"#, "x".repeat(200));
    format!("[{}{{}}]", row.repeat(bytes / row.len()))
}

#[test]
fn rest_replies() {
    let api =
        Stub::start(|asked| match asked.target[1..].split_once('-').unwrap_or(("hops", "0")) {
            ("rows", mib) => Answer::json(200, rows(mib.parse::<usize>().unwrap() * MIB - 10)),
            ("nested", depth) => {
                let depth = depth.parse().unwrap();
                Answer::json(200, "[".repeat(depth) + &rows(MIB) + &"]".repeat(depth))
            }
            ("hops", "0") => Answer::json(200, 0),
            (_, left) => {
                let next = left.parse::<u32>().unwrap() - 1;
                Answer::Reply(302, format!("Location: /hops-{next}\r\n"), Vec::new())
            }
        });
    let site = Site::new();
    let route = "operations.get.route = 'GET /{what}'\ntimeout_seconds = 100";
    site.add_source("api", "rest", &format!("base_url = '{}'\n{route}", api.url()));
    under_caps(&site, |_, agent| {
        let what = |what| json!({ "what": what });
        let cut =
            agent.ask("tools/call", json!({ "name": "api_get", "arguments": what("rows-64") }));
        assert_has(&cut, ":12345678901234567890123,");
        assert_eq!(unwrap_result(&cut).unwrap()["truncated"], true);
        agent.refusal("api_get", what("rows-256"), "too_large");
        assert_eq!(agent.call("api_get", what("nested-120"))["truncated"], true);
        assert_eq!(agent.call("api_get", what("nested-1000000"))["body"]["nested_too_deep"], true);
        agent.call("api_get", what("hops-5"));
        agent.refusal("api_get", what("hops-1000000"), "upstream_error");
    });
}

#[test]
fn faircom_replies() {
    let (faircom, site) = (FairCom::start(""), Site::new());
    site.add_source("edge", "faircom", &format!("{}\ntimeout_seconds = 100", faircom.settings()));
    site.write("password", PASSWORD);
    under_caps(&site, |_, agent| {
        let mut ask_for = |bytes| {
            let reply = format!(r#"{{"errorCode":0,"result":{{"data":{}}}}}"#, rows(bytes));
            faircom.state().mishap = Some(("getRecordsUsingSQL", Answer::json(200, reply)));
            agent.try_call("edge_sql_query", json!({ "sql": "SELECT 1" }))
        };
        assert_eq!(ask_for(64 * MIB - 100).unwrap()["count"], 200);
        assert_eq!(ask_for(256 * MIB).unwrap_err()["code"], "too_large");
    });
}

#[test]
fn pages() {
    let site = Site::new();
    site.add_source("guide", "docs", "pages = 'guide'");
    site.write("guide/long.md", format!("{}end", "\n".repeat(8 * MIB - 3)));
    let endless = std::fs::File::create(site.path("guide/endless.md")).unwrap();
    endless.set_len(100_000 * MIB as u64).unwrap();
    under_caps(&site, |_, agent| {
        wait_until("it has read them", || {
            agent.tool_names().contains(&"guide_get_page".to_owned())
        });
        assert_has(agent.call("guide_search_guide", json!({ "query": "end" })), "long.md");
        agent.call("guide_search_guide", json!({ "query": "end ".repeat(200_000) }));
        assert_has(site.run(&["status"]).ok(), "endless.md: it is a link, or not a plain file");
    });
}

#[test]
fn consoles() {
    let ((mut board, tty), site) = (pty(), Site::new());
    let desk = format!("boards.desk = {{ bench = true, tty = '{tty}', pace_ms = 0 }}");
    let settings =
        "state_folder = 'lab'\nwrites = 'confirm'\ndangerous = true\ntimeout_seconds = 100";
    site.add_source("lab", "lab", &format!("prefix = ''\n{settings}\n{desk}"));
    under_caps(&site, |_, agent| {
        agent.call("lock", json!({ "resource_id": "desk" }));
        agent.call("console_open", json!({ "resource_id": "desk" }));
        let text = |bytes| json!({ "resource_id": "desk", "text": "x".repeat(bytes) });
        let mut typed = board.try_clone().unwrap();
        let reader = std::thread::spawn(move || typed.read_exact(&mut [0; 4097]).unwrap());
        agent.call("console_send", text(4096));
        reader.join().unwrap();
        agent.refusal("console_send", text(1_000_000), "too_large");

        board.write_all(&[&[b'a'; 256 << 10][..], b"end"].concat()).unwrap();
        let expect = |patterns: Vec<&str>| {
            json!({
                "resource_id": "desk",
                "patterns": patterns,
                "timeout_seconds": 80,
            })
        };
        let slow = [vec!["a{4}b"; 7], vec!["end"]].concat();
        assert_eq!(agent.call("console_expect", expect(slow))["pattern_index"], 7);
        let at_once = json!({ "resource_id": "desk", "patterns": ["end"], "timeout_seconds": 0 });
        assert_eq!(agent.call("console_expect", at_once)["matched"], true);
        agent.refusal("console_expect", expect(vec!["a"; 100_000]), "invalid_arguments");
        agent.refusal("console_expect", expect(vec!["(a{1000}){1000}"]), "invalid_arguments");
    });
}
