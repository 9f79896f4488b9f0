//! `bulkhead export`, and the bars of `bulkhead call`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

const AWKWARD: &str = "CREATE TABLE t (\"=v\");
    INSERT INTO t VALUES ('=1+1'), (' @x'), ('-5.5'), (-7), (''), (NULL), ('a,\"b\"' || char(10)), (x'00'), (9007199254740993)";
const LARGE: &str = "PRAGMA journal_mode = wal; CREATE TABLE t (id INTEGER PRIMARY KEY, v);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 30000)
    INSERT INTO t SELECT i, printf('%.50c', '€') FROM n";

fn export(site: &Site, arguments: &[&str]) -> Output {
    site.run(&[&["export", "--config", "bulkhead.toml"], arguments].concat())
}

#[test]
fn every_value_survives_and_no_formula_runs() {
    let site = Site::with_database(AWKWARD, "max_rows = 2");
    let csv = export(&site, &["run_sql", "query=SELECT * FROM t", "--csv"]).ok();
    let expected = [
        "\"'=v\"",
        "\"'=1+1\"",
        "\"' @x\"",
        "-5.5",
        "-7",
        "\"\"",
        "",
        "\"a,\"\"b\"\"\n\"",
        r#""{""blob"":""AA==""}""#,
        "9007199254740993",
        "",
    ];
    assert_eq!(csv, expected.join("\r\n"));

    let lines = export(&site, &["query_rows", "--jsonl"]).ok();
    let rows =
        Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(rows.len(), 9);
    assert_eq!(
        [&rows[0]["=v"], &rows[8]["=v"]],
        [&json!("=1+1"), &json!({ "int": "9007199254740993" })]
    );
}

#[test]
fn a_slow_reader_gets_one_state_and_holds_up_no_writer() {
    let site = Site::with_database(LARGE, "");
    let mut command = site.command(&["export", "--config", "bulkhead.toml", "query_rows", "--csv"]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "id,v");
    site.owner().execute_batch("DELETE FROM t; VACUUM").unwrap();
    assert!(lines.eq((1..=30000).map(|id| format!("{id},{}", "€".repeat(50)))));
    assert!(child.wait().unwrap().success());
}

#[test]
fn it_is_held_to_the_callers_role_and_a_failure_writes_no_row() {
    let role = "hide = ['t.v']\nwrites = 'confirm'
        [roles.clerk]\ntools = ['run_sql', 'sql_execute']\n[callers.clerk]\nstdio = true\nrole = 'clerk'";
    let site = Site::with_database(LARGE, role);
    for (arguments, cause) in [
        (&["query_rows"][..], "you may not use"),
        (&["run_sql", "query=SELECT v FROM t"], "denied"),
        (&["run_sql", "query=SELECT json(iif(id < 29999, 1, '{')) FROM t"], "malformed JSON"),
        (
            &["sql_execute", "statement=DELETE FROM t WHERE id = 1", "confirm_write=true"],
            "cannot be exported",
        ),
    ] {
        let output = export(&site, &[arguments, &["--csv"]].concat());
        assert_eq!((output.status, output.stdout.as_str()), (1, ""));
        assert_has(output.stderr, cause);
    }
}

#[test]
fn bars_are_drawn_only_on_a_terminal() {
    let site = Site::with_database(super::SHOP, "");
    let call = [
        "call",
        "--config",
        "bulkhead.toml",
        "aggregate_stats",
        "metric=count",
        "group_by=customer",
    ];
    assert_lacks(site.run(&call).ok(), "█");
    let mut terminal = std::process::Command::new("script");
    let line =
        format!("stty cols 100 rows 40; '{}' {}", executable("bulkhead").display(), call.join(" "));
    terminal
        .args(["-qec", &line, "/dev/null"])
        .current_dir(site.path(""))
        .env("XDG_STATE_HOME", site.path("state"));
    let shown = Output::of(terminal.env("SHELL", "/bin/sh")).ok();
    assert_has(&shown, &"█".repeat(20));
    assert_has(&shown, " ██▌");
}
