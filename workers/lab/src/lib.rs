//! The worker for lab boards: locks, consoles and deploys.
//!
//! On a lab machine it is a root service (`service`); for one engineer the supervisor starts it.
//! Either way it has no network and starts no program: two `runner`s do that for it. It believes
//! the front about who asks, and checks all else itself.

#![forbid(unsafe_code)]

mod commands;
mod console;
mod console_tools;
mod deploy;
mod farm;
mod jobs;
mod locks;
mod names;
mod queries;
mod runner;
mod service;
mod settings;
mod store;
mod tools;

use std::process::ExitCode;
use std::sync::Arc;

use bulkhead_ipc::{
    Bounds, Call, Channel, Commit, Error, Object, Preview, Rejection, Setup, Tool, object,
};
use bulkhead_sandbox::Rights;
use bulkhead_worker::{Stop, Worker};
use nix::unistd::User;
use serde_json::Value;

use crate::runner::Runner;
use crate::settings::Settings;

pub fn main() -> ExitCode {
    match &Vec::from_iter(std::env::args_os())[..] {
        [_, flag, role] if flag == runner::FLAG => runner::main(role),
        [_, flag, file] if flag == "--config" => service::main(file.as_ref()),
        _ => bulkhead_worker::run::<Lab>(),
    }
}

struct Lab {
    settings: Settings,
    bounds: Bounds,
    /// Runs the farm's clients, ssh, downloads and the site's programs, under a uid of its own.
    helper: Runner,
    /// Runs uuu and bcu.
    usb: Option<Runner>,
    locks: locks::Locks,
    consoles: console::Consoles,
    jobs: jobs::Jobs,
}

/// One call.
#[derive(Clone, Copy)]
struct Request<'a> {
    lab: &'a Lab,
    call: &'a Call,
}

impl Lab {
    fn open(
        mut settings: Settings,
        setup: &Setup,
        helper_user: Option<&User>,
    ) -> Result<Self, Rejection> {
        settings.complete(&setup.folder, helper_user)?;
        let cannot =
            |what: &'static str| move |cause| Rejection::new("", format!("cannot {what}: {cause}"));
        let start = |role, user| {
            Runner::start(role, &settings, user, setup.allow_no_landlock)
                .map_err(cannot("start a runner"))
        };
        Ok(Self {
            bounds: setup.bounds,
            helper: start(runner::Role::Helper, helper_user)?,
            usb: settings.uses_usb().then(|| start(runner::Role::Usb, None)).transpose()?,
            locks: locks::Locks::load(&settings.state_folder).map_err(cannot("read the leases"))?,
            consoles: console::Consoles::default(),
            jobs: jobs::Jobs::load(&settings.state_folder)
                .map_err(cannot("read the job records"))?,
            settings,
        })
    }
}

impl Worker for Lab {
    fn new(setup: &Setup, _: Arc<Channel>) -> Result<Self, Rejection> {
        Self::open(Rejection::parse(&setup.settings)?, setup, None)
    }

    fn rights(&self) -> Rights {
        let (settings, boards) = (&self.settings, self.settings.boards.values());
        Rights {
            read: settings.boards_config.iter().cloned().collect(),
            write: [&settings.state_folder]
                .into_iter()
                .chain(&settings.tftp_root)
                .cloned()
                .collect(),
            devices: boards.filter_map(|board| board.tty.clone()).collect(),
            ..Rights::default()
        }
    }

    fn tools(&self) -> Vec<Tool> {
        tools::all()
    }

    fn start(self: &Arc<Self>) {
        tokio::spawn(locks::release_expired(self.clone()));
    }

    async fn probe(&self, stop: Stop) -> Result<(), Error> {
        stop.limit(farm::boards(self, "", "")).await?.map(drop)
    }

    async fn call(self: &Arc<Self>, call: Call, stop: Stop) -> Result<String, Error> {
        let request = Request::of(self, &call)?;
        let result = async {
            match call.tool.as_str() {
                "console_read" => console_tools::read(request),
                "console_expect" => console_tools::expect(request, &stop).await,
                "job_status" => jobs::status(request, &stop).await,
                "job_log" => jobs::log(request),
                "get_fc_command" => commands::show(request),
                "recommend_deploy_method" => deploy::recommend(request).await,
                _ => queries::answer(request).await,
            }
        };
        Ok(request.finish(stop.limit(result).await??))
    }

