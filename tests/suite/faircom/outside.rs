use std::process::Command;

use serde_json::json;

use super::ASSETS;
use crate::support::faircom::{FairCom, PASSWORD, USERNAME};
use crate::support::*;

#[test]
#[ignore = "needs outside programs: make test-outside"]
fn two_independent_clients_work_against_the_double() {
    let server = FairCom::start(ASSETS);
    let mut python = Command::new(tool("python/bin/python"));
    python.arg(repository("tests/outside/faircom_clients.py")).args([
        &server.stub.port.to_string(),
        USERNAME,
        PASSWORD,
    ]);
    let seen = Output::of(&mut python).ok();
    let seen: serde_json::Value = serde_json::from_str(seen.lines().last().unwrap()).unwrap();
    assert_eq!(
        seen,
        json!({"default_rows": 20, "error_code": -20005, "names": ["pump 3", "pump 4"]})
    );
    assert_eq!(server.count("raw_events"), 4);
}
