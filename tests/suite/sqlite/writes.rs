use serde_json::{Value, json};

use crate::SMALL;
use crate::support::*;

const SHOP: &str = "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT UNIQUE, shout AS \
    (upper(name)), seen);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer REFERENCES customers ON DELETE \
    CASCADE, total REAL CHECK (total > 0));
    CREATE TABLE notes (customer REFERENCES customers DEFERRABLE INITIALLY DEFERRED);
    CREATE TABLE stock (sku TEXT PRIMARY KEY, amount, stamp DEFAULT (random())) WITHOUT ROWID;
    CREATE TABLE log (what, stamp DEFAULT (random()));
    CREATE TRIGGER logged AFTER DELETE ON orders BEGIN INSERT INTO log (what) VALUES (old.id); END;
    CREATE TRIGGER touched AFTER UPDATE OF name ON customers BEGIN UPDATE customers SET seen = \
    random() WHERE id = new.id; END;
    CREATE VIEW big AS SELECT id, total FROM orders;
    CREATE TRIGGER through INSTEAD OF UPDATE ON big BEGIN UPDATE orders SET total = new.total \
    WHERE id = old.id; END;
    INSERT INTO customers (name) VALUES ('ann'), ('bob'), ('cy');
    INSERT INTO orders VALUES (1, 1, 10), (2, 1, 20), (3, 2, 30);
    INSERT INTO notes VALUES (3);
    INSERT INTO stock (sku, amount) VALUES ('a', 1), ('b', 2), ('c', 3);";

fn tallies(report: &Value) -> Value {
    let tally = |change: &Value| {
        json!([change["table"], change["inserted"], change["updated"], change["deleted"]])
    };
    report["changes"].as_array().into_iter().flatten().map(tally).collect()
}

#[test]
fn a_dry_run_measures_what_a_commit_then_does() {
    for (statement, rows, changes) in [
        (
            "DELETE FROM customers WHERE id = 1",
            1,
            json!([["customers", 0, 0, 1], ["log", 2, 0, 0], ["orders", 0, 0, 2]]),
        ),
        ("UPDATE big SET total = 5 WHERE id < 3", 2, json!([["orders", 0, 2, 0]])),
        ("REPLACE INTO stock (sku, amount) VALUES ('a', 9)", 1, json!([["stock", 1, 0, 1]])),
        (
            "UPDATE stock SET sku = 'z', stamp = random() WHERE amount = 2",
            1,
            json!([["stock", 0, 1, 0]]),
        ),
        (
            "INSERT INTO stock (sku) VALUES ('a'), ('d') ON CONFLICT DO UPDATE SET amount = 0",
            2,
            json!([["stock", 1, 1, 0]]),
        ),
        (
            "UPDATE customers SET name = hex(randomblob(4)) WHERE id = 2",
            1,
            json!([["customers", 0, 2, 0]]),
        ),
        ("DELETE FROM orders WHERE id = 99", 0, json!([])),
    ] {
        let site = Site::with_database(SHOP, "writes = 'preview'");
        let before = std::fs::read(site.path("data/app.db")).unwrap();
        let mut agent = site.stdio();
        let preview = agent.preview(statement);
        assert_eq!(
            (&preview["rows_affected"], &tallies(&preview)),
            (&json!(rows), &changes),
            "{statement}"
        );
        assert_eq!(std::fs::read(site.path("data/app.db")).unwrap(), before);
        site.owner().execute_batch("PRAGMA busy_timeout = 0; BEGIN EXCLUSIVE; COMMIT").unwrap();
        assert_eq!(tallies(&agent.commit(statement)), changes);
        assert_eq!(site.files("data"), ["app.db"]);
    }
}

#[test]
fn samples_show_rows_before_and_after() {
    let site = Site::with_database(SHOP, "writes = 'preview'");
    assert_eq!(
        site.stdio().preview("UPDATE customers SET seen = 9007199254740993 WHERE id = 1")["samples"],
        json!([{
            "table": "customers",
            "before": {"id": 1, "name": "ann", "seen": null},
            "after": {"id": 1, "name": "ann", "seen": {"int": "9007199254740993"}},
        }])
    );
}

