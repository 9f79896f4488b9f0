//! A marked secret in every secret setting, with upstreams that repeat whatever they are sent. Only
//! root can search the processes' memory.

use std::fs::File;
use std::os::unix::fs::FileExt;

use base64::prelude::*;
use memchr::memmem;
use serde_json::{Value, json};

use crate::SMALL;
use crate::support::faircom::{FairCom, PASSWORD};
use crate::support::*;

const MARK: &str = "marked-secret";
/// Each REST source, and how it is given the file of its name.
const APIS: [(&str, &str); 6] = [
    ("bearer", "auth.token.file = 'bearer'"),
    ("header", "auth.api_key.env = 'HEADER_KEY'"),
    ("query", "auth = { api_key.credential = 'query', query = 'key' }"),
    ("basic", "auth = { username = 'me', password.file = 'basic' }"),
    ("oauth", "auth = { client_id = 'me', client_secret.file = 'oauth', token_url = 'URL/token' }"),
    ("down", "auth = { api_key.file = 'down', query = 'key' }"),
];

fn secret_of(source: &str) -> String {
    if source == "edge" { PASSWORD.to_owned() } else { format!("{source}/\"-{MARK}") }
}

fn echo(asked: Asked) -> Answer {
    let credential =
        asked.header("authorization").or(asked.header("x-api-key")).unwrap_or_default();
    let decoded =
        credential.strip_prefix("Basic ").map(|text| BASE64_STANDARD.decode(text).unwrap());
    let heard = format!(
        "{} {credential} {}",
        asked.target,
        String::from_utf8(decoded.unwrap_or_default()).unwrap()
    );
    let said = json!({ "heard": heard, "access_token": format!("issued-{MARK}") });
    match asked.target.split('?').next().unwrap() {
        "/token" => Answer::json(200, said),
        "/text" => Answer::Reply(200, format!("Link: {heard}\r\n"), heard.into()),
        "/quoted" => Answer::Reply(
            200,
            "Content-Type: text/html\r\n".to_owned(),
            said["heard"].to_string().into(),
        ),
        "/failure" => Answer::json(400, &said["heard"]),
        _ => Answer::json(200, said["heard"].to_string().replace('-', "\\u002d")),
    }
}

fn memory_of(process: Process) -> Vec<u8> {
    let memory = File::open(format!("/proc/{}/mem", process.0)).unwrap();
    let read = |region: &str| {
        let (range, _) = region.split_once(" rw")?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
    };
    Vec::from_iter(process.file("maps").lines().filter_map(read)).concat()
}

/// Returns every answer.
fn use_each_source(agent: &mut Session) -> String {
    let mut calls: Vec<(String, Value)> = Vec::new();
    for (api, _) in APIS {
        for what in ["json", "text", "quoted", "failure"].map(|what| json!({ "what": what })) {
            calls.push((format!("{api}_get"), what.clone()));
            calls.extend(
                ["dry_run", "confirm"].map(|flag| (format!("{api}_post"), with(flag, &what))),
            );
        }
    }
    for source in ["edge", "stale"] {
        calls.push((format!("{source}_list_tables"), json!({})));
        for sql in ["INSERT INTO t VALUES (1)", "INSERT INTO missing VALUES (1)"] {
            calls.push((format!("{source}_sql_execute"), json!({ "sql": sql, "confirm": true })));
        }
    }
    for (act, on) in [("env", ""), ("complain", "KEY")] {
        calls.push(("plugin_act".to_owned(), json!({ "act": act, "on": on, "confirm": true })));
    }
    let own =
        ["runtime_status", "observability_health", "observability_audit", "get_usage_contract"];
    calls.extend(own.map(|tool| (tool.to_owned(), json!({}))));
    let ask = |(name, arguments)| {
        let answer = agent.ask("tools/call", json!({ "name": name, "arguments": arguments }));
        answer.get("result").expect("the tool exists").to_string()
    };
    calls.into_iter().map(ask).collect()
}

