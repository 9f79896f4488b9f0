//! What an administrator relies on.

mod endpoints;
mod limits;
mod outside;
mod reload;
mod usage;

use serde_json::{Value, json};

use crate::SMALL;
use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn count_rows() -> Value {
    json!({ "query": "SELECT count(*) FROM t" })
}

/// A daemon that has served reads, a failure and a write, and holds a plan with `reason` for
/// approval.
fn busy_daemon(reason: &str) -> (Site, Daemon) {
    let orders = "[sources.orders]\nkind = 'sqlite'\npath = 'data/app.db'\nwrites = 'approve'";
    let approver = "[callers.admin]\nuser = 'root'\nrole = 'admin'\napprover = true";
    let site = Site::with_database(SMALL, &format!("writes = 'confirm'\n{orders}\n{approver}"));
    let daemon = site.daemon();
    let http = daemon.http();
    for _ in 0..12 {
        http.call("run_sql", count_rows()).unwrap();
    }
    http.call("orders_run_sql", json!({ "query": "SELECT * FROM missing" })).unwrap_err();
    let write =
        json!({ "statement": format!("INSERT INTO t VALUES ('{reason}')"), "reason": reason });
    http.call("sql_execute", with("confirm_write", &write)).unwrap();
    http.call("orders_sql_execute", with("dry_run", &write)).unwrap();
    (site, daemon)
}
