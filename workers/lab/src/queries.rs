//! The tools that only ask about boards.

use std::net::Ipv4Addr;

use bulkhead_ipc::json::text;
use bulkhead_ipc::{Code, Error, Object, object, spend};
use regex_lite::Regex;
use serde_json::{Value, json};

use crate::farm::{self, Place};
use crate::settings::unset;
use crate::tools::Query;
use crate::{Lab, Request, names};

pub async fn answer(request: Request<'_>, query: Query) -> Result<Object, Error> {
    let lab = request.lab;
    match query {
        Query::Status => status(request).await,
        Query::AdvancedFeatures => features(lab, request.board()?).await,
        Query::GetConsoleNames => console_names(request).await,
        Query::AllLocks => {
            let mut listed = Vec::new();
            for instance in farm::instances(lab).await? {
                listed.push(format!(
                    "- Instance {}:\n{}",
                    instance.name,
                    farm::http(lab, &format!("{}/all_locks", instance.fc_server), None).await?
                ));
            }
            Ok(object! { "locks_info": listed.join("\n"), "leases": lab.locks.all() })
        }
        Query::ClusterInfo => {
            let instances = match request.text("resource_id") {
                Some(_) => Vec::from_iter(farm::board(lab, request.board()?, "").await?.1),
                None => farm::instances(lab).await?,
            };
            let lines = instances.iter().map(|it| {
                format!(
                    "{}: FC_SERVER={} LG_COORDINATOR={}",
                    it.name, it.fc_server, it.lg_coordinator
                )
            });
            Ok(object! { "cluster_info": Vec::from_iter(lines).join("\n") })
        }
        Query::GetBoardServerIp => {
            let address = server_ip(lab, request.board()?)
                .ok_or_else(|| unset("server_ip for this board"))?;
            Ok(object! { "board_server_ip": address, "retrieved_at": jiff::Timestamp::now() })
        }
        Query::ListAvailableBoards => predeployed_boards(lab).await,
    }
}

async fn status(request: Request<'_>) -> Result<Object, Error> {
    let mut query = format!("verbose={}", request.call.number("verbose").unwrap_or(0).min(3));
    for (argument, key) in [
        ("farm_type", "farmtype"),
        ("device_type", "devicetype"),
        ("peripheral_info", "peripheralinfo"),
    ] {
        if let Some(value) = request.text(argument) {
            query += &format!("&{key}={}", names::word(argument, value)?);
        }
    }
    let found = match request.text("resource_id") {
        Some(_) => vec![farm::board(request.lab, request.board()?, &query).await?],
        None => farm::boards(request.lab, "", &query).await?,
    };
    let mut room = request.lab.bounds.max_result_bytes - 500;
    let fits = |board: &&Value| spend(&mut room, board.to_string().len() + 1);
    let shown = Vec::from_iter(found.iter().map(|(board, _)| board).take_while(fits));
    let mut result =
        object! { "truncated": shown.len() < found.len(), "total_resources": found.len() };
    result.extend(
        (shown.len() < found.len())
            .then(|| ("hint".to_owned(), json!("Narrow it with farm_type or device_type."))),
    );
    let line = |board: &&Value| {
        Vec::from_iter(["resource", "farm", "status"].map(|key| text(&board[key]))).join("  ")
    };
    result.extend(match request.call.flag("format_json") {
        Some(false) => object! { "message": Vec::from_iter(shown.iter().map(line)).join("\n") },
        _ => object! { "resources": shown },
    });
    Ok(result)
}

pub async fn features(lab: &Lab, name: &str) -> Result<Object, Error> {
    let (board, _) = farm::board(lab, name, "verbose=2").await?;
    let modes = match &board["label"]["advanced"] {
        Value::Array(modes) => modes.clone(),
        Value::Null => Vec::new(),
        one => vec![one.clone()],
    };
    let has = |mode| modes.contains(&json!(mode));
    Ok(object! {
        "supported_modes": modes,
        "has_predeploy": has("predeploy"),
        "has_uuu": has("uuu"),
        "label": board["label"],
        "full_resource_info": board,
    })
}

async fn console_names(request: Request<'_>) -> Result<Object, Error> {
    let board = request.board()?;
    let tty = request.lab.settings.board(board).tty.as_ref();
    let mut details =
        Vec::from_iter(tty.map(|tty| json!({ "name": "tty", "type": "tty", "full_path": tty })));
    if let Some(place) = Place::find(request.lab, board, request.caller()).await? {
        let ports = place.show().await?.serial_ports();
        details.extend(ports.iter().map(|port| {
            json!({
                "name": port.name,
                "type": "NetworkSerialPort",
                "full_path": port.path,
            })
        }));
    }
    let names = Vec::from_iter(details.iter().map(|console| &console["name"]));
    Ok(object! {
        "console_names": names,
        "console_count": names.len(),
        "available_consoles": names,
        "console_details": details,
    })
}

/// From the board's table, or from the file that fc-mcp reads.
pub fn server_ip(lab: &Lab, board: &str) -> Option<Ipv4Addr> {
    lab.settings.board(board).server_ip.or_else(|| {
        let file = std::fs::read_to_string(
            lab.settings.boards_config.as_ref()?.join(format!("{board}_remote.yaml")),
        )
        .ok()?;
        Regex::new(r#"(?m)^\s+nfs_server\s*:\s*["']?([\d.]+)"#).ok()?.captures(&file)?[1]
            .parse()
            .ok()
    })
}

async fn predeployed_boards(lab: &Lab) -> Result<Object, Error> {
    let url = lab
        .settings
        .board_list_url
        .as_ref()
        .ok_or_else(|| Error { code: Code::NotFound, ..unset("board_list_url") })?;
    let page = farm::http(lab, url, None).await?;
    let link = Regex::new(r#"href="(([\w.-]+)_uboot_env_daily\.txt)""#).map_err(Error::internal)?;
    let links = link.captures_iter(&page).filter(|link| !link[2].contains("template"));
    let boards = Vec::from_iter(
        links.map(|link| json!({ "board_name": &link[2], "config_file": &link[1] })),
    );
    let names = Vec::from_iter(boards.iter().map(|board| &board["board_name"]));
    Ok(object! {
        "server_url": url,
        "total_boards": boards.len(),
        "board_names_only": names,
        "available_boards": boards,
        "retrieved_at": jiff::Timestamp::now(),
    })
}
