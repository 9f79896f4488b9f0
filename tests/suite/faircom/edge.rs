use serde_json::{Value, json};

use crate::support::faircom::FairCom;
use crate::support::*;

const WRITES: &str = "writes = 'confirm'\ndangerous = true";

fn apply(agent: &mut Session, tool: &str, payload: Value) -> Result<Value, Value> {
    agent.try_call(tool, json!({"payload": payload, "confirm_write": true}))
}

fn modbus_input(agent: &mut Session) -> Value {
    agent.call("describe_connector_schema", json!({"service_name": "modbus"}))["known_good_example"]
        .take()
}

#[test]
fn all_42_tools_are_listed_and_the_camel_case_ones_are_only_callable() {
    let server = FairCom::start("");
    let site = server.site(&format!(
        "{WRITES}\n[roles.limited]\npreset = 'admin'\ndeny_tools = ['list_inputs']\n{}",
        caller_with_token("l", "l", "limited")
    ));
    let daemon = site.daemon();
    let mut agent = site.socket();
    let names = agent.tool_names();
    assert_eq!(names.len(), 42);
    for verb in ["list", "describe", "create", "alter", "delete"] {
        for thing in ["Input", "Output"] {
            let name = format!(
                "{verb}{thing}{}",
                if ["list", "describe"].contains(&verb) { "s" } else { "" }
            );
            assert!(!names.contains(&name));
            agent.refusal(&name, json!({"stray": 1}), "invalid_arguments");
        }
    }
    agent.call("listInputs", json!({}));
    assert_eq!(
        daemon.http().with_token("l").call("listInputs", json!({})).unwrap_err()["code"],
        "denied"
    );
}

#[test]
fn every_tools_own_example_is_accepted() {
    let server = FairCom::start("");
    let site = server.site(WRITES);
    let mut agent = site.stdio();
    let examples = agent.call("get_usage_contract", json!({}))["minimal_payload_examples"].take();
    for tool in agent.tools().iter().filter(|tool| tool["name"] != "validate_connector_payloads") {
        let name = tool["name"].as_str().unwrap();
        let example = examples.get(name).cloned().unwrap_or(json!({}));
        let reads = tool["annotations"]["readOnlyHint"] == true;
        let outcome = agent.try_call(name, if reads { example } else { with("dry_run", &example) });
        let error = outcome.map_or_else(|error| error, |mut result| result["error"].take());
        assert!(error.is_null() || error["code"] == "not_found", "{name}: {error}");
    }
}

#[test]
fn modbus_settings_may_be_flat_nested_or_serial() {
    let server = FairCom::start("");
    let site = server.site(WRITES);
    let mut agent = site.stdio();
    let item = json!({
        "propertyName": "t",
        "modbusDataAccess": "holdingregister",
        "modbusDataAddress": 1,
        "modbusRegisterType": "int16SignedAB",
        "scale": 0.1,
    });
    let serial = json!({
        "modbusProtocol": "RTU",
        "modbusSerialPort": "/dev/ttyS0",
        "propertyMapList": [item],
    });
    let nested = json!({
        "connectorName": "line",
        "serviceName": "modbus",
        "tableName": "Line",
        "unitId": 3,
        "settings": serial,
    });
    assert_eq!(
        apply(&mut agent, "create_input", nested).unwrap()["mutation_verification"]["status"],
        "verified"
    );
    let sent = &server.sent("createInput")[0];
    assert_eq!(
        json!([sent["inputName"], sent["settings"]["modbusDataAddressType"]]),
        json!(["line", "zeroBased"])
    );
    let item = &sent["settings"]["propertyMapList"][0];
    assert_eq!(
        json!([
            item["propertyPath"],
            item["modbusDataType"],
            item["modbusUnitId"],
            item["modbusDivisor"],
            item["modbusConvertToFloat"]
        ]),
        json!(["t", "int16SignedAB", 3, 10, "divideByInteger"])
    );

    let good = modbus_input(&mut agent);
    let broken = |pointer: &str, value: Value| {
        let mut payload = good.clone();
        *payload.pointer_mut(pointer).unwrap() = value;
        payload
    };
    let payloads = [
        good.clone(),
        broken("/modbusServer", json!("tcp://plc:502")),
        broken("/modbusServerPort", json!(70000)),
        broken("/propertyMapList/0/modbusDataAccess", json!("holding")),
        broken("/serviceName", json!("profinet")),
        broken("/serviceName", json!("mqtt")),
    ];
    let checked = agent.call("validate_connector_payloads", json!({"payloads": payloads}));
    assert_eq!(
        checked["summary"],
        json!({"total": 6, "valid": 1, "invalid": 5, "all_valid": false})
    );
    let error = |at: usize| &checked["results"][at]["errors"][0];
    assert_eq!(error(1)["corrected_snippet"], json!({"modbusServer": "plc"}));
    assert_eq!(error(3)["nearest_match"], "holdingregister");
    assert_eq!(error(4)["registered_services"], json!(["modbus", "opcua"]));
    assert_has(
        apply(&mut agent, "create_input", payloads[5].clone()).unwrap_err(),
        "configure_topic",
    );
    assert_eq!(
        agent.call("create_input", json!({"payload": payloads[2], "dry_run": true}))["would_succeed"],
        false
    );
    assert_eq!(server.sent("createInput").len(), 1);
}

