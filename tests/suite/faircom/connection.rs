use std::sync::Arc;

use serde_json::json;

use super::ASSETS;
use crate::support::faircom::{FairCom, PASSWORD, USERNAME, site_for};
use crate::support::*;

#[test]
fn one_login_serves_all_calls_is_renewed_once_and_is_closed() {
    let server = FairCom::start(ASSETS);
    let site = server.site("writes = 'confirm'");
    let mut agent = site.stdio();
    for logins in [1, 2] {
        (0..20).for_each(|_| {
            _ = agent.begin_call(
                "sql_execute",
                json!({"statement": "INSERT INTO raw_events VALUES (0, 0)", "confirm": true}),
            )
        });
        (0..20).for_each(|_| _ = unwrap_result(&agent.receive()).unwrap());
        assert_eq!(server.sent("createSession").len(), logins);
        server.state().tokens.clear();
    }
    assert_eq!(server.count("raw_events"), 43);
    agent.call("list_tables", json!({}));
    agent.finish();
    assert!(server.state().tokens.is_empty());
}

#[test]
fn a_given_token_is_used_and_left_open() {
    let server = FairCom::start(ASSETS);
    server.state().tokens.insert("permanent".to_owned());
    let site = Site::new();
    let mut command = site.command(&["serve"]);
    command.env("FAIRCOM_API_BASE_URL", server.stub.url()).env("FAIRCOM_API_TOKEN", "permanent");
    let mut agent = Session::spawn(&mut command).initialized();
    agent.call("list_tables", json!({}));
    assert_lacks(json!(agent.tool_names()), "sql_execute");
    agent.finish();
    assert_eq!(server.state().tokens.len(), 1);
}

#[test]
fn with_faircom_down_tools_stay_listed_and_it_recovers() {
    let port = free_port();
    let site =
        site_for(&format!("http://localhost:{port}"), USERNAME, PASSWORD, "writes = 'confirm'");
    let mut agent = site.stdio();
    let errors = [
        agent.refusal("list_tables", json!({}), "unavailable"),
        agent.refused_commit("INSERT INTO t VALUES (1)", "unavailable"),
    ];
    errors.iter().for_each(|error| assert_has(error, &format!("localhost:{port}")));
    assert_eq!(agent.call("observability_health", json!({}))["status"], "degraded");

    let server = FairCom::on_port(port, ASSETS);
    server.state().mishap = Some(("listTables", Answer::Close));
    assert_eq!(agent.call("list_tables", json!({}))["count"], 2);
    assert_eq!(agent.call("observability_health", json!({}))["status"], "ok");
    assert_lacks(format!("{errors:?}{}{}", agent.finish(), site.read(AUDIT_LOG)), PASSWORD);
}

#[test]
fn a_wrong_or_missing_password_is_named_and_does_not_lock_the_account() {
    let server = FairCom::start("");
    let site = site_for(&server.stub.url(), USERNAME, "wrong-marked-secret", "");
    let mut agent = site.stdio();
    (0..5).for_each(|_| {
        assert_lacks(agent.refusal("list_tables", json!({}), "unavailable"), "marked-secret")
    });
    assert_eq!(server.sent("createSession").len(), 1);

    std::fs::remove_file(site.path("password")).unwrap();
    assert_has(
        site.stdio().refusal("list_tables", json!({}), "unavailable"),
        "password: cannot read",
    );
    site.configure(
        &site
            .read("bulkhead.toml")
            .replace("password.file = 'password'", "password = 'inline-marked-secret'"),
    );
    let complaint = site.run(&["check", "--config", "bulkhead.toml"]).stderr;
    assert_has(&complaint, "KEY.file");
    assert_lacks(complaint, "marked-secret");
}

#[test]
fn neither_a_redirect_nor_a_proxy_gets_the_password() {
    let elsewhere = FairCom::start("");
    let location = format!("Location: {}/api\r\n", elsewhere.stub.url());
    let redirector = Stub::start(move |_| Answer::Reply(307, location.clone(), Vec::new()));
    let site = site_for(&redirector.url(), USERNAME, PASSWORD, "");
    let mut agent =
        Session::spawn(site.serve_command().env("HTTP_PROXY", elsewhere.stub.url())).initialized();
    assert_has(agent.refusal("list_tables", json!({}), "upstream_error"), "HTTP 307");
    assert!(elsewhere.state().requests.is_empty());
}

