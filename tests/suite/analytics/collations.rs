//! Databases whose owner has a collation of its own.

use serde_json::json;

use crate::support::*;

#[test]
fn what_compares_no_such_text_works_and_no_index_misses_a_row() {
    let site = Site::with_database("CREATE TABLE other (x)", "writes = 'confirm'");
    let agent = &mut site.stdio();
    agent.rows("SELECT * FROM other");
    let owner = site.owner();
    owner.create_collation("backwards", |one: &str, other: &str| other.cmp(one)).unwrap();
    let sql = "CREATE TABLE decks (name TEXT COLLATE backwards, cards INT, padding);
        CREATE INDEX by_name ON decks (name);
        INSERT INTO decks VALUES ('a', 1, 0), ('b', 2, 0), ('c', 3, 0), ('d', 4, 0)";
    owner.execute_batch(sql).unwrap();

    assert_eq!(agent.rows("SELECT count(*), sum(cards) FROM decks"), json!([[4, 10]]));
    assert_eq!(agent.rows("SELECT cards FROM decks WHERE name = 'a' COLLATE BINARY"), json!([[1]]));
    assert_eq!(agent.call("list_tables", json!({}))["tables"][0]["row_count"], 4);
    let asked = |filters| json!({ "table": "decks", "filters": filters });
    assert_eq!(agent.call("query_rows", asked(json!({ "name_like": "a" })))["total"], 1);
    let error = agent.refusal("query_rows", asked(json!({ "name": "a" })), "invalid_arguments");
    assert_has(error, "collation backwards");
    assert_has(
        agent.refused_sql("SELECT max(name) FROM decks NOT INDEXED", "invalid_arguments"),
        "backwards",
    );
    agent.refused_commit("INSERT INTO decks VALUES ('e', 5, 0)", "unavailable");
}
