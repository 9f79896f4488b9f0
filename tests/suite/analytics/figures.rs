//! Paths, several figures, order, and the hints at dead ends.

use serde_json::json;

use super::results;
use crate::support::*;

/// A region's code is text, and two of them are the same number.
const TRADE: &str = "PRAGMA foreign_keys = off;
    CREATE TABLE regions (code TEXT PRIMARY KEY, zone TEXT, secret TEXT);
    INSERT INTO regions VALUES ('1', 'north', 's1'), ('01', 'south', 's2');
    CREATE TABLE \"Order\" (id INTEGER PRIMARY KEY, region INT REFERENCES regions, due DATE, shipped DATETIME);
    INSERT INTO \"Order\" VALUES (1, 1, '2026-01-05', '2026-01-05 12:00'), (2, 1, '2026-01-06', '2026-01-07 00:30'),
        (3, NULL, '2026-01-06', NULL);
    CREATE TABLE lines (order_id INT REFERENCES \"Order\", price REAL, quantity INT);
    INSERT INTO lines VALUES (1, 0.1, 3), (2, 0.2, 1), (2, 0.7, 1), (3, 0.3, 1), (9, 0.5, 1);";

#[test]
fn a_path_neither_multiplies_nor_drops_rows() {
    let site = Site::with_database(
        TRADE,
        "main_table = 'lines'\ntables.regions.columns.loud = 'upper(zone)'",
    );
    let agent = &mut site.stdio();
    let asked = json!({ "metric": ["sum", "share", "count"], "column": "price * quantity", "group_by": "order.region.loud" });
    assert_eq!(
        results(agent, "aggregate_stats", asked),
        json!([["NORTH", 1.2, 60.0, 3], [null, 0.8, 40.0, 2]])
    );
    let late = json!({ "filters": { "order.shipped_gt": { "column": "order.due" } }, "columns": ["order.id"] });
    assert_eq!(agent.call("query_rows", late)["rows"], json!([[2], [2]]));
    assert_has(agent.call("list_tables", json!({})), r#""computed_columns":["loud"]"#);
    assert_eq!(agent.call("search_schema", json!({ "pattern": "loud" }))["count"], 1);
}

#[test]
fn a_path_reaches_nothing_hidden_and_leaves_no_fixed_table() {
    let offer = "[sources.app.offer.northern]\nfrom = 'query_rows'\n\
        fixed = { table = 'lines', filters = { 'order.region.zone' = 'north' } }";
    let site = Site::with_database(TRADE, &format!("hide = ['regions.secret']\n{offer}"));
    let agent = &mut site.stdio();
    agent.refusal(
        "query_rows",
        json!({ "table": "lines", "columns": ["order.region.secret"] }),
        "not_found",
    );
    assert_eq!(agent.call("northern", json!({}))["total"], 3);
    for escape in [json!({ "columns": ["order.due"] }), json!({ "order_by": "price*order.id" })] {
        agent.refusal("northern", escape, "denied");
    }
}

#[test]
fn a_limit_gives_the_highest_and_each_result_states_its_order() {
    let site = Site::with_database(TRADE, "main_table = 'Order'");
    let agent = &mut site.stdio();
    for (more, order, first) in [
        (json!({}), json!(["due:day"]), "2026-01-05"),
        (json!({ "limit": 1 }), json!(["-count", "due:day"]), "2026-01-06"),
        (json!({ "limit": 1, "order_by": "due" }), json!(["due:day"]), "2026-01-05"),
        (json!({ "having": { "count_min": 2 } }), json!(["due:day"]), "2026-01-06"),
    ] {
        let mut asked = more;
        (asked["metric"], asked["group_by"]) = (json!("count"), json!("due:day"));
        let result = agent.call("aggregate_stats", asked);
        assert_eq!([&result["order"], &result["results"][0]["due:day"]], [&order, &json!(first)]);
    }
}

#[test]
fn sql_has_deviations_and_its_hints_quote_keywords() {
    let site = Site::with_database(TRADE, "");
    let agent = &mut site.stdio();
    let spread = "SELECT stddev(value), var_pop(value) FROM json_each('[1000000001, 1000000003, 1000000005, null]')";
    assert_eq!(agent.rows(spread), json!([[2.0, 8.0 / 3.0]]));
    for (sql, code) in
        [("SELECT * FROM Orders", "not_found"), ("SELECT * FROM Order", "invalid_arguments")]
    {
        assert_has(agent.refused_sql(sql, code)["hint"].as_str().unwrap(), "\"Order\"");
    }
}

#[test]
fn a_dead_end_names_run_sql_only_to_a_caller_that_has_it() {
    let role =
        "[roles.clerk]\ntools = ['aggregate_stats']\n[callers.clerk]\nstdio = true\nrole = 'clerk'";
    for (settings, has_it) in [("", true), (role, false)] {
        let site = Site::with_database(TRADE, settings);
        let asked = json!({ "table": "lines", "metric": "sum", "column": "price - 1" });
        let error = site.stdio().refusal("aggregate_stats", asked, "not_found");
        assert_eq!(error.to_string().contains("run_sql"), has_it);
    }
}

#[test]
fn a_sources_description_reaches_its_tools() {
    let site = Site::with_database(TRADE, "description = 'Orders of the web shop.'");
    let tools = site.stdio().ask("tools/list", json!({}));
    assert_has(&tools["result"]["tools"][0]["description"], "Orders of the web shop.");
}

#[test]
fn having_reads_dates_and_takes_no_group_and_a_product_equals_its_decimal() {
    let site = Site::with_database(TRADE, "main_table = 'Order'");
    let agent = &mut site.stdio();
    let latest = |having| json!({ "metric": "max:shipped", "group_by": "id", "having": having });
    for (having, count) in
        [(json!({ "max": "2026-Q1" }), 2), (json!({ "max_lt": "2026-01-07" }), 1)]
    {
        assert_eq!(agent.call("aggregate_stats", latest(having))["count"], count);
    }
    assert_has(
        agent.refusal("aggregate_stats", latest(json!({ "id": 1 })), "invalid_arguments"),
        "`filters`",
    );
    let asked = json!({ "table": "lines", "metric": "count", "group_by": "price*quantity", "filters": { "price*quantity": 0.3 } });
    assert_eq!(results(agent, "aggregate_stats", asked), json!([[0.3, 2]]));
}

#[test]
fn no_index_can_be_built_on_a_function_that_the_owner_lacks() {
    let site = Site::with_database(TRADE, "writes = 'confirm'");
    for function in ["tidy(price, 0)", "yes_no(NULL)"] {
        let index = format!("CREATE INDEX i ON lines ({function})");
        assert_has(site.stdio().refused_commit(index, "invalid_arguments"), "unsafe use");
    }
}