#[test]
fn tls_is_verified_against_the_given_authority_unless_that_is_turned_off() {
    let server = Arc::new(FairCom::start(ASSETS));
    let certificate = Certificate::new();
    let port = certificate.serve(move |asked| server.state().answer(&asked));
    let url = format!("https://localhost:{port}");
    let trusting = site_for(&url, USERNAME, PASSWORD, "ca_file = 'ca.pem'");
    trusting.write("ca.pem", &certificate.pem);
    trusting.stdio().call("list_tables", json!({}));
    trusting.write("ca.pem", Certificate::new().pem);
    assert_has(trusting.stdio().refusal("list_tables", json!({}), "unavailable"), "certificate");

    let mut command = trusting.command(&["serve"]);
    command.envs([
        ("FAIRCOM_API_BASE_URL", &*url),
        ("FAIRCOM_API_USERNAME", USERNAME),
        ("FAIRCOM_API_PASSWORD", PASSWORD),
        ("FAIRCOM_TLS_VERIFY", "False"),
    ]);
    Session::spawn(&mut command).initialized().call("list_tables", json!({}));
}

#[test]
fn the_old_variables_give_a_replacement_with_their_guards() {
    let server = FairCom::start(ASSETS);
    let site = Site::new();
    let serve = |more: &[(&str, &str)]| {
        let mut command = site.command(&["serve", "--transport", "http"]);
        command.envs([
            ("FAIRCOM_API_BASE_URL", &*server.stub.url()),
            ("FAIRCOM_API_USERNAME", USERNAME),
            ("FAIRCOM_API_PASSWORD", PASSWORD),
        ]);
        command
            .envs([
                ("FAIRCOM_HTTP_PORT", "0"),
                ("BULKHEAD_TOKEN", TOKEN),
                ("FAIRCOM_SQL_DENYLIST", "DROP, update"),
            ])
            .envs(more.iter().copied());
        command
    };
    let insert =
        json!({"statement": "INSERT INTO raw_events VALUES (0, 0)", "confirm_write": true});
    for (variables, may_write) in [
        (&[][..], false),
        (&[("FAIRCOM_POLICY_PRESET", "operator")], true),
        (&[("FAIRCOM_TOOL_GROUP_ALLOWLIST", "metadata,query,write")], true),
        (
            &[
                ("FAIRCOM_POLICY_PRESET", "read_only"),
                ("FAIRCOM_TOOL_GROUP_ALLOWLIST", "metadata,write"),
            ],
            false,
        ),
    ] {
        let daemon = Daemon::start(&mut serve(variables));
        let http = daemon.http().with("Accept", "application/json").with("Mcp-Session-Id", "stale");
        assert!(
            http.call("list_tables", json!({})).is_ok()
                && http.call("get_usage_contract", json!({})).is_ok()
        );
        assert_eq!(http.call("sql_execute", insert.clone()).is_ok(), may_write, "{variables:?}");
        assert!(
            http.call(
                "sql_execute",
                json!({"statement": "UPDATE assets SET name = 1 WHERE id = 1", "confirm": true})
            )
            .is_err()
        );
    }
    for (variable, value, complaint) in [
        ("BULKHEAD_TOKEN", "", "BULKHEAD_TOKEN"),
        ("FAIRCOM_HTTP_HOST", "192.0.2.1", "BULKHEAD_BEHIND_TLS_PROXY"),
        ("FAIRCOM_TLS_VERIFY", "maybe", "FAIRCOM_TLS_VERIFY"),
    ] {
        let output = Output::of(&mut serve(&[(variable, value)]));
        assert_eq!(output.status, 78);
        assert_has(output.stderr, complaint);
    }
}

#[test]
fn the_sources_password_is_masked_in_rows_and_samples() {
    let password = crate::support::faircom::PASSWORD;
    let server =
        FairCom::start(&format!("CREATE TABLE t (x); INSERT INTO t VALUES ('{password}')"));
    let site = server.site("writes = 'confirm'");
    let mut agent = site.stdio();
    let found = agent.call("sql_query", json!({ "sql": "SELECT x FROM t" }));
    assert_eq!(found["result"]["data"][0]["x"], "[redacted]");
    let preview = agent.preview("DELETE FROM t WHERE x <> ''");
    assert_eq!(preview["sample_results"]["before"][0]["x"], "[redacted]");
}