#[test]
fn only_what_is_read_back_is_called_verified() {
    let server = FairCom::start("");
    let site = server.site(&format!("{WRITES}\ntimeout_seconds = 1.5"));
    let mut agent = site.stdio();
    let mut input = modbus_input(&mut agent);
    apply(&mut agent, "create_input", input.clone()).unwrap();
    assert_eq!(apply(&mut agent, "create_input", input.clone()).unwrap_err()["code"], "conflict");
    (input["dataCollectionIntervalMilliseconds"], input["tableName"]) = (json!(500), json!("TANK"));
    assert_has(
        &apply(&mut agent, "alter_input", input).unwrap()["mutation_verification"]["verified_fields"],
        "dataCollectionInterval",
    );

    let added = apply(
        &mut agent,
        "alter_integration_table",
        json!({"tableName": "tank", "addFields": [{"name": "c"}]}),
    )
    .unwrap();
    assert_eq!(added["mutation_verification"]["verified_fields"], json!(["addFields"]));
    let ignored = apply(
        &mut agent,
        "alter_integration_table",
        json!({"tableName": "tank", "retentionPeriod": 9}),
    )
    .unwrap_err();
    assert_eq!(
        ignored["details"]["mismatches"],
        json!([{"field": "retentionPeriod", "expected": 9, "observed": 4}])
    );
    assert_eq!(ignored["details"]["mutation_applied"], false);
    let nothing = apply(
        &mut agent,
        "alter_integration_table",
        json!({"tableName": "tank", "rebuildTable": true}),
    )
    .unwrap();
    assert_eq!(nothing["mutation_verification"]["status"], "skipped");
    assert_eq!(agent.call("list_table_columns", json!({"table_name": "tank"}))["column_count"], 2);
}

#[test]
fn deleting_works_keeps_data_and_notices_what_was_never_there() {
    let server = FairCom::start("");
    let site = server.site("writes = 'confirm'");
    let mut agent = site.stdio();
    let output = json!({
        "outputName": "writeTemperatureToModbus",
        "serviceName": "modbus",
        "tableName": "modbusTableTCP",
        "sourceFields": ["source_payload"],
        "modbusProtocol": "TCP",
        "modbusServer": "127.0.0.1",
        "modbusServerPort": 502,
    });
    assert_eq!(
        agent.call("create_output", json!({"payload": output, "dry_run": true}))["forwarded_payload"]
            ["settings"]["modbusServerPort"],
        502
    );
    apply(&mut agent, "create_output", output).unwrap();
    let name = json!({"outputName": "writeTemperatureToModbus"});
    assert_eq!(
        apply(&mut agent, "delete_output", name.clone()).unwrap()["mutation_verification"]["status"],
        "verified"
    );
    assert_eq!(apply(&mut agent, "delete_output", name).unwrap_err()["code"], "not_found");

    agent.refusal("configure_topic", json!({"dry_run": true}), "invalid_arguments");
    assert_eq!(
        agent.call("configure_topic", json!({"payload": {}, "dry_run": true}))["would_succeed"],
        false
    );
    for n in 0..25 {
        apply(
            &mut agent,
            "configure_topic",
            json!({"topic": format!("t/{n}"), "databaseName": "faircom", "tableName": "t"}),
        )
        .unwrap();
    }
    assert_eq!(agent.call("list_topics", json!({}))["count"], 25);
    assert_eq!(agent.call("list_topics", json!({"payload": {"maxRecords": 5}}))["truncated"], true);
    assert_eq!(
        apply(&mut agent, "delete_topic", json!({"topic": "t/1", "preserve": "nothing"}))
            .unwrap_err()["code"],
        "denied"
    );
    apply(&mut agent, "delete_topic", json!({"topic": "t/1"})).unwrap();
    assert_eq!(server.sent("deleteTopic"), [json!({"topic": "t/1", "preserve": "data"})]);

    apply(&mut agent, "manage_service", json!({"serviceName": "modbus", "command": "restart"}))
        .unwrap();
    assert_eq!(site.audit("outcome").pop().unwrap()["tool"], "manage_service");
}

