//! What goes on the wire, for documents that other bridges get wrong.

use serde_json::json;

use super::{Bridge, KEY, ok};
use crate::support::*;

const AWKWARD: &str = include_str!("awkward.yaml");

#[test]
fn an_awkward_document_gives_portable_tools_however_it_was_saved() {
    let tools = json!(Bridge::start(AWKWARD, "", ok).agent.tools());
    let mut bridge = Bridge::start(&format!("\u{feff}{}", AWKWARD.replace('\n', " \r\n")), "", ok);
    assert_eq!(json!(bridge.agent.tools()), tools);
    ["$ref", "Authorization", "X-API-Key", "Host", "ids[]", "outputSchema"]
        .iter()
        .for_each(|part| assert_lacks(&tools, part));
    assert_has(&tools, r#""note":{"anyOf":[{"type":"string"},{"type":"null"}]}"#);
    assert_has(&tools, r#""top":{"maximum":7,"type":"integer"}"#);
    assert_has(&tools, r#""next":{"type":"object"}"#);
    assert_eq!(
        bridge
            .agent
            .tool_names()
            .iter()
            .filter(|name| name.starts_with("a_very") && name.len() == 40)
            .count(),
        2
    );
    let report = bridge.site.run(&["check", "--config", "bulkhead.toml"]).ok();
    ["GET /broken: ../outside.json", "PUT /broken: https://", "GET /../up"]
        .iter()
        .for_each(|part| assert_has(&report, part));
}

#[test]
fn parameters_are_encoded_as_declared_and_stay_in_their_place() {
    let mut bridge = Bridge::start(AWKWARD, "auth.token.file = 'key'", ok);
    let list = json!([1, "a,&"]);
    let sent = bridge.sent(
        "getItem",
        json!({
            "id": "a b/#?%",
            "ids": list,
            "csv": list,
            "pipes": list,
            "filter": { "eq": "=" },
            "top": "3",
            "note": null,
            "X-Trace": "t",
        }),
    );
    assert_eq!(
        sent.target,
        "/v2/items/a%20b%2F%23%3F%25?ids%5B%5D=1&ids%5B%5D=a%2C%26&csv=1,a%2C%26&pipes=1|a%2C%26&filter[eq]=%3D&%24top=3"
    );
    assert_eq!(
        [sent.header("authorization"), sent.header("x-trace")],
        [Some(&*format!("Bearer {KEY}")), Some("t")]
    );
    for id in ["", ".", "..", "../admin", "a\\..", "..;x", "a\nb"] {
        bridge.agent.refusal("getItem", json!({ "id": id }), "invalid_arguments");
    }
    for (header, value) in
        [("Authorization", "mine"), ("Host", "other"), ("X-Trace", "a\r\nHost: other")]
    {
        bridge.agent.refusal("getItem", json!({ "id": "a", header: value }), "invalid_arguments");
    }
    assert_eq!(bridge.take_count(), 0);
}

#[test]
fn bodies_are_encoded_as_declared_and_previewed_as_sent() {
    let mut bridge = Bridge::start(AWKWARD, "auth = { api_key.file = 'key', query = 'key' }", ok);
    let patch = json!({ "id": 1, "body": { "id": "two" } });
    let preview = bridge.agent.call("patchItem", with("dry_run", &patch));
    assert_eq!((bridge.take_count(), &preview["executed"]), (0, &json!(false)));
    assert_has(&preview["request"]["url"], "/v2/items/1?key=%5Bredacted%5D");
    let sent = bridge.sent("patchItem", with("confirm_write", &patch));
    assert_eq!(
        (sent.json(), sent.header("content-type")),
        (preview["request"]["body"].clone(), Some("application/merge-patch+json"))
    );
    assert_eq!(sent.target, "/v2/items/1?key=k3y%2Fs3cret");
    assert_eq!(
        bridge.sent("form", json!({ "body": { "a": "x&y", "b": [1, 2] }, "confirm": true })).text(),
        "a=x%26y&b=1&b=2"
    );
    let upload = bridge.sent(
        "upload",
        json!({
            "body": { "file": { "filename": "a\"\r\n.txt", "base64": "aGk=" } },
            "confirm": true,
        }),
    );
    assert_has(
        upload.text(),
        "name=\"file\"; filename=\"a%22%0D%0A.txt\"\r\n\
         Content-Type: application/octet-stream\r\n\r\nhi\r\n--",
    );
}

#[test]
fn swagger_joins_lists_with_commas_and_has_forms() {
    let list = json!({ "name": "a", "in": "query", "type": "array" });
    let operation = json!({
        "operationId": "send",
        "parameters": [list, { "name": "b", "in": "formData", "type": "string" }],
    });
    let document =
        json!({ "swagger": "2.0", "basePath": "/api/", "paths": { "/x": { "post": operation } } });
    let sent = Bridge::start(&document.to_string(), "", ok)
        .sent("send", json!({ "a": [1, 2], "body": { "b": "c" }, "confirm": true }));
    assert_eq!([sent.text(), sent.target], ["b=c", "/api/x?a=1,2"]);
}

#[test]
fn a_parameter_that_only_looks_like_a_credential_is_an_argument() {
    let document = "openapi: 3.0.0
components: {securitySchemes: {own: {type: apiKey, in: header, name: key}}}
paths: {/a: {get: {operationId: get, parameters: [
  {name: key, in: query}, {name: X-Author, in: header}, {name: X-Authorize, in: header}]}}}";
    let mut bridge = Bridge::start(document, "", ok);
    let sent = bridge.sent("get", json!({ "key": "k", "X-Author": "me" }));
    assert_eq!((sent.target.as_str(), sent.header("x-author")), ("/a?key=k", Some("me")));
    assert_lacks(json!(bridge.agent.tools()), "X-Authorize");
}