    async fn preview(&self, call: Call, stop: Stop) -> Result<Preview, Error> {
        stop.limit(deploy::preview(Request::of(self, &call)?)).await?
    }

    async fn commit(self: &Arc<Self>, commit: Commit, stop: Stop) -> Result<String, Error> {
        let request = Request::of(self, &commit.call)?;
        let result = async {
            match commit.call.tool.as_str() {
                "unlock" => locks::unlock(request).await,
                "set_comment" => commands::set_comment(request).await,
                "fc_command" => commands::run(request, commit.max_risk).await,
                "boot_mode_switch" => deploy::switch_boot_mode(request).await,
                "console_open" => console_tools::open(request).await,
                "console_send" => console_tools::send(request).await,
                "console_close" => console_tools::close(request),
                "job_cancel" => jobs::cancel(request).await,
                _ => deploy::begin(self, request, commit.fingerprint.as_deref()).await,
            }
        };
        let result = match commit.call.tool.as_str() {
            "lock" => locks::lock(self, request, &stop).await,
            _ => stop
                .limit(result)
                .await
                .unwrap_or_else(|late| Err(Error::outcome_unknown(&late.message))),
        };
        // Its own record, which a subverted front cannot leave out.
        let outcome =
            result.as_ref().map_or_else(|error| error.code.to_string(), |_| "ok".to_owned());
        eprintln!(
            "{} by {:?} on {:?}: {outcome}",
            commit.call.tool,
            request.caller(),
            request.text("resource_id").unwrap_or("-")
        );
        Ok(request.finish(result?))
    }
}

impl<'a> Request<'a> {
    fn of(lab: &'a Lab, call: &'a Call) -> Result<Self, Error> {
        let request = Self { lab, call };
        names::caller(&call.caller)?;
        for (key, configured) in [
            ("fc_server", &lab.settings.fc_server),
            ("lg_coordinator", &lab.settings.lg_coordinator),
        ] {
            if request.text(key).is_some_and(|given| Some(given) != configured.as_deref()) {
                let message = format!("{key} comes from the configuration alone");
                return Err(Error::new(bulkhead_ipc::Code::Denied, message, "Leave it out."));
            }
        }
        Ok(request)
    }

    fn caller(&self) -> &'a str {
        &self.call.caller
    }

    /// An empty string counts as not given, as it does in fc-mcp.
    fn text(&self, key: &str) -> Option<&'a str> {
        self.call.arguments.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.call.arguments.get(key)?.as_u64()
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.call.arguments.get(key)?.as_bool()
    }

    fn list(&self, key: &str) -> Vec<&'a str> {
        self.call
            .arguments
            .get(key)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect()
    }

    fn board(&self) -> Result<&'a str, Error> {
        names::word("resource_id", self.text("resource_id").unwrap_or_default())
    }

    /// The board, if the caller holds it. Its lease is renewed.
    fn held_board(&self) -> Result<&'a str, Error> {
        let board = self.board()?;
        self.lab.locks.renew(board, self.caller(), self.lab.settings.lease()).map(|()| board)
    }

    /// The same, and no job is using it.
    fn free_board(&self) -> Result<&'a str, Error> {
        let board = self.held_board()?;
        self.lab.jobs.refuse_if_running(board).map(|()| board)
    }

    /// How much text from a board or a program fits in a result, even if all of it needs escaping.
    fn room(&self) -> usize {
        self.lab.bounds.max_result_bytes / 8
    }

    fn finish(&self, fields: Object) -> String {
        let mode = if self.lab.settings.etcd.is_some() { "cluster" } else { "single" };
        let mut result = object! { "success": true, "operation": self.call.tool, "resource_id": self.text("resource_id"), "mode": mode };
        result.extend(fields);
        Value::Object(result).to_string()
    }
}
