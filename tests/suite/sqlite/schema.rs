use serde_json::{Value, json};

use crate::support::*;

const SHOP: &str =
    "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL DEFAULT 'x');
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer REFERENCES customers ON DELETE CASCADE,
        total REAL, doubled AS (total * 2));
    CREATE UNIQUE INDEX by_customer ON orders (customer, total);";

#[test]
fn a_table_is_described() {
    let site = Site::with_database(SHOP, "");
    let table = site.stdio().call("describe_table", json!({"table_name": "ORDERS"}));
    assert_eq!(table["table"], "orders");
    assert_eq!(
        table["columns"][0],
        json!({"name": "id", "type": "INTEGER", "nullable": false, "primary_key": true, "kind": "number"})
    );
    assert_eq!(table["columns"][3]["generated"], true);
    assert_eq!(
        table["foreign_keys"],
        json!([
            {
                "columns": ["customer"],
                "table": "customers",
                "references": ["id"],
                "on_delete": "CASCADE",
                "on_update": "NO ACTION",
            },
        ])
    );
    assert_eq!(
        table["indexes"],
        json!([
            {
                "name": "by_customer",
                "columns": ["customer", "total"],
                "unique": true,
                "partial": false,
            },
        ])
    );
}

#[test]
fn any_legal_identifier_works() {
    let mut random = fastrand::Rng::with_seed(5);
    let pieces =
        ["select", " ", "\"", "'", "`", "]", ";", "%", "_", "\\", ".", "é", "表", "\n", "--"];
    let names = Vec::from_iter((0..40).map(|n| {
        String::from_iter((0..4).map(|_| random.choice(pieces).unwrap())) + &n.to_string()
    }));
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let create = |name: &String| {
        format!("CREATE TABLE {0} ({0}); INSERT INTO {0} VALUES (1);", quoted(name))
    };
    let site = Site::with_database(
        &format!("BEGIN; {} COMMIT", String::from_iter(names.iter().map(create))),
        "",
    );
    let mut agent = site.stdio();
    for name in &names {
        assert_eq!(
            agent.call("describe_table", json!({"table": name}))["columns"][0]["name"],
            *name
        );
        assert_has(agent.call("list_tables", json!({"name_like": name})), &json!(name).to_string());
        let result =
            agent.call("run_sql", json!({"query": format!("SELECT * FROM {}", quoted(name))}));
        assert_eq!(result["columns"], json!([name]));
    }
}

#[test]
fn a_broken_view_spoils_only_itself() {
    let site =
        Site::with_database(&format!("{SHOP} CREATE VIEW broken AS SELECT * FROM gone;"), "");
    let mut agent = site.stdio();
    let tables = agent.call("list_tables", json!({}))["tables"].take();
    assert_has(&tables[0]["error"], "no such table: main.gone");
    assert_eq!(
        tables[1],
        json!({
            "table": "customers",
            "type": "table",
            "column_names": ["id", "name"],
            "row_count": 0,
        })
    );
    assert_has(&agent.call("describe_table", json!({"table_name": "broken"}))["sql"], "FROM gone");
}

#[test]
fn a_misspelt_name_gets_the_nearest() {
    let site = Site::with_database(SHOP, "");
    let mut agent = site.stdio();
    for (query, hint) in [
        ("SELECT * FROM custmers", "Did you mean customers?"),
        ("SELECT o.totl FROM orders o", "Did you mean total?"),
        ("SELECT \"nmae\" FROM customers", "Did you mean name?"),
    ] {
        assert_eq!(agent.refused_sql(query, "not_found")["hint"], hint);
    }
    assert_has(
        agent.refusal("describe_table", json!({"table_name": "order"}), "not_found"),
        "orders",
    );
}

#[test]
fn a_long_list_of_tables_comes_in_pages() {
    let tables = String::from_iter((0..300).map(|n| format!("CREATE TABLE t{n:03} (a, b);")));
    let site = Site::with_database(&format!("BEGIN; {tables} COMMIT"), "max_result_bytes = 4000");
    let mut agent = site.stdio();
    let (mut offset, mut seen) = (json!(0), Vec::<Value>::new());
    while !offset.is_null() {
        let page = agent.call("list_tables", json!({"offset": offset}));
        seen.extend(page["tables"].as_array().unwrap().iter().map(|table| table["table"].clone()));
        offset = page["next_offset"].clone();
    }
    assert_eq!(seen, Vec::from_iter((0..300).map(|n| json!(format!("t{n:03}")))));
    assert_eq!(agent.call("list_tables", json!({"name_like": "T29_"}))["count"], 10);
}
