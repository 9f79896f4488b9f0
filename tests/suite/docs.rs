//! The docs worker.

use serde_json::json;

use crate::support::*;

const ORDERS: &str = "---\ntitle: Orders\n---\nAbout orders.\n\n## Sending\n\n\
    Call `sendOrder` with a `request_id`.\n\n```\n# not a heading\n```\n\n## Retries\n\n\
    Sending again is safe.\n";
const API: &str = "openapi: 3.1.0
info: {version: '2.4'}
security: [{key: []}]
paths:
  /orders: {get: {operationId: listOrders, tags: [Orders], responses: {200: {content: \
    {application/json: {schema: {$ref: '#/components/schemas/Order'}}}}}}}
webhooks: {orderSent: {post: {}}}
components:
  schemas:
    Order: {type: object, example: {status: SENT}, properties: {status: {enum: [QUEUED, SENT]}}}";

fn site(orders: &str) -> Site {
    let site = Site::new();
    site.write("guide/use/Orders.MD", orders);
    site.write("guide/long.md", "é \"long\"\n".repeat(900));
    site.write("guide/old.md", b"\xff\xfe#\0");
    site.write("api.yaml", API);
    std::os::unix::fs::symlink(
        site.write("private.md", "confidential"),
        site.path("guide/link.md"),
    )
    .unwrap();
    site.configure(
        "[sources.guide]\nkind = 'docs'\nprefix = ''\npages = 'guide'\n\
        openapi = 'api.yaml'\nmax_result_bytes = 4000\nstatuses.QUEUED.next = ['SENT']",
    );
    site
}

#[test]
fn search_finds_sections_and_names_and_takes_any_text() {
    for orders in [ORDERS.to_owned(), format!("\u{feff}{}", ORDERS.replace('\n', "\r\n"))] {
        let site = site(&orders);
        let mut agent = site.stdio();
        for query in [
            "How do I send?",
            "sendOrder",
            "send_order",
            "requestId",
            "request_id",
            "not a heading",
            "\"call* NEAR( ^ nonsense",
        ] {
            let best = &agent.call("search_guide", json!({ "query": query }))["results"][0];
            assert_eq!(
                [&best["page"], &best["title"], &best["heading"]],
                ["use/Orders.MD", "Orders", "Sending"],
                "{query}"
            );
        }
        for query in ["confidential", "\"", "", "_", "\0"] {
            assert_eq!(agent.call("search_guide", json!({ "query": query }))["results"], json!([]));
        }
        assert_eq!(
            agent.call("get_page", json!({ "path": "/use/orders#sending" }))["markdown"],
            ORDERS
        );
    }
}

#[test]
fn pages_come_whole_and_only_from_the_folder() {
    let site = site(ORDERS);
    let mut agent = site.stdio();
    let (mut text, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let part = agent.call("get_page", json!({ "path": "long.md", "offset": offset }));
        text += part["markdown"].as_str().unwrap();
        offset = part["next_offset"].clone();
    }
    assert_eq!(text, site.read("guide/long.md"));
    for path in ["link.md", "../private.md", site.path("private.md").to_str().unwrap()] {
        agent.refusal("get_page", json!({ "path": path }), "not_found");
    }
    assert_has(site.run(&["check", "--config", "bulkhead.toml"]).ok(), "old.md: it is not UTF-8");
}

#[test]
fn the_reference_comes_from_the_document() {
    let site = site(ORDERS);
    let mut agent = site.stdio();
    for (tool, arguments, part) in [
        ("list_pages", json!({}), r#""api_version":"2.4""#),
        ("list_endpoints", json!({ "tag": "orders" }), r#""authentication":["key"]"#),
        ("list_endpoints", json!({}), "orderSent"),
        ("get_endpoint", json!({ "name": "get /orders" }), "QUEUED"),
        ("get_schema", json!({ "name": "order" }), "QUEUED"),
        ("get_example", json!({ "name": "listOrders" }), r#"{"200":[{"status":"SENT"}]}"#),
        (
            "get_status_lifecycle",
            json!({}),
            r#"{"Order.status":["QUEUED","SENT"]},"statuses":{"QUEUED":{"meaning":null,"next":["SENT"]}}"#,
        ),
    ] {
        assert_has(agent.call(tool, arguments), part);
    }
}
