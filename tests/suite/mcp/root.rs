use std::process::Command;

use crate::SMALL;
use crate::support::*;

#[test]
#[ignore = "needs root: make test-root"]
fn root_becomes_the_configured_user_and_callers_are_known_by_their_groups() {
    let site = Site::with_database(SMALL, "[callers.lab]\ngroup = 4300\nrole = 'analyst'");
    site.write("conf.d/user.toml", "user = 'nobody'");
    let daemon = site.daemon();
    for process in daemon.process().family() {
        assert_eq!(process.field("status", "Uid"), "65534");
        assert_eq!(process.field("status", "CapBnd"), "0000000000000000");
    }
    let status_as = |groups| {
        let mut command = Command::new("setpriv");
        command
            .args(["--reuid=4242", "--regid=4242", "--groups", groups])
            .arg(executable("bulkhead"));
        Output::of(command.args(["status", "--json", "--socket"]).arg(site.path("mcp.sock")))
    };
    assert_eq!(status_as("4299,4300").json()["caller"]["identity"], "uid:4242");
    assert_has(status_as("4299").stderr, "does not know uid 4242");
}

#[test]
#[ignore = "needs root: make test-root"]
fn children_get_no_environment_and_no_stray_descriptor() {
    let site = Site::with_database(SMALL, "");
    let mut command = Command::new("sh");
    command
        .args(["-c", "exec \"$0\" serve --config bulkhead.toml 7<bulkhead.toml"])
        .arg(executable("bulkhead"));
    let agent = Session::spawn(
        command.current_dir(site.path("")).env("XDG_STATE_HOME", site.path("state")),
    )
    .initialized();
    let open_files = |process: Process| {
        Output::of(Command::new("ls").arg("-l").arg(format!("/proc/{}/fd", process.0))).ok()
    };
    assert_has(open_files(agent.process()), "bulkhead.toml");
    assert_ne!(agent.process().file("environ"), "");
    for child in agent.process().children() {
        assert_eq!(child.file("environ"), "");
        assert_lacks(open_files(child), "bulkhead.toml");
    }
}
