//! A commit writes what its preview showed, or nothing.

use serde_json::{Value, json};

use crate::support::*;

const BOOKS: &str = "CREATE TABLE staging (id INTEGER PRIMARY KEY, amount, note);
    CREATE TABLE paid (id INTEGER PRIMARY KEY, amount, note,
        at DEFAULT (datetime('now', 'subsec')), token DEFAULT (hex(randomblob(8))));
    CREATE TABLE lines (id INTEGER PRIMARY KEY AUTOINCREMENT, payment REFERENCES paid, quantity);
    CREATE TABLE log (what);
    CREATE TABLE keyed (name PRIMARY KEY, amount) WITHOUT ROWID;
    CREATE VIRTUAL TABLE words USING fts5(note, content = paid, content_rowid = id);
    CREATE VIRTUAL TABLE texts USING fts5(note);
    CREATE TRIGGER logged AFTER INSERT ON paid BEGIN
        INSERT INTO log VALUES (printf('payment %05d', new.id)), (json_object('id', new.id));
        INSERT INTO words (rowid, note) VALUES (new.id, new.note);
    END;
    INSERT INTO staging VALUES (101, 10, 'rent'), (102, 20, 'food');
    INSERT INTO paid (amount, note) VALUES (5, 'first');";
const OTHERS_ADD_ROWS: &str = "INSERT INTO paid (amount, note) VALUES (1, 'other'), (2, 'more');
    INSERT INTO lines (quantity) VALUES (1), (2), (3); DELETE FROM lines WHERE id = 3;
    INSERT INTO texts VALUES ('other')";

/// The commit's outcome, if `meanwhile` is run after the preview.
fn commit_after(statement: &Value, meanwhile: &str) -> (Site, Value, Result<Value, Value>) {
    let site = Site::with_database(BOOKS, "writes = 'preview'\ndangerous = true");
    let mut agent = site.stdio();
    let preview = agent.preview(statement.clone());
    assert_eq!(preview["would_succeed"], true, "{preview}");
    site.owner().execute_batch(meanwhile).unwrap();
    let outcome = agent.try_call("sql_execute", json!({ "statement": statement, "confirm": true }));
    (site, preview, outcome)
}

#[test]
fn values_that_nobody_saw_are_not_written() {
    let amounts = "UPDATE staging SET amount = amount * 100";
    for (statement, meanwhile) in [
        ("INSERT INTO paid (id, amount, note) SELECT * FROM staging", amounts),
        (
            "INSERT INTO paid (amount) SELECT amount FROM staging",
            &format!("{amounts}; {OTHERS_ADD_ROWS}"),
        ),
        ("INSERT INTO paid (id) SELECT id FROM staging", "UPDATE staging SET id = id + 10"),
        ("INSERT INTO paid (amount) SELECT amount + random() % 2 * 1e-9 FROM staging", amounts),
        ("INSERT INTO log SELECT datetime('now') || amount FROM staging", amounts),
        ("INSERT INTO keyed SELECT note, amount FROM staging", amounts),
        ("INSERT INTO texts SELECT note FROM staging", "UPDATE staging SET note = upper(note)"),
        ("UPDATE paid SET amount = (SELECT sum(amount) FROM staging) WHERE id = 1", amounts),
        ("CREATE TABLE copy AS SELECT * FROM staging", amounts),
    ] {
        let (site, _, outcome) = commit_after(&json!(statement), meanwhile);
        assert_eq!(outcome.expect_err(statement)["code"], "conflict");
        assert_eq!(site.count("paid WHERE amount > 100 OR id > 100"), 0);
    }
}

#[test]
fn the_clock_random_numbers_and_new_rowids_alone_cause_no_conflict() {
    for statement in [
        json!("INSERT INTO paid (amount, note) SELECT amount, note FROM staging"),
        json!([
            "INSERT INTO paid (amount, note) VALUES (2, 'order 2')",
            "INSERT INTO lines (payment, quantity) VALUES (last_insert_rowid(), 2)",
            "INSERT INTO lines (payment, quantity) SELECT max(id), value FROM paid, \
             generate_series(1, 9) GROUP BY value",
        ]),
        json!("INSERT INTO texts SELECT note FROM staging"),
        json!("UPDATE staging SET note = unixepoch('subsec') || random() WHERE id = 101"),
        json!("DELETE FROM staging WHERE id = (SELECT id FROM staging ORDER BY random())"),
    ] {
        let (_, _, outcome) = commit_after(&statement, OTHERS_ADD_ROWS);
        assert!(outcome.is_ok(), "{statement}: {outcome:?}");
    }
}

