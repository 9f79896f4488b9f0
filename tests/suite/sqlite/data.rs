use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

#[test]
#[ignore = "needs BULKHEAD_TEST_DATA: make test-data"]
fn chinook_gives_the_answers_of_the_sqlite3_shell() {
    let database = test_data("chinook.db");
    let site = Site::new();
    site.configure(&format!(
        "[sources.music]\nkind = 'sqlite'\npath = {database:?}\nprefix = ''\nmax_rows = 10000\n\
         max_result_bytes = 1000000"
    ));
    let mut agent = site.stdio();
    let tables = agent.call("list_tables", json!({}))["tables"].take();
    let tables = tables.as_array().unwrap();
    assert_eq!(tables.len(), 11);
    let whole =
        tables.iter().map(|table| format!("SELECT * FROM {} ORDER BY 1, 2", table["table"]));
    let questions = [
        "SELECT g.Name, count(*) AS n FROM Track JOIN Genre g USING (GenreId) GROUP BY 1 ORDER \
         BY 2 DESC, 1",
        "SELECT InvoiceId, rank() OVER (PARTITION BY BillingCountry ORDER BY Total) AS r FROM \
         Invoice ORDER BY 1",
        "WITH RECURSIVE c (id, depth) AS (SELECT 1, 0 UNION ALL SELECT EmployeeId, depth + 1 \
         FROM Employee, c WHERE ReportsTo = id) SELECT * FROM c ORDER BY 1",
        "SELECT strftime('%Y', InvoiceDate) AS y, round(sum(Total), 2) AS total FROM Invoice \
         GROUP BY 1",
        "SELECT sqrt(Bytes) AS a, floor(UnitPrice) AS b, ceil(TrackId) AS c, ln(TrackId - 2) AS \
         d, mod(Bytes, 7) AS e, pow(TrackId, 2) AS f, sqrt(Name) AS g FROM Track",
        "SELECT Name FROM Artist WHERE Name REGEXP '^The [A-M]' ORDER BY 1",
    ];
    for query in whole.chain(questions.map(String::from)) {
        let theirs = Output::of(
            Command::new("sqlite3").args(["-readonly", "-json"]).arg(&database).arg(&query),
        )
        .json();
        let values = |row: &Value| Value::from_iter(row.as_object().unwrap().values().cloned());
        let theirs = Value::from_iter(theirs.as_array().unwrap().iter().map(values));
        assert!(agent.rows(&query) == theirs, "{query}");
    }
}
