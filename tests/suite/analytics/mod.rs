//! Questions without SQL, and tools from the configuration.

mod collations;
mod configured;
mod data;
mod encodings;
mod export;
mod figures;
mod kinds;
mod properties;
mod questions;

use serde_json::{Value, json};

use crate::support::*;

/// No key is declared. One customer is missing, two share a name, and one is called "missing".
const SHOP: &str = "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, pin TEXT);
    INSERT INTO customers VALUES (1, 'Ann', 'p1'), (2, 'Bo', 'p2'), (3, 'Bo', 'p3'), (4, \
    'missing', 'p4');
    CREATE TABLE orders (customer_id INT, total REAL, placed TEXT, paid TEXT);
    INSERT INTO orders SELECT 1, 10, '2026-01-31 23:00:00', 'yes' FROM customers, customers LIMIT 8;
    INSERT INTO orders VALUES (2, 25, '2026-02-01T08:00:00Z', 'No'), (3, 'n/a', '2026-02-02', \
    NULL), (9, 31, NULL, 'no');";

fn results(agent: &mut Session, tool: &str, arguments: Value) -> Value {
    let result = agent.call(tool, arguments);
    let rows = result["results"].as_array().unwrap().iter();
    rows.map(|row| Value::from_iter(row.as_object().unwrap().values().cloned())).collect()
}

#[test]
fn things_with_one_label_and_orphans_stay_apart() {
    let site = Site::with_database(SHOP, "");
    let agent = &mut site.stdio();
    assert_eq!(
        results(
            agent,
            "aggregate_stats",
            json!({ "group_by": "customer", "metric": "AVG", "column": "total" })
        ),
        json!([["#9", 31.0], ["Bo (#2)", 25.0], ["Ann", 10.0], ["Bo (#3)", null]])
    );
    for (filters, code, part) in [
        (
            json!({ "customer": "Bo" }),
            "invalid_arguments",
            "customer_id, with one or more of [2,3]",
        ),
        (json!({ "customer": "ann" }), "not_found", "Did you mean Ann?"),
        (json!({ "customer": "missing" }), "invalid_arguments", "Send null"),
        (json!({ "totl_min": 1 }), "not_found", "placed"),
        (json!({ "total": "true" }), "invalid_arguments", "holds numbers"),
        (json!({ "placed_min": "last week" }), "invalid_arguments", "holds dates"),
    ] {
        assert_has(agent.refusal("query_rows", json!({ "filters": filters }), code), part);
    }
    assert_has(
        agent.call("query_rows", json!({ "filters": { "paid": "Yes" } })),
        "Did you mean yes?",
    );
    assert_eq!(
        agent.call("describe_table", json!({ "table": "orders" }))["relations"][0]["origin"],
        "inferred"
    );

    site.owner().execute_batch("UPDATE orders SET customer_id = 50 WHERE rowid < 8").unwrap();
    assert_eq!(agent.call("get_row", json!({ "table": "orders", "key": 1 }))["customer_id"], 50);
}

#[test]
fn dates_buckets_and_rates() {
    let site = Site::with_database(SHOP, "");
    let agent = &mut site.stdio();
    let count_by = |group| json!({ "group_by": group, "metric": "count" });
    assert_eq!(
        results(agent, "aggregate_stats", count_by("placed:month")),
        json!([[null, 1], ["2026-01", 8], ["2026-02", 2]])
    );
    assert_eq!(
        results(agent, "aggregate_stats", count_by("total:20")),
        json!([[0.0, 8], [20.0, 2], ["n/a", 1]])
    );
    assert_eq!(
        agent.call("query_rows", json!({ "filters": { "placed_max": "2026-02-01" } }))["total"],
        9
    );
    assert_eq!(
        results(agent, "rate_analysis", json!({ "outcome": "paid" })),
        json!([[8, 10, 80.0]])
    );
    assert_has(
        agent.refusal("rate_analysis", json!({ "outcome": "total" }), "invalid_arguments"),
        "neither yes nor no",
    );
    let total = agent.call("describe_column", json!({ "column": "total" }));
    assert_eq!(
        [&total["count"], &total["invalid"], &total["max"], &total["mean"]],
        [&json!(10), &json!(1), &json!(31.0), &json!(13.6)]
    );
    assert_eq!(
        agent.call("describe_column", json!({ "column": "placed" }))["max"],
        "2026-02-02 00:00:00"
    );
}

#[test]
fn what_is_hidden_is_no_label_filter_or_match() {
    let site =
        Site::with_database(SHOP, "hide = ['customers.name', 'customers.pin', 'orders.total']");
    let agent = &mut site.stdio();
    let seen = [
        agent.call("query_rows", json!({})),
        agent.call("query_rows", json!({ "table": "customers" })),
        agent.call("search_schema", json!({ "pattern": "%" })),
        agent.ask("resources/read", json!({ "uri": "bulkhead://app/info" }))["result"].clone(),
        agent.ask("prompts/get", json!({ "name": "data_quality_report" }))["result"].clone(),
    ];
    for answer in seen {
        assert_has(&answer, "id");
        ["Ann", "p1", "pin", "zero_total", "n/a"]
            .iter()
            .for_each(|secret| assert_lacks(&answer, secret));
    }
    agent.refusal("query_rows", json!({ "filters": { "total_min": 20 } }), "not_found");
}

#[test]
fn two_thousand_tables_can_be_searched() {
    let tables =
        String::from_iter((0..2000).map(|n| format!("CREATE TABLE part_{n} (id, size_{n});")));
    let site = Site::with_database(&format!("BEGIN; {tables} COMMIT;"), "");
    let agent = &mut site.stdio();
    assert_eq!(
        agent.call("search_schema", json!({ "pattern": "SIZE%1999" }))["tables"],
        json!([{ "table": "part_1999", "column_names": ["size_1999"] }])
    );
    let all = agent.call("search_schema", json!({ "pattern": "id" }));
    assert_eq!([&all["truncated"], &all["total"]], [&json!(true), &json!(2000)]);
}

#[test]
fn a_column_that_starts_empty_is_judged_by_its_values() {
    let sql = "CREATE TABLE t (x);
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 2002)
        INSERT INTO t SELECT iif(i > 2000, i, NULL) FROM n";
    let site = Site::with_database(sql, "");
    let summary = site.stdio().call("describe_column", json!({ "column": "x" }));
    assert_eq!(json!([summary["type"], summary["mean"]]), json!(["numeric", 2001.5]));
}