#[test]
fn a_commit_stores_its_own_time_and_its_previews_random_values() {
    let wait =
        "WITH n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 50000) SELECT max(i) FROM n";
    let (site, preview, _) = commit_after(&json!("INSERT INTO paid (amount) VALUES (7)"), wait);
    let samples = preview["samples"].as_array().unwrap();
    let shown = &samples.iter().find(|sample| sample["table"] == "paid").unwrap()["after"];
    let [at, token] = ["at", "token"].map(|column| shown[column].as_str().unwrap());
    assert_eq!(site.count(&format!("paid WHERE at > '{at}' AND token = '{token}'")), 1);

    let (_, other, _) = commit_after(&json!("INSERT INTO paid (amount) VALUES (7)"), "");
    assert_lacks(other, token);
}

#[test]
fn a_second_preview_keeps_its_plan_only_if_it_would_write_the_same() {
    let site = Site::with_database(BOOKS, &format!("writes = 'approve'\n{}", me_as_approver()));
    let _daemon = site.daemon();
    let mut agent = site.socket();
    let mut plan =
        || agent.preview("INSERT INTO paid (amount) SELECT amount FROM staging")["plan_id"].clone();
    let first = plan();
    site.owner().execute_batch(OTHERS_ADD_ROWS).unwrap();
    assert_eq!(plan(), first);
    site.owner().execute_batch("UPDATE staging SET amount = 9").unwrap();
    assert_ne!(plan(), first);
}

/// Seeded. A commit is refused exactly if a value that it copies has changed.
#[test]
fn only_changes_to_what_is_copied_give_conflict() {
    let site = Site::with_database(BOOKS, "writes = 'preview'");
    site.owner().execute_batch("INSERT INTO paid (id) VALUES (7000)").unwrap();
    let (mut agent, mut random) = (site.stdio(), fastrand::Rng::with_seed(15));
    for round in 0..40 {
        let (copied, changed) = (
            random.choice(["amount", "note"]).unwrap(),
            random.choice(["amount", "note", ""]).unwrap(),
        );
        let statement = json!([
            format!("INSERT INTO paid ({copied}) SELECT {copied} FROM staging"),
            format!("INSERT INTO lines (payment, quantity) VALUES (last_insert_rowid(), {round})"),
        ]);
        agent.preview(statement.clone());
        if random.bool() {
            site.owner().execute_batch(OTHERS_ADD_ROWS).unwrap();
        }
        if !changed.is_empty() {
            let value =
                random.choice(["? + 500", "? + 0.5", "'text ' || ?", "zeroblob(?)"]).unwrap();
            site.owner()
                .execute(&format!("UPDATE staging SET {changed} = {value} WHERE id = 102"), [round])
                .unwrap();
        }
        let outcome =
            agent.try_call("sql_execute", json!({ "statement": statement, "confirm": true }));
        assert_eq!(outcome.is_err(), copied == changed, "round {round}: {outcome:?}");
    }
}

#[test]
fn the_clock_brings_in_no_row_and_no_value_that_the_preview_lacked() {
    let schema =
        "CREATE TABLE due (amount, at DEFAULT (unixepoch('subsec'))); CREATE TABLE paid (amount);
        INSERT INTO due VALUES (10, 0), (20, 9e9), (30, 9e9)";
    for (statement, paid, due) in [
        ("INSERT INTO paid SELECT sum(amount) FROM due WHERE at <= unixepoch('subsec')", 1, 4),
        ("DELETE FROM due WHERE at <= unixepoch('subsec')", 0, 3),
    ] {
        let site = Site::with_database(schema, "writes = 'preview'");
        let mut agent = site.stdio();
        agent.preview(statement);
        std::thread::sleep(std::time::Duration::from_millis(5));
        site.owner().execute_batch("INSERT INTO due (amount) VALUES (5000)").unwrap();
        agent.commit(statement);
        assert_eq!([site.count("paid WHERE amount = 10"), site.count("due")], [paid, due]);
    }
}
