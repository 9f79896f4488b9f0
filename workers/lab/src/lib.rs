//! The worker for lab boards: locks, consoles and deploys.
//!
//! On a lab machine it is a root service (`service`); for one engineer the supervisor starts it.
//! Either way it has no network and starts no program: two `runner`s do that for it. It believes
//! the front about who asks, and checks all else itself.

#![forbid(unsafe_code)]

mod commands;
mod console;
mod deploy;
mod farm;
mod jobs;
mod locks;
mod names;
mod queries;
mod request;
mod runner;
mod service;
mod settings;
mod store;
mod tools;

use std::process::ExitCode;
use std::sync::Arc;

use bulkhead_ipc::{Bounds, Call, Channel, Commit, DryRun, Error, Preview, Rejection, Setup, Tool};
use bulkhead_sandbox::Rights;
use bulkhead_worker::{Stop, Worker};
use nix::unistd::User;

use crate::request::Request;
use crate::runner::Runner;
use crate::settings::Settings;
use crate::tools::{Change, Read};

/// For the fuzz targets.
pub mod parsers {
    pub use crate::console::search::earliest_match;
    pub use crate::console::telnet::Telnet;
    pub use crate::farm::Shown;
    pub use crate::runner::Output;
}

pub fn main() -> ExitCode {
    match &Vec::from_iter(std::env::args_os())[..] {
        [_, flag, role] if flag == runner::FLAG => runner::main(role),
        [_, flag, file] if flag == "--config" => service::main(file.as_ref()),
        [_, flag] if flag == "--help" => {
            println!("Usage: bulkhead-lab --config FILE\nSee bulkhead-lab(8).");
            ExitCode::SUCCESS
        }
        _ => bulkhead_worker::run::<Lab>(),
    }
}

pub struct Lab {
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

impl Lab {
    fn open(
        mut settings: Settings,
        setup: &Setup,
        helper_user: Option<&User>,
    ) -> Result<Self, Rejection> {
        settings.complete(setup, helper_user)?;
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
    /// Its records are synced to the disk that images are being copied to.
    const LONGEST_STALL_SECONDS: u8 = 30;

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
            match call.tool_among()? {
                Read::ConsoleOutput => console::tools::read(request),
                Read::ConsoleExpect => console::tools::expect(request, &stop).await,
                Read::JobStatus => jobs::status(request, &stop).await,
                Read::JobLog => jobs::log(request),
                Read::GetFcCommand => commands::show(request),
                Read::RecommendDeployMethod => deploy::recommend(request).await,
                Read::Query(query) => queries::answer(request, query).await,
            }
        };
        Ok(request.finish(stop.limit(result).await??))
    }

    async fn preview(&self, DryRun { call, .. }: DryRun, stop: Stop) -> Result<Preview, Error> {
        stop.limit(deploy::preview(Request::of(self, &call)?, call.tool_among()?)).await?
    }

    async fn commit(self: &Arc<Self>, commit: Commit, stop: Stop) -> Result<String, Error> {
        let request = Request::of(self, &commit.call)?;
        let change = commit.call.tool_among()?;
        // It waits for the board, and keeps to the deadline itself.
        let is_lock = matches!(change, Change::Lock);
        let result = async {
            match change {
                Change::Lock => locks::lock(self, request, &stop).await,
                Change::Unlock => locks::unlock(request).await,
                Change::SetComment => commands::set_comment(request).await,
                Change::FcCommand => commands::run(request, commit.max_risk).await,
                Change::BootModeSwitch => deploy::switch_boot_mode(request).await,
                Change::ConsoleOpen => console::tools::open(request).await,
                Change::ConsoleSend => console::tools::send(request).await,
                Change::ConsoleClose => console::tools::close(request),
                Change::JobCancel => jobs::cancel(request).await,
                Change::Deploy(deploy) => {
                    deploy::begin(self, request, deploy, commit.fingerprint.as_deref()).await
                }
            }
        };
        let result = if is_lock {
            result.await
        } else {
            stop.limit(result)
                .await
                .unwrap_or_else(|late| Err(Error::outcome_unknown(&late.message)))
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
