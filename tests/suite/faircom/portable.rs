//! These run against the double or, if `BULKHEAD_TEST_FAIRCOM` is `URL,USERNAME,PASSWORD`, against
//! a real server. They touch only objects whose names start with `bulkhead_test_`.

use serde_json::{Value, json};

use crate::support::faircom::{FairCom, site_for};
use crate::support::*;

struct Scratch {
    agent: Session,
    name: String,
    _site: Site,
    _double: FairCom,
}

impl Scratch {
    fn new() -> Self {
        let (double, settings) = (FairCom::start(""), "writes = 'preview'\ndangerous = true");
        let site = match std::env::var("BULKHEAD_TEST_FAIRCOM") {
            Ok(real) => match Vec::from_iter(real.splitn(3, ','))[..] {
                [url, username, password] => site_for(url, username, password, settings),
                _ => panic!("BULKHEAD_TEST_FAIRCOM is URL,USERNAME,PASSWORD"),
            },
            Err(_) => double.site(settings),
        };
        Self {
            agent: site.stdio(),
            name: format!("bulkhead_test_{}", fastrand::u32(..)),
            _site: site,
            _double: double,
        }
    }

    #[track_caller]
    fn write(&mut self, tool: &str, arguments: Value) -> Value {
        let preview = self.agent.call(tool, with("dry_run", &arguments));
        assert_eq!(preview["would_succeed"], true, "{preview}");
        self.agent.call(tool, with("confirm_write", &arguments))
    }

    #[track_caller]
    fn verified(&mut self, tool: &str, arguments: Value) {
        assert_has(&self.write(tool, arguments)["mutation_verification"]["status"], "verified");
    }
}

#[test]
fn a_table_is_made_filled_previewed_read_and_dropped() {
    let mut scratch = Scratch::new();
    let table = scratch.name.clone();
    scratch.write(
        "sql_execute",
        json!({"statement": format!("CREATE TABLE {table} (id INTEGER, name VARCHAR(20))")}),
    );
    for id in 1..=25 {
        scratch.write(
            "sql_execute",
            json!({
                "statement": format!("INSERT INTO {table} VALUES (?, ?)"),
                "params": [id, "it's"],
            }),
        );
    }
    assert_eq!(
        scratch.agent.preview(format!("DELETE FROM {table} WHERE id > 20"))["rows_affected"],
        5
    );
    let all = scratch.agent.call(
        "sql_query",
        json!({"statement": format!("SELECT * FROM {table} WHERE name = ?"), "params": ["it's"]}),
    );
    assert_eq!(all["count"], 25);
    let page = scratch.agent.call(
        "sql_query_page",
        json!({"statement": format!("SELECT id FROM {table}"), "page": 3, "page_size": 10}),
    );
    assert_eq!(json!([page["page"]["count"], page["has_more"]]), json!([5, false]));
    assert_eq!(
        scratch.agent.call("list_table_columns", json!({"table_name": table}))["column_count"],
        2
    );
    scratch.write("sql_execute", json!({"statement": format!("DROP TABLE {table}")}));
}

#[test]
fn a_modbus_reading_is_transformed_and_published() {
    let mut scratch = Scratch::new();
    let name = scratch.name.clone();
    let fields = json!([{"name": "celsius", "type": "double"}]);
    scratch.verified(
        "create_integration_table",
        json!({"payload": {"databaseName": "faircom", "tableName": name, "fields": fields}}),
    );
    let register = json!({
        "propertyPath": "t",
        "modbusDataAccess": "holdingregister",
        "modbusDataAddress": 1199,
    });
    let input = json!({
        "inputName": name,
        "serviceName": "modbus",
        "tableName": name,
        "enabled": false,
        "modbusProtocol": "TCP",
        "modbusServer": "127.0.0.1",
        "modbusServerPort": 502,
        "propertyMapList": [register],
    });
    scratch.verified("create_input", json!({"payload": input}));
    let code = "record.celsius = record.source_payload?.t / 10;";
    scratch.verified(
        "register_code_package",
        json!({
            "code_name": name,
            "code": code,
            "input_fields": ["source_payload"],
            "output_field_definitions": fields,
        }),
    );
    let step = json!({
        "transformStepMethod": "javascript",
        "transformStepService": "v8TransformService",
        "codeName": name,
        "databaseName": "faircom",
        "ownerName": "admin",
    });
    scratch.verified(
        "alter_integration_table",
        json!({"payload": {"tableName": name, "transformSteps": [step]}}),
    );
    scratch.write(
        "test_integration_table_transform_steps",
        json!({"payload": {"tableName": name, "testTransformScope": "lastRecord"}}),
    );
    scratch.verified(
        "configure_topic",
        json!({"payload": {"topic": name, "databaseName": "faircom", "tableName": name}}),
    );
    let topics = scratch.agent.call("describe_topics", json!({"payload": {"topics": [name]}}));
    assert_eq!(topics["result"]["data"][0]["persistence"]["tableName"], name);

    scratch.verified("delete_topic", json!({"payload": {"topic": name}}));
    scratch.verified("delete_input", json!({"payload": {"inputName": name}}));
    scratch.verified(
        "delete_integration_tables",
        json!({"payload": {"databaseName": "faircom", "tableNames": [name]}}),
    );
}