#[test]
fn a_preview_that_would_fail_names_the_constraint() {
    let site = Site::with_database(SHOP, "writes = 'confirm'");
    let mut agent = site.stdio();
    for (statement, cause) in [
        ("INSERT INTO customers (name) VALUES ('ann')", "UNIQUE constraint failed: customers.name"),
        (
            "UPDATE OR FAIL orders SET total = 25 - total WHERE id > 1",
            "CHECK constraint failed: total > 0",
        ),
        ("INSERT INTO orders VALUES (9, 99, 1)", "orders.customer refers to customers"),
        ("INSERT OR ROLLBACK INTO orders VALUES (1, 1, 1)", "UNIQUE"),
        ("DELETE FROM customers WHERE id = 3", "notes.customer refers to customers"),
    ] {
        let preview = agent.preview(statement);
        assert_eq!(preview["would_succeed"], false);
        assert_has(&preview["error"], cause);
        agent.refused_commit(statement, "conflict");
    }
    assert_eq!(
        agent.rows("SELECT count(*), sum(total), (SELECT count(*) FROM customers) FROM orders"),
        json!([[3, 60.0, 3]])
    );
}

#[test]
fn rows_changed_since_the_preview_give_conflict_and_no_change() {
    let statement = "UPDATE orders SET total = 1 WHERE customer = 1";
    for (meanwhile, conflicts) in [
        ("UPDATE orders SET total = 11 WHERE id = 1", true),
        ("INSERT INTO orders VALUES (4, 1, 5)", true),
        ("DELETE FROM orders WHERE id = 2", true),
        ("UPDATE orders SET id = 7 WHERE id = 2", true),
        ("UPDATE orders SET total = 31 WHERE id = 3; INSERT INTO orders VALUES (4, 2, 5)", false),
    ] {
        let site = Site::with_database(SHOP, "writes = 'preview'");
        let mut agent = site.stdio();
        agent.preview(statement);
        site.owner().execute_batch(meanwhile).unwrap();
        let outcome =
            agent.try_call("sql_execute", json!({"statement": statement, "confirm": true}));
        assert_eq!(
            outcome.is_err_and(|error| error["code"] == "conflict"),
            conflicts,
            "{meanwhile}"
        );
        assert_eq!(site.count("orders WHERE total = 1"), if conflicts { 0 } else { 2 });
    }
}

#[test]
fn a_list_applies_whole_or_not_at_all() {
    let site = Site::with_database(SHOP, "writes = 'preview'");
    let mut agent = site.stdio();
    let script = json!({
        "statement": [
            "INSERT INTO notes VALUES (?)",
            "INSERT INTO customers (id) VALUES (?)",
            "INSERT INTO stock (sku) VALUES ('n')",
            "UPDATE stock SET amount = 1 WHERE sku = 'n'",
        ],
        "params": [[8], [8], [], null],
    });
    agent.call("sql_execute", with("dry_run", &script));
    assert_eq!(agent.call("sql_execute", with("confirm", &script))["rows_affected"], 4);

    let site = Site::with_database(SHOP, "writes = 'confirm'");
    let error = site.stdio().refused_commit(
        json!(["INSERT INTO log (what) VALUES (1)", "INSERT INTO orders VALUES (1, 1, 1)"]),
        "conflict",
    );
    assert_eq!((&error["details"]["statement_index"], site.count("log")), (&json!(1), 0));
}

#[test]
fn returning_gives_its_rows_and_a_cut_loses_no_change() {
    let site = Site::with_database(SMALL, "writes = 'confirm'");
    let mut agent = site.stdio();
    let result = agent.commit("INSERT INTO t VALUES (1),(2) RETURNING x");
    assert_eq!((&result["rows_affected"], &result["rows"]), (&json!(2), &json!([[1], [2]])));
    let result =
        agent.commit("INSERT INTO t SELECT value FROM generate_series(1, 1000) RETURNING x");
    assert_eq!(
        json!([result["rows_affected"], result["truncated"], site.count("t")]),
        json!([1000, true, 1005])
    );
}

