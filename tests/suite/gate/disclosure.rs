//! What is masked, and who sees whose arguments.

use serde_json::json;

use crate::SMALL;
use crate::support::*;

const DOCUMENT: &str = "
openapi: 3.0.0
paths:
  /users: {post: {operationId: add, requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/User'}}}}}}
  /any: {post: {operationId: any, requestBody: {content: {application/json: {schema: {type: object}}}}}}
components:
  schemas:
    User:
      type: object
      properties:
        pin: {type: string, format: password}
        max_tokens: {type: integer}
        logins: {type: array, items: {properties: {password: {type: string}}}}
        labels: {type: object, additionalProperties: {type: string}}
        logins_by_site: {type: object, additionalProperties: {type: string, format: password}}
        friend: {$ref: '#/components/schemas/User'}
";

#[test]
fn the_tool_decides_what_is_masked() {
    let api = Stub::start(|_| Answer::json(200, json!({})));
    let defined = "tools.join = { description = '', sql = 'INSERT INTO t VALUES (length(:password))', \
        writes = true, parameters.password.type = 'string' }";
    let site =
        Site::with_database(SMALL, &format!("writes = 'approve'\n{defined}\n{}", me_as_approver()));
    site.write("api.yaml", DOCUMENT);
    site.add_source(
        "api",
        "rest",
        &format!("base_url = '{}'\nopenapi = 'api.yaml'\nwrites = 'approve'", api.url()),
    );
    let daemon = site.daemon();
    let user = json!({
        "pin": "secret-1",
        "max_tokens": 7001,
        "logins": [{ "password": "secret-2" }],
        "labels": { "password": "seen-1" },
        "logins_by_site": { "any": "secret-5" },
        "friend": { "pin": "secret-3" },
        "my_token": "seen-2",
    });
    for (tool, arguments) in [
        (
            "sql_execute",
            json!({ "statement": "INSERT INTO t VALUES (length(:token1))", "params": { "token1": "seen-3" } }),
        ),
        (
            "sql_execute",
            json!({ "statement": "INSERT INTO t VALUES (length(:secret))", "params": { "secret": "seen-4" } }),
        ),
        ("join", json!({ "password": "secret-4" })),
        ("api_add", json!({ "body": user })),
        (
            "api_any",
            json!({ "body": { "token1": "seen-5", "a": [{ "apiKey": "for-approvers" }] } }),
        ),
    ] {
        let plan = daemon.http().call(tool, with("dry_run", &arguments)).unwrap()["plan_id"].take();
        let listed = site.run(&["approvals"]).ok();
        site.write("approvals", site.read("approvals") + &listed);
        site.run(&["approve", plan.as_str().unwrap()]).ok();
        daemon.http().call(tool, with("confirm", &arguments)).unwrap();
    }
    let (approvals, intents) = (site.read("approvals"), json!(site.audit("intent")));
    for shown in ["seen-1", "seen-2", "seen-3", "seen-4", "seen-5", ":7001"] {
        assert_has(&approvals, shown);
        assert_has(&intents, shown);
    }
    assert_has(&approvals, "for-approvers");
    assert_lacks(&approvals, "secret-");
    ["secret-", "for-approvers"]
        .iter()
        .for_each(|secret| assert_lacks(site.read(AUDIT_LOG), secret));
}

#[test]
fn arguments_are_seen_by_their_caller_an_approver_and_an_administrator_who_could_send_them() {
    let roles = "[roles.auditor]\ngroups = ['query', 'admin', 'diagnostics']";
    let callers = [
        ("author", "operator"),
        ("peer", "operator"),
        ("reader", "read_only"),
        ("auditor", "auditor"),
    ];
    let callers = callers.map(|(name, role)| caller_with_token(name, name, role)).concat();
    let site = Site::with_database(
        SMALL,
        &format!("writes = 'confirm'\n{roles}\n{callers}{}", me_as_approver()),
    );
    site.add_source("held", "sqlite", "path = 'data/app.db'\nwrites = 'approve'");
    let daemon = site.daemon();
    let write = |mark: &str| json!({ "statement": format!("INSERT INTO t VALUES ('{mark}')"), "reason": mark });
    let author = daemon.http().with_token("author");
    author.call("sql_execute", with("confirm", &write("private-1"))).unwrap();
    author.call("held_sql_execute", with("dry_run", &write("private-2"))).unwrap();

    for (token, sees) in
        [("author", true), (TOKEN, true), ("peer", false), ("reader", false), ("auditor", false)]
    {
        let viewer = daemon.http().with_token(token);
        for page in ["/diagnostics", "/diagnostics/json"].map(|path| viewer.get(path).body) {
            assert_has(&page, "held_sql_execute");
            assert_eq!(
                ["private-1", "private-2"].map(|mark| page.contains(mark)),
                [sees; 2],
                "{token}"
            );
        }
        if let Ok(audit) = viewer.call("observability_audit", json!({})) {
            assert_eq!(audit.to_string().contains("private"), sees, "{token}");
        }
    }
    assert_has(site.run(&["approvals"]).ok(), "private-2");
}
