use serde_json::json;

use crate::SMALL;
use crate::support::*;

const SOURCE: &str = "[sources.app]\nkind = 'sqlite'\npath = 'data/app.db'\n";

#[test]
fn a_fault_is_named_with_its_file_line_and_next_step() {
    let site = Site::with_database(SMALL, "");
    for (text, expected) in [
        (
            "\n[listen]\nsokcet = 'a'".to_owned(),
            "bulkhead.toml:3: listen.sokcet: unknown key `sokcet`. Did you mean socket?",
        ),
        (
            format!("{SOURCE}max_row = 5"),
            "bulkhead.toml:4: sources.app.max_row: unknown key `max_row`. Did you mean max_rows",
        ),
        (
            format!("{SOURCE}max_rows = 'many'"),
            "bulkhead.toml:4: sources.app.max_rows: invalid type",
        ),
        (
            format!("{SOURCE}timeout_seconds = 0"),
            "bulkhead.toml:4: sources.app.timeout_seconds: 0 is out of range",
        ),
        (
            SOURCE.replace("'sqlite'", "'sqlit'"),
            "bulkhead.toml:2: sources.app.kind: there is no worker bulkhead-sqlit. Did you \
             mean sqlite?",
        ),
        (
            "[sources.app]\nkind = 'sqlite'".to_owned(),
            "bulkhead.toml:1: sources.app: missing key `path`",
        ),
        (format!("{SOURCE}prefix = 'a.'"), "sources.app.prefix: use only letters"),
        (
            format!("{SOURCE}prefix = ''\n{}prefix = ''", SOURCE.replace("app]", "b]")),
            "app and b both have a tool named list_tables",
        ),
        (
            "[callers.a]\nuser = 0\nrole = 'admn'".to_owned(),
            "bulkhead.toml:3: callers.a.role: there is no role \"admn\". Did you mean admin?",
        ),
        ("[callers.a]\nrole = 'admin'".to_owned(), "set exactly one of"),
        ("[callers.a]\ntoken_sha256 = 'abc'\nrole = 'admin'".to_owned(), "64 hexadecimal digits"),
        ("[listen]\nhttp = '127.0.0.1:1'".to_owned(), "no caller has a token"),
        (format!("[listen]\nhttp = '192.0.2.1:1'\n{}", token_caller("admin")), "not on loopback"),
        ("\n\n[sources".to_owned(), "bulkhead.toml:3: not valid TOML"),
    ] {
        site.configure(&text);
        for command in ["serve", "check"] {
            let output = site.run(&[command, "--config", "bulkhead.toml"]);
            assert_has(&output.stderr, expected);
            assert_eq!((output.status, output.stdout.as_str()), (78, ""));
        }
    }
}

#[test]
fn files_in_conf_d_add_to_the_main_one() {
    let site = Site::with_database(SMALL, "");
    site.write("conf.d/more.toml", "[sources.more]\nkind = 'sqlite'\npath = '../data/app.db'");
    site.write("conf.d/more.toml.dpkg-old", "junk");
    assert_eq!(
        site.stdio().call("more_run_sql", json!({"query": "SELECT max(x) FROM t"}))["rows"],
        json!([[3]])
    );

    site.write("conf.d/twice.toml", "\n[sources.app]\nprefix = 'x'");
    let complaint = site.run(&["check", "--config", "bulkhead.toml"]).stderr;
    assert_has(&complaint, "twice.toml:3: sources.app.prefix is already set at");
    assert_has(&complaint, "bulkhead.toml:4");
}

#[test]
fn a_path_is_relative_to_the_file_that_holds_it() {
    let site = Site::new();
    site.add_source("guide", "docs", "");
    site.add_source(
        "api",
        "rest",
        "base_url = 'http://127.0.0.1:1'\noperations.get.route = 'GET /'",
    );
    site.write("conf.d/more.toml", "[sources]\nguide.pages = 'own'\napi.auth.token.file = 'key'");
    site.write("conf.d/own/page.md", "# Found");
    let mut agent = site.stdio();
    assert_has(agent.call("guide_search_guide", json!({ "query": "found" })), "page.md");
    assert_has(agent.refusal("api_get", json!({}), "unavailable"), "conf.d/key");
}

#[test]
fn a_column_named_file_is_no_secret() {
    let sql = "CREATE TABLE t (x); INSERT INTO t VALUES (1)";
    let site = Site::with_database(sql, "tables.t.columns.file = 'x + 1'");
    let found = site.stdio().call("query_rows", json!({ "columns": ["file"] }));
    assert_eq!(found["rows"], json!([[2]]));
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let site = Site::with_database(SMALL, "");
    site.configure(
        "\u{feff}[sources.app] \r\n\tkind = ' SQLite '\r\npath = 'data/app.db'\r\n\
        [callers.me]\r\nstdio = true\r\nrole = 'Read_Only'",
    );
    assert_eq!(site.stdio().call("app_list_tables", json!({}))["count"], 1);
}
