use serde_json::json;

use crate::support::*;

/// Every hidden name and value has "zz" in it.
const STAFF: &str = "CREATE TABLE staff (id INTEGER PRIMARY KEY, name, zz_pay UNIQUE DEFAULT \
    'zz0', zz_yearly AS (zz_pay || 12));
    CREATE INDEX zz_by_pay ON staff (zz_pay, name);
    CREATE TABLE zz_keys (zz_key, staff REFERENCES staff);
    CREATE TABLE desks (id INTEGER PRIMARY KEY, place);
    CREATE TRIGGER note AFTER UPDATE ON desks BEGIN INSERT INTO zz_keys VALUES ('zz9', NULL); END;
    CREATE VIEW zz_pays AS SELECT name, zz_pay AS amount FROM staff;
    CREATE VIEW names AS SELECT name FROM staff;
    CREATE VIRTUAL TABLE zz_search USING fts5(zz_pay, content = staff);
    CREATE VIRTUAL TABLE places USING fts5(place);
    INSERT INTO staff VALUES (1, 'ann', 'zz1'), (2, 'bob', 'zz2'); INSERT INTO zz_keys VALUES \
    ('zz3', 1);
    INSERT INTO desks VALUES (1, 'east'), (2, 'west'); INSERT INTO places VALUES ('east');
    INSERT INTO zz_search (zz_search) VALUES ('rebuild'); ANALYZE;";
const SETTINGS: &str = "hide = ['ZZ_keys', 'staff.zz_pay']\nwrites = 'confirm'\ndangerous = true";

#[test]
fn hidden_data_is_in_no_result_filter_or_view() {
    let site = Site::with_database(STAFF, SETTINGS);
    let mut agent = site.stdio();
    for query in [
        "SELECT * FROM staff",
        "SELECT name FROM staff WHERE \"ZZ_PAY\" > 'a'",
        "SELECT name FROM staff ORDER BY zz_yearly",
        "SELECT count(*) FROM main.zz_keys",
        "SELECT amount FROM zz_pays",
        "SELECT name FROM (SELECT 'zz1' AS zz_pay) JOIN staff USING (zz_pay)",
        "SELECT name FROM (SELECT 'zz1' AS 'zz_pay') NATURAL JOIN\"staff\"",
        "SELECT 1 FROM (SELECT 'zz3' AS zz_key) JOIN [zz_keys] USING (zz_key)",
        "SELECT name FROM staff INDEXED BY zz_by_pay",
        "SELECT rowid FROM zz_search('zz1')",
        "SELECT block FROM zz_search_data",
        "SELECT sql FROM sqlite_schema",
        "SELECT * FROM sqlite_stat1",
        "SELECT * FROM sqlite_stat4",
        "SELECT * FROM dbstat",
        "SELECT * FROM pragma_table_info('staff')",
        "PRAGMA table_list",
        "EXPLAIN QUERY PLAN SELECT count(*) FROM staff",
    ] {
        assert_lacks(agent.refused_sql(query, "denied"), "zz");
    }
    assert_eq!(
        agent.rows("SELECT name, place FROM staff JOIN desks USING (id) WHERE id = 1"),
        json!([["ann", "east"]])
    );
    assert_eq!(agent.rows("SELECT count(*) FROM names, places('east')"), json!([[2]]));
}

#[test]
fn hidden_names_are_in_no_listing_or_hint() {
    let site = Site::with_database(STAFF, SETTINGS);
    let mut agent = site.stdio();
    let tables = agent.call("list_tables", json!({}));
    assert_has(&tables, "\"names\"");
    assert_lacks(&tables, "zz");
    assert_lacks(agent.call("describe_table", json!({"table": "staff"})), "zz");
    assert_lacks(
        &agent.refusal("describe_table", json!({"table": "zz_keys"}), "not_found")["hint"],
        "zz",
    );
    assert_lacks(&agent.refused_sql("SELECT z_pay FROM staff", "not_found")["hint"], "zz");
}

#[test]
fn writes_neither_show_nor_move_hidden_data() {
    let site = Site::with_database(STAFF, SETTINGS);
    let mut agent = site.stdio();
    for statement in [
        "UPDATE staff SET name = 'al' WHERE id = 1",
        "UPDATE desks SET place = 'north' WHERE id = 1",
        "INSERT INTO staff (name) VALUES ('cy')",
    ] {
        let preview = agent.preview(statement);
        assert_eq!(preview["samples"].as_array().unwrap().len(), 1);
        assert_lacks(preview, "zz");
    }
    for statement in [
        "UPDATE staff SET name = zz_pay",
        "UPDATE staff SET zz_pay = 1",
        "UPDATE staff SET name = 'a' RETURNING *",
        "INSERT INTO staff (zz_pay) VALUES ('zz1')",
        "INSERT INTO staff VALUES (9, 'a', 'zz1')",
        "INSERT INTO desks SELECT * FROM zz_keys",
        "DELETE FROM zz_keys",
        "ALTER TABLE zz_keys RENAME TO open",
        "CREATE TABLE copy AS SELECT sql FROM sqlite_schema",
    ] {
        agent.refused_commit(statement, "denied");
    }
}

#[test]
fn a_hidden_name_that_matches_nothing_stops_the_source() {
    let site = Site::with_database(STAFF, SETTINGS);
    let mut agent = site.stdio();
    agent.rows("SELECT 1");
    site.owner().execute_batch("ALTER TABLE zz_keys RENAME TO renamed").unwrap();
    assert_has(
        agent.refused_sql("SELECT * FROM renamed", "unavailable"),
        "entry 1 of this source's `hide`",
    );
}
