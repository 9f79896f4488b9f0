//! A worker that lies harms only its own calls. Under the name `bulkhead-liar`, this program is
//! that worker.

#[path = "../support/mod.rs"]
mod support;
mod worker;

use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use serde_json::json;

use crate::support::*;

const MOST_KILOBYTES: u64 = 100_000;
const MOST_LOG_BYTES: usize = 100_000;

/// Each lie, what its call's answer holds, and what the log then says.
const LIES: &[(&str, &str, &str)] = &[
    ("oversized", "unavailable", "over the cap"),
    ("dripping", "unavailable", "has stopped answering"),
    ("endless progress", "timeout", "did not stop a call"),
    ("endless pongs", "unavailable", "a request that nobody made"),
    ("other version", "unavailable", "link version"),
    ("other kind", "unavailable", "is not a reply"),
    ("not UTF-8", "unavailable", "broke the protocol"),
    ("nested error", "unavailable", "recursion limit"),
    ("unasked", "unavailable", "a request that nobody made"),
    ("silent", "timeout", "did not stop a call"),
    ("twice", "{}", "a request that nobody made"),
    ("long result", "too_large", "too_large"),
    ("long error", "invalid_arguments", "invalid_arguments"),
    ("noisy", "{}", "says too much"),
    ("dense description", "{}", "description is too large"),
    ("many prompts", "{}", "liar_lie: ok"),
    ("unfit name", "{}", "keeping the tools as they were"),
];

fn main() -> ExitCode {
    if std::env::args().next().unwrap().ends_with("/bulkhead-liar") {
        return worker::run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let trials = LIES.iter().map(|(how, answer, logged)| {
        Trial::test(*how, || {
            try_lie(how, answer, logged);
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

/// A copy of `bulkhead`, because workers are looked for beside it.
fn install(site: &Site) -> Command {
    let link = |target, name| std::os::unix::fs::symlink(target, site.path(name)).unwrap();
    link(std::env::current_exe().unwrap(), "bulkhead-liar");
    link(executable("bulkhead-sqlite"), "bulkhead-sqlite");
    // By another process: a child of this one could inherit the open file, which stops it running.
    Output::of(Command::new("cp").arg(executable("bulkhead")).arg(site.path(""))).ok();
    let mut command = Command::new(site.path("bulkhead"));
    command.args(["serve", "--config"]).arg(site.path("bulkhead.toml"));
    command.env("XDG_STATE_HOME", site.path("state"));
    command
}

fn try_lie(how: &str, expected: &str, logged: &str) {
    let site = Site::with_database("", "");
    site.add_source("liar", "liar", "timeout_seconds = 3");
    let daemon = site.daemon_of(&mut install(&site));
    let (front, mut agent, mut neighbour) =
        (daemon.process().child("front"), site.socket(), site.socket());

    agent.begin_call("liar_lie", json!({ "how": how }));
    let answer = std::thread::scope(|scope| {
        let answer = scope.spawn(|| agent.receive());
        wait_until("the lie is answered", || {
            assert_eq!(neighbour.rows("SELECT 7"), json!([[7]]));
            answer.is_finished()
        });
        answer.join().unwrap().to_string()
    });
    assert_has(&answer, expected);
    assert!(answer.len() < 70_000);
    daemon.wait_for_log(logged);
    if how == "many prompts" {
        wait_until("they are listed", || {
            agent.ask("prompts/list", json!({})).to_string().contains("p11999")
        });
    }

    assert_has(daemon.reload(), "reloaded; serving");
    assert_eq!(agent.rows("SELECT 7"), json!([[7]]));
    assert!(front.is_alive());
    assert!(front.figure("VmHWM") < MOST_KILOBYTES, "{} kB", front.figure("VmHWM"));
    assert!(daemon.log().len() < MOST_LOG_BYTES && !daemon.log().contains('\x1b'));
}
