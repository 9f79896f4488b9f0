//! What Bulkhead adds to a direct call of the FairCom double.

use serde_json::json;

use crate::load::{self, Exchange};
use crate::support::faircom::FairCom;
use crate::{header, row};

pub const PARTS_TABLE: &str = "CREATE TABLE parts (id INTEGER PRIMARY KEY, sku, name, price);
    INSERT INTO parts SELECT value, printf('SKU-%06d', value), 'Flange bolt', value / 8.0
    FROM generate_series(1, 35000);";

pub fn overhead() {
    let server = FairCom::start(PARTS_TABLE);
    server.state().tokens.insert("direct".to_owned());
    let site = server.site("max_rows = 20000\nmax_result_bytes = 16000000");
    let daemon = site.daemon();
    header(&[
        "Median, one call at a time",
        "Direct",
        "Through Bulkhead over HTTP",
        "Added",
        "Ratio",
    ]);
    for rows in [1, 10_000] {
        let query = |n: u64| {
            let first = 1 + n * 7919 % 20_000;
            let sql = format!(
                "SELECT * FROM parts WHERE id BETWEEN {first} AND {} AND {n} = {n}",
                first + rows - 1
            );
            (sql, vec![("SKU-".to_owned(), rows as usize), (format!("SKU-{first:06}"), 1)])
        };
        let direct = |n| {
            let (sql, expected) = query(n);
            let body = json!({
                "api": "db",
                "action": "getRecordsUsingSQL",
                "authToken": "direct",
                "params": { "sql": sql, "maxRecords": 20_001 },
            });
            Exchange { body: body.to_string(), expected, allows_more: false }
        };
        let through = |n| {
            let (sql, expected) = query(n);
            Exchange::call(n, "sql_query", json!({ "statement": sql }), expected)
        };
        let figures = load::compare(
            load::ROUND,
            &mut [
                &mut |time| load::over_http(server.stub.port, "/api", 1, time, &direct),
                &mut |time| load::over_http(daemon.port, "/mcp", 1, time, &through),
            ],
        );
        let (direct, through) = (figures[0].median_ms, figures[1].median_ms);
        let ms = |time: f64| format!("{time:.3} ms");
        row(&[
            &format!("{rows} rows"),
            &ms(direct),
            &ms(through),
            &ms(through - direct),
            &format!("{:.2}x", through / direct),
        ]);
    }
}
