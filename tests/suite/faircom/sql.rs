use serde_json::{Value, json};

use super::ASSETS;
use crate::support::faircom::FairCom;
use crate::support::*;

fn query(agent: &mut Session, statement: &str) -> Result<Value, Value> {
    agent.try_call("sql_query", json!({ "statement": statement }))
}

#[test]
fn query_tools_take_one_select_with_no_lock_and_no_procedure() {
    let server = FairCom::start(ASSETS);
    let site = server.site("");
    let mut agent = site.stdio();
    for statement in [
        "DELETE FROM assets",
        "SELECT * FROM assets FOR UPDATE NOWAIT",
        "SELECT 1 FROM assets; DELETE FROM assets",
        "SELECT 1 FROM assets DROP TABLE assets",
        "WITH c AS (SELECT 1) DELETE FROM assets",
        "SELECT * INTO copy FROM assets",
        "SELECT ids.NEXTVAL FROM assets",
        "SELECT * FROM wipe()",
        "SELECT * FROM assets a, admin.\"wipe\" (1)",
        "SELECT * FROM assets a JOIN (wipe(1)) ON 1 = 1",
        "SELECT (SELECT 1 FROM (SELECT 1) x, wipe()) FROM assets",
        "{call wipe()}",
        "SELECT 'a\\' FROM assets --' FROM assets",
        "SELECT [a] FROM assets",
        "SELECT $$a$$",
        "COMMIT WORK",
        " -- ",
    ] {
        for tool in ["sql_query", "sql_query_page"] {
            let code =
                agent.try_call(tool, json!({ "statement": statement })).unwrap_err()["code"].take();
            assert!(code == "denied" || code == "invalid_arguments", "{statement}: {code}");
        }
    }
    assert!(server.sent("getRecordsUsingSQL").is_empty());
}

#[test]
fn honest_queries_reach_faircom_as_they_were_meant() {
    let server = FairCom::start(ASSETS);
    let site = server.site("sql_denylist = ['DROP', 'limit 1']");
    let mut agent = site.stdio();
    for (statement, sent) in [
        ("select first 2 dropped_at\r\nFROM assets;", "select TOP 2 dropped_at FROM assets"),
        (
            "/* a; DROP */ SELECT 'credit limit 1; é', \"limit\" FROM assets -- end",
            "SELECT 'credit limit 1; é', \"limit\" FROM assets",
        ),
        (
            "SELECT a.id FROM assets a JOIN assets b ON abs(a.id) = b.id WHERE a.id IN (1, 2)",
            "SELECT a.id FROM assets a JOIN assets b ON abs(a.id) = b.id WHERE a.id IN (1, 2)",
        ),
    ] {
        query(&mut agent, statement).unwrap();
        assert_eq!(server.sent("getRecordsUsingSQL").pop().unwrap()["sql"], sent);
    }
    let result = agent
        .call("sql_query", json!({"sql": "SELECT name FROM assets WHERE id = ?", "params": [5]}));
    assert_eq!(result["result"]["data"], json!([{"name": "pump 5"}]));
    assert_eq!(
        result["compatibility"]["normalized_args"],
        json!([{"from": "sql", "to": "statement"}])
    );
}

#[test]
fn lists_match_words_however_they_are_spaced() {
    let server = FairCom::start(ASSETS);
    let site = server.site(
        "writes = 'confirm'\ndangerous = true\n\
        sql_allowlist = ['SELECT', 'truncate', 'DELETE FROM raw_events']\n\
        sql_denylist = ['TRUNCATE TABLE']",
    );
    let mut agent = site.stdio();
    assert_has(agent.refused_commit("TRUNCATE/**/TABLE assets", "denied"), "sql_denylist");
    assert_has(agent.refused_commit("DELETE FROM assets WHERE id = 1", "denied"), "sql_allowlist");
    agent.commit("delete  from RAW_EVENTS WHERE id = 1");
}

