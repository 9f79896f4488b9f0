//! The board farm: fc-server over HTTP, and labgrid through its client. Their exit codes prove
//! little, so a lock is believed only when `show` has it.

use std::collections::BTreeMap;

use base64::prelude::*;
use bulkhead_ipc::{Code, Error, suggest};
use regex_lite::Regex;
use serde_json::{Value, json};

use crate::runner::{Output, Program};
use crate::{Lab, names};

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
    Error::new(
        Code::Unavailable,
        format!("{what} cannot be reached: {}", output.last_words()),
        hint,
    )
}

fn parsed(text: &str) -> Result<Value, Error> {
    serde_json::from_str(text).map_err(|cause| {
        Error::new(
            Code::UpstreamError,
            format!("the farm's answer is not JSON: {cause}"),
            "Have the administrator check fc_server.",
        )
    })
}

/// A cluster is read from etcd here. fc-client's own way goes through a socket that anyone can claim.
pub async fn instances(lab: &Lab) -> Result<Vec<Instance>, Error> {
    let settings = &lab.settings;
    let Some(etcd) = &settings.etcd else {
        let single = settings.fc_server.clone().zip(settings.lg_coordinator.clone());
        return Ok(Vec::from_iter(single.map(|(fc_server, lg_coordinator)| Instance {
            name: "default".to_owned(),
            fc_server,
            lg_coordinator,
        })));
    };
    let keys = async |prefix: &str| -> Result<Vec<(String, String)>, Error> {
        let range = json!({ "key": BASE64_STANDARD.encode(format!("{prefix}/")), "range_end": BASE64_STANDARD.encode(format!("{prefix}0")) });
        let found = parsed(
            &http(
                lab,
                &format!("{}/v3/kv/range", etcd.trim_end_matches('/')),
                Some(&range.to_string()),
            )
            .await?,
        )?;
        // A lock's value is a binary id.
        let text = |field: &Value| {
            let bytes = BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        Ok(found["kvs"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|pair| text(&pair["key"]).zip(text(&pair["value"])))
            .collect())
    };
    let (addresses, alive) =
        (BTreeMap::from_iter(keys("/instances").await?), keys("/locks/instances").await?);
    let instance = |(key, _): &(String, String)| {
        let name = key.strip_prefix("/locks/instances/")?;
        let address = |part| addresses.get(&format!("/instances/{name}/{part}")).cloned();
        Some(Instance {
            name: name.to_owned(),
            fc_server: address("fc")?,
            lg_coordinator: address("lg")?,
        })
    };
    let instances = Vec::from_iter(alive.iter().filter_map(instance));
    if instances.is_empty() {
        return Err(Error::new(
            Code::Unavailable,
            "no instance of the cluster is running",
            "Have the administrator check the farm.",
        ));
    }
    Ok(instances)
}

/// Each board as fc-server describes it, with its instance; a bench board has none. `name` may be empty.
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
            let listed = parsed(
                &http(
                    lab,
                    &format!(
                        "{}/resources{path}?{query}",
                        instance.fc_server.trim_end_matches('/')
                    ),
                    None,
                )
                .await?,
            )?;
            boards.extend(
                listed
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|board| (board.clone(), Some(instance.clone()))),
            );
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
    Err(Error::new(Code::NotFound, format!("there is no board {name}"), hint))
}

/// One board of the farm, as one caller.
pub struct Place<'a> {
    lab: &'a Lab,
    pub board: &'a str,
    user: String,
    instance: Instance,
}

impl<'a> Place<'a> {
    /// `None` for a bench board.
    pub async fn find(lab: &'a Lab, board: &'a str, caller: &str) -> Result<Option<Self>, Error> {
        let user = names::caller(caller)?;
        Ok(self::board(lab, board, "").await?.1.map(|instance| Self { lab, board, user, instance }))
    }

    pub fn owner_name(&self) -> String {
        format!("{}/{}", self.lab.settings.farm_identity.as_deref().unwrap_or_default(), self.user)
    }

