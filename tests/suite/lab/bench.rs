//! The unprivileged worker, with a pty for a board and scripts for the site's programs.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;

pub fn pty() -> (File, String) {
    let pty = nix::pty::openpty(None, None).unwrap();
    let name = nix::unistd::ttyname(&pty.slave).unwrap().display().to_string();
    // Held open, so that the board's end reads no error between consoles.
    std::mem::forget(pty.slave);
    (pty.master.into(), name)
}

fn script(site: &Site, name: &str, body: &str) {
    fs::set_permissions(
        site.write(name, format!("#!/bin/sh\n{body}\n")),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
}

fn bench(settings: &str, board: &str) -> Site {
    let site = Site::new();
    site.configure(&format!(
        "[sources.lab]\nkind = 'lab'\nprefix = ''\nwrites = 'confirm'\ndangerous = true\n\
         state_folder = 'lab'\nimage_folders = ['images']\n\
         search_path = '{}:/usr/bin:/bin'\n{settings}\n[sources.lab.boards.desk]\nbench = true\n\
         {board}",
        site.path("programs").display()
    ));
    site.write("images/a.bin", "image");
    site
}

#[test]
fn a_console_loses_nothing_and_announces_a_gap() {
    let (mut board, tty) = pty();
    let site = bench("", &format!("tty = '{tty}'\npace_ms = 0"));
    let mut agent = site.stdio();
    agent.refusal("console_open", on("desk", json!({})), "denied");
    agent.call("lock", on("desk", json!({})));
    agent.call("console_open", on("desk", json!({})));
    agent.call("console_open", on("desk", json!({"console": "tty"})));
    board.write_all("boot é\r\nlogin: ".as_bytes()).unwrap();
    let found = agent.call("console_expect", on("desk", json!({"patterns": ["panic", "log.n:"]})));
    assert_eq!(json!([found["pattern_index"], found["text"]]), json!([1, "boot é\r\nlogin:"]));
    assert_eq!(
        agent.call("console_read", on("desk", json!({"offset": 5})))["text"],
        "é\r\nlogin: "
    );
    assert_eq!(
        agent.call("console_expect", on("desk", json!({"patterns": ["x"], "timeout_seconds": 0})))
            ["matched"],
        false
    );

    let by_name = agent.call("console_read", on("desk", json!({"console": "tty"})));
    assert_eq!(by_name["text"], "boot é\r\nlogin: ");

    agent.call("console_send", on("desk", json!({"text": "root"})));
    let mut typed = [0; 5];
    board.read_exact(&mut typed).unwrap();
    assert_eq!(&typed, b"root\r");

    board.write_all(&[&[b'.'; 300_000][..], b"end"].concat()).unwrap();
    assert_eq!(
        agent.call("console_expect", on("desk", json!({"patterns": ["end"]})))["matched"],
        true
    );
    assert_eq!(
        agent.call("console_read", on("desk", json!({})))["gap_bytes"],
        300_019 - (256 << 10)
    );
}

#[test]
fn a_lease_survives_a_restart_and_ends_when_it_is_not_used() {
    let site = bench("lease_seconds = 3", "");
    let state =
        |agent: &mut Session| agent.call("status", json!({}))["resources"][0]["status"].take();
    let mut agent = site.stdio();
    agent.call("lock", on("desk", json!({})));
    agent.finish();
    let mut agent = site.stdio();
    assert_eq!(state(&mut agent), "occupied(bulkhead)");
    wait_until("the lease has ended", || state(&mut agent) == "idle");
    assert_has(agent.refusal("lock", on("des", json!({})), "not_found"), "desk");
}

#[test]
fn a_stall_that_would_end_another_worker_does_not_end_this_one() {
    let site = bench("", "");
    site.add_source("app", "sqlite", "path = 'missing.db'");
    let mut agent = site.stdio();
    let [lab, other] = ["lab", "app"].map(|name| agent.process().child(name));
    lab.signal(Signal::SIGSTOP);
    other.signal(Signal::SIGSTOP);
    wait_until("the other is replaced", || !other.is_alive());
    agent.process().child("app").wait_until_idle();
    lab.signal(Signal::SIGCONT);
    agent.call("status", json!({}));
    assert!(lab.is_alive());
}

#[test]
fn no_name_mode_uri_or_option_gets_a_command_run() {
    let board =
        "usb_paths = ['1:2']\nboot_mode_command = ['switch', '{mode}']\nserver_ip = '192.0.2.1'";
    let site = bench(
        "tftp_root = 'images'\nimage_origins = ['http://127.0.0.1:1/ok/']\n\
         predeploy_command = ['switch', '{plan}']",
        board,
    );
    script(&site, "programs/switch", "echo \"$@\"");
    let mut agent = site.stdio();
    agent.call("lock", on("desk", json!({})));
    for attack in ["usb; touch m", "$(touch m)", "a\nreset", "-b", "../../m", "a b", "`m`", "a'b"] {
        for (tool, arguments) in [
            ("unlock", on(attack, json!({}))),
            ("get_board_server_ip", on(attack, json!({}))),
            ("status", json!({"peripheral_info": attack})),
            ("status", json!({"fc_server": attack})),
            ("boot_mode_switch", on("desk", json!({"boot_mode": attack}))),
            ("fc_command", on("desk", json!({"command": attack}))),
            ("fc_command", on("desk", json!({"command": "power", "args": [attack]}))),
            ("get_fc_command", on("desk", json!({"command": "scp", "args": [attack, ":x"]}))),
            (
                "get_fc_command",
                on("desk", json!({"command": "rsync", "args": [attack, "x", ":x"]})),
            ),
            (
                "get_uboot_config_nexus",
                on("desk", json!({"build": attack, "build_number": "1", "confirm": true})),
            ),
            (
                "get_uboot_config_uri",
                on("desk", json!({"board_server_ip": attack, "kernel_uri": "k", "confirm": true})),
            ),
            ("flash_non_usb_boot_uri", on("desk", json!({"uboot_uri": attack, "confirm": true}))),
            (
                "flash_non_usb_boot_uri",
                on("desk", json!({"uboot_uri": "u", "boot_target": attack, "confirm": true})),
            ),
            (
                "flash_non_usb_boot_uri",
                on(
                    "desk",
                    json!({
                        "uboot_uri": format!("http://127.0.0.1:1/ok/../{attack}"),
                        "confirm": true,
                    }),
                ),
            ),
            (
                "flash_livedeploy",
                on(
                    "desk",
                    json!({
                        "kernel_uri": "k",
                        "dtb_uri": "d",
                        "rootfs_uri": format!("192.0.2.1:/;{attack}"),
                        "confirm": true,
                    }),
                ),
            ),
        ] {
            let code = agent
                .try_call(tool, arguments.clone())
                .expect_err(&format!("{tool} {arguments}"))["code"]
                .take();
            assert!(code == "invalid_arguments" || code == "denied", "{tool} {arguments}: {code}");
        }
    }
    assert_eq!(site.files("lab/jobs"), [""; 0]);
    assert_eq!(
        agent.call("boot_mode_switch", on("desk", json!({"boot_mode": "sd"})))["stdout"],
        "sd\n"
    );
}

#[test]
fn images_come_only_from_allowed_places_and_are_checked() {
    let server = Stub::start(|asked| match &*asked.target {
        "/ok/moved" => Answer::Reply(302, "Location: /secret\r\n".to_owned(), b"moved".to_vec()),
        _ => Answer::Reply(200, String::new(), b"image".to_vec()),
    });
    let site = bench(
        &format!("image_origins = ['{}/ok/']", server.url()),
        "usb_paths = ['1:2']\nboot_mode_command = ['true']",
    );
    script(
        &site,
        "programs/uuu",
        "for last; do :; done; cat \"$last\"; echo; grep -q image \"$last\" || echo '1:2>Fail \
         to write'",
    );
    site.write("secret", "image");
    std::os::unix::fs::symlink(site.path("secret"), site.path("images/link")).unwrap();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(b"unpacked image").unwrap();
    let mut agent = site.stdio();
    agent.call("lock", on("desk", json!({})));
    for (uri, digest, failure) in [
        (format!("{}/ok/a", server.url()), Some(sha256(b"image")), None),
        (site.write("images/a.wic.gz", packed.finish().unwrap()).display().to_string(), None, None),
        (format!("{}/ok/a", server.url()), Some(sha256(b"other")), Some("SHA-256")),
        (format!("{}/ok/moved", server.url()), None, Some("redirected")),
        (site.path("secret").display().to_string(), None, Some("image_folders")),
        (site.path("images/link").display().to_string(), None, Some("image_folders")),
        (site.write("images/bad", "junk").display().to_string(), None, Some("Fail to write")),
    ] {
        let job = deploy(
            &mut agent,
            "flash_non_usb_boot_uri",
            &on("desk", json!({"rootfs_uri": uri, "rootfs_sha256": digest})),
        );
        let record = outcome_of(&mut agent, &job);
        assert_eq!(
            record["state"],
            if failure.is_some() { "failed" } else { "succeeded" },
            "{record}"
        );
        assert_has(&record["error"], failure.unwrap_or("null"));
        Output::of(Command::new("sh").arg("-n").arg(record["script_path"].as_str().unwrap())).ok();
    }
}

#[test]
fn an_image_may_unpack_to_the_limit_and_no_further() {
    let site =
        bench("max_image_bytes = 1048576", "usb_paths = ['1:2']\nboot_mode_command = ['true']");
    script(&site, "programs/uuu", "");
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packer.write_all(&vec![0; 1 << 20]).unwrap();
    let (mebibyte, mut agent) = (packer.finish().unwrap(), site.stdio());
    agent.call("lock", on("desk", json!({})));
    for (mebibytes, ending) in [(1, "succeeded"), (900, "over max_image_bytes")] {
        let image = site.write("images/a.wic.gz", mebibyte.repeat(mebibytes));
        let arguments = on("desk", json!({ "rootfs_uri": image }));
        let job = deploy(&mut agent, "flash_non_usb_boot_uri", &arguments);
        assert_has(outcome_of(&mut agent, &job), ending);
    }
}

#[test]
fn an_image_that_is_swapped_after_its_preview_is_not_flashed() {
    let site = bench("", "usb_paths = ['1:2']\nboot_mode_command = ['true']");
    site.configure(&site.read("bulkhead.toml").replace("'confirm'", "'preview'"));
    let mut agent = site.stdio();
    agent.call("lock", on("desk", json!({})));
    let arguments = on("desk", json!({"uboot_uri": site.path("images/a.bin")}));
    let preview = agent.call("flash_non_usb_boot_uri", with("dry_run", &arguments));
    assert_eq!(
        json!([preview["images"]["uboot"]["bytes"], preview["images"]["uboot"]["sha256"]]),
        json!([5, sha256(b"image")])
    );
    site.write("images/a.bin", "other");
    let job = deploy(&mut agent, "flash_non_usb_boot_uri", &arguments);
    let record = outcome_of(&mut agent, &job);
    assert_eq!(
        json!([record["state"], record["storage"], record["steps_done"]]),
        json!(["failed", "untouched", 0])
    );
}

#[test]
fn a_job_holds_its_board_and_ends_truly_when_it_is_cancelled_or_its_worker_dies() {
    let site = bench("predeploy_command = ['slow', '{number}']\nlease_seconds = 2", "");
    script(&site, "programs/slow", "echo started $1; sleep 600");
    let mut agent = site.stdio();
    agent.call("lock", on("desk", json!({})));
    let arguments = on("desk", json!({"build": "daily", "build_number": "7"}));
    for state in ["cancelled", "interrupted"] {
        let job = deploy(&mut agent, "get_uboot_config_nexus", &arguments);
        wait_until("it has started", || {
            agent.call("job_log", job.clone())["text"].to_string().contains("started 7")
        });
        let programs = agent.process().child("lab").child("Helper").family();
        agent.refusal("get_uboot_config_nexus", with("confirm", &arguments), "busy");
        if state == "cancelled" {
            std::thread::sleep(std::time::Duration::from_secs(3));
            agent.refusal("unlock", on("desk", json!({})), "busy");
            agent.call("job_cancel", job.clone());
        } else {
            agent.process().child("lab").kill();
            wait_until("it is back", || agent.try_call("status", json!({})).is_ok());
        }
        assert_eq!(outcome_of(&mut agent, &job)["state"], state);
        wait_until("its programs have gone", || {
            programs[1..].iter().all(|program| !program.is_alive())
        });
    }
}

#[test]
fn the_recommender_follows_the_matrix_and_names_only_calls_that_are_accepted() {
    let nexus =
        String::from_iter(["uboot", "dtb", "kernel"].map(|role| {
            format!("nexus.{role} = 'http://127.0.0.1:1/{{plan}}/{{number}}/{role}'\n")
        }));
    let settings = format!(
        "tftp_root = 'images'\nimage_origins = ['http://127.0.0.1:1/']\n\
         predeploy_command = ['true']\n{nexus}"
    );
    let site = bench(
        &settings,
        "usb_paths = ['1:2']\nboot_mode_command = ['true']\nserver_ip = '192.0.2.1'",
    );
    let mut agent = site.stdio();
    agent.call("lock", on("desk", json!({})));
    let file = site.path("images/a.bin");
    let (coarse, fine) = (
        json!({"release_build_plan": "daily", "build_number": "7"}),
        json!({"uboot_uri": file, "dtb_uri": file, "kernel_uri": file}),
    );
    let [predeploy, nexus, nfs, storage, live] = [
        "get_uboot_config_nexus",
        "flash_usb_boot_nexus",
        "flash_usb_boot_uri",
        "flash_non_usb_boot_uri",
        "flash_livedeploy",
    ];
    for (mut inputs, has, tools) in [
        (coarse.clone(), [true, true], &[predeploy, nexus, live][..]),
        (coarse.clone(), [true, false], &[predeploy, live]),
        (coarse.clone(), [false, true], &[nexus, live]),
        (coarse, [false, false], &[live]),
        (fine.clone(), [true, true], &[nfs, live]),
        (fine.clone(), [false, true], &[nfs, storage, live]),
        (fine, [true, false], &[live]),
        (json!({"rootfs_uri": file, "boot_target": "mmc"}), [true, true], &[storage]),
    ] {
        (inputs["has_predeploy"], inputs["has_uuu"]) = (json!(has[0]), json!(has[1]));
        let advice = agent.call("recommend_deploy_method", on("desk", inputs));
        let options = Vec::from_iter(
            [&advice["recommended"]].into_iter().chain(advice["alternatives"].as_array().unwrap()),
        );
        assert_eq!(
            Vec::from_iter(options.iter().map(|option| option["next_tool"].as_str().unwrap())),
            tools,
            "{advice}"
        );
        for option in options {
            assert_eq!(
                agent.call(
                    option["next_tool"].as_str().unwrap(),
                    with("dry_run", &option["next_tool_args"])
                )["would_succeed"],
                true
            );
        }
    }
    agent.refusal("recommend_deploy_method", on("desk", json!({})), "invalid_arguments");
    agent.refusal(
        "recommend_deploy_method",
        on("desk", json!({"release_build_plan": "daily"})),
        "invalid_arguments",
    );
}
