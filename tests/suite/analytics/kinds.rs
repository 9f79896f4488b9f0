//! Values as applications store them.

use serde_json::{Value, json};

use super::results;
use crate::support::*;

fn column(declaration: &str, values: &str, settings: &str) -> Site {
    let rows = values.replace('|', "), (");
    Site::with_database(
        &format!("CREATE TABLE t ({declaration}); INSERT INTO t VALUES ({rows})"),
        settings,
    )
}

fn count_by(agent: &mut Session, group: &str) -> Value {
    results(agent, "aggregate_stats", json!({ "metric": "count", "group_by": group }))
}

fn kind(agent: &mut Session) -> Value {
    agent.call("describe_table", json!({ "table": "t" }))["columns"][0]["kind"].take()
}

#[test]
fn dates_are_read_in_each_applications_way() {
    for (declaration, values, expected) in [
        ("at DATETIME", "1768478400000 | 1771156800000 | 1771243200000", "unix_ms"),
        ("at DATETIME", "1768478400000 | '2026-02-15 12:00:00' | 1771243200", "date"),
        (
            "at",
            "'2026-02-01 01:00:00+0200' | '2026-02-15 10:00:00 +0000 UTC' | '2026-02-16'",
            "date",
        ),
        ("at INTEGER", "20260115 | 20260215 | 20260216", "yyyymmdd"),
        ("at TEXT", "'1/15/2026' | '2/1/2026' | '2/2/2026'", "date_mdy"),
        ("at INTEGER", "13412952000000000 | 13415630400000000 | 13415716800000000", "chrome"),
    ] {
        let site = column(declaration, values, "");
        let agent = &mut site.stdio();
        let later = agent.call("query_rows", json!({ "filters": { "at_min": "2026-02-01" } }));
        assert_eq!(later["total"], 2, "{values}");
        assert_eq!(
            count_by(agent, "at:month"),
            json!([["2026-01", 1], ["2026-02", 2]]),
            "{values}"
        );
        assert_eq!(kind(agent), expected);
    }
}

#[test]
fn a_number_that_is_no_date_has_no_periods_and_an_epoch_stays_a_number_too() {
    let site = column("price REAL", "9.5", "");
    let asked = json!({ "metric": "count", "group_by": "price:month" });
    assert_has(
        site.stdio().refusal("aggregate_stats", asked, "invalid_arguments"),
        "does not hold dates",
    );

    let site = column("created_at INTEGER", "1768478400 | 1771156800", "");
    let agent = &mut site.stdio();
    for filters in
        [json!({ "created_at_min": 1_771_156_800 }), json!({ "created_at": 1_771_156_800 })]
    {
        assert_eq!(agent.call("query_rows", json!({ "filters": filters }))["total"], 1);
    }
    let mean =
        results(agent, "aggregate_stats", json!({ "metric": "avg", "column": "created_at" }));
    assert_eq!(mean, json!([[1_769_817_600.0]]));
}

#[test]
fn numbers_in_text_are_numbers_and_codes_are_not() {
    let site = column("v VARCHAR", "'9.5' | '21.0' | '10.5'", "");
    let agent = &mut site.stdio();
    assert_eq!(
        results(agent, "aggregate_stats", json!({ "metric": "max", "column": "v" })),
        json!([[21.0]])
    );
    assert_eq!(agent.call("query_rows", json!({ "filters": { "v_min": 20 } }))["total"], 1);
    for (declaration, values) in
        [("v TEXT", "'02134' | '94110'"), ("zip TEXT", "'94110'"), ("version", "'1.2.10' | '1.10'")]
    {
        assert_eq!(kind(&mut column(declaration, values, "").stdio()), "text", "{values}");
    }
}

#[test]
fn true_finds_what_rails_writes() {
    let site = column("paid BOOLEAN", "'t' | 'f' | 1 | 0 | 't'", "");
    assert_eq!(site.stdio().call("query_rows", json!({ "filters": { "paid": true } }))["total"], 3);
}

#[test]
fn a_doubt_names_its_cause_and_the_setting_that_ends_it() {
    for (declaration, values, cause, choice, greatest) in [
        (
            "v TEXT",
            "'01/02/2026' | '03/01/2026'",
            "day first",
            "date_dmy",
            json!("2026-02-01 00:00:00"),
        ),
        ("v TEXT", "'1,234' | '2,500'", "decimal comma", "number_comma", json!(2.5)),
        ("v DATE", "46037 | 46038", "their unit", "excel", json!("2026-01-16 00:00:00")),
        ("v TIMESTAMP", "790171200.5", "from 2001", "cocoa", json!("2026-01-15 12:00:00")),
    ] {
        let asked = json!({ "metric": "max", "column": "v" });
        let site = column(declaration, values, "");
        let agent = &mut site.stdio();
        let error = agent.refusal("aggregate_stats", asked.clone(), "invalid_arguments");
        [cause, choice, "tables.t.kinds.v"].iter().for_each(|part| assert_has(&error, part));
        assert_has(agent.call("describe_table", json!({ "table": "t" })), cause);
        agent.call("query_rows", json!({}));

        let site = column(
            declaration,
            values,
            &format!("tables.T.kinds.V = ' {} '", choice.to_uppercase()),
        );
        assert_eq!(results(&mut site.stdio(), "aggregate_stats", asked), json!([[greatest]]));
    }
}