#[test]
fn limit_gets_its_rewritten_statement() {
    let server = FairCom::start(ASSETS);
    let site = server.site("");
    let mut agent = site.stdio();
    for (statement, fix) in [
        (
            "SELECT * FROM assets ORDER BY id DESC LIMIT 25 OFFSET 10",
            json!("SELECT SKIP 10 TOP 25 * FROM assets ORDER BY id DESC"),
        ),
        (
            "SELECT DISTINCT id FROM assets limit 3, 4",
            json!("SELECT DISTINCT SKIP 3 TOP 4 id FROM assets"),
        ),
        (
            "SELECT id FROM assets OFFSET 2 ROWS FETCH NEXT 5 ROWS ONLY",
            json!("SELECT SKIP 2 TOP 5 id FROM assets"),
        ),
        (
            "SELECT id FROM (SELECT id FROM assets LIMIT 9) a LIMIT 2",
            json!("SELECT TOP 2 id FROM (SELECT TOP 9 id FROM assets) a"),
        ),
        (
            "SELECT 1 UNION SELECT 2 ORDER BY 1 LIMIT 1",
            json!("SELECT TOP 1 * FROM (SELECT 1 UNION SELECT 2) AS whole ORDER BY 1"),
        ),
        ("SELECT id FROM assets LIMIT ?", json!(null)),
    ] {
        let details = query(&mut agent, statement).unwrap_err()["details"].take();
        assert_eq!(
            json!([details["reason_code"], details["suggested_fix"]]),
            json!(["unsupported_sql_feature", fix])
        );
    }
}

