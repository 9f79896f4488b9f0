//! Filters and aggregates against plain SQL, on generated data with awkward names.

use fastrand::Rng;
use serde_json::{Value, json};

use super::results;
use crate::support::*;

#[test]
fn filters_and_aggregates_agree_with_plain_sql() {
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let mut names = ["select", "a \"b\"", "é;--", "x_min", "t", "l", "k0", "g0"];
        random.shuffle(&mut names);
        let [facts, kind, size, note] = [0, 1, 2, 3].map(|n| names[n]);
        let [f, k, key, s, n] = [facts, kind, &format!("{kind}_id"), size, note]
            .map(|name| format!("\"{}\"", name.replace('"', "\"\"")));
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let rows = Vec::from_iter((0..200).map(|_| {
            format!(
                "({}, {}, {})",
                pick(&["1", "2", "3", "4", "NULL"]),
                pick(&["1", "2.5", "-7", "40", "NULL", "'n/a'"]),
                pick(&["'a'", "'it''s'", "''", "NULL"])
            )
        }));
        let site = Site::with_database(
            &format!(
                "CREATE TABLE {k} ({key} INT, {k} TEXT); INSERT INTO {k} VALUES (1, 'one'), (2, \
             'two'), (3, 'it''s'), (4, 'four');
             CREATE TABLE {f} ({key} INT, {s} NUMERIC, {n} TEXT); INSERT INTO {f} VALUES {}, \
             (99, 1, 'a');",
                rows.join(", ")
            ),
            "",
        );
        let plain = format!(
            "(SELECT a.rowid AS id, coalesce(b.{k}, '#' || a.{key}) AS kind, iif(typeof(a.{s}) = \
             'text', NULL, a.{s}) AS size, a.{n} AS note
              FROM {f} AS a LEFT JOIN {k} AS b ON a.{key} = b.{key})"
        );
        let conditions = [
            vec![
                (json!("two"), "kind = 'two'"),
                (json!(["it's", null]), "(kind = 'it''s' OR kind ISNULL)"),
                (json!({ "not": "one" }), "kind IS NOT 'one'"),
                (json!({ "like": "%o%" }), "kind LIKE '%o%'"),
            ],
            vec![
                (json!({ "min": 1 }), "size >= 1"),
                (json!({ "min": -7, "max": "2.5" }), "size BETWEEN -7 AND 2.5"),
                (json!([1, 40]), "size IN (1, 40)"),
            ],
            vec![
                (json!("missing"), "note ISNULL"),
                (json!({ "not": ["a", null] }), "note <> 'a'"),
                (json!("it's"), "note = 'it''s'"),
            ],
        ];
        let agent = &mut site.stdio();
        for _ in 0..20 {
            let (mut filters, mut clause) = (json!({}), "1".to_owned());
            for (name, choices) in [kind, size, note].iter().zip(&conditions) {
                if let Some((filter, sql)) = choices.get(random.usize(..2 * choices.len())) {
                    (filters[name], clause) = (filter.clone(), format!("{clause} AND {sql}"));
                }
            }
            let page = agent.call(
                "query_rows",
                json!({
                    "filters": filters,
                    "columns": ["row_number", kind],
                    "order_by": format!("-{kind}"),
                    "limit": 7,
                    "offset": 2,
                }),
            );
            assert_eq!(
                page["rows"],
                agent.rows(&format!(
                    "SELECT id, kind FROM {plain} WHERE \
                {clause} ORDER BY kind DESC, id LIMIT 7 OFFSET 2"
                )),
                "{seed} {filters}"
            );
            assert_eq!(
                page["total"],
                site.count(&format!("{plain} WHERE {clause}")),
                "{seed} {filters}"
            );

            let metric = random.choice(["avg", "sum", "min", "max", "median"]).unwrap();
            let expected: Value = agent.rows(&format!(
                "SELECT kind, note, {metric}(size) FROM \
                {plain} WHERE {clause} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"
            ));
            let asked = json!({
                "filters": filters,
                "group_by": [kind, note],
                "metric": metric,
                "column": size,
            });
            assert_eq!(
                results(agent, "aggregate_stats", asked),
                expected,
                "{seed} {metric} {filters}"
            );
        }
    }
}
