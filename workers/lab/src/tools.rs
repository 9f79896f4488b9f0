//! The tools, as agents see them.

use bulkhead_ipc::{Argument, Group, Risk, Tool};

use crate::deploy::ROLES;

fn tool(name: &str, risk: Risk, about: &str) -> Tool {
    let group = if risk == Risk::Read { Group::Query } else { Group::Write };
    Tool::new(name, group, risk, about)
}

fn board() -> Argument {
    Argument::string("resource_id", "A board's exact name, from status.").example("imx95-evk-1")
}

/// With the arguments that fc-mcp gives all of its tools.
fn of_farm(tool: Tool) -> Tool {
    let fixed = "Leave it out: the configuration decides.";
    tool.optional(
        Argument::integer("verbose", "More detail, up to 3, where there is any.")
            .with("minimum", 0),
    )
    .optional(Argument::string("fc_server", fixed))
    .optional(Argument::string("lg_coordinator", fixed))
}

fn on_board(name: &str, risk: Risk, about: &str) -> Tool {
    of_farm(tool(name, risk, about).required(board()))
}

fn with_images(tool: Tool, roles: &[&str]) -> Tool {
    roles.iter().fold(tool, |tool, role| {
        tool.optional(Argument::string(
            &format!("{role}_uri"),
            "A path in your work folder or an image folder, or a URL of an allowed origin.",
        ))
        .optional(Argument::string(
            &format!("{role}_sha256"),
            "The SHA-256 that the file must have.",
        ))
    })
}

fn with_build(tool: Tool, plan: &str) -> Tool {
    tool.optional(Argument::string(plan, "The build plan."))
        .optional(Argument::string("build_number", "The build's number."))
}

fn deploy(name: &str, about: &str) -> Tool {
    on_board(name, Risk::Dangerous, &format!("{about} It returns a job_id for job_status."))
        .optional(Argument::string("script_name", "Ignored: scripts are named after their job."))
}

pub fn all() -> Vec<Tool> {
    let text = Argument::string;
    let metadata = |tool| Tool { group: Group::Metadata, ..tool };
    let command = |tool: Tool| {
        tool.required(text("command", "show, power, io, ssh, scp or rsync.").example("power"))
            .optional(
                Argument::strings(
                    "args",
                    "Its arguments. A path on the board starts with a colon.",
                )
                .example(["on"]),
            )
    };
    let console = |name, risk, about| {
        tool(name, risk, about)
            .required(board())
            .optional(text("console", "A name from get_console_names; the first unless given."))
    };
    let offset = || {
        Argument::integer(
            "offset",
            "Where to start: 0, or an earlier result's offset or next_offset.",
        )
        .with("minimum", 0)
    };
    let seconds = |name, about| Argument::integer(name, about).with("minimum", 0);
    let job =
        |name, risk, about| tool(name, risk, about).required(text("job_id", "From the deploy."));
    let target = || text("boot_target", "sd or emmc.");
    vec![
        metadata(of_farm(tool("status", Risk::Read, "List the boards, and whether each is idle.")))
            .optional(board()).optional(text("farm_type", "Only this farm.")).optional(text("device_type", "Only this type."))
            .optional(text("peripheral_info", "Only boards with this peripheral.")).optional(Argument::boolean("format_json", "false gives text.")),
        metadata(of_farm(tool("cluster_info", Risk::Read, "Show the farm's instances.")).optional(board())),
        metadata(of_farm(tool("all_locks", Risk::Read, "Show who holds which board."))),
        metadata(on_board("advanced_features", Risk::Read, "Show which deploy methods a board supports.")),
        metadata(on_board("get_console_names", Risk::Read, "List a locked board's consoles.")),
        metadata(tool("get_board_server_ip", Risk::Read, "Show the address of a board's TFTP and NFS server.").required(board())),
        metadata(tool("list_available_boards", Risk::Read, "List the board types that have predeployed builds.")),
        metadata(command(on_board("get_fc_command", Risk::Read, "Show the command line that fc_command would run."))),
        metadata(with_images(with_build(on_board("recommend_deploy_method", Risk::Read, "Start here for any deploy: it names the next call."), "release_build_plan"), &ROLES))
            .optional(Argument::boolean("has_predeploy", "Looked up unless given.")).optional(Argument::boolean("has_uuu", "Looked up unless given.")).optional(target()),
        on_board("lock", Risk::Act, "Take a board. The lock is renewed by use, and released if it is left unused."),
        on_board("unlock", Risk::Act, "Release your board."),
        on_board("set_comment", Risk::Act, "Set or clear the comment on your board.").optional(text("comment", "One line.")),
        command(on_board("fc_command", Risk::Act, "Switch your board's power, or reach it by ssh, scp or rsync.")),
        on_board("boot_mode_switch", Risk::Act, "Set what your board boots from.").required(text("boot_mode", "Such as usb, sd or emmc.").example("sd")),
        console("console_open", Risk::Act, "Start capturing your board's console. Do this before you power it on."),
        Tool { is_unconfirmed: true, ..console("console_send", Risk::Dangerous, "Type on the console. Its offset is where the answer starts.") }
            .required(text("text", "What to type.").example("version")).optional(Argument::boolean("newline", "false leaves out the Enter.")),
        console("console_read", Risk::Read, "Read console output by offset. Nothing is consumed; gap_bytes counts what was too old to keep.").optional(offset()),
        console("console_expect", Risk::Read, "Wait for console output that matches a pattern.")
            .required(Argument::strings("patterns", "Regular expressions.").example(["login:"])).optional(offset()).optional(seconds("timeout_seconds", "10 unless given.")),
        tool("console_close", Risk::Act, "Stop capturing your board's consoles.").required(board()),
        with_build(deploy("flash_usb_boot_nexus", "Boot a Nexus build over USB, with its root on NFS."), "release_build_plan"),
        with_images(deploy("flash_usb_boot_uri", "Boot the given U-Boot, kernel and dtb over USB, with the root on NFS."), &ROLES),
        with_images(deploy("flash_non_usb_boot_uri", "Write a boot loader, a disk image or both to the board's storage."), &["uboot", "rootfs"]).optional(target()),
        with_build(deploy("get_uboot_config_nexus", "Deploy a build with the site's predeploy program."), "build"),
        with_images(deploy("get_uboot_config_uri", "Through U-Boot, write a boot loader, and save settings for a network boot."), &ROLES)
            .required(text("board_server_ip", "From get_board_server_ip.").example("192.0.2.1")),
        with_images(with_build(deploy("flash_livedeploy", "Through U-Boot, boot a build or the given images over TFTP and NFS."), "release_build_plan"), &ROLES)
            .optional(Argument::boolean("update_uboot", "Write the boot loader first.")),
        job("job_status", Risk::Read, "Show a job's state, or wait for its end.").optional(seconds("wait_seconds", "How long to wait.")),
        job("job_log", Risk::Read, "Read a job's log.").optional(offset()),
        job("job_cancel", Risk::Act, "Stop a job. Its `storage` says whether the board's was left partly written."),
    ]
}
