//! On the real farm that `tests/farm/run` starts. Each test has a board of its own.

use std::path::PathBuf;

use super::*;

const OFFSET: usize = 32_768;

fn farm(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FARM").expect("run this through make test-farm")).join(path)
}

fn start(addresses: &str, tftp: PathBuf) -> Lab {
    let site = Site::new();
    let key = site.write("key", std::fs::read(farm("ssh_key")).unwrap());
    Output::of(Command::new("sh").args(["-c", "chown $0 $1; chmod 600 $1", HELPER]).arg(key)).ok();
    let board = format!(
        "server_ip = '10.0.2.2'\nstorage.sd = 'virtio dev 0'\nuboot_offset = {OFFSET}\n\
         chunk_bytes = 1048576\ncommand_seconds = 15"
    );
    let settings = format!(
        "{addresses}\nsearch_path = '{}:/usr/bin'\nssh_key = 'key'\ntftp_root = {tftp:?}\n\
         [boards.default]\n{board}",
        tool("farm/bin").display()
    );
    Lab::start(site, &settings, "dangerous = true")
}

const SINGLE: &str = "fc_server = 'http://127.0.0.1:18200'\nlg_coordinator = '127.0.0.1:18208'";

fn labgrid(arguments: &[&str]) -> String {
    Output::of(Command::new("labgrid-client").args(arguments)).ok()
}

fn disk(board: &str, bytes: usize) -> Vec<u8> {
    std::fs::read(farm(board).join("disk.img")).unwrap()[OFFSET..OFFSET + bytes].to_vec()
}

#[test]
#[ignore = "needs the farm: make test-farm"]
fn a_board_is_locked_used_flashed_and_unlocked_by_one_caller_alone() {
    let lab = start(SINGLE, farm("tftp"));
    let mut agent = lab.site.socket();
    let board = |more| on("qemu-01", more);
    agent.refusal("lock", on("emu-01", json!({})), "not_found");

    let abandoned = agent.begin_call("lock", board(json!({})));
    // Another test has the other board, as the same caller.
    let reservations = || {
        let all = labgrid(&["reservations"]);
        String::from_iter(all.split("Reservation").filter(|one| one.contains("name=qemu-01")))
    };
    wait_until("it has reserved", || reservations().contains("uid+0"));
    agent.cancel(abandoned);
    lab.worker.wait_for_log("released qemu-01");
    assert_lacks(reservations() + &labgrid(&["-p", "qemu-01", "show"]), "uid+0");
    wait_until("the farm has it back", || labgrid(&["-p", "qemu-01", "show"]).contains("fc/fc"));

    agent.call("lock", board(json!({})));
    agent.call("set_comment", board(json!({"comment": "-x $(touch m); mine"})));
    assert_has(agent.call("status", board(json!({"verbose": 1}))), "-x $(touch m); mine");
    assert_eq!(
        agent.call("get_console_names", board(json!({})))["console_names"],
        json!(["RawSerialPort"])
    );
    agent.call("fc_command", board(json!({"command": "power", "args": ["on"]})));
    assert_eq!(
        agent.call(
            "console_expect",
            board(json!({"patterns": ["U-Boot 20"], "timeout_seconds": 30}))
        )["matched"],
        true
    );

    let (image, path) = lab.image("boot.bin", 1_500_001);
    let flash = board(json!({"uboot_uri": path, "uboot_sha256": sha256(&image)}));
    let job = deploy(&mut agent, "flash_non_usb_boot_uri", &flash);
    let rival = lab.daemon.http().with_token("rival");
    for (tool, arguments, code) in [
        ("lock", board(json!({})), "conflict"),
        ("unlock", board(json!({})), "denied"),
        ("console_read", board(json!({})), "denied"),
        ("fc_command", board(json!({"command": "power", "args": ["off"]})), "denied"),
        ("flash_non_usb_boot_uri", with("confirm", &flash), "denied"),
        ("job_cancel", job.clone(), "not_found"),
    ] {
        assert_eq!(rival.call(tool, arguments).unwrap_err()["code"], code, "{tool}");
    }
    lab.daemon.process().child("front").kill();
    let mut agent = lab.site.socket();
    let record = outcome_of(&mut agent, &job);
    assert_eq!(
        json!([record["state"], record["storage"]]),
        json!(["succeeded", "written"]),
        "{record}"
    );
    assert!(disk("qemu-01", image.len()) == image);
    assert!(agent.notices.iter().any(|notice| notice["method"] == "notifications/progress"));

    let mut run = |command: &str, args: Value| {
        agent.try_call("fc_command", board(json!({"command": command, "args": args})))
    };
    assert_eq!(
        run("ssh", json!(["-oProxyCommand=x; echo hi; exit 7"])).unwrap_err()["details"]["exit_code"],
        7
    );
    let folder = run("scp", json!([format!(":{path}"), "copy.bin"])).unwrap()["work_folder"].take();
    assert!(std::fs::read(format!("{}/copy.bin", folder.as_str().unwrap())).unwrap() == image);
    run("rsync", json!(["-z", "copy.bin", format!(":{path}.back")])).unwrap();
    assert!(std::fs::read(format!("{path}.back")).unwrap() == image);

    agent.call("unlock", board(json!({})));
    assert_lacks(labgrid(&["-p", "qemu-01", "show"]), "uid+0");
}

