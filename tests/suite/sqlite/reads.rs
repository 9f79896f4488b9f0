use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::*;
use crate::{ENDLESS, SMALL};

#[test]
fn values_are_lossless() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    for (query, row) in [
        (
            "9007199254740991, 9007199254740993, -9223372036854775808",
            json!([
                9007199254740991_i64,
                {"int": "9007199254740993"},
                {"int": "-9223372036854775808"},
            ]),
        ),
        ("x'89504e47', x'6869', 'hi'", json!([{"blob": "iVBORw=="}, {"blob": "aGk="}, "hi"])),
        ("9e999, -9e999, NULL", json!([{"real": "Infinity"}, {"real": "-Infinity"}, null])),
        ("1.0, 0.1 + 0.2, 1", json!([1.0, 0.30000000000000004, 1])),
        ("CAST(x'ff41' AS TEXT), 'a' || char(0) || 'b'", json!([{"text_bytes": "/0E="}, "a\0b"])),
    ] {
        assert_eq!(agent.rows(&format!("SELECT {query}")), json!([row]));
    }
    assert_eq!(
        agent.call("run_sql", json!({"sql": "SELECT 1 AS n, 2 AS n"})).to_string(),
        r#"{"truncated":false,"count":1,"columns":["n","n"],"rows":[[1,2]]}"#
    );
    assert_eq!(
        agent.call("run_sql", json!({"statement": "SELECT 1 AS a WHERE 0"})),
        json!({"truncated": false, "count": 0, "columns": ["a"], "rows": []})
    );
}

#[test]
fn any_value_comes_back_from_a_parameter_unchanged() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let bytes = Vec::from_iter((0..random.usize(..20)).map(|_| random.u8(..)));
        let real = f64::from_bits(random.u64(..));
        let params = json!([
            random.i64(-(1 << 53) + 1..1 << 53),
            {"int": random.i64(1 << 53..).to_string()},
            if real.is_finite() { json!(real) } else { json!({"real": "-Infinity"}) },
            String::from_iter((0..random.usize(..20)).map(|_| random.char(..))),
            {"blob": BASE64_STANDARD.encode(&bytes)},
            {"text_bytes": BASE64_STANDARD.encode([&[0xff], &bytes[..]].concat())},
            null,
        ]);
        let result =
            agent.call("run_sql", json!({"query": "SELECT ?, ?, ?, ?, ?, ?, ?", "params": params}));
        assert_eq!(result["rows"][0], params);
    }
}

#[test]
fn parameters_must_match_their_marks() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    let named = json!({"query": "SELECT :a, $b", "params": "{\"a\": 1, \"$b\": true}"});
    assert_eq!(agent.call("run_sql", named)["rows"], json!([[1, 1]]));
    for params in [
        json!([]),
        json!([1, 2]),
        json!([[1]]),
        json!([u64::MAX]),
        json!([{"real": "NaN"}]),
        json!({"a": 1}),
    ] {
        agent.refusal(
            "run_sql",
            json!({"query": "SELECT ?", "params": params}),
            "invalid_arguments",
        );
    }
}