#[test]
fn rows_pass_through_untouched_and_a_cut_is_announced() {
    let server = FairCom::start(ASSETS);
    let site = server.site("");
    let mut agent = site.stdio();
    let digits = "123456789012345678901234567890.123456789";
    let statement = format!("SELECT CAST('{digits}' AS BLOB) AS n, 'session missing' AS authToken");
    let answer = agent
        .ask("tools/call", json!({"name": "sql_query", "arguments": {"statement": statement}}));
    assert_has(
        answer["result"]["content"][0]["text"].as_str().unwrap(),
        &format!(r#"[{{"n":{digits},"authToken":"session missing"}}]"#),
    );
    assert_lacks(answer, "marked-secret");
    for (rows, count, truncated) in [(100, 100, false), (200, 200, false), (201, 200, true)] {
        let result =
            query(&mut agent, &format!("SELECT id FROM assets WHERE id <= {rows}")).unwrap();
        assert_eq!(
            json!([result["count"], result["truncated"], result["result"]["moreRecords"]]),
            json!([count, truncated, truncated])
        );
    }
}

#[test]
fn pages_cover_every_row_once_and_tokens_belong_to_their_query() {
    let server = FairCom::start(ASSETS);
    let site = server.site("max_result_bytes = 3000");
    let mut agent = site.stdio();
    let mut random = fastrand::Rng::with_seed(10);
    for _ in 0..10 {
        let mut asked = json!({
            "statement": "SELECT id, name FROM assets;",
            "order_by": "id desc",
            "page_size": random.choice([25, 50, random.clone().u32(5..5000)]),
        });
        let mut ids = Vec::new();
        loop {
            let page = agent.call("sql_query_page", asked.clone());
            ids.extend(
                page["result"]["data"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|row| row["id"].as_u64().unwrap()),
            );
            assert!(page["page"]["count"].as_u64() > Some(0));
            asked["continuation_token"] = page["continuation"]["token"].clone();
            if page["has_more"] == false {
                break;
            }
        }
        assert_eq!(ids, Vec::from_iter((1..=250).rev()));
    }
    let second = agent.call(
        "sql_query_page",
        json!({
            "statement": "SELECT id FROM assets ORDER BY id",
            "order_by": "ID",
            "page": 2,
            "page_size": 10,
        }),
    );
    assert_eq!(json!([second["result"]["data"][0]["id"], second["next_page"]]), json!([11, 3]));
    let other = json!({
        "statement": "SELECT name FROM assets",
        "continuation_token": second["continuation"]["token"],
    });
    agent.refusal("sql_query_page", other, "invalid_arguments");
    for order_by in ["1; DROP TABLE assets", "wipe()", "id FOR UPDATE"] {
        agent.refusal(
            "sql_query_page",
            json!({"statement": "SELECT id FROM assets", "order_by": order_by}),
            "invalid_arguments",
        );
    }
}

#[test]
fn a_dry_run_executes_only_where_it_is_sure_to_roll_back() {
    let watched = "CREATE TABLE watched (id); INSERT INTO watched VALUES (1), (2); INSERT INTO \
        admin.systrigger VALUES ('watched');";
    let server = FairCom::start(&format!("{ASSETS}{watched}"));
    let site = server.site("writes = 'preview'\ndangerous = true");
    let mut agent = site.stdio();
    for (statement, rows, executed) in [
        ("DELETE FROM assets WHERE id < 4", json!(3), true),
        ("INSERT INTO assets (name) VALUES ('a'), ('b')", json!(2), true),
        ("UPDATE assets SET name = hex(name) WHERE id < 3", json!(2), false),
        ("DELETE FROM raw_events WHERE id > 1", json!(2), false),
        ("INSERT INTO raw_events (id) VALUES (8), (9)", json!(2), false),
        ("INSERT INTO raw_events SELECT id, name FROM assets", json!(250), false),
        ("DELETE FROM watched WHERE id = 1", json!(1), false),
        ("DROP TABLE assets", json!(null), false),
    ] {
        let before = server.sent("runSqlStatements").len();
        let preview = agent.preview(statement);
        assert_eq!(
            json!([preview["would_succeed"], preview["rows_affected"], preview["measured"]]),
            json!([true, rows, executed]),
            "{preview}"
        );
        assert_eq!(server.sent("runSqlStatements").len() - before, usize::from(executed));
        assert_eq!(preview["warnings"].to_string().contains("Nothing was executed"), !executed);
    }
    assert_eq!([server.count("assets"), server.count("raw_events")], [250, 3]);
    assert_eq!(
        agent.preview("DELETE FROM assets WHERE id = 7")["sample_results"]["before"][0]["name"],
        "pump 7"
    );

    let missing = agent.preview("DELETE FROM nosuch");
    assert_eq!(
        json!([missing["would_succeed"], missing["rows_affected"], missing["error"]["code"]]),
        json!([false, null, "not_found"])
    );
    assert_has(&agent.preview("UPDATE assets SET name = 'pump 1' WHERE id = 2")["error"], "UNIQUE");

    server.state().database.execute_batch("DROP TABLE admin.systrigger").unwrap();
    assert_eq!(agent.preview("DELETE FROM watched WHERE id = 1")["measured"], false);
}

#[test]
fn a_commit_is_tied_to_its_preview_and_to_its_risk() {
    let server = FairCom::start(ASSETS);
    let site = server.site("writes = 'preview'");
    let mut agent = site.stdio();
    let change = json!({
        "statement": "UPDATE assets SET dropped_at = ? WHERE id > ?",
        "params": ["'; DROP TABLE assets --", 248],
    });
    agent.refusal("sql_execute", with("confirm_write", &change), "confirmation_required");
    agent.call("sql_execute", with("dry_run", &change));
    server
        .state()
        .database
        .execute_batch("UPDATE assets SET name = 'moved' WHERE id = 250")
        .unwrap();
    agent.refusal("sql_execute", with("confirm_write", &change), "conflict");
    agent.call("sql_execute", with("dry_run", &change));
    assert_eq!(agent.call("sql_execute", with("confirm_write", &change))["rows_affected"], 2);
    assert_eq!(server.count("assets WHERE dropped_at LIKE '%DROP%'"), 2);

    let copy = "INSERT INTO raw_events SELECT id, name FROM assets WHERE dropped_at IS NOT NULL";
    agent.preview(copy);
    server.state().database.execute_batch("UPDATE assets SET dropped_at = 1").unwrap();
    agent.refused_commit(copy, "conflict");

    let site = server.site("writes = 'confirm'");
    let mut agent = site.stdio();
    for statement in [
        "DELETE FROM assets",
        "DELETE FROM assets WHERE id > 0",
        "DROP TABLE assets",
        "CALL wipe()",
        "ROLLBACK",
        "INSERT INTO assets (id) VALUES (0) DROP TABLE assets",
    ] {
        agent.refused_commit(statement, "denied");
    }
    assert_eq!(server.count("assets"), 250);
}

#[test]
fn a_commits_outcome_is_the_statements_own_or_unknown_and_it_is_sent_once() {
    let server = FairCom::start(ASSETS);
    let site = server.site("writes = 'confirm'\ntimeout_seconds = 1");
    let mut agent = site.stdio();
    assert_eq!(
        agent.refused_commit("INSERT INTO assets (id) VALUES (1)", "upstream_error")["details"]["errorCode"],
        -17002
    );
    for (mishap, code) in [
        (Answer::json(200, json!({"errorCode": 0, "result": {}})), "outcome_unknown"),
        (
            Answer::json(200, json!({"errorCode": -20116, "errorMessage": "value 12031 is wrong"})),
            "upstream_error",
        ),
        (Answer::json(502, "<html>"), "outcome_unknown"),
        (Answer::Close, "outcome_unknown"),
        (Answer::Hang, "outcome_unknown"),
    ] {
        let before = server.count("raw_events");
        server.state().mishap = Some(("runSqlStatements", mishap));
        agent.refused_commit("INSERT INTO raw_events VALUES (0, 0)", code);
        assert_eq!(server.count("raw_events"), before + 1);
    }
    assert_eq!(site.audit("outcome").len(), 6);
}

#[test]
fn table_tools_read_fields_and_indexes_and_name_what_is_missing() {
    let many = String::from_iter((0..30).map(|n| format!("CREATE TABLE demo_{n} (x);")));
    let server = FairCom::start(&format!("{ASSETS}{many}"));
    let site = server.site("");
    let mut agent = site.stdio();
    assert_eq!(agent.call("list_tables", json!({}))["count"], 32);
    assert_eq!(
        agent.call("list_tables", json!({"table_like": "demo_%"}))["filter"]["matched_count"],
        30
    );
    agent.refusal("list_tables", json!({"database": "other"}), "not_found");
    assert_eq!(
        agent.call("describe_table", json!({"table": "assets"}))["fields"][0]["primaryKey"],
        1
    );
    assert_eq!(
        agent.call("list_table_columns", json!({"table_name": "assets"}))["column_count"],
        4
    );
    assert_eq!(agent.call("list_table_indexes", json!({"table_name": "assets"}))["index_count"], 1);
    for tool in ["describe_table", "list_table_columns", "list_table_indexes"] {
        assert_eq!(
            agent.refusal(tool, json!({"table_name": "asets"}), "not_found")["hint"],
            "Did you mean assets?"
        );
    }
}

#[test]
fn a_commit_copies_only_the_values_that_were_there_at_its_preview() {
    let server = FairCom::start(
        "CREATE TABLE staging (id, amount); CREATE TABLE paid (id, amount, at);
         INSERT INTO staging VALUES (1, 10); INSERT INTO paid VALUES (1, 0, 0), (2, 0, 0)",
    );
    let site = server.site("writes = 'preview'");
    let mut agent = site.stdio();
    for statement in [
        "INSERT INTO paid SELECT id + 9, amount, CURRENT_TIMESTAMP FROM staging WHERE id = ?",
        "INSERT INTO paid VALUES (9, (SELECT max(amount) FROM staging WHERE id = ?), 0)",
        "UPDATE paid SET at = 1, amount = (SELECT amount FROM staging s WHERE s.id = paid.id) WHERE id = ?",
        "UPDATE paid SET (at, amount) = (SELECT id, amount FROM staging s WHERE s.id = paid.id) WHERE id = ?",
    ] {
        let change = json!({ "statement": statement, "params": [1] });
        assert_eq!(agent.call("sql_execute", with("dry_run", &change))["would_succeed"], true);
        server.state().database.execute_batch("UPDATE staging SET amount = amount + 1").unwrap();
        agent.refusal("sql_execute", with("confirm", &change), "conflict");
        agent.call("sql_execute", with("dry_run", &change));
        if statement.contains("CURRENT") {
            std::thread::sleep(std::time::Duration::from_millis(1100));
        }
        agent.call("sql_execute", with("confirm", &change));
    }
}
