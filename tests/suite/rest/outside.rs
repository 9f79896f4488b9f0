//! Real servers, from their own documents.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn bridge(site: &Site, port: u16, settings: &str) -> Session {
    site.configure(&format!(
        "[sources.api]\nkind = 'rest'\nprefix = ''\n\
        base_url = 'http://127.0.0.1:{port}'\nwrites = 'confirm'\ndangerous = true\n{settings}"
    ));
    site.stdio()
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn an_aiotic_order_reaches_the_erp_only_with_every_consent() {
    let (site, port) = (Site::new(), free_port());
    let mut mock = Command::new(tool("apis/bin/python"));
    mock.args(["-m", "aiotic.mock"]).env_clear().current_dir(site.path(""));
    mock.env("MOCK_HOST", "127.0.0.1")
        .env("MOCK_PORT", port.to_string())
        .env("MOCK_PROCESSING_SECONDS", "0.1");
    let _mock = Running::listening(&mut mock, port);
    let erp = Stub::start(|_| Answer::json(200, json!({ "success": true })));
    Http::new(port).send("POST", "/_mock/config", &json!({ "erp_url": erp.url() }).to_string());
    let agent = |allowed: &[&str]| {
        let mut serve = site.command(&["serve"]);
        serve
            .env("AIOTIC_BASE_URL", format!("http://127.0.0.1:{port}"))
            .env("AIOTIC_API_KEY", "mock-integration-key");
        Session::spawn(
            serve.envs(allowed.iter().map(|what| (format!("AIOTIC_MCP_ALLOW_{what}"), "true"))),
        )
        .initialized()
    };
    let (mut reader, mut writer, mut sender) =
        (agent(&[]), agent(&["WRITES"]), agent(&["WRITES", "DANGEROUS"]));
    assert_lacks(json!(sender.tools()), "_mock");
    assert_has(reader.call("list_customers", json!({})), "LUMITECH");
    let upload = json!({
        "body": { "files": [{ "filename": "PO-4711.txt", "text": "2 x PROD-001" }] },
        "confirm": true,
    });
    let order = json!({ "request_id": writer.call("upload_order", upload)["body"]["request_id"] });
    wait_until("it is processed", || {
        reader.call("get_order_status", order.clone())["body"]["status"] == "PROCESSED"
    });
    reader.refusal("send_order_to_erp", with("confirm", &order), "denied");
    writer.refusal("send_order_to_erp", with("confirm", &order), "denied");
    sender.refusal("send_order_to_erp", order.clone(), "confirmation_required");
    sender.call("send_order_to_erp", with("confirm", &order));
    assert_eq!(reader.call("get_order_status", order)["body"]["status"], "SENT");
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn kinto_is_picked_up_when_it_starts_and_its_records_can_be_managed() {
    let (site, port) = (Site::new(), free_port());
    site.write("password", "test-pass");
    let mut agent = bridge(
        &site,
        port,
        "openapi_url = '/v1/__api__'\nauth = { username = 'admin', password.file = 'password' }",
    );
    let kinto = |arguments: &str| {
        let mut kinto = Command::new(tool("apis/bin/kinto"));
        kinto.args(arguments.split(' ')).current_dir(site.path(""));
        kinto
    };
    Output::of(&mut kinto(
        "init --ini k.ini --backend memory --cache-backend memory --host 127.0.0.1",
    ))
    .ok();
    let _kinto = Running::listening(&mut kinto(&format!("start --ini k.ini --port {port}")), port);
    Http::new(port).with("Authorization", "").send(
        "PUT",
        "/v1/accounts/admin",
        r#"{"data":{"password":"test-pass"}}"#,
    );
    wait_until("its tools are listed", || {
        agent.tool_names().contains(&"write_operation".to_owned())
    });

    let mut write = |operation: &str, arguments: Value| {
        agent.try_call(
            "write_operation",
            json!({ "operation": operation, "arguments": arguments, "confirm": true }),
        )
    };
    let record = |more: Value| {
        let mut arguments = json!({ "bucket_id": "b", "collection_id": "c", "id": "r" });
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        arguments
    };
    write("update_bucket", json!({ "id": "b", "body": {} })).unwrap();
    write("update_collection", json!({ "bucket_id": "b", "id": "c", "body": {} })).unwrap();
    write("update_record", record(json!({ "body": { "data": { "n": 1 } } }))).unwrap();
    assert_eq!(
        write("patch_record", record(json!({ "body": { "data": { "n": 2 } } }))).unwrap()["body"]["data"]
            ["n"],
        2
    );
    assert_eq!(
        write("delete_record", record(json!({ "If-Match": "\"1\"" }))).unwrap_err()["code"],
        "conflict"
    );
    write("delete_record", record(json!({}))).unwrap();
    agent.refusal(
        "read_operation",
        json!({ "operation": "get_record", "arguments": record(json!({})) }),
        "not_found",
    );
    assert_eq!(
        agent.call(
            "read_operation",
            json!({ "operation": "get_bucket", "arguments": { "id": "b" } })
        )["body"]["data"]["id"],
        "b"
    );
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn alertmanagers_silences_can_be_managed() {
    let (site, port) = (Site::new(), free_port());
    site.write("am.yml", "route: {receiver: none}\nreceivers: [{name: none}]\n");
    let mut server = Command::new("prometheus-alertmanager");
    server.args([
        "--config.file=am.yml",
        "--storage.path=.",
        "--cluster.listen-address=",
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ]);
    let _server = Running::listening(server.current_dir(site.path("")), port);
    let mut agent = bridge(
        &site,
        port,
        &format!("openapi = {:?}", test_data("openapi/alertmanager-0.25.0.yaml")),
    );
    let matchers = json!([{ "name": "job", "value": "a b", "isRegex": false }]);
    let mut silence = json!({
        "matchers": matchers,
        "startsAt": "2099-01-01T00:00:00Z",
        "endsAt": "2099-01-02T00:00:00Z",
        "createdBy": "test",
        "comment": "first",
    });
    let id =
        agent.call("postSilences", json!({ "body": silence, "confirm": true }))["body"].clone();
    (silence["id"], silence["comment"]) = (id["silenceID"].clone(), json!("second"));
    agent.call("postSilences", json!({ "body": silence, "confirm": true }));
    assert_eq!(
        agent.call("getSilences", json!({ "filter": ["job=\"a b\""] }))["body"][0]["comment"],
        "second"
    );
    agent.call("deleteSilence", with("confirm", &id));
    assert_eq!(agent.call("getSilence", id)["body"]["status"]["state"], "expired");
}

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn every_operation_of_qdrants_document_loads() {
    let site = Site::new();
    let mut agent =
        bridge(&site, free_port(), &format!("openapi = {:?}", test_data("openapi/qdrant.json")));
    assert_eq!(agent.call("search_operations", json!({}))["total"], 69);
    let query = agent.call("describe_operation", json!({ "operation": "query_points" }));
    assert_has(&query["arguments"]["properties"]["body"], "\"filter\"");
    assert_lacks(query, "$ref");
}