#[test]
fn every_honest_read_works() {
    let schema = r#"CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('a red bike');
        CREATE VIRTUAL TABLE old_notes USING fts4(body); INSERT INTO old_notes VALUES ('a bell');
        CREATE VIRTUAL TABLE boxes USING rtree(id, low, high); INSERT INTO boxes VALUES (7, 1, 2);
        CREATE VIEW legacy AS SELECT "text" AS word;"#;
    let site = Site::with_database(&format!("{SMALL}{schema}"), "");
    let mut agent = site.stdio();
    for (query, first) in [
        ("/* a */ SELECT 1", json!(1)),
        ("SELECT replace('a b',' ','_')", json!("a_b")),
        ("SELECT ';'; -- end", json!(";")),
        ("SELECT 'please drop it' -- do not delete this", json!("please drop it")),
        ("\u{feff}SELECT(2);;\r\n", json!(2)),
        ("VALUES (4)", json!(4)),
        ("WITH c AS (SELECT max(x) FROM t) SELECT*FROM c", json!(3)),
        ("SELECT sum(x) OVER (ORDER BY x DESC) FROM t", json!(3)),
        ("SELECT value FROM json_each('[5]')", json!(5)),
        ("SELECT highlight(notes, 0, '<', '>') FROM notes('red')", json!("a <red> bike")),
        ("SELECT body FROM old_notes WHERE body MATCH 'bell'", json!("a bell")),
        ("SELECT id FROM boxes WHERE low < 3", json!(7)),
        ("SELECT sum(value) FROM generate_series(1, 4)", json!(10)),
        ("SELECT sqrt(16) + floor(2.5) + power(2, 3)", json!(14.0)),
        ("SELECT 'abc' REGEXP '^a.c$'", json!(1)),
        ("SELECT word FROM legacy", json!("text")),
        ("EXPLAIN SELECT 1", json!(0)),
        ("PRAGMA table_info(t)", json!(0)),
        ("PRAGMA Integrity_Check", json!("ok")),
        ("PRAGMA user_version", json!(0)),
        ("PRAGMA journal_mode", json!("delete")),
        ("SELECT name FROM pragma_table_info('t')", json!("x")),
    ] {
        assert_eq!(agent.rows(query)[0][0], first, "{query}");
    }
    assert_has(agent.rows("EXPLAIN QUERY PLAN DELETE FROM t WHERE x = 1"), "SCAN t");
    agent.refused_sql(r#"SELECT "text""#, "not_found");
}

#[test]
fn nothing_else_does() {
    let site = Site::with_database(SMALL, "");
    let before = std::fs::read(site.path("data/app.db")).unwrap();
    let copy = format!("VACUUM INTO '{}'", site.path("data/copy.db").display());
    let mut agent = site.stdio();
    for query in [
        "WITH c AS (SELECT 1) DELETE FROM t",
        "/* a */ UPDATE t SET x=0",
        "INSERT INTO t VALUES (1) RETURNING x",
        "DROP TABLE t",
        "CREATE TEMP TABLE u (x)",
        "ATTACH ':memory:' AS other",
        "BEGIN",
        "SAVEPOINT a",
        "ANALYZE",
        "VACUUM",
        &copy,
        "PRAGMA user_version = 1",
        "PRAGMA journal_mode(wal)",
        "PRAGMA hard_heap_limit = 1",
        "EXPLAIN PRAGMA case_sensitive_like = 1",
        "PRAGMA wal_checkpoint",
        "PRAGMA optimize",
        "SELECT * FROM pragma_optimize",
        "SELECT load_extension('x')",
    ] {
        agent.refused_sql(query, "denied");
    }
    for query in [
        &format!("SELECT 1; {copy}"),
        &"SELECT 1;".repeat(100_000),
        "SELECT 1\0; DROP TABLE t",
        " -- ",
        "SELEC 1",
    ] {
        agent.refused_sql(query, "invalid_arguments");
    }
    assert_eq!(std::fs::read(site.path("data/app.db")).unwrap(), before);
    assert_eq!(site.files("data"), ["app.db"]);
}

#[test]
fn a_cut_is_announced_with_the_way_to_the_rest() {
    let site = Site::with_database(SMALL, "");
    let mut agent = site.stdio();
    let series = |rows| format!("SELECT value FROM generate_series(1, {rows})");
    assert_eq!(agent.call("run_sql", json!({"query": series(200)}))["truncated"], false);
    let cut = agent.call("run_sql", json!({"query": series(201)}));
    assert_eq!((&cut["truncated"], &cut["count"]), (&json!(true), &json!(200)));
    let rest = cut["hint"].as_str().unwrap().split("run: ").nth(1).unwrap();
    assert_eq!(agent.rows(&rest.replace("<this query>", &series(201))), json!([[201]]));
    assert_eq!(agent.call("run_sql", json!({"query": series(i64::MAX)}))["count"], 200);
}

#[test]
fn results_keep_under_the_byte_cap_and_lose_no_row_silently() {
    let site = Site::with_database(SMALL, "max_result_bytes = 2000");
    let mut agent = site.stdio();
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..100 {
        let (rows, width) = (random.u64(..60), random.u64(1..200));
        let filler = random.choice(["'a'", "'\"'", "char(1)", "'é'"]).unwrap();
        let query =
            format!("SELECT value, printf('%.{width}c', {filler}) FROM generate_series(1, {rows})");
        let result = agent.call("run_sql", json!({"query": query}));
        let got = result["rows"].as_array().unwrap();
        assert!(result.to_string().len() <= 2000);
        assert_eq!(result["count"], got.len());
        assert_eq!(result["truncated"], (got.len() as u64) < rows, "{query}");
        assert!(got.iter().zip(1..).all(|(row, number)| row[0] == number));
    }
}

#[test]
fn memory_is_bounded_for_huge_values_and_big_sorts() {
    let site = Site::with_database(SMALL, "timeout_seconds = 120");
    let mut agent = site.stdio();
    let sort = "SELECT length(b) FROM (SELECT randomblob(1000) AS b FROM generate_series(1, \
        300000) ORDER BY 1 LIMIT -1 OFFSET 299999)";
    assert_eq!(agent.rows(sort), json!([[1000]]));
    let peak = |agent: &Session| {
        agent.process().child("app").field("status", "VmHWM").parse::<u64>().unwrap() >> 10
    };
    assert!(peak(&agent) < 64, "{} MiB", peak(&agent));

    assert_has(agent.refused_sql("SELECT zeroblob(10000000)", "too_large"), "substr");
    agent.refused_sql("SELECT randomblob(900000000)", "too_large");
    agent.refused_sql(&format!("SELECT {}", ["randomblob(60000000)"; 20].join(",")), "too_large");
    assert!(peak(&agent) < 320, "{} MiB", peak(&agent));
    assert_eq!(agent.rows("SELECT 1"), json!([[1]]));
}

#[test]
fn an_endless_query_stops_at_its_deadline_and_frees_its_locks() {
    let site = Site::with_database(SMALL, "timeout_seconds = 1");
    let mut agent = site.stdio();
    let worker = agent.process().child("app");
    assert_has(agent.refused_sql(ENDLESS, "timeout"), "after 1 s");
    worker.wait_until_idle();
    site.owner().execute_batch("PRAGMA busy_timeout = 0; DELETE FROM t").unwrap();
    assert_eq!(agent.rows("SELECT count(*) FROM t"), json!([[0]]));
    assert!(worker.is_alive());
}

#[test]
fn random_differs_from_one_worker_to_the_next() {
    let site = Site::with_database(SMALL, "");
    let draw = || -> Value { site.stdio().rows("SELECT hex(randomblob(16))") };
    assert_ne!(draw(), draw());
}
