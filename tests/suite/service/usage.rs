//! The usage log and `bulkhead stats`.

use serde_json::json;

use crate::SMALL;
use crate::support::*;

/// An MMDB file with one node, in which the upper half of IPv4 is in Norway.
fn countries() -> Vec<u8> {
    let text = |text: &str| [&[0x40 + text.len() as u8], text.as_bytes()].concat();
    let field = |name: &str, value: &[u8]| [&text(name), value].concat();
    [
        vec![0, 0, 1, 0, 0, 17],
        vec![0; 16],
        [vec![0xe1], text("country"), vec![0xe1], field("iso_code", &text("NO"))].concat(),
        b"\xab\xcd\xefMaxMind.com\xe9".to_vec(),
        field("binary_format_major_version", &[0xa1, 2]),
        field("binary_format_minor_version", &[0xa0]),
        field("build_epoch", &[1, 2, 1]),
        field("database_type", &text("Test")),
        field("description", &[0xe0]),
        field("ip_version", &[0xa1, 4]),
        field("languages", &[0, 4]),
        field("node_count", &[0xc1, 1]),
        field("record_size", &[0xa1, 24]),
    ]
    .concat()
}

#[test]
fn stats_count_calls_that_were_logged_without_arguments() {
    let site = Site::with_database(
        SMALL,
        "[usage]\nfolder = 'usage'\ngeoip = 'geo.mmdb'\n[listen]\ntrusted_proxies = ['loopback']",
    );
    site.write("geo.mmdb", countries());
    let expired = site.write("usage/usage-2020-01-01.jsonl", "");
    let daemon = site.daemon();
    let abroad = daemon.http().with("X-Forwarded-For", "203.0.113.9");
    abroad.call("run_sql", json!({ "query": "SELECT 'private'" })).unwrap();
    daemon.http().call("run_sql", json!({ "query": "SELECT * FROM private" })).unwrap_err();
    daemon.stop();

    let stats = site.run(&["stats", "--days", "2", "--config", "bulkhead.toml", "--json"]).json();
    assert_eq!(stats["by_caller"], json!({ "tester": 2 }));
    assert_eq!(stats["by_outcome"], json!({ "not_found": 1, "ok": 1 }));
    assert_eq!(stats["by_country"], json!({ "NO": 1, "unknown": 1 }));
    assert!(!expired.exists());
    let log = site.read(&format!("usage/{}", site.files("usage")[0]));
    assert_lacks(&log, "private");
    assert_lacks(&log, "113.9");
}