#[test]
fn check_finds_a_faulty_kind() {
    for (setting, cause) in [("v = 'unix_millis'", "unix_ms"), ("w = 'text'", "no column w")] {
        let site = column("v", "1", &format!("tables.t.kinds.{setting}"));
        let output = site.run(&["check", "--config", "bulkhead.toml"]);
        assert_ne!(output.status, 0);
        assert_has(output.stdout + &output.stderr, cause);
    }
}

#[test]
fn misfits_are_counted_among_the_rows_that_nothing_else_rules_out() {
    for index in ["", "CREATE INDEX i ON t (v)"] {
        let sql = format!(
            "CREATE TABLE t (v REAL, side);
             INSERT INTO t VALUES (1, 'a'), (5, 'a'), (9, 'a'), ('n/a', 'a'), ('n/a', 'b'), (NULL, 'a'); {index}"
        );
        let site = Site::with_database(&sql, "");
        let agent = &mut site.stdio();
        for bound in ["v_min", "v_max"] {
            let page = agent.call("query_rows", json!({ "filters": { bound: 5, "side": "a" } }));
            assert_eq!(
                json!([page["total"], page["invalid"]]),
                json!([2, { "v": 1 }]),
                "{bound} {index}"
            );
        }
        let sum = agent.call("aggregate_stats", json!({ "metric": "sum", "column": "v*v" }));
        assert_eq!(
            json!([sum["results"][0]["sum_v*v"], sum["invalid"]]),
            json!([107.0, { "v": 2 }])
        );
    }
}

#[test]
fn an_empty_selector_is_absent_and_empty_data_is_data() {
    let site = column("v TEXT", "'' | 'a'", "");
    let agent = &mut site.stdio();
    assert_eq!(agent.call("list_tables", json!({ "name_like": "" }))["count"], 1);
    let empty = json!({ "table": "", "order_by": "", "columns": "", "limit": "", "filters": "" });
    assert_eq!(agent.call("query_rows", empty)["total"], 2);
    assert_eq!(agent.call("query_rows", json!({ "filters": { "v": "" } }))["total"], 1);
}

#[test]
fn a_wide_table_is_described_in_pages() {
    let columns = Vec::from_iter((0..1500).map(|n| format!("a_rather_long_name_{n} TEXT")));
    let site = Site::with_database(&format!("CREATE TABLE t ({})", columns.join(", ")), "");
    let (agent, mut seen) = (&mut site.stdio(), 0);
    loop {
        let page = agent.call("describe_table", json!({ "table": "t", "offset": seen }));
        assert_eq!(page["columns"][0]["name"], format!("a_rather_long_name_{seen}"));
        seen += page["columns"].as_array().unwrap().len();
        if page["next_offset"] != seen {
            break;
        }
    }
    assert_eq!(seen, 1500);
}

#[test]
fn sparse_columns_durations_months_and_seasons_are_told_apart() {
    let gaps = "'NA' | ".repeat(300);
    for (declaration, values, greatest) in [
        ("v TEXT", format!("{gaps} '95' | '432' | {gaps} ''"), json!(432)),
        (
            "lead_time BIGINT",
            "1209600000000 | 1814400000000".to_owned(),
            json!(1_814_400_000_000_i64),
        ),
        ("v TEXT", "'2025-01' | '2025-02'".to_owned(), json!("2025-02-01 00:00:00")),
        ("v TEXT", "'2010-11' | '2011-12' | '2012-13'".to_owned(), json!("2012-13")),
    ] {
        let asked = json!({ "metric": "max", "column": declaration.split(' ').next() });
        let site = column(declaration, &values, "");
        assert_eq!(results(&mut site.stdio(), "aggregate_stats", asked), json!([[greatest]]));
    }
}

#[test]
fn counts_leave_misfits_out_and_a_year_is_never_taken_for_seconds() {
    let site = column("dob INT", "-315619200 | 170000000 | 170000000 | 'NA'", "");
    let agent = &mut site.stdio();
    let counts = json!({ "metric": ["count:dob", "distinct_count:dob"] });
    assert_eq!(results(agent, "aggregate_stats", counts), json!([[3, 2]]));
    agent.refusal("query_rows", json!({ "filters": { "dob_max": "1979" } }), "invalid_arguments");
    assert_eq!(
        agent.call("query_rows", json!({ "filters": { "dob_max": "1969-12" } }))["total"],
        1
    );
}

#[test]
fn a_kind_follows_the_data_as_its_owner_changes_it() {
    for mode in ["delete", "wal"] {
        let site = column("v", "'a'", "");
        let (agent, owner) = (&mut site.stdio(), site.owner());
        owner.pragma_update(None, "journal_mode", mode).unwrap();
        for (value, expected) in [("b", "text"), ("2026-01-15", "date"), ("9.5", "number")] {
            owner.execute("UPDATE t SET v = ?", [value]).unwrap();
            assert_eq!([kind(agent), kind(agent)], [expected; 2]);
        }
    }
}
