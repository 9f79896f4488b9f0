//! The analytics tools on ten million rows, beside hand-written SQL in the `sqlite3` shell.

use std::process::Command;
use std::time::Instant;

use serde_json::json;

use crate::support::*;
use crate::{header, row};

fn seconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let started = Instant::now();
    let result = work();
    (started.elapsed().as_secs_f64(), result)
}

pub fn large_table() {
    let site = Site::with_database(
        "CREATE TABLE regions (id INTEGER PRIMARY KEY, name TEXT);
         INSERT INTO regions SELECT value, 'Region ' || value FROM json_each('[0, 1, 2, 3, 4, 5, \
         6]');
         CREATE TABLE cities (id INTEGER PRIMARY KEY, region_id INT);
         CREATE TABLE customers (id INTEGER PRIMARY KEY, city_id INT);
         CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INT);
         WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT 1000000)
         INSERT INTO orders SELECT i, i * 7919 % 50000 FROM n;
         INSERT INTO customers SELECT id, id * 31 % 500 FROM orders LIMIT 50000;
         INSERT INTO cities SELECT id, id % 7 FROM orders LIMIT 500;
         CREATE TABLE sales (region_id INT, amount REAL, returned INT, order_id INT, sold TEXT);
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 10000000)
         INSERT INTO sales SELECT i % 7, i * 7919 % 10007 / 4.0, i % 11 = 0, (i - 1) / 10,
            datetime(1700000000 + i * 7, 'unixepoch') FROM n;",
        "timeout_seconds = 600\nmain_table = 'sales'",
    );
    let (start, mut agent) = seconds(|| {
        let mut agent = site.stdio();
        assert_has(agent.call("list_tables", json!({})), "inferred");
        agent
    });
    let joined = "FROM sales LEFT JOIN regions ON id = region_id";
    header(&["Tool", "Seconds", "The shell's", "Ratio"]);
    let by_region =
        |figure| format!("SELECT {figure}, name {joined} GROUP BY region_id ORDER BY 1 DESC");
    let mut race = |tool: &str, arguments, figure: &str, sql: String| {
        let (ours, answer) = seconds(|| agent.call(tool, arguments));
        let mut shell = Command::new("sqlite3");
        let (shells, text) =
            seconds(|| Output::of(shell.arg(site.path("data/app.db")).arg(sql)).ok());
        let expected = text.split(['|', '\n']).next().unwrap().parse().ok();
        assert_eq!(answer.pointer(figure).unwrap().as_f64(), expected);
        let [ours, shells, ratio] =
            [ours, shells, ours / shells].map(|figure| format!("{figure:.2}"));
        row(&[&format!("{tool} {figure}"), &ours, &shells, &ratio]);
    };
    race(
        "query_rows",
        json!({ "filters": { "region": "Region 3", "amount_min": 2000 } }),
        "/total",
        format!("SELECT count(*) {joined} WHERE name = 'Region 3' AND amount >= 2000"),
    );
    race(
        "aggregate_stats",
        json!({ "group_by": "region", "metric": "sum", "column": "amount" }),
        "/results/0/sum_amount",
        by_region("sum(amount)"),
    );
    race(
        "rate_analysis",
        json!({ "outcome": "returned", "dimension": "region" }),
        "/results/0/rate_pct",
        by_region("round(100.0 * sum(returned) / count(returned), 2)"),
    );
    race(
        "describe_column",
        json!({ "column": "region" }),
        "/distribution/0/count",
        by_region("count(*)"),
    );
    race(
        "describe_column",
        json!({ "column": "amount" }),
        "/sum",
        "SELECT sum(amount), min(amount), max(amount), avg(amount), count(amount),
            (SELECT amount FROM sales ORDER BY 1 LIMIT 1 OFFSET 5000000) FROM sales"
            .to_owned(),
    );
    race(
        "aggregate_stats",
        json!({ "group_by": "sold:month", "metric": "count" }),
        "/results/0/count",
        "SELECT count(*) FROM sales GROUP BY strftime('%Y-%m', sold)".to_owned(),
    );
    race(
        "aggregate_stats",
        json!({ "group_by": "order.customer.city.region.name", "metric": "max", "column": "order_id" }),
        "/results/0/max_order_id",
        "SELECT max(order_id), r.name FROM sales LEFT JOIN orders o ON o.id = order_id
            LEFT JOIN customers c ON c.id = customer_id LEFT JOIN cities i ON i.id = city_id
            LEFT JOIN regions r ON r.id = i.region_id GROUP BY 2 ORDER BY 1 DESC"
            .to_owned(),
    );
    export(&site);
    let peak = agent.process().child("app").field("status", "VmHWM");
    println!(
        "\nStart and list_tables took {:.0} ms. The worker's peak was {peak} kB.",
        start * 1000.0
    );
}

fn export(site: &Site) {
    const MILLION: &str = "SELECT * FROM sales LIMIT 1000000";
    let query = format!("query={MILLION}");
    let (ours, written) = seconds(|| {
        site.run(&["export", "--config", "bulkhead.toml", "run_sql", &query, "--csv"]).ok()
    });
    let mut shell = Command::new("sqlite3");
    shell.args(["-csv", "-header"]).arg(site.path("data/app.db")).arg(MILLION);
    let (shells, expected) = seconds(|| Output::of(&mut shell).ok());
    assert_eq!(written.lines().count(), expected.lines().count());
    let [ours, shells, ratio] = [ours, shells, ours / shells].map(|figure| format!("{figure:.2}"));
    row(&[&"export of a million rows", &ours, &shells, &ratio]);
}