#[test]
#[ignore = "needs root: make test-root"]
fn a_secret_reaches_its_own_worker_and_nothing_else() {
    let (api, faircom) = (Stub::start(echo), FairCom::start("CREATE TABLE t (x)"));
    let site = Site::with_database(SMALL, "[log]\nfile = 'log'\n[usage]\nfolder = 'usage'");
    let writes = "writes = 'confirm'";
    for (name, auth) in APIS {
        let url =
            if name == "down" { format!("http://127.0.0.1:{}", free_port()) } else { api.url() };
        let routes = "operations = { get.route = 'GET /{what}', post.route = 'POST /{what}' }";
        let auth = auth.replace("URL", &url);
        site.add_source(name, "rest", &format!("base_url = '{url}'\n{auth}\n{routes}\n{writes}"));
    }
    site.write("password", PASSWORD);
    site.add_source("edge", "faircom", &format!("{}\n{writes}", faircom.settings()));
    let stale = format!("base_url = '{}'\ntoken.file = 'stale'\n{writes}", faircom.stub.url());
    site.add_source("stale", "faircom", &stale);
    site.add_plugin("plugin", &format!("env.KEY.file = 'plugin'\n{writes}"));
    let holders = Vec::from_iter(APIS.iter().map(|api| api.0).chain(["edge", "stale", "plugin"]));
    holders.iter().for_each(|name| drop(site.write(name, secret_of(name))));
    let with_secrets = |mut command: std::process::Command| {
        command.env("HEADER_KEY", secret_of("header")).env("CREDENTIALS_DIRECTORY", site.path(""));
        command
    };
    let daemon = site.daemon_of(with_secrets(site.serve_command()).args(["--log-level", "debug"]));

    let answers = use_each_source(&mut site.socket());
    assert!(answers.matches("[redacted]").count() > 40, "{answers}");
    daemon.wait_for_log("[redacted]");
    let check =
        Output::of(&mut with_secrets(site.command(&["check", "--config", "bulkhead.toml"])));
    let pages = ["/metrics", "/diagnostics", "/diagnostics/json", "/readyz"];
    let pages = pages.map(|path| daemon.http().get(path).body).concat();
    let family = daemon.process().family();
    let arguments = String::from_iter(family.iter().map(|process| process.file("cmdline")));

    for name in holders.iter().chain(&["app", "front"]) {
        let memory = memory_of(daemon.process().child(name));
        let has = |text: &str| memmem::find(&memory, text.as_bytes()).is_some();
        let held = Vec::from_iter(holders.iter().filter(|holder| has(&secret_of(holder))));
        assert_eq!(held, Vec::from_iter(holders.iter().filter(|holder| *holder == name)));
        assert!(*name == "front" || !has(TOKEN), "{name} has a caller's token");
    }
    let log = daemon.log();
    daemon.stop();
    let usage = site.read(&format!("usage/{}", site.files("usage")[0]));
    let stored = [site.read("log"), site.read(AUDIT_LOG), usage];
    for text in
        [answers, check.stdout, check.stderr, pages, arguments, log].into_iter().chain(stored)
    {
        assert!(!text.is_empty());
        assert_lacks(&text, MARK);
        assert_lacks(&text, TOKEN);
        assert_lacks(&text, &BASE64_STANDARD.encode(format!("me:{}", secret_of("basic"))));
    }
}

#[test]
#[ignore = "needs root: make test-root"]
fn the_listeners_key_reaches_only_the_front() {
    let (site, certificate) = (Site::with_database(SMALL, ""), Certificate::new());
    site.write("certificate.pem", &certificate.pem);
    site.write("key.pem", &certificate.key_pem);
    site.write(
        "conf.d/tls.toml",
        "[listen]\ntls_certificate = '../certificate.pem'\ntls_key = '../key.pem'",
    );
    let (daemon, part) = (site.daemon(), certificate.key_pem.lines().nth(2).unwrap());
    let has_it =
        |name| memmem::find(&memory_of(daemon.process().child(name)), part.as_bytes()).is_some();
    assert_eq!([has_it("front"), has_it("app")], [true, false]);
    assert_lacks(site.run(&["status", "--json"]).ok() + &daemon.log(), part);
}
