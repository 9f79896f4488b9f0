//! Rebuilding a table, and writes to schemas that only their owner can run.

use serde_json::json;

use crate::support::*;

const FAMILY: &str = "CREATE TABLE parent (id INTEGER PRIMARY KEY, name);
    CREATE TABLE child (parent REFERENCES Parent ON DELETE CASCADE);
    CREATE TABLE friend (parent REFERENCES parent ON DELETE SET NULL);
    INSERT INTO parent VALUES (1, 'a'), (2, 'b');
    INSERT INTO child VALUES (1), (2), (2); INSERT INTO friend VALUES (1);";
const CREATE: &str = "CREATE TABLE new (id INTEGER PRIMARY KEY, name TEXT NOT NULL)";
const DROP: &str = "/* old */ drop table parent";
const RENAME: &str = "ALTER TABLE new RENAME TO parent";
const DANGEROUS: &str = "writes = 'preview'\ndangerous = true";

#[test]
fn a_rebuilt_table_keeps_the_rows_that_refer_to_it() {
    let site = Site::with_database(FAMILY, DANGEROUS);
    let mut agent = site.stdio();
    let recipe = json!([CREATE, "INSERT INTO new SELECT * FROM parent", DROP, RENAME]);
    assert_lacks(&agent.preview(recipe.clone())["changes"], "child");
    agent.commit(recipe);
    assert_eq!([site.count("child"), site.count("friend WHERE parent = 1")], [3, 1]);

    let then_delete = json!([
        CREATE,
        "INSERT INTO new SELECT * FROM parent",
        DROP,
        RENAME,
        "DELETE FROM parent WHERE id = 2"
    ]);
    agent.preview(then_delete.clone());
    agent.commit(then_delete);
    assert_eq!(site.count("child"), 1);
}

#[test]
fn a_rebuild_that_would_leave_orphans_is_refused() {
    let in_the_wrong_order = json!([
        "ALTER TABLE parent RENAME TO old",
        CREATE.replace("new", "parent"),
        "INSERT INTO parent SELECT * FROM old",
        "DROP TABLE old",
    ]);
    for (recipe, cause) in [
        (
            json!([CREATE, "INSERT INTO new SELECT * FROM parent WHERE id = 1", DROP, RENAME]),
            "2 rows of child",
        ),
        (json!([CREATE, "INSERT INTO new SELECT * FROM parent", DROP]), "3 rows of child"),
        (json!(["CREATE TABLE new AS SELECT * FROM parent", DROP, RENAME]), "foreign key mismatch"),
        (in_the_wrong_order, "3 rows of child"),
    ] {
        let site = Site::with_database(FAMILY, "writes = 'confirm'\ndangerous = true");
        let mut agent = site.stdio();
        assert_has(&agent.preview(recipe.clone())["error"], cause);
        agent.refused_commit(recipe, "conflict");
        assert_eq!(site.count("child"), 3);
    }
}

#[test]
fn an_owner_that_runs_without_foreign_keys_can_have_them_off() {
    let broken = format!("{FAMILY} CREATE TABLE tags (name REFERENCES parent (name))");
    let site = Site::with_database(&broken, "writes = 'confirm'\nforeign_keys = false");
    let mut agent = site.stdio();
    agent.commit(json!(["DELETE FROM parent WHERE id = 2", "INSERT INTO tags VALUES ('z')"]));
    assert_eq!(site.count("child"), 3);
}

#[test]
fn a_fault_of_the_schema_is_not_blamed_on_the_statement() {
    let schema = "CREATE TABLE parent (name); CREATE TABLE a (x REFERENCES parent (name));
        CREATE TABLE b (x REFERENCES gone); CREATE TABLE c (x); CREATE TABLE d (x);
        CREATE TRIGGER slugged AFTER INSERT ON c BEGIN UPDATE c SET x = slugify(x); END;
        CREATE TRIGGER stale AFTER INSERT ON d BEGIN SELECT new.dropped; END;";
    let site = Site::with_database(schema, "writes = 'confirm'");
    let mut agent = site.stdio();
    for (table, cause, step) in [
        ("a", "foreign key mismatch", "foreign_keys = false"),
        ("b", "gone", "foreign_keys = false"),
        ("c", "slugify", "owner's own program"),
        ("d", "dropped", "repair the schema"),
    ] {
        let error = agent.refused_commit(format!("INSERT INTO {table} VALUES (1)"), "unavailable");
        ["database's schema", cause, step].iter().for_each(|part| assert_has(&error, part));
        assert_eq!(error["retryable"], false);
    }
    assert_has(
        agent.refused_commit("INSERT INTO parent VALUES (slugify(1))", "invalid_arguments"),
        "Correct the statement",
    );
}

#[test]
fn a_rebuilt_tables_own_keys_are_checked_too() {
    let schema = "PRAGMA foreign_keys = off; CREATE TABLE customers (id INTEGER PRIMARY KEY);
        CREATE TABLE orders (id INTEGER PRIMARY KEY, customer); INSERT INTO orders VALUES (1, 99);
        CREATE TABLE items (of REFERENCES orders); INSERT INTO items VALUES (1)";
    let site = Site::with_database(schema, "writes = 'confirm'\ndangerous = true");
    let recipe = json!([
        "CREATE TABLE kept AS SELECT * FROM orders",
        "DROP TABLE orders",
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, customer REFERENCES customers)",
        "INSERT INTO orders SELECT * FROM kept",
    ]);
    site.stdio().refused_commit(recipe, "conflict");
}

#[test]
fn a_rebuilt_table_gives_no_id_twice() {
    const COLUMNS: &str = "(id INTEGER PRIMARY KEY AUTOINCREMENT, name)";
    for kept in [0, 1] {
        let sql = format!(
            "CREATE TABLE parent {COLUMNS}; INSERT INTO parent (name) VALUES ('a'), ('b'), ('c');
             DELETE FROM parent WHERE id > {kept}"
        );
        let site = Site::with_database(&sql, DANGEROUS);
        let mut agent = site.stdio();
        let create = format!("CREATE TABLE new {COLUMNS}");
        let recipe = json!([create, "INSERT INTO new SELECT * FROM parent", DROP, RENAME]);
        agent.preview(recipe.clone());
        agent.commit(recipe);
        site.owner().execute_batch("INSERT INTO parent (name) VALUES ('d')").unwrap();
        assert_eq!(site.count("parent WHERE id = 4"), 1);
    }
}
