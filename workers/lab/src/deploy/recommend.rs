//! `recommend_deploy_method`: fc-mcp's decision matrix, less the options that would be refused.

use bulkhead_ipc::{Call, Error, Object, object};
use serde_json::{Value, json};

use super::ROLES;
use super::plan::Plan;
use crate::{Request, queries};

#[derive(Clone, Copy)]
enum Way {
    Predeploy,
    UuuNexus,
    UuuNfs,
    UuuStorage,
    Live,
}

pub async fn recommend(request: Request<'_>) -> Result<Object, Error> {
    use Way::*;
    let (board, given) = (request.board()?, &request.call.arguments);
    let is_fine = ROLES.iter().any(|role| request.text(&format!("{role}_uri")).is_some());
    let build = ["release_build_plan", "build_number"].map(|key| request.text(key).is_some());
    if is_fine && build.contains(&true) {
        return Err(Error::invalid(
            "Ambiguous parameters: both a build and URIs are given",
            "Give one of the two.",
        ));
    }
    let features = queries::features(request.lab, board).await?;
    let has = |key| request.call.flag(key).unwrap_or(features[key] == true);
    let wants_storage = request.text("boot_target").is_some_and(|target| target != "nfs");
    let preferred: &[Way] = match (is_fine, has("has_predeploy"), has("has_uuu")) {
        (false, true, true) => &[Predeploy, UuuNexus, Live],
        (false, true, false) => &[Predeploy, Live],
        (false, false, true) => &[UuuNexus, Live],
        (true, true, true) => &[UuuNfs, Live],
        (true, false, true) if wants_storage => &[UuuStorage, UuuNfs, Live],
        (true, false, true) => &[UuuNfs, UuuStorage, Live],
        (_, _, false) => &[Live],
    };
    // uuu knows no "mmc"; the board's label says which it has.
    let named = request.text("boot_target").filter(|target| !["mmc", "nfs"].contains(target));
    let target = named.unwrap_or(
        if features["label"]["boot"] == "sd" || features["label"]["boot"].is_null() {
            "sd"
        } else {
            "emmc"
        },
    );

    let (mut options, mut notes) = (Vec::new(), Vec::new());
    for (at, way) in preferred.iter().chain(&[UuuStorage]).enumerate() {
        // Writing to storage is the last resort, for images that no other way takes.
        if at == preferred.len() && (!is_fine || !options.is_empty()) {
            break;
        }
        let (method, device, tool, keys): (_, _, _, &[&str]) = match way {
            Predeploy => (
                "predeploy",
                "sd",
                "get_uboot_config_nexus",
                &["release_build_plan", "build_number"],
            ),
            UuuNexus => {
                ("uuu", "usb", "flash_usb_boot_nexus", &["release_build_plan", "build_number"])
            }
            UuuNfs => ("uuu", "usb", "flash_usb_boot_uri", &ROLES),
            UuuStorage => ("uuu", target, "flash_non_usb_boot_uri", &["uboot", "rootfs"]),
            Live => (
                "livedeploy",
                "sd",
                "flash_livedeploy",
                &["release_build_plan", "build_number", "uboot", "dtb", "kernel", "rootfs"],
            ),
        };
        let mut arguments = object! { "resource_id": board };
        for (key, value) in
            given.iter().filter(|(key, _)| keys.iter().any(|start| key.starts_with(start)))
        {
            let key =
                if matches!(way, Predeploy) && key == "release_build_plan" { "build" } else { key };
            arguments.insert(key.to_owned(), value.clone());
        }
        arguments
            .extend(matches!(way, UuuStorage).then(|| ("boot_target".to_owned(), json!(target))));
        let call = Call { tool: tool.to_owned(), arguments, ..request.call.clone() };
        match Plan::of(Request { call: &call, ..request }, call.tool_among()?, board).await {
            Ok(plan) => options.push(json!({
                "method": if matches!(way, UuuStorage) { plan.method } else { method },
                "boot_device": format!("{device} boot"),
                "boot_target": if matches!(way, UuuStorage) { target } else { "nfs" },
                "next_tool": tool,
                "next_tool_args": call.arguments,
            })),
            Err(error) => notes.push(format!("{tool} is out: {}", error.message)),
        }
    }
    if options.is_empty() {
        let hint = "Give a build plan with its number, or URIs of the images; details.notes says \
            what each method lacks.";
        return Err(Error::invalid("no method can deploy these inputs to this board", hint)
            .with("notes", notes));
    }
    Ok(object! {
        "granularity": if is_fine { "fine" } else { "coarse" },
        "capabilities": { "has_predeploy": has("has_predeploy"), "has_uuu": has("has_uuu") },
        "recommended": options.remove(0),
        "alternatives": Value::Array(options),
        "notes": notes,
        "reason": "It is the first method, for this board's capabilities, that accepts \
            these inputs.",
        "generated_at": jiff::Timestamp::now(),
    })
}
