//! The tools, as agents see them.

use bulkhead_ipc::{Argument, Group, Risk, Tool};
use serde::Deserialize;

use crate::deploy::ROLES;

/// The tools that change nothing.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Read {
    #[serde(rename = "console_read")]
    ConsoleOutput,
    ConsoleExpect,
    JobStatus,
    JobLog,
    GetFcCommand,
    RecommendDeployMethod,
    #[serde(untagged)]
    Query(Query),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    Status,
    AdvancedFeatures,
    GetConsoleNames,
    AllLocks,
    ClusterInfo,
    GetBoardServerIp,
    ListAvailableBoards,
}

/// The tools that change something.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Lock,
    Unlock,
    SetComment,
    FcCommand,
    BootModeSwitch,
    ConsoleOpen,
    ConsoleSend,
    ConsoleClose,
    JobCancel,
    #[serde(untagged)]
    Deploy(Deploy),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deploy {
    FlashUsbBootNexus,
    FlashUsbBootUri,
    FlashNonUsbBootUri,
    GetUbootConfigNexus,
    GetUbootConfigUri,
    FlashLivedeploy,
}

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
    let metadata = about_the_farm().into_iter().map(|tool| Tool { group: Group::Metadata, ..tool });
    metadata.chain(for_a_board()).chain(consoles()).chain(deploys()).chain(jobs()).collect()
}

fn with_command(tool: Tool) -> Tool {
    let command = Argument::string("command", "show, power, io, ssh, scp or rsync.");
    let args = Argument::strings("args", "Its arguments. A path on the board starts with a colon.");
    tool.required(command.example("power")).optional(args.example(["on"]))
}

fn offset() -> Argument {
    let about = "Where to start: 0, or an earlier result's offset or next_offset.";
    Argument::integer("offset", about).with("minimum", 0)
}

fn seconds(name: &str, about: &str) -> Argument {
    Argument::integer(name, about).with("minimum", 0)
}

fn boot_target() -> Argument {
    Argument::string("boot_target", "sd or emmc.")
}

fn about_the_farm() -> Vec<Tool> {
    let read = |name, about| tool(name, Risk::Read, about);
    let of_board = |name, about| on_board(name, Risk::Read, about);
    let recommend =
        of_board("recommend_deploy_method", "Start here for any deploy: it names the next call.");
    let command = of_board("get_fc_command", "Show the command line that fc_command would run.");
    vec![
        of_farm(read("status", "List the boards, and whether each is idle."))
            .optional(board())
            .optional(Argument::string("farm_type", "Only this farm."))
            .optional(Argument::string("device_type", "Only this type."))
            .optional(Argument::string("peripheral_info", "Only boards with this peripheral."))
            .optional(Argument::boolean("format_json", "false gives text.")),
        of_farm(read("cluster_info", "Show the farm's instances.")).optional(board()),
        of_farm(read("all_locks", "Show who holds which board.")),
        of_board("advanced_features", "Show which deploy methods a board supports."),
        of_board("get_console_names", "List a locked board's consoles."),
        read("get_board_server_ip", "Show the address of a board's TFTP and NFS server.")
            .required(board()),
        read("list_available_boards", "List the board types that have predeployed builds."),
        with_command(command),
        with_images(with_build(recommend, "release_build_plan"), &ROLES)
            .optional(Argument::boolean("has_predeploy", "Looked up unless given."))
            .optional(Argument::boolean("has_uuu", "Looked up unless given."))
            .optional(boot_target()),
    ]
}

fn for_a_board() -> Vec<Tool> {
    let act = |name, about| on_board(name, Risk::Act, about);
    let command = act("fc_command", "Switch your board's power, or reach it by ssh, scp or rsync.");
    vec![
        act("lock", "Take a board. The lock is renewed by use, and released if it is left unused."),
        act("unlock", "Release your board."),
        act("set_comment", "Set or clear the comment on your board.")
            .optional(Argument::string("comment", "One line.")),
        with_command(command),
        act("boot_mode_switch", "Set what your board boots from.")
            .required(Argument::string("boot_mode", "Such as usb, sd or emmc.").example("sd")),
    ]
}

fn consoles() -> Vec<Tool> {
    let which =
        Argument::string("console", "A name from get_console_names; the first unless given.");
    let console =
        |name, risk, about| tool(name, risk, about).required(board()).optional(which.clone());
    let open = "Start capturing your board's console. Do this before you power it on.";
    let send = "Type on the console. Its offset is where the answer starts.";
    let read = "Read console output by offset. Nothing is consumed; gap_bytes counts what was too \
        old to keep.";
    vec![
        console("console_open", Risk::Act, open),
        Tool { is_unconfirmed: true, ..console("console_send", Risk::Dangerous, send) }
            .required(Argument::string("text", "What to type.").example("version"))
            .optional(Argument::boolean("newline", "false leaves out the Enter.")),
        console("console_read", Risk::Read, read).optional(offset()),
        console("console_expect", Risk::Read, "Wait for console output that matches a pattern.")
            .required(Argument::strings("patterns", "Regular expressions.").example(["login:"]))
            .optional(offset())
            .optional(seconds("timeout_seconds", "10 unless given.")),
        tool("console_close", Risk::Act, "Stop capturing your board's consoles.").required(board()),
    ]
}

fn deploys() -> Vec<Tool> {
    let usb_build =
        deploy("flash_usb_boot_nexus", "Boot a Nexus build over USB, with its root on NFS.");
    let usb_images = deploy(
        "flash_usb_boot_uri",
        "Boot the given U-Boot, kernel and dtb over USB, with the root on NFS.",
    );
    let storage = deploy(
        "flash_non_usb_boot_uri",
        "Write a boot loader, a disk image or both to the board's storage.",
    );
    let predeploy =
        deploy("get_uboot_config_nexus", "Deploy a build with the site's predeploy program.");
    let saved = deploy(
        "get_uboot_config_uri",
        "Through U-Boot, write a boot loader, and save settings for a network boot.",
    );
    let live = deploy(
        "flash_livedeploy",
        "Through U-Boot, boot a build or the given images over TFTP and NFS.",
    );
    let server = Argument::string("board_server_ip", "From get_board_server_ip.");
    vec![
        with_build(usb_build, "release_build_plan"),
        with_images(usb_images, &ROLES),
        with_images(storage, &["uboot", "rootfs"]).optional(boot_target()),
        with_build(predeploy, "build"),
        with_images(saved, &ROLES).required(server.example("192.0.2.1")),
        with_images(with_build(live, "release_build_plan"), &ROLES)
            .optional(Argument::boolean("update_uboot", "Write the boot loader first.")),
    ]
}

fn jobs() -> Vec<Tool> {
    let job = |name, risk, about| {
        tool(name, risk, about).required(Argument::string("job_id", "From the deploy."))
    };
    let cancel = "Stop a job. Its `storage` says whether the board's was left partly written.";
    vec![
        job("job_status", Risk::Read, "Show a job's state, or wait for its end.")
            .optional(seconds("wait_seconds", "How long to wait.")),
        job("job_log", Risk::Read, "Read a job's log.").optional(offset()),
        job("job_cancel", Risk::Act, cancel),
    ]
}