#[test]
fn code_packages_keep_what_is_not_given() {
    let server = FairCom::start("");
    let site = server.site(WRITES);
    let mut agent = site.stdio();
    let first = json!({
        "code_name": "f",
        "code": "a?.b",
        "description": "kept",
        "input_fields": ["a"],
        "confirm_write": true,
    });
    assert_has(&agent.call("register_code_package", first)["warnings"], "outputFieldDefinitions");
    agent.call(
        "register_code_package",
        json!({
            "code_name": "f",
            "code": "2",
            "output_field_definitions": [{"name": "c", "type": "double"}],
            "confirm_write": true,
        }),
    );
    agent.call(
        "revert_code_package",
        json!({"code_name": "f", "version": "1", "confirm_write": true}),
    );
    agent.call(
        "clone_code_package",
        json!({"code_name": "f", "new_code_name": "g", "confirm_write": true}),
    );
    let package =
        &agent.call("describe_code_packages", json!({"code_names": ["g"]}))["result"]["data"][0];
    assert_eq!(
        json!([package["code"], package["description"], package["metadata"]["inputFields"]]),
        json!(["a?.b", "kept", ["a"]])
    );
    assert_eq!(agent.call("list_code_packages", json!({}))["count"], 2);
}

#[test]
fn connector_secrets_are_masked_everywhere() {
    let server = FairCom::start("");
    let site = server.site(WRITES);
    let mut agent = site.stdio();
    let mut payload = json!({
        "inputName": "plc",
        "serviceName": "opcua",
        "tableName": "t",
        "settings": {"opcServerPassword": "opc-marked-secret"},
    });
    let mut seen = vec![
        agent.call("create_input", json!({"payload": payload, "dry_run": true})),
        apply(&mut agent, "create_input", payload.clone()).unwrap_err(),
    ];
    assert_has(&seen[0]["warnings"], "disabled");
    payload.as_object_mut().unwrap().remove("serviceName");
    seen.push(apply(&mut agent, "create_input", payload).unwrap());
    seen.push(agent.call("describe_inputs", json!({"payload": {"inputNames": ["plc"]}})));
    assert_eq!(server.sent("createInput")[1]["settings"]["opcServerPassword"], "opc-marked-secret");
    assert_has(
        apply(&mut agent, "alter_input", seen[3]["result"]["data"][0].clone()).unwrap_err(),
        "masked secret",
    );
    assert_lacks(format!("{seen:?}{}{}", agent.finish(), site.read(AUDIT_LOG)), "marked-secret");
}

#[test]
fn a_package_is_not_rewritten_from_its_masked_form_or_cut_to_nothing() {
    let server = FairCom::start("");
    let site = server.site(WRITES);
    let mut agent = site.stdio();
    let first = json!({ "code_name": "f", "code": "1", "metadata": { "apiKey": "real" } });
    agent.call("register_code_package", with("confirm_write", &first));
    let second = json!({ "code_name": "f", "code": "2", "input_fields": ["a"] });
    assert_eq!(
        agent.call("register_code_package", with("dry_run", &second))["would_succeed"],
        false
    );
    agent.refusal("register_code_package", with("confirm_write", &second), "invalid_arguments");
    let code = json!({ "code_name": "f", "code": "key = '[redacted]'", "confirm_write": true });
    agent.refusal("register_code_package", code, "invalid_arguments");
    assert!(server.sent("alterCodePackage").is_empty());

    let long = json!({ "code_name": "g", "code": "1".repeat(70_000) });
    agent.call("register_code_package", with("confirm_write", &long));
    agent.refusal("describe_code_packages", json!({ "code_names": ["g"] }), "too_large");
}
