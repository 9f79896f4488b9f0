use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use super::*;

#[test]
#[ignore = "needs root: make test-root"]
fn the_root_worker_keeps_little_serves_one_uid_and_has_its_own_switch() {
    let (mut board, tty) = bench::pty();
    let mut lab =
        Lab::start(Site::new(), &format!("[boards.desk]\nbench = true\ntty = '{tty}'"), "");
    let (worker, helper) = (lab.worker.process(), lab.worker.process().child("Helper"));
    assert_eq!([worker.field("status", "Uid"), helper.field("status", "Uid")], ["0", "65534"]);
    for process in [worker, helper] {
        assert_eq!(
            [process.field("status", "CapPrm"), process.field("status", "Seccomp")],
            ["0000000000000000", "2"]
        );
    }
    // Root is not stopped by the socket's mode.
    assert_eq!(UnixStream::connect(lab.site.path("lab.sock")).unwrap().read(&mut [0]).unwrap(), 0);
    lab.worker.wait_for_log("refused a connection from uid 0");

    let mut agent = lab.site.socket();
    agent.call("lock", on("desk", json!({})));
    agent.call("console_open", on("desk", json!({})));
    assert_has(
        agent.refusal("console_send", on("desk", json!({"text": "a"})), "denied"),
        "the worker's own settings",
    );
    lab.worker.wait_for_log("lock by \"uid:0\" on \"desk\": ok");

    lab.daemon.process().child("front").kill();
    board.write_all(b"while the front was away").unwrap();
    assert_eq!(
        lab.site.socket().call("console_expect", on("desk", json!({"patterns": ["away"]})))["matched"],
        true
    );

    worker.kill();
    let mut agent = lab.site.socket();
    wait_until("it says why", || {
        agent.try_call("status", json!({})).unwrap_err().to_string().contains("lab.sock")
    });
    lab.worker = Lab::start_worker(&lab.site);
    wait_until("it is back", || agent.try_call("unlock", on("desk", json!({}))).is_ok());
}

#[test]
#[ignore = "needs root: make test-root"]
fn the_root_worker_can_be_held_to_reads() {
    let lab = Lab::start(Site::new(), "[boards.desk]\nbench = true", "writes = false");
    let mut agent = lab.site.socket();
    agent.call("status", json!({}));
    assert_has(agent.refusal("lock", on("desk", json!({})), "denied"), "the worker's own settings");
}

#[test]
#[ignore = "needs root: make test-root"]
fn a_configuration_that_others_can_write_is_refused() {
    let site = Site::new();
    let file = site.write("lab.toml", "");
    for loose in [file.clone(), site.path("")] {
        std::fs::set_permissions(&loose, std::fs::Permissions::from_mode(0o775)).unwrap();
        let output =
            Output::of(Command::new(executable("bulkhead-lab")).arg("--config").arg(&file));
        assert_eq!(output.status, 78);
        assert_has(output.stderr, "others than root can change");
        std::fs::set_permissions(&loose, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
}
