//! Replies, failures and credentials.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{Bridge, KEY, ok};
use crate::support::*;

const DOCUMENT: &str =
    "openapi: 3.0.0\npaths: {'/{what}': {get: {operationId: get}, post: {operationId: post}}}";

fn what(name: &str) -> Value {
    json!({ "what": name })
}

#[test]
fn replies_are_scrubbed_cut_and_marked_and_only_reads_are_repeated() {
    let mut bridge =
        Bridge::start(DOCUMENT, "auth.api_key.file = 'key'\nmax_result_bytes = 2000", |asked| {
            match asked.target.as_str() {
                "/echo" => Answer::json(
                    200,
                    json!({ "you": asked.header("x-api-key") }).to_string().replace('/', "\\/"),
                ),
                "/many" => Answer::json(
                    200,
                    json!({
                        "items": Value::from_iter((0..500).map(|id| json!({ "id": id, "x": "x" }))),
                        "next": "abc",
                    }),
                ),
                "/image" => Answer::Reply(
                    200,
                    "Content-Type: image/png\r\nNext-Page: two\r\nSet-Cookie: a\r\n".to_owned(),
                    vec![0xff, 0],
                ),
                "/wrong" => Answer::json(422, json!({ "detail": format!("no size for {KEY}") })),
                "/busy" => Answer::Reply(503, "Retry-After: 0\r\n".to_owned(), Vec::new()),
                _ => Answer::Close,
            }
        });
    let agent = &mut bridge.agent;
    assert_eq!(agent.call("get", what("echo"))["body"], json!({ "you": "[redacted]" }));
    let many =
        agent.call("get", json!({ "what": "many", "response_fields": ["items.id", "next"] }));
    assert_eq!(
        [
            &many["truncated"],
            &many["body"]["next"],
            &many["body"]["items"][1],
            &many["cuts"][0]["of"]
        ],
        [&json!(true), &json!("abc"), &json!({ "id": 1 }), &json!(500)]
    );
    let image = agent.call("get", what("image"));
    assert_eq!(
        [&image["headers"], &image["body"]["base64"]],
        [&json!({ "next-page": "two" }), &json!("/wA=")]
    );
    let wrong = agent.refusal("get", what("wrong"), "invalid_arguments");
    ["127.0.0.1:", "no size for [redacted]"].iter().for_each(|part| assert_has(&wrong, part));

    bridge.take_count();
    for name in ["busy", "closed"] {
        bridge.agent.refusal("get", what(name), "unavailable");
        assert_eq!(bridge.take_count(), 4);
        bridge.agent.refusal("post", with("confirm", &what(name)), "outcome_unknown");
        assert_eq!(bridge.take_count(), 1);
    }
}

#[test]
fn a_refused_token_is_renewed_once() {
    let issued = AtomicUsize::new(0);
    let auth = "auth = { token_url = 'URL/token', client_id = 'me', client_secret.file = 'key' }";
    let mut bridge = Bridge::start(DOCUMENT, auth, move |asked| {
        match (asked.target.as_str(), asked.header("authorization")) {
            ("/token", _) => Answer::json(
                200,
                json!({
                    "access_token": format!("token{}", issued.fetch_add(1, Ordering::Relaxed)),
                }),
            ),
            ("/never", _) | ("/fresh", Some("Bearer token0")) => Answer::json(401, "{}"),
            _ => ok(asked),
        }
    });
    bridge.agent.call("get", what("any"));
    assert_eq!(
        bridge.sent("post", with("confirm", &what("fresh"))).header("authorization"),
        Some("Bearer token1")
    );
    bridge.take_count();
    bridge.agent.refusal("get", what("never"), "upstream_error");
    assert_eq!(bridge.take_count(), 3);
}

#[test]
fn a_missing_secret_leaves_the_tools_listed() {
    let mut bridge = Bridge::start(DOCUMENT, "auth.token.env = 'API_TOKEN'", ok);
    assert!(bridge.agent.tool_names().contains(&"get".to_owned()));
    assert_has(bridge.agent.refusal("get", what("any"), "unavailable"), "API_TOKEN is not set");
}

#[test]
fn a_header_that_is_repeated_keeps_each_value() {
    let links = "Link: <a>; rel=next\r\nLink: <z>; rel=last\r\n";
    let mut bridge = Bridge::start(DOCUMENT, "", |_| Answer::Reply(200, links.to_owned(), vec![]));
    let reply = bridge.agent.call("get", what("page"));
    assert_eq!(reply["headers"]["link"], "<a>; rel=next, <z>; rel=last");
}