#[test]
fn dangerous_statements_need_their_own_switch_at_every_level() {
    let schema = format!(
        "{SHOP} CREATE TABLE one (x); INSERT INTO one VALUES (1); CREATE VIRTUAL TABLE words \
         USING fts5(w); INSERT INTO words VALUES ('a'), ('b');"
    );
    let statements = [
        json!("DROP TABLE stock"),
        json!("DROP TABLE IF EXISTS nothing_here"),
        json!("ALTER TABLE stock ADD note"),
        json!("DELETE FROM one -- WHERE x = 1"),
        json!("UPDATE one SET x = (SELECT 1 WHERE 1)"),
        json!("DELETE FROM stock WHERE 1 = 1"),
        json!("UPDATE stock SET amount = 0 WHERE amount > 0"),
        json!("UPDATE big SET total = 1 WHERE id > 0"),
        json!("DELETE FROM words WHERE rowid > 0"),
        json!("REPLACE INTO stock SELECT * FROM stock"),
        json!("REPLACE INTO words (rowid, w) SELECT rowid, '' FROM words"),
        json!("INSERT INTO stock SELECT * FROM stock WHERE 1 ON CONFLICT DO UPDATE SET amount = 0"),
        json!("CREATE TRIGGER wipe AFTER INSERT ON one BEGIN DELETE FROM stock; END"),
        json!(["DELETE FROM stock WHERE amount = 1", "DELETE FROM stock WHERE amount > 1"]),
    ];
    let site = Site::with_database(&schema, "writes = 'confirm'");
    let before = std::fs::read(site.path("data/app.db")).unwrap();
    let mut agent = site.stdio();
    for statement in &statements {
        let preview = agent.preview(statement.clone());
        assert_eq!(
            json!([preview["risk"], preview["would_succeed"]]),
            json!(["dangerous", false]),
            "{statement}"
        );
        assert_has(agent.refused_commit(statement.clone(), "denied"), "dangerous = true");
    }
    assert_eq!(std::fs::read(site.path("data/app.db")).unwrap(), before);
    agent.commit("DELETE FROM one WHERE x = 1");
    agent.commit("DELETE FROM words WHERE words MATCH 'a'");
    agent.commit("REPLACE INTO words (rowid, w) VALUES (7, 'c'), (8, 'd')");

    for statement in statements {
        let site = Site::with_database(&schema, "writes = 'preview'\ndangerous = true");
        let mut agent = site.stdio();
        agent.preview(statement.clone());
        assert_eq!(agent.commit(statement)["mutation_applied"], true);
    }
}

#[test]
fn ddl_is_shown_as_a_difference_with_the_rows_at_stake() {
    let site = Site::with_database(SHOP, "writes = 'preview'\ndangerous = true");
    let mut agent = site.stdio();
    let altered = &agent.preview("ALTER TABLE stock DROP COLUMN stamp")["schema_changes"][0];
    assert_eq!(json!([altered["change"], altered["rows_at_stake"]]), json!(["altered", 3]));
    assert_lacks(&altered["after"], "stamp");
    assert_eq!(
        agent.preview("CREATE TABLE copy AS SELECT * FROM orders")["schema_changes"][0]["rows"],
        3
    );
    assert_eq!(agent.preview("CREATE INDEX by_total ON orders (total)")["would_succeed"], true);
    assert_eq!(agent.preview("DELETE FROM stock")["changes"][0]["deleted"], 3);

    assert_eq!(agent.preview("DROP TABLE stock")["schema_changes"][0]["change"], "removed");
    site.owner().execute_batch("UPDATE stock SET amount = 7 WHERE sku = 'a'").unwrap();
    agent.refused_commit("DROP TABLE stock", "conflict");
}

#[test]
fn some_statements_are_never_allowed() {
    let site = Site::with_database(SMALL, "writes = 'confirm'\ndangerous = true");
    let mut agent = site.stdio();
    for statement in [
        "ATTACH ':memory:' AS other",
        "COMMIT",
        "ROLLBACK",
        "BEGIN",
        "SAVEPOINT a",
        "VACUUM",
        "VACUUM INTO 'x'",
        "ANALYZE",
        "REINDEX",
        "PRAGMA foreign_keys = off",
        "PRAGMA journal_mode = wal",
        "PRAGMA writable_schema = on",
        "CREATE TEMP TABLE u (x)",
        "CREATE TABLE temp.u (x)",
        "INSERT INTO t SELECT load_extension('x')",
        "SELECT 1",
        "EXPLAIN DELETE FROM t",
    ] {
        agent.refused_commit(json!(["INSERT INTO t VALUES (0)", statement]), "denied");
    }
    agent.refused_commit("INSERT INTO t VALUES (0); COMMIT", "invalid_arguments");
    assert_eq!(site.count("t"), 3);
}

