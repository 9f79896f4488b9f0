//! Defined tools and offers.

use serde_json::json;

use super::SHOP;
use crate::support::*;

const TOOLS: &str = "writes = 'confirm'
[sources.app.tools.my_total]
description = 'What a customer has spent.'
sql = 'SELECT total(total) FROM orders JOIN customers ON id = customer_id WHERE name = :name'
parameters.name.type = 'string'
[sources.app.tools.my_rename]
description = 'Renames a customer.'
sql = 'UPDATE customers SET name = :name WHERE id = :id'
writes = true
parameters = { name.type = 'string', id = { type = 'integer', default = 1 } }
[sources.app.offer.my_orders]
from = 'query_rows'
fixed = { table = 'orders', filters.customer_id = 2 }
[roles.clerk]
tools = ['my_*']
[callers.clerk]
stdio = true
role = 'clerk'";

#[test]
fn a_role_can_be_held_to_defined_tools_and_fixed_arguments() {
    let site = Site::with_database(SHOP, TOOLS);
    let agent = &mut site.stdio();
    assert_eq!(agent.call("my_total", json!({ "name": "Ann" }))["rows"], json!([[80.0]]));
    assert_eq!(agent.call("my_total", json!({ "name": "' OR 1 --" }))["rows"], json!([[0.0]]));
    assert_eq!(agent.call("my_orders", json!({}))["total"], 1);
    for escape in [json!({ "filters": {} }), json!({ "table_name": "customers" })] {
        agent.refusal("my_orders", escape, "invalid_arguments");
    }
    agent.refused_sql("SELECT 1", "denied");
    assert_eq!(agent.ask("prompts/list", json!({}))["result"]["prompts"], json!([]));
    assert!(
        agent.ask("resources/read", json!({ "uri": "bulkhead://app/sample/customers" }))["error"]
            .is_object()
    );

    let rename = json!({ "name": "Anne" });
    agent.refusal("my_rename", rename.clone(), "confirmation_required");
    assert_eq!(agent.call("my_rename", with("dry_run", &rename))["rows_affected"], 1);
    agent.call("my_rename", with("confirm_write", &rename));
    assert_eq!(site.count("customers WHERE name = 'Anne'"), 1);
}

#[test]
fn check_finds_a_faulty_definition() {
    for (good, bad, cause) in [
        ("total(total)", "total(totl)", "the tool my_total: no such column"),
        ("id = :id", "id = :number", "no value for :number"),
        ("writes = true\n", "", "`writes` does not say"),
        ("'query_rows'", "'query_row'", "Did you mean query_rows"),
        ("table = 'orders'", "tabel = 'orders'", "no argument tabel"),
    ] {
        let site = Site::with_database(SHOP, &TOOLS.replace(good, bad));
        let output = site.run(&["check", "--config", "bulkhead.toml"]);
        assert_ne!(output.status, 0, "{bad}");
        assert_has(output.stdout + &output.stderr, cause);
    }
}
