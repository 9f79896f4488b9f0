use serde_json::json;

use super::*;
use crate::SMALL;
use crate::support::*;

#[test]
fn every_revision_is_answered_in_json_without_a_session() {
    let site = Site::with_database(SMALL, "");
    let daemon = site.daemon();
    for revision in HANDSHAKE_REVISIONS {
        let hello = json!({
            "protocolVersion": revision,
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        });
        let reply = daemon.http().ask("initialize", hello);
        assert_eq!(reply.json()["result"]["protocolVersion"], revision);
        assert_lacks(&reply.head, "mcp-session-id");
        let http = daemon.http().with("MCP-Protocol-Version", revision);
        assert_eq!(
            http.call("run_sql", json!({"query": "SELECT 1"})).unwrap()["rows"],
            json!([[1]])
        );
    }
    let http =
        daemon.http().with("MCP-Protocol-Version", "2026-07-28").with("Mcp-Method", "tools/call");
    let ask = |name| http.with("Mcp-Name", name).ask("tools/call", self_contained(select_one()));
    assert_eq!(ask("run_sql").json()["result"]["resultType"], "complete");
    assert_eq!(ask("list_tables").json()["error"]["code"], -32020);
}

#[test]
fn any_client_that_takes_json_is_served() {
    let site = Site::with_database(SMALL, "");
    let daemon = site.daemon();
    for accept in ["application/json", "*/*", "Application/JSON; q=0.9", ""] {
        let reply = daemon.http().with("Accept", accept).ask("tools/call", select_one());
        assert_has(&reply.head, "content-type: application/json");
        assert!(unwrap_result(&reply.json()).is_ok());
    }
    assert_eq!(daemon.http().with("Accept", "text/html").ask("ping", json!({})).status, 406);
    let batch = json!([request(1, "ping", json!({})), request(2, "tools/call", select_one())]);
    assert_eq!(daemon.http().send("POST", "/mcp", &batch.to_string()).json()[1]["id"], 2);
}

#[test]
fn token_host_origin_and_size_are_checked() {
    let site = Site::with_database(
        SMALL,
        "[listen]\nallowed_hosts = ['MCP.example']\nallowed_origins = ['https://app.example/']",
    );
    let daemon = site.daemon();
    let own_origin = format!("http://127.0.0.1:{}", daemon.port);
    for (header, value, status) in [
        ("Authorization", "", 401),
        ("Authorization", "Bearer wrong", 401),
        ("Authorization", TOKEN, 401),
        ("Authorization", &format!("bearer  {TOKEN}"), 200),
        ("Host", "rebound.example", 403),
        ("Host", "localhost.rebound.example", 403),
        ("Host", "mcp.example:443", 200),
        ("Origin", "https://page.example", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "null", 403),
        ("Origin", "https://app.example", 200),
        ("Origin", &own_origin, 200),
    ] {
        assert_eq!(
            daemon.http().with(header, value).ask("tools/list", json!({})).status,
            status,
            "{header}: {value}"
        );
    }
    assert_has(
        daemon.http().with("Authorization", "").get("/mcp").head,
        "www-authenticate: bearer",
    );
    assert_eq!(daemon.http().send("POST", "/mcp", &" ".repeat((1 << 20) + 1)).status, 413);
    assert_eq!(daemon.http().get("/mcp").status, 405);
    assert_eq!(daemon.http().get("/other").status, 404);
    assert_eq!(daemon.http().ask("bulkhead/status", json!({})).json()["error"]["code"], -32601);
}

#[test]
fn anonymous_callers_need_a_role_and_a_wrong_token_is_not_anonymous() {
    let site = Site::with_database(SMALL, "[callers.guest]\nanonymous = true\nrole = 'read_only'");
    let daemon = site.daemon();
    assert!(daemon.http().with("Authorization", "").call("list_tables", json!({})).is_ok());
    assert_eq!(daemon.http().with_token("wrong").ask("tools/list", json!({})).status, 401);
}

#[test]
fn one_database_is_served_with_a_given_or_a_fresh_token() {
    let site = Site::with_database(SMALL, "");
    let serve = || {
        site.command(&["serve", "--sqlite", "data/app.db", "--transport", "http", "--port", "0"])
    };
    let given = Daemon::start(serve().env("BULKHEAD_TOKEN", TOKEN));
    assert!(given.http().call("list_tables", json!({})).is_ok());
    assert_lacks(given.log(), TOKEN);

    let fresh = Daemon::start(&mut serve());
    fresh.wait_for_log("bh_");
    let token =
        fresh.log().split_whitespace().find(|word| word.starts_with("bh_")).unwrap().to_owned();
    assert_eq!(fresh.http().ask("ping", json!({})).status, 401);
    assert!(fresh.http().with_token(&token).call("list_tables", json!({})).is_ok());
}
