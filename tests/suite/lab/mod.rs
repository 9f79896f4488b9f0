pub mod bench;
mod farm;
mod root;

use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

/// Two accounts that every Debian has.
const CLIENT: &str = "daemon";
const HELPER: &str = "nobody";

/// The front as an ordinary user, and the lab worker as root behind its socket.
struct Lab {
    daemon: Daemon,
    worker: Running,
    site: Site,
}

impl Lab {
    fn start(site: Site, settings: &str, switches: &str) -> Self {
        let service = format!(
            "[service]\nsocket = {:?}\nclient_user = '{CLIENT}'\nhelper_user = '{HELPER}'\n\
             {switches}",
            site.path("lab.sock")
        );
        site.write(
            "lab.toml",
            format!("state_folder = 'lab'\nimage_folders = ['images']\n{settings}\n{service}"),
        );
        std::fs::create_dir_all(site.path("images")).unwrap();
        let worker = Self::start_worker(&site);
        std::fs::create_dir(site.path("state")).unwrap();
        Output::of(Command::new("chown").arg(CLIENT).arg(site.path("state"))).ok();
        let source = "[sources.lab]\nkind = 'lab'\nprefix = ''\nsocket = 'lab.sock'\n\
            writes = 'confirm'\ndangerous = true\ntimeout_seconds = 55";
        site.configure(&format!(
            "user = '{CLIENT}'\n{source}\n{}",
            caller_with_token("rival", "rival", "admin")
        ));
        Self { daemon: site.daemon(), worker, site }
    }

    fn start_worker(site: &Site) -> Running {
        let worker = Running::start(
            Command::new(executable("bulkhead-lab")).arg("--config").arg(site.path("lab.toml")),
        );
        worker.wait_for_log("serving");
        worker
    }

    fn image(&self, name: &str, bytes: usize) -> (Vec<u8>, String) {
        let mut image = vec![0; bytes];
        fastrand::Rng::with_seed(bytes as u64).fill(&mut image);
        (image.clone(), self.site.write(&format!("images/{name}"), image).display().to_string())
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Arguments about one board.
fn on(board: &str, mut more: Value) -> Value {
    more["resource_id"] = json!(board);
    more
}

fn deploy(agent: &mut Session, tool: &str, arguments: &Value) -> Value {
    json!({"job_id": agent.call(tool, with("confirm_write", arguments))["job_id"]})
}

fn outcome_of(agent: &mut Session, job: &Value) -> Value {
    let params = json!({
        "name": "job_status",
        "arguments": {"job_id": job["job_id"], "wait_seconds": 45},
        "_meta": {"progressToken": 1},
    });
    let mut records =
        (0..4).map(|_| unwrap_result(&agent.ask("tools/call", params.clone())).unwrap());
    records.find(|record| record["state"] != "running").expect("the job ends")
}
