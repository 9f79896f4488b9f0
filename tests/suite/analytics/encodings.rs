//! For random data in each encoding, filters, groups and summaries agree with a plain model.

use std::collections::BTreeMap;

use fastrand::Rng;
use rusqlite::Connection;
use serde_json::{Value, json};

use super::results;
use crate::support::*;

/// A declaration, and SQL that stores the Unix time `s` in it.
const DATES: [(&str, &str); 17] = [
    ("at TEXT", "datetime(s, 'unixepoch')"),
    ("at", "strftime('%FT%H:%M:%fZ', s, 'unixepoch')"),
    ("at DATETIME", "datetime(s + 19800, 'unixepoch') || '+0530'"),
    ("at DATETIME", "datetime(s - 28800, 'unixepoch') || '.000000000 -0800 PST'"),
    ("at TEXT", "strftime('%d/%m/%Y %T', s, 'unixepoch')"),
    ("at TEXT", "strftime('%m/%d/%Y %I:%M:%S %p', s, 'unixepoch')"),
    ("at INTEGER", "strftime('%Y%m%d%H%M%S', s, 'unixepoch')"),
    ("at INTEGER", "s"),
    ("at TEXT", "s"),
    ("at DATETIME", "s * 1000"),
    ("at INTEGER", "s * 1000000"),
    ("at INTEGER", "s * 1000000000"),
    ("at REAL", "julianday(s, 'unixepoch')"),
    ("at INTEGER", "(s + 11644473600) * 1000000"),
    ("at INTEGER", "(s + 11644473600) * 10000000"),
    ("at BIGINT", "(s + 62135596800) * 10000000"),
    ("ZAT TIMESTAMP", "s - 978307200"),
];

/// The same for an amount of `c` cents.
const AMOUNTS: [(&str, &str); 5] = [
    ("v REAL", "c / 100.0"),
    ("v TEXT", "printf('%.2f', c / 100.0)"),
    ("v REAL", "printf('%s$%,d.%02d', iif(c < 0, '-', ''), abs(c) / 100, abs(c) % 100)"),
    ("v", "printf(iif(c < 0, '(%,d.%02d)', '%,d.%02d'), abs(c) / 100, abs(c) % 100)"),
    (
        "v TEXT",
        "iif(c < 0, '-', '') || replace(printf('%,d', abs(c) / 100), ',', '.') || printf(',%02d €', abs(c) % 100)",
    ),
];

/// Each of `numbers` as `name`, then a missing value and a misfit.
fn stored((declaration, sql): (&str, &str), name: &str, numbers: &[i64]) -> Site {
    let sql = format!(
        "CREATE TABLE t ({declaration});
         INSERT INTO t SELECT {sql} FROM (SELECT value AS {name} FROM json_each('{}'));
         INSERT INTO t VALUES (NULL), ('soon')",
        json!(numbers)
    );
    Site::with_database(&sql, "")
}

fn formatted(form: &str, time: i64) -> String {
    let sql = "SELECT strftime(?1, ?2, 'unixepoch')";
    Connection::open_in_memory().unwrap().query_row(sql, (form, time), |row| row.get(0)).unwrap()
}

/// Of the rows that `filters` leaves, in the order of `name`.
fn row_numbers(agent: &mut Session, name: &str, filters: Value) -> Value {
    let asked =
        json!({ "filters": filters, "order_by": name, "columns": ["row_number"], "limit": 99 });
    let mut page = agent.call("query_rows", asked);
    assert_eq!(page["invalid"], json!({ name: 1 }));
    page["rows"].take()
}

fn sorted_places(numbers: &[i64], is_kept: impl Fn(i64) -> bool) -> Value {
    let mut kept = Vec::from_iter(numbers.iter().zip(1..).filter(|(number, _)| is_kept(**number)));
    kept.sort();
    kept.into_iter().map(|(_, place)| json!([place])).collect()
}

#[test]
fn dates() {
    for (seed, encoding) in (0..).zip(DATES) {
        let mut random = Rng::with_seed(seed);
        let times = Vec::from_iter((0..60).map(|_| random.i64(1_730_000_000..1_770_000_000)));
        let (site, name) = (stored(encoding, "s", &times), encoding.0.split(' ').next().unwrap());
        let agent = &mut site.stdio();
        for (period, form) in
            [("day", "%F"), ("week", "%G-W%V"), ("month", "%Y-%m"), ("year", "%Y")]
        {
            let mut model = BTreeMap::from([(None, 2)]);
            times
                .iter()
                .for_each(|time| *model.entry(Some(formatted(form, *time))).or_default() += 1);
            let asked = json!({ "metric": "count", "group_by": format!("{name}:{period}") });
            assert_eq!(
                results(agent, "aggregate_stats", asked),
                json!(Vec::from_iter(model)),
                "{encoding:?}"
            );

            let chosen = formatted(form, times[random.usize(..60)]);
            let (operator, orderings) =
                [("is", 0..=0), ("min", 0..=1), ("max", -1..=0), ("gt", 1..=1), ("lt", -1..=-1)]
                    [random.usize(..5)]
                .clone();
            let model = sorted_places(&times, |time| {
                orderings.contains(&(formatted(form, time).cmp(&chosen) as i8))
            });
            assert_eq!(
                row_numbers(agent, name, json!({ name: { operator: chosen } })),
                model,
                "{encoding:?} {operator}"
            );
        }
        let summary = agent.call("describe_column", json!({ "column": name }));
        let [first, last] =
            [times.iter().min(), times.iter().max()].map(|time| formatted("%F %T", *time.unwrap()));
        let keys = ["count", "missing", "invalid", "min", "max"];
        assert_eq!(
            json!(keys.map(|key| &summary[key])),
            json!([60, 1, 1, first, last]),
            "{encoding:?}"
        );
    }
}

#[test]
fn amounts() {
    for (seed, encoding) in (0..).zip(AMOUNTS) {
        let mut random = Rng::with_seed(seed);
        let cents = Vec::from_iter((0..60).map(|_| random.i64(-500_000..500_000)));
        let site = stored(encoding, "c", &cents);
        let agent = &mut site.stdio();
        let in_units = |cents: i64| cents as f64 / 100.0;
        let bound = cents[random.usize(..60)];
        assert_eq!(
            row_numbers(agent, "v", json!({ "v_min": in_units(bound) })),
            sorted_places(&cents, |c| c >= bound)
        );
        assert_eq!(
            row_numbers(agent, "v", json!({ "v_lt": in_units(bound) })),
            sorted_places(&cents, |c| c < bound)
        );

        let mut model = BTreeMap::<i64, i64>::new();
        cents.iter().for_each(|c| *model.entry(c.div_euclid(100_000) * 1000).or_default() += c);
        let model =
            Vec::from_iter(model.into_iter().map(|(bucket, sum)| (bucket as f64, in_units(sum))));
        let asked = json!({ "metric": "sum", "column": "v", "group_by": "v:1000", "filters": { "v_min": -5000 } });
        assert_eq!(results(agent, "aggregate_stats", asked), json!(model), "{encoding:?}");

        let summary = agent.call("describe_column", json!({ "column": "v" }));
        let expected =
            [*cents.iter().min().unwrap(), *cents.iter().max().unwrap(), cents.iter().sum()]
                .map(in_units);
        assert_eq!(
            json!(["min", "max", "sum"].map(|key| &summary[key])),
            json!(expected),
            "{encoding:?}"
        );
    }
}
