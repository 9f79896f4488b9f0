//! With promtool, Chromium, nginx and the Python SDK.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::{MARKUP, busy_daemon, count_rows};
use crate::SMALL;
use crate::support::*;

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn promtool_accepts_the_metrics() {
    let (site, daemon) = busy_daemon("metrics");
    let metrics = daemon.http().get("/metrics").body;
    assert_has(&metrics, "bulkhead_tool_call_duration_seconds_bucket");
    let metrics = fs::File::open(site.write("metrics", metrics)).unwrap();
    Output::of(Command::new("promtool").args(["check", "metrics"]).stdin(metrics)).ok();
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn chromium_logs_in_and_shows_markup_as_text() {
    let (site, daemon) = busy_daemon(MARKUP);
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--no-proxy-server",
        "--dump-dom",
    ]);
    chromium.arg(format!("http://me:{TOKEN}@127.0.0.1:{}/diagnostics", daemon.port));
    let page = Output::of(chromium.env("HOME", site.path(""))).ok();
    assert_has(&page, "&lt;img src=x");
    assert_lacks(&page, "<img");
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn the_python_sdk_works_over_sse_and_tls_and_a_reload_changes_the_certificate() {
    let site = Site::with_database(
        SMALL,
        "[listen]\nsse = true\ntls_certificate = 'tls.pem'\ntls_key = 'tls.key'",
    );
    let renew = || {
        let certificate = Certificate::new();
        site.write("tls.key", certificate.key_pem);
        site.write("tls.pem", certificate.pem)
    };
    renew();
    let daemon = site.daemon();
    for (transport, path) in [("http", "mcp"), ("sse", "sse")] {
        let mut python = Command::new(tool("python/bin/python"));
        python
            .arg(repository("tests/outside/sdk_client.py"))
            .env_clear()
            .env("SSL_CERT_FILE", renew());
        daemon.reload();
        python.args([
            "legacy",
            transport,
            &format!("https://localhost:{}/{path}", daemon.port),
            TOKEN,
        ]);
        assert_has(&Output::of(&mut python).json()["text"], "[[6]]");
    }
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn two_instances_behind_nginx_commit_plans_and_outlive_each_other() {
    let tokens = ["a", "b", "c", "d", "e", "f"];
    let callers = String::from_iter(tokens.map(|token| caller_with_token(token, token, "admin")));
    let site = Site::with_database(SMALL, &format!("writes = 'preview'\n{callers}"));
    let [first, second] =
        [(); 2].map(|()| Daemon::start(site.serve_command().args(["--port", "0"])));
    let (port, certificate) = (free_port(), Certificate::new());
    site.write("bulkhead.pem", certificate.pem);
    site.write("bulkhead.key", certificate.key_pem);
    let example = fs::read_to_string(repository("packaging/examples/nginx.conf"))
        .unwrap()
        .replace(":8001", &format!(":{}", first.port))
        .replace(":8002", &format!(":{}", second.port))
        .replace("443 ssl", &format!("127.0.0.1:{port}"))
        .replace("/etc/nginx/tls/", "");
    let settings = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {example} }}"
    );
    let mut nginx = Command::new("/usr/sbin/nginx");
    nginx
        .args(["-e", "stderr", "-p"])
        .arg(site.path(""))
        .arg("-c")
        .arg(site.write("nginx.conf", settings));
    let _nginx = Running::listening(&mut nginx, port);

    let clients = tokens.map(|token| Http::new(port).with_token(token));
    for client in &clients {
        let write = json!({ "statement": "INSERT INTO t VALUES (0)" });
        client.call("sql_execute", with("dry_run", &write)).unwrap();
        client.call("sql_execute", with("confirm_write", &write)).unwrap();
    }
    assert!([&first, &second].iter().all(|instance| instance.log().contains("sql_execute: ok")));
    first
        .process()
        .family()
        .into_iter()
        .for_each(|process| process.signal(nix::sys::signal::SIGKILL));
    wait_until("it is gone", || std::net::TcpStream::connect(("127.0.0.1", first.port)).is_err());
    for client in &clients {
        assert_eq!(client.call("run_sql", count_rows()).unwrap()["rows"], json!([[9]]));
    }
}
