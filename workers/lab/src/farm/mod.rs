//! The board farm's instances and boards, from fc-server and etcd over HTTP.

mod place;
mod shown;

use std::collections::BTreeMap;

use base64::prelude::*;
use bulkhead_ipc::json::{items, text};
use bulkhead_ipc::{Error, suggest};
use serde_json::{Value, json};

pub use self::place::Place;
pub use self::shown::Shown;
use crate::Lab;
use crate::runner::{Output, Program};

#[derive(Clone, Default)]
pub struct Instance {
    pub name: String,
    pub fc_server: String,
    pub lg_coordinator: String,
}

/// GETs a URL from the configuration, or POSTs to it.
pub async fn http(lab: &Lab, url: &str, body: Option<&str>) -> Result<String, Error> {
    let post = body.into_iter().flat_map(|body| ["--data-raw", body]);
    let curl = ["curl", "-qsSfg", "--proto", "=http,https", "--max-time", "20", "--url", url];
    let output = lab.helper.run(&Program::new(curl.into_iter().chain(post))).await?;
    match output.status {
        0 => Ok(output.stdout),
        _ => Err(down(url.split('/').nth(2).unwrap_or(url), &output)),
    }
}

fn down(what: &str, output: &Output) -> Error {
    let hint = "Try again. If it lasts, have the administrator check the farm.";
    Error::unavailable(format!("{what} cannot be reached: {}", output.last_words()), hint)
}

fn parsed(text: &str) -> Result<Value, Error> {
    serde_json::from_str(text).map_err(|cause| {
        Error::upstream(
            format!("the farm's answer is not JSON: {cause}"),
            "Have the administrator check fc_server.",
        )
    })
}

pub async fn instances(lab: &Lab) -> Result<Vec<Instance>, Error> {
    match (&lab.settings.etcd, &lab.settings.fc_server, &lab.settings.lg_coordinator) {
        (Some(etcd), ..) => cluster(lab, etcd).await,
        (None, Some(fc_server), Some(lg_coordinator)) => Ok(vec![Instance {
            name: "default".to_owned(),
            fc_server: fc_server.clone(),
            lg_coordinator: lg_coordinator.clone(),
        }]),
        _ => Ok(Vec::new()),
    }
}

/// Read from etcd here. fc-client's own way goes through a socket that anyone can claim.
async fn cluster(lab: &Lab, etcd: &str) -> Result<Vec<Instance>, Error> {
    let addresses = keys_under(lab, etcd, "/instances").await?;
    let alive = keys_under(lab, etcd, "/locks/instances").await?;
    let instance = |key: &String| {
        let name = key.strip_prefix("/locks/instances/")?;
        let address = |part| addresses.get(&format!("/instances/{name}/{part}")).cloned();
        let (fc_server, lg_coordinator) = address("fc").zip(address("lg"))?;
        Some(Instance { name: name.to_owned(), fc_server, lg_coordinator })
    };
    let instances = Vec::from_iter(alive.keys().filter_map(instance));
    if instances.is_empty() {
        let hint = "Have the administrator check the farm.";
        return Err(Error::unavailable("no instance of the cluster is running", hint));
    }
    Ok(instances)
}

async fn keys_under(
    lab: &Lab,
    etcd: &str,
    prefix: &str,
) -> Result<BTreeMap<String, String>, Error> {
    let [key, range_end] = ["/", "0"].map(|end| BASE64_STANDARD.encode(format!("{prefix}{end}")));
    let url = format!("{}/v3/kv/range", etcd.trim_end_matches('/'));
    let range = json!({ "key": key, "range_end": range_end }).to_string();
    let found = parsed(&http(lab, &url, Some(&range)).await?)?;
    // A lock's value is a binary id.
    let decoded = |field| {
        Some(String::from_utf8_lossy(&BASE64_STANDARD.decode(text(field)).ok()?).into_owned())
    };
    let pairs = items(&found["kvs"]).map(|pair| decoded(&pair["key"]).zip(decoded(&pair["value"])));
    Ok(pairs.flatten().collect())
}

/// Each board as fc-server describes it, with its instance; a bench board has none. `name` may be
/// empty.
pub async fn boards(
    lab: &Lab,
    name: &str,
    query: &str,
) -> Result<Vec<(Value, Option<Instance>)>, Error> {
    let mut boards = Vec::new();
    for (bench, board) in lab
        .settings
        .boards
        .iter()
        .filter(|(bench, board)| board.bench && (name.is_empty() || name == *bench))
    {
        let status = if lab.locks.holder(bench).is_some() { "occupied(bulkhead)" } else { "idle" };
        let label =
            json!({ "advanced": Vec::from_iter((!board.usb_paths.is_empty()).then_some("uuu")) });
        boards.push((
            json!({ "resource": bench, "farm": "bench", "status": status, "label": label }),
            None,
        ));
    }
    if name.is_empty() || boards.is_empty() {
        let path = if name.is_empty() { String::new() } else { format!("/{name}") };
        for instance in instances(lab).await? {
            let url =
                format!("{}/resources{path}?{query}", instance.fc_server.trim_end_matches('/'));
            let listed = parsed(&http(lab, &url, None).await?)?;
            boards.extend(items(&listed).map(|board| (board.clone(), Some(instance.clone()))));
        }
    }
    Ok(boards)
}

/// labgrid would take any board whose name holds this one, so the match here is exact.
pub async fn board(lab: &Lab, name: &str, query: &str) -> Result<(Value, Option<Instance>), Error> {
    if let Some(found) =
        boards(lab, name, query).await?.into_iter().find(|(board, _)| board["resource"] == name)
    {
        return Ok(found);
    }
    let all = boards(lab, "", "").await?;
    let hint = suggest::hint(
        name,
        all.iter().filter_map(|(board, _)| board["resource"].as_str()),
        "Call status for the names.",
    );
    Err(Error::not_found(format!("there is no board {name}"), hint))
}