#[test]
#[ignore = "needs the farm: make test-farm"]
fn each_failure_ends_in_a_true_status_and_a_usable_board() {
    let tftp = farm("link-to-tftp");
    std::fs::create_dir(&tftp).unwrap();
    let mut lab = start("etcd = 'http://127.0.0.1:2379'", tftp.clone());
    let mut agent = lab.site.socket();
    let board = |more| on("qemu-02", more);
    assert_has(agent.call("cluster_info", json!({})), "lab: FC_SERVER=");
    agent.call("lock", board(json!({})));
    let (image, path) = lab.image("big.bin", 6 << 20);
    let flash = board(json!({"uboot_uri": path}));
    let expect = |agent: &mut Session, job: &Value, state: &str, storage: &str, cause: &str| {
        let record = outcome_of(agent, job);
        assert_eq!(
            json!([record["state"], record["storage"]]),
            json!([state, storage]),
            "{record}"
        );
        assert_has(&record["error"], cause);
    };

    let job = deploy(
        &mut agent,
        "flash_non_usb_boot_uri",
        &board(json!({"uboot_uri": path, "uboot_sha256": sha256(b"")})),
    );
    expect(&mut agent, &job, "failed", "untouched", "SHA-256");
    let job = deploy(&mut agent, "flash_non_usb_boot_uri", &flash);
    expect(&mut agent, &job, "failed", "untouched", "File not found");

    std::fs::remove_dir(&tftp)
        .and_then(|()| std::os::unix::fs::symlink(farm("tftp"), &tftp))
        .unwrap();
    lab.worker.process().kill();
    lab.worker = Lab::start_worker(&lab.site);
    wait_until("it is back", || agent.try_call("status", json!({})).is_ok());
    for cuts_power in [true, false] {
        let job = deploy(&mut agent, "flash_non_usb_boot_uri", &flash);
        wait_until("it writes", || {
            agent.call("job_status", job.clone())["storage"] == "partly_written"
        });
        if cuts_power {
            Http::new(18211).send("PUT", "/0", "0");
            expect(&mut agent, &job, "failed", "partly_written", "lost power");
        } else {
            agent.call("job_cancel", job.clone());
            expect(&mut agent, &job, "cancelled", "partly_written", "null");
        }
    }
    let job = deploy(&mut agent, "flash_non_usb_boot_uri", &flash);
    expect(&mut agent, &job, "succeeded", "written", "null");
    assert!(disk("qemu-02", image.len()) == image);

    // This U-Boot cannot save its settings, which shows that a return code is read.
    let (_, kernel) = lab.image("kernel", 5000);
    let job = deploy(
        &mut agent,
        "get_uboot_config_uri",
        &board(json!({"board_server_ip": "10.0.2.2", "kernel_uri": kernel})),
    );
    expect(&mut agent, &job, "failed", "partly_written", "`saveenv` failed");
    agent.call("unlock", board(json!({})));
}

#[test]
#[ignore = "needs the farm: make test-farm"]
fn fc_mcps_variables_work_and_a_farm_that_is_down_says_so() {
    let site = Site::new();
    let serve = |server: &str| {
        let mut command = site.command(&["serve"]);
        command.envs([
            ("FC_SERVER", server),
            ("LG_COORDINATOR", "127.0.0.1:18208"),
            ("FC_MCP_WORKDIR", "~/work"),
        ]);
        Session::spawn(
            command.env("HOME", site.path("")).env("PATH", std::env::var("PATH").unwrap()),
        )
        .initialized()
    };
    let mut agent = serve("http://127.0.0.1:18200");
    assert_eq!(agent.call("status", json!({}))["total_resources"], 2);
    assert_eq!(agent.call("advanced_features", on("qemu-01", json!({})))["has_uuu"], true);
    agent.call("get_console_names", on("qemu-01", json!({})));
    assert!(site.path("work").is_dir());
    agent.finish();
    assert_has(
        serve("http://127.0.0.1:18299").refusal("status", json!({}), "unavailable"),
        "127.0.0.1:18299",
    );
}

#[test]
#[ignore = "needs the farm: make test-farm"]
fn real_uuu_accepts_each_command_line_and_starts_in_its_sandbox() {
    let settings = "tftp_root = 'images'\n[boards.desk]\nbench = true\n\
        usb_paths = ['1:12', '1:13']\nboot_mode_command = ['true']\nserver_ip = '192.0.2.1'";
    let lab = Lab::start(Site::new(), settings, "dangerous = true");
    let mut agent = lab.site.socket();
    agent.call("lock", on("desk", json!({})));
    let ((_, uboot), (_, rootfs)) = (lab.image("uboot", 5000), lab.image("rootfs", 6000));
    let mut calls = vec![(
        "flash_usb_boot_uri",
        json!({"uboot_uri": uboot, "dtb_uri": uboot, "kernel_uri": uboot}),
    )];
    for target in ["sd", "emmc"] {
        for images in [[Some(&uboot), None], [Some(&uboot), Some(&rootfs)], [None, Some(&rootfs)]] {
            calls.push((
                "flash_non_usb_boot_uri",
                json!({"uboot_uri": images[0], "rootfs_uri": images[1], "boot_target": target}),
            ));
        }
    }
    for (tool, arguments) in calls {
        let steps = agent.call(tool, with("dry_run", &on("desk", arguments)))["steps"].take();
        let line = steps
            .as_array()
            .unwrap()
            .iter()
            .find_map(|step| step.as_str()?.strip_prefix("run uuu "))
            .unwrap();
        assert_has(line, "-m 1:12 -m 1:13");
        Output::of(
            Command::new("uuu")
                .arg("-dry")
                .args(line.split(' '))
                .current_dir(lab.site.path("images")),
        )
        .ok();
    }
    let job =
        deploy(&mut agent, "flash_non_usb_boot_uri", &on("desk", json!({"uboot_uri": uboot})));
    assert_has(&outcome_of(&mut agent, &job)["error"], "Wait for Known USB Device");
}
