//! Statements that do something other than what they seem to.

use serde_json::json;

use crate::SMALL;
use crate::support::*;

#[test]
fn a_trigger_may_hold_only_the_kinds_that_the_source_allows() {
    let settings = "writes = 'confirm'\ndangerous = true\ndeny_statements = ['delete']";
    let site = Site::with_database(SMALL, settings);
    let mut agent = site.stdio();
    let trigger = |body| format!("CREATE TRIGGER g AFTER DELETE ON t BEGIN {body}; END");
    for body in ["DELETE FROM t", "SELECT 1; /**/ delete FROM t", "REPLACE INTO t VALUES (1)"] {
        assert_has(agent.refused_commit(trigger(body), "denied"), "deny_statements");
    }
    agent.commit(trigger("INSERT INTO t VALUES ('; DELETE')"));
}

#[test]
fn a_misspelt_name_is_no_string_even_beside_a_view_that_has_one() {
    let site = Site::with_database(r#"CREATE VIEW old AS SELECT "word" AS "a""`b""#, "");
    let mut agent = site.stdio();
    assert_eq!(agent.rows(r#"SELECT "a""`b", '"' FROM "old""#), json!([["word", "\""]]));
    agent.refused_sql(r#"SELECT "misspelt" FROM old"#, "not_found");
}
