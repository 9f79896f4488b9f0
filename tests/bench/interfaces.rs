//! Each family of tools, on a small and a large input, through stdio, the socket and HTTP.

use std::time::Duration;

use serde_json::{Value, json};

use crate::load::{self, Exchange};
use crate::sqlite::{self, PARTS};
use crate::support::faircom::{FairCom, PASSWORD};
use crate::support::*;
use crate::{header, row};

const ROUND: Duration = Duration::from_millis(250);
const BOARDS: usize = 200;
const TABLES: usize = 200;

/// A tool, its arguments in the nth call, and a text that its answer holds so many times.
type Call = (&'static str, Value, String, usize);
type Case = (&'static str, fn(u64) -> Call);

const CASES: &[Case] = &[
    ("`run_sql`, one row", |n| select("run_sql", n, 1)),
    ("`run_sql`, 3,000 rows", |n| select("run_sql", n, 3000)),
    ("`describe_table`", |_| ("describe_table", json!({ "table": "makers" }), "CREATE".into(), 1)),
    ("`list_tables`, of 200", |_| ("list_tables", json!({}), "column_names".into(), TABLES + 2)),
    ("`get_row`", |n| {
        ("get_row", json!({ "table": "parts", "key": 1 + n % PARTS }), "Maker-".into(), 1)
    }),
    ("`aggregate_stats` over 35,000 rows", |n| {
        let mut asked = json!({ "table": "parts", "metric": "count", "group_by": "maker" });
        asked["filters"] = json!({ "id_min": n % 1000 });
        ("aggregate_stats", asked, "Maker-".into(), 25)
    }),
    ("Preview of one row", |n| update("dry_run", n, 1)),
    ("Preview of 3,000 rows", |n| update("dry_run", n, 3000)),
    ("Commit of one row", |n| update("confirm", n, 1)),
    ("Commit of 3,000 rows", |n| update("confirm", n, 3000)),
    ("FairCom, one row", |n| select("edge_sql_query", n, 1)),
    ("FairCom, 3,000 rows", |n| select("edge_sql_query", n, 3000)),
    ("REST, one item", |n| ("api_get", json!({ "count": 1, "mark": n }), "SKU-".into(), 1)),
    ("REST, 1 MB", |n| ("api_get", json!({ "count": 20_000, "mark": n }), "SKU-".into(), 20_000)),
    ("`search_guide`", |n| {
        ("guide_search_guide", json!({ "query": format!("w{}", n % 500) }), "snippet".into(), 1)
    }),
    ("`get_page`, 1 MB", |_| {
        ("guide_get_page", json!({ "path": "long" }), "Flange".into(), 80_000)
    }),
    ("Plugin, 4 bytes", |_| ("it_act", json!({ "act": "fill", "on": "1" }), "SKU-".into(), 1)),
    ("Plugin, 1 MB", |_| {
        ("it_act", json!({ "act": "fill", "on": "250000" }), "SKU-".into(), 250_000)
    }),
    ("Lab `status`, one board", |n| {
        ("lab_status", json!({ "resource_id": format!("b{}", n % 100) }), "idle".into(), 1)
    }),
    ("Lab `status`, 200 boards", |_| ("lab_status", json!({}), "idle".into(), BOARDS)),
    ("`capabilities_summary`", |_| {
        ("capabilities_summary", json!({}), "transport_modes".into(), 1)
    }),
];

fn some_rows(n: u64, rows: u64) -> String {
    let first = 1 + n * 7919 % (PARTS - rows);
    format!("WHERE id BETWEEN {first} AND {} AND {n} = {n}", first + rows - 1)
}

fn select(tool: &'static str, n: u64, rows: u64) -> Call {
    let sql = format!("SELECT * FROM parts {}", some_rows(n, rows));
    (tool, json!({ "sql": sql }), "SKU-".into(), rows as usize)
}

fn update(flag: &str, n: u64, rows: u64) -> Call {
    let sql = format!("UPDATE parts SET stock = stock + 1 {}", some_rows(n, rows));
    ("sql_execute", json!({ "sql": sql, flag: true }), format!(r#"rows_affected\":{rows},"#), 1)
}

fn site(api: &Stub, faircom: &FairCom) -> Site {
    let (site, room) = (sqlite::site(PARTS), "max_rows = 100000\nmax_result_bytes = 16000000");
    site.write("conf.d/writes.toml", "[sources.app]\nwrites = 'confirm'");
    let table = |n| format!("CREATE TABLE t{n} (id INTEGER PRIMARY KEY, maker_id INT, note TEXT);");
    site.owner().execute_batch(&String::from_iter((0..TABLES).map(table))).unwrap();
    site.write("password", PASSWORD);
    site.add_source("edge", "faircom", &format!("{}\n{room}", faircom.settings()));
    let route = "operations.get.route = 'GET /{count}/{mark}'";
    site.add_source("api", "rest", &format!("base_url = '{}'\n{route}\n{room}", api.url()));
    (0..500).for_each(|n| drop(site.write(&format!("guide/{n}.md"), format!("# Page\n\nw{n}"))));
    site.write("guide/long.md", "Flange bolt.\n".repeat(80_000));
    site.add_source("guide", "docs", &format!("pages = 'guide'\n{room}"));
    site.add_plugin("it", &format!("read_tools = ['act']\n{room}"));
    let boards = String::from_iter((0..BOARDS).map(|n| format!("boards.b{n}.bench = true\n")));
    site.add_source("lab", "lab", &format!("state_folder = 'lab'\n{boards}"));
    site
}

pub fn every_family() {
    let api = Stub::start(|asked| {
        let count = asked.target.split('/').nth(1).unwrap().parse().unwrap_or(0);
        let item = r#"{"sku":"SKU-000001","name":"Flange bolt","stock":17}"#;
        Answer::json(200, format!("[{}]", vec![item; count].join(",")))
    });
    let faircom = FairCom::start(crate::faircom::PARTS_TABLE);
    let sites = [(); 2].map(|()| site(&api, &faircom));
    let daemon = sites[0].daemon();
    let (mut socket, mut stdio) = (sites[0].socket(), sites[1].stdio());
    header(&[
        "Median and p99 in ms",
        "stdio",
        "Socket",
        "HTTP",
        "Calls a second at 16 connections",
    ]);
    for (name, call) in CASES {
        let workload = |n| {
            let (tool, arguments, text, times) = call(n);
            Exchange::call(n, tool, arguments, vec![(text, times)])
        };
        let figures = load::compare(
            ROUND,
            &mut [
                &mut |time| load::over_stream(&mut stdio, time, &workload),
                &mut |time| load::over_stream(&mut socket, time, &workload),
                &mut |time| load::over_http(daemon.port, "/mcp", 1, time, &workload),
                &mut |time| load::over_http(daemon.port, "/mcp", 16, time, &workload),
            ],
        );
        let [a, b, c] =
            [0, 1, 2].map(|at| format!("{:.2}, {:.1}", figures[at].median_ms, figures[at].p99_ms));
        row(&[name, &a, &b, &c, &format!("{:.0}", figures[3].per_second)]);
    }
}
