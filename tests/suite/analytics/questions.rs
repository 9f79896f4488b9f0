//! Twenty questions that a business asks of Chinook: each in one call, and in the `sqlite3` shell.

mod data {
    use std::process::Command;

    use serde_json::{Value, json};

    use crate::support::*;

    const SALES: &str =
        "InvoiceLine l JOIN Invoice i USING (InvoiceId) JOIN Customer c USING (CustomerId)
        JOIN Employee e ON e.EmployeeId = c.SupportRepId JOIN Track t USING (TrackId)
        JOIN Genre g USING (GenreId) JOIN Album a USING (AlbumId) JOIN Artist r USING (ArtistId)";
    const REVENUE: &str = "round(sum(l.UnitPrice * l.Quantity), 2)";

    /// The question, the arguments as JSON, and the SQL. Rows are asked for by `columns`.
    const QUESTIONS: [(&str, &str, &str); 20] = [
        (
            "Which five countries bring in most?",
            r#"{"table":"InvoiceLine","metric":"sum","column":"UnitPrice * Quantity","group_by":"invoice.customer.country","limit":5}"#,
            "SELECT c.Country, REVENUE FROM SALES GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
        ),
        (
            "Which ten artists earn most?",
            r#"{"table":"InvoiceLine","metric":"sum","column":"UnitPrice*Quantity","group_by":"track.album.artist","limit":10}"#,
            "SELECT r.Name, REVENUE FROM SALES GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
        ),
        (
            "What has each sales agent sold, in how many invoices?",
            r#"{"table":"Invoice","metric":["sum","count"],"column":"Total","group_by":"customer.support_rep"}"#,
            "SELECT e.FirstName || ' ' || e.LastName, round(sum(Total), 2), count(*) FROM Invoice
             JOIN Customer c USING (CustomerId) JOIN Employee e ON EmployeeId = SupportRepId GROUP BY 1 ORDER BY 2 DESC",
        ),
        (
            "What is each genre's share of revenue?",
            r#"{"table":"InvoiceLine","metric":"share","column":"UnitPrice*Quantity","group_by":"track.genre"}"#,
            "SELECT g.Name, round(100 * REVENUE / (SELECT sum(Total) FROM Invoice), 2) FROM SALES GROUP BY 1 ORDER BY 2 DESC, 1",
        ),
        (
            "What was the revenue in each quarter?",
            r#"{"table":"Invoice","metric":"sum","column":"Total","group_by":"InvoiceDate:quarter"}"#,
            "SELECT strftime('%Y-Q', InvoiceDate) || ((strftime('%m', InvoiceDate) + 2) / 3), round(sum(Total), 2) FROM Invoice GROUP BY 1 ORDER BY 1",
        ),
        (
            "Which were the three best months?",
            r#"{"table":"Invoice","metric":"sum","column":"Total","group_by":"InvoiceDate:month","limit":3}"#,
            "SELECT strftime('%Y-%m', InvoiceDate), round(sum(Total), 2) FROM Invoice GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3",
        ),
        (
            "How many invoices were there in each week?",
            r#"{"table":"Invoice","metric":"count","group_by":"InvoiceDate:week","order_by":"InvoiceDate:week","limit":150}"#,
            "SELECT strftime('%Y-W', thursday) || printf('%02d', (strftime('%j', thursday) + 6) / 7), count(*)
             FROM (SELECT date(InvoiceDate, '-3 days', 'weekday 4') AS thursday FROM Invoice) GROUP BY 1 ORDER BY 1 LIMIT 150",
        ),
        (
            "Which customers have spent over 45?",
            r#"{"table":"Invoice","metric":"sum","column":"Total","group_by":"Customer","having":{"sum_Total_gt":45}}"#,
            "SELECT FirstName || ' ' || LastName, round(sum(Total), 2) FROM Invoice JOIN Customer USING (CustomerId)
             GROUP BY CustomerId HAVING sum(Total) > 45 ORDER BY 2 DESC, 1",
        ),
        (
            "Which artists have at least 42 tracks?",
            r#"{"table":"Track","metric":"count","group_by":"album.artist","having":{"count_min":42}}"#,
            "SELECT r.Name, count(*) FROM Track JOIN Album USING (AlbumId) JOIN Artist r USING (ArtistId)
             GROUP BY 1 HAVING count(*) >= 42 ORDER BY 2 DESC, 1",
        ),
        (
            "Which five genres that sell at all sell least?",
            r#"{"table":"InvoiceLine","metric":"sum","column":"Quantity","group_by":"track.genre","order_by":"sum_Quantity","limit":5}"#,
            "SELECT g.Name, sum(Quantity) FROM SALES GROUP BY 1 ORDER BY 2, 1 LIMIT 5",
        ),
        (
            "What do Brazilians buy, by genre?",
            r#"{"table":"InvoiceLine","metric":"count","group_by":"track.genre","filters":{"invoice.customer.country":"Brazil"}}"#,
            "SELECT g.Name, count(*) FROM SALES WHERE c.Country = 'Brazil' GROUP BY 1 ORDER BY 2 DESC, 1",
        ),
        (
            "What did Iron Maiden earn each year?",
            r#"{"table":"InvoiceLine","metric":"sum","column":"UnitPrice*Quantity","group_by":"invoice.InvoiceDate:year","filters":{"track.album.artist":"Iron Maiden"}}"#,
            "SELECT strftime('%Y', InvoiceDate), REVENUE FROM SALES WHERE r.Name = 'Iron Maiden' GROUP BY 1 ORDER BY 1",
        ),
        (
            "How many different customers has each genre?",
            r#"{"table":"InvoiceLine","metric":"distinct_count","column":"invoice.customer","group_by":"track.genre"}"#,
            "SELECT g.Name, count(DISTINCT CustomerId) FROM SALES GROUP BY 1 ORDER BY 2 DESC, 1",
        ),
        (
            "What are the mean, least and greatest invoice in countries with over 20?",
            r#"{"table":"Invoice","metric":["avg","min","max"],"column":"Total","group_by":"BillingCountry","having":{"count":{"gt":20}}}"#,
            "SELECT BillingCountry, avg(Total), min(Total), max(Total) FROM Invoice GROUP BY 1 HAVING count(*) > 20 ORDER BY 2 DESC",
        ),
        (
            "Who was hired before their manager?",
            r#"{"table":"Employee","columns":["LastName"],"filters":{"HireDate_lt":{"column":"ReportsTo.HireDate"}}}"#,
            "SELECT e.LastName FROM Employee e JOIN Employee m ON m.EmployeeId = e.ReportsTo WHERE e.HireDate < m.HireDate ORDER BY e.EmployeeId",
        ),
        (
            "How many customers live in their agent's country?",
            r#"{"table":"Customer","metric":"count","filters":{"Country":{"column":"SupportRep.Country"}}}"#,
            "SELECT count(*) FROM Customer c JOIN Employee e ON EmployeeId = SupportRepId WHERE c.Country = e.Country",
        ),
        (
            "Which are the five longest jazz tracks, and whose?",
            r#"{"table":"Track","columns":["Name","Milliseconds","album.artist"],"filters":{"Genre":"Jazz"},"order_by":"-Milliseconds","limit":5}"#,
            "SELECT t.Name, Milliseconds, r.Name AS artist FROM Track t JOIN Genre g USING (GenreId) JOIN Album USING (AlbumId)
             JOIN Artist r USING (ArtistId) WHERE g.Name = 'Jazz' ORDER BY 2 DESC LIMIT 5",
        ),
        (
            "Which ten customers have gone longest without buying?",
            r#"{"table":"Invoice","metric":"max","column":"InvoiceDate","group_by":"Customer","order_by":"max","limit":10}"#,
            "SELECT FirstName || ' ' || LastName, max(InvoiceDate) FROM Invoice JOIN Customer USING (CustomerId) GROUP BY CustomerId ORDER BY 2, 1 LIMIT 10",
        ),
        (
            "How much does the length of a track vary in each format?",
            r#"{"table":"Track","metric":"stddev","column":"Milliseconds","group_by":"MediaType"}"#,
            "SELECT m.Name, sqrt((total(1.0 * Milliseconds * Milliseconds) - total(Milliseconds) * avg(Milliseconds)) / (count(*) - 1))
             FROM Track JOIN MediaType m USING (MediaTypeId) GROUP BY 1 ORDER BY 2 DESC",
        ),
        (
            "What did each agent sell of each format in North America in 2024?",
            r#"{"table":"InvoiceLine","metric":["sum:UnitPrice*Quantity","distinct_count:InvoiceId"],"group_by":["invoice.customer.supportrep.lastname","track.MediaTypeId"],
                "filters":{"invoice.InvoiceDate":"2024","invoice.BillingCountry":["USA","Canada"]}}"#,
            "SELECT e.LastName, MediaTypeId, REVENUE, count(DISTINCT InvoiceId) FROM SALES
             WHERE InvoiceDate LIKE '2024%' AND BillingCountry IN ('USA', 'Canada') GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2",
        ),
    ];

    /// Money has to be the same to the digit. A mean or a deviation may differ in its last bits.
    fn agrees(ours: &Value, shells: &str) -> bool {
        match (ours, shells.parse::<f64>()) {
            (Value::String(text), _) => text == shells,
            (Value::Number(number), Ok(expected)) if shells.len() > 12 => {
                (number.as_f64().unwrap() / expected - 1.0).abs() < 1e-9
            }
            (number, expected) => number.as_f64() == expected.ok(),
        }
    }

    #[test]
    #[ignore = "needs public data: make test-data"]
    fn each_is_answered_in_one_call_as_the_shell_answers_it() {
        let (site, chinook) = (Site::new(), test_data("chinook.db"));
        let mut agent =
            Session::spawn(site.command(&["serve", "--sqlite"]).arg(&chinook)).initialized();
        for (question, arguments, sql) in QUESTIONS {
            let arguments: Value = serde_json::from_str(arguments).unwrap();
            let ours = match arguments.get("metric") {
                Some(_) => crate::analytics::results(&mut agent, "aggregate_stats", arguments),
                None => agent.call("query_rows", arguments)["rows"].take(),
            };
            let sql = sql.replace("REVENUE", REVENUE).replace("SALES", SALES);
            let shells =
                Output::of(Command::new("sqlite3").arg("-readonly").arg(&chinook).arg(sql)).ok();
            let ours = ours.as_array().unwrap();
            assert!(
                !ours.is_empty() && ours.len() == shells.lines().count(),
                "{question} {}\n{shells}",
                json!(ours)
            );
            for (row, line) in ours.iter().zip(shells.lines()) {
                let (row, cells) = (row.as_array().unwrap(), Vec::from_iter(line.split('|')));
                let is_same = row.len() == cells.len()
                    && row.iter().zip(cells).all(|(ours, shells)| agrees(ours, shells));
                assert!(is_same, "{question} {row:?} is not {line}");
            }
        }
    }
}
