//! Health, readiness, metrics and the status page.

use super::{MARKUP, busy_daemon};
use crate::SMALL;
use crate::support::*;

#[test]
fn strangers_learn_whether_it_is_ready_and_nothing_else() {
    let site = Site::with_database(SMALL, "[sources.gone]\nkind = 'sqlite'\npath = 'data/gone.db'");
    let daemon = site.daemon();
    let stranger = daemon.http().with("Authorization", "");
    for (path, status) in [
        ("/health", 200),
        ("/healthz", 200),
        ("/ready", 503),
        ("/readyz", 503),
        ("/metrics", 401),
        ("/diagnostics", 401),
        ("/diagnostics/json", 401),
    ] {
        let reply = stranger.get(path);
        assert_eq!(reply.status, status, "{path}");
        assert_lacks(reply.body, "gone");
    }
    assert_has(&daemon.http().get("/ready").json()["sources"]["gone"], "gone.db");
    std::fs::copy(site.path("data/app.db"), site.path("data/gone.db")).unwrap();
    wait_until("it is ready", || stranger.get("/ready").status == 200);
}

#[test]
fn markup_is_text_on_the_page_and_a_browser_password_opens_only_pages() {
    let (_site, daemon) = busy_daemon(MARKUP);
    daemon.http().ask("tools/call", serde_json::json!({ "name": MARKUP }));
    // "me:test-token"
    let browser = daemon.http().with("Authorization", "Basic bWU6dGVzdC10b2tlbg==");
    let page = browser.get("/diagnostics").body;
    assert_lacks(&page, "<img");
    assert!(page.matches("&lt;img src=x").count() >= 4, "{page}");
    assert_lacks(browser.get("/metrics").body, "onerror");
    assert_eq!(browser.ask("tools/list", serde_json::json!({})).status, 401);
}