#[test]
fn statement_lists_judge_what_a_statement_does() {
    let site = Site::with_database(
        SHOP,
        "writes = 'confirm'\ndangerous = true\nallow_statements = ['DML']\n\
         deny_statements = ['delete']",
    );
    let mut agent = site.stdio();
    agent.commit("/* DELETE */ INSERT INTO log (what) VALUES (replace('DROP TABLE', 'a', 'b'))");
    for statement in [
        "WITH replace AS (SELECT 1) DELETE FROM log WHERE 1",
        "INSERT OR REPLACE INTO stock (sku) VALUES ('a')",
        "CREATE/**/TABLE u (x)",
    ] {
        assert_has(agent.refused_commit(statement, "denied"), "_statements");
    }
    let replacing = "CREATE TABLE r (x UNIQUE ON CONFLICT REPLACE); INSERT INTO r VALUES (1)";
    site.owner().execute_batch(replacing).unwrap();
    agent.commit("INSERT INTO r VALUES (2)");
    assert_has(agent.refused_commit("INSERT INTO r VALUES (1)", "denied"), "deny_statements");
    agent.refused_commit(
        "INSERT OR \u{feff}REPLACE INTO stock (sku) VALUES ('a')",
        "invalid_arguments",
    );
    agent.refused_sql("SELECT 1", "denied");
}

#[test]
fn contention_is_busy_and_the_same_plan_then_works() {
    for mode in ["delete", "wal"] {
        let site = Site::with_database(
            &format!("PRAGMA journal_mode = {mode}; {SMALL}"),
            "writes = 'preview'\ntimeout_seconds = 1",
        );
        let mut agent = site.stdio();
        let insert = "INSERT INTO t VALUES (4)";
        agent.preview(insert);
        let owner = site.owner();
        owner.execute_batch("BEGIN IMMEDIATE").unwrap();
        agent.refused_commit(insert, "busy");
        drop(owner);
        agent.commit(insert);
        assert_eq!(agent.rows("SELECT count(*) FROM t"), json!([[4]]));
        assert_eq!(agent.rows("PRAGMA journal_mode"), json!([[mode]]));
        assert_eq!(site.files("data"), ["app.db"]);
    }
}

#[test]
fn a_long_dry_run_gives_the_lock_back() {
    let site = Site::with_database(SMALL, "writes = 'preview'\npreview_seconds = 0.2");
    let endless = json!({
        "statement": "INSERT INTO t SELECT count(*) FROM generate_series(1, 1000000000000000)",
        "dry_run": true,
    });
    assert_has(site.stdio().refusal("sql_execute", endless, "timeout"), "preview_seconds");
    site.owner().execute_batch("PRAGMA busy_timeout = 0; DELETE FROM t").unwrap();
}

#[test]
fn agents_and_the_owner_can_all_write_while_others_read() {
    for mode in ["delete", "wal"] {
        let site = Site::with_database(
            &format!("PRAGMA journal_mode = {mode}; {SMALL}"),
            "writes = 'confirm'",
        );
        let _daemon = site.daemon();
        let insert = "INSERT INTO t VALUES (0), (0)";
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let mut agent = site.socket();
                    (0..40).for_each(|_| _ = agent.commit(insert));
                });
                scope.spawn(|| {
                    let mut agent = site.socket();
                    (0..300).for_each(|_| {
                        assert_eq!(agent.rows("SELECT count(*) % 2 FROM t"), json!([[1]]))
                    });
                });
            }
            (0..40).for_each(|_| {
                site.owner()
                    .execute_batch(&format!("PRAGMA busy_timeout = 30000; {insert}"))
                    .unwrap()
            });
        });
        assert_eq!(
            site.socket().rows("SELECT count(*), (SELECT * FROM pragma_integrity_check) FROM t"),
            json!([[243, "ok"]])
        );
    }
}