    /// Gives a program this farm and this caller's identity.
    pub fn enlist(&self, mut program: Program) -> Program {
        let host = self.lab.settings.farm_identity.as_deref().unwrap_or_default();
        let Instance { fc_server, lg_coordinator, .. } = &self.instance;
        let environment = [
            ("FC_SERVER", &**fc_server),
            ("LG_COORDINATOR", lg_coordinator),
            ("LG_HOSTNAME", host),
            ("LG_USERNAME", &self.user),
            ("LG_PLACE", self.board),
            ("USER", &self.user),
            ("FC_DISABLE_INFO", "1"),
        ];
        program
            .environment
            .extend(environment.map(|(name, value)| (name.to_owned(), value.to_owned())));
        program
    }

    pub fn command(&self, client: &str, arguments: &[&str]) -> Program {
        self.enlist(Program::new([&[client, "-p", self.board], arguments].concat()))
    }

    pub async fn run(&self, program: &Program) -> Result<Output, Error> {
        match self.lab.helper.run(program).await? {
            output
                if output.status != 0
                    && output.stderr.contains("Could not connect to coordinator") =>
            {
                Err(down(&self.instance.lg_coordinator, &output))
            }
            output => Ok(output),
        }
    }

    pub async fn labgrid(&self, arguments: &[&str]) -> Result<String, Error> {
        self.run(&self.command("labgrid-client", arguments))
            .await?
            .success(&format!("labgrid's {}", arguments[0]))
    }

    pub async fn show(&self) -> Result<Shown, Error> {
        self.labgrid(&["show"]).await.map(Shown)
    }

    /// What `show` says, if it says that this caller has the board.
    pub async fn confirm(&self) -> Result<Shown, Error> {
        let shown = self.show().await?;
        if shown.owner() == Some(&self.owner_name()) {
            return Ok(shown);
        }
        let message = format!(
            "the farm says that {} is held by {}",
            self.board,
            shown.owner().unwrap_or("nobody")
        );
        Err(Error::new(Code::Denied, message, "Unlock it here, and lock it again."))
    }

    /// A reservation that is left behind blocks the board for over a minute.
    pub async fn cancel_reservations(&self) -> Result<(), Error> {
        let (owner, filter) =
            (format!("owner: {}", self.owner_name()), format!("main: name={}", self.board));
        for reservation in self.labgrid(&["reservations"]).await?.split("Reservation '").skip(1) {
            let has = |wanted: &str| reservation.lines().any(|line| line.trim() == wanted);
            if let Some((token, _)) =
                reservation.split_once('\'').filter(|_| has(&owner) && has(&filter))
            {
                self.labgrid(&["cancel-reservation", names::word("the token", token)?]).await?;
            }
        }
        Ok(())
    }
}

/// The output of `labgrid-client show`.
pub struct Shown(pub String);

pub struct SerialPort {
    pub name: String,
    pub path: String,
    pub address: Option<(String, u16)>,
}

impl Shown {
    /// The last such line of the head, because a comment comes before it and anyone can set that.
    pub fn owner(&self) -> Option<&str> {
        self.0
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix("  acquired: "))
            .map(str::trim)
            .filter(|owner| *owner != "None")
    }

    pub fn serial_ports(&self) -> Vec<SerialPort> {
        let field = |text: &str, pattern: &str| {
            Some(Regex::new(pattern).ok()?.captures(text)?[1].to_owned())
        };
        let port = |block: &str| {
            let address = field(block, r"'host': '([\w.:-]+)'")
                .zip(field(block, r"'port': (\d+)").and_then(|port| port.parse().ok()));
            Some(SerialPort {
                name: field(block, r"^'([^']+)'")?,
                path: field(block, r"^[^\n]*\((\S*/NetworkSerialPort/\S*)\)")?,
                address,
            })
        };
        let after_owner = self.0.rsplit("\n  acquired: ").next().unwrap_or_default();
        after_owner.split("\nAcquired resource ").skip(1).filter_map(port).collect()
    }
}
