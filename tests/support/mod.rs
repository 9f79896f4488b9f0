//! Starts the real executables and talks to them as a client would. Shared with the benchmark.

// Each program that includes this uses a part of it.
#![allow(dead_code, unused_imports)]

mod certificate;
mod daemon;
pub mod faircom;
mod http;
mod process;
mod session;
mod site;
mod stub;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use certificate::Certificate;
pub use daemon::Daemon;
pub use http::{Http, HttpReply};
pub use process::{Process, Running, free_port};
pub use session::{Session, request, unwrap_result, with};
pub use site::{AUDIT_LOG, Output, Site};
pub use stub::{Answer, Asked, Stub};

pub const TOKEN: &str = "test-token";
/// Far longer than anything should take. It turns a hang into a failure, and times nothing.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// One of Bulkhead's executables, found from this one so that the build folder can be copied.
pub fn executable(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name)
}

/// A file under the folder that `make` installs outside programs into.
pub fn tool(path: &str) -> PathBuf {
    let tools = std::env::var_os("BULKHEAD_TOOLS").expect("run this through its make target");
    PathBuf::from(tools).join(path)
}

pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn test_data(name: &str) -> PathBuf {
    let folder = std::env::var_os("BULKHEAD_TEST_DATA").expect("set BULKHEAD_TEST_DATA");
    PathBuf::from(folder).join(name)
}

/// A caller with [`TOKEN`].
pub fn token_caller(role: &str) -> String {
    caller_with_token("tester", TOKEN, role)
}

/// Makes the test's own uid an operator and an approver on the socket.
pub fn me_as_approver() -> String {
    format!("[callers.me]\nuser = {}\nrole = 'operator'\napprover = true\n", nix::unistd::getuid())
}

pub fn caller_with_token(name: &str, token: &str, role: &str) -> String {
    use sha2::Digest;
    let digest = hex::encode(sha2::Sha256::digest(token));
    format!("[callers.{name}]\ntoken_sha256 = '{digest}'\nrole = '{role}'\n")
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}
