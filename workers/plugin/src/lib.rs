//! The worker for someone else's stdio MCP server. The server runs in a sandbox of its own, and
//! this process, which may do nothing but talk to it, is its client.

#![forbid(unsafe_code)]

mod catalogue;
mod client;
mod launch;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{
    Call, Channel, Commit, Confinement, DryRun, Error, Object, Preview, Rejection, Secrets, Setup,
    Tool, object,
};
use bulkhead_sandbox::Rights;
use bulkhead_worker::{Stop, Worker, fitted};
use parking_lot::Mutex;
use serde_json::Value;

use crate::catalogue::{Catalogue, Trust};
use crate::client::Client;
use crate::launch::{Launched, Settings};

/// A server that ignores the first greeting takes ten seconds of this.
const START_TIME: Duration = Duration::from_secs(15);
const PAUSE_AFTER_A_FAILED_START: Duration = Duration::from_secs(5);
/// For the calls in flight to be answered.
const PAUSE_AFTER_ITS_END: Duration = Duration::from_millis(50);
/// For what a preview holds beside its report.
const PREVIEW_BYTES: usize = 200;

pub fn main() -> ExitCode {
    match &Vec::from_iter(std::env::args_os())[..] {
        [_, flag] if flag == launch::GUARD => launch::guard(),
        [_, flag] if flag == launch::CONFINE => launch::confine(),
        _ => bulkhead_worker::run::<Plugin>(),
    }
}

struct Plugin {
    launched: Launched,
    trust: Trust,
    secrets: Arc<Secrets>,
    client: Result<Client, Error>,
    catalogue: Mutex<Catalogue>,
    max_result_bytes: usize,
}

impl Plugin {
    fn client(&self) -> Result<&Client, Error> {
        self.client.as_ref().map_err(Error::clone)
    }

    async fn refresh(&self) -> Result<(), String> {
        let client = self.client().map_err(|error| error.message)?;
        let listed =
            tokio::time::timeout(START_TIME, Catalogue::list(&client.service, &self.trust)).await;
        *self.catalogue.lock() =
            listed.map_err(|_| "it did not list its tools")?.map_err(|cause| cause.to_string())?;
        Ok(())
    }

    fn not_started(&self, why: &str) -> Error {
        let hint = format!(
            "Its own words are in the log. For `Permission denied` or EACCES, add the path that \
             it names to read_paths or \
             write_paths, or the port to connect_ports. It may now: {}.",
            self.launched.confinement.rights.join("; ")
        );
        Error::unavailable(format!("the plugin did not start: {}", self.secrets.scrub(why)), hint)
    }

    async fn relay(&self, call: Call, is_write: bool, stop: &Stop) -> Result<String, Error> {
        let request = self.catalogue.lock().request(call)?;
        self.client()?.ask(request, is_write, stop).await
    }
}

impl Worker for Plugin {
    const TOOLS_MAY_CHANGE: bool = true;

    fn new(setup: &Setup, _: Arc<Channel>) -> Result<Self, Rejection> {
        let settings: Settings = Rejection::parse(&setup.settings)?;
        Ok(Self {
            trust: Trust::new(
                &settings.read_tools,
                &settings.dangerous_tools,
                settings.tools_digest.as_deref(),
            ),
            secrets: Arc::new(settings.secrets().collect()),
            launched: Launched::start(settings, setup)?,
            client: Err(Error::internal("the plugin has not been greeted")),
            catalogue: Mutex::default(),
            max_result_bytes: setup.bounds.max_result_bytes,
        })
    }

    fn rights(&self) -> Rights {
        Rights::default()
    }

    fn confinement(&self, _own: Confinement) -> Confinement {
        self.launched.confinement.clone()
    }

    async fn prepare(&mut self) {
        let greeting = async {
            let stream = self.launched.stream.take().ok_or("it has been greeted already")??;
            let greeting = Client::greet(stream, self.max_result_bytes, self.secrets.clone());
            tokio::time::timeout(START_TIME, greeting).await.map_err(|_| "it did not answer")?
        };
        let greeted: Result<Client, String> = greeting.await;
        self.client = greeted.map_err(|why| self.not_started(&why));
        if let (Ok(_), Err(why)) = (&self.client, self.refresh().await) {
            self.client = Err(self.not_started(&why));
        }
    }

    /// This worker ends with its plugin, and the supervisor starts both again.
    fn start(self: &Arc<Self>) {
        let plugin = self.clone();
        tokio::spawn(async move {
            while let Ok(client) = plugin.client()
                && client.lists_have_changed().await
            {
                if let Err(why) = plugin.refresh().await {
                    eprintln!("keeping the plugin's tools as they were: {why}");
                }
            }
            tokio::time::sleep(if plugin.client.is_ok() {
                PAUSE_AFTER_ITS_END
            } else {
                PAUSE_AFTER_A_FAILED_START
            })
            .await;
            std::process::exit(1)
        });
    }

    fn tools(&self) -> Vec<Tool> {
        self.catalogue.lock().tools(&self.secrets)
    }

    fn why_no_tools(&self) -> Option<Error> {
        self.client().err()
    }

    fn notes(&self) -> Object {
        object! { "tools_digest": self.catalogue.lock().digest }
    }

    fn problems(&self) -> Vec<String> {
        self.catalogue.lock().problems.clone()
    }

    async fn probe(&self, _: Stop) -> Result<(), Error> {
        self.client()?;
        self.trust.check(&self.catalogue.lock().digest)
    }

    async fn call(self: &Arc<Self>, call: Call, stop: Stop) -> Result<String, Error> {
        self.relay(call, false, &stop).await
    }

    async fn preview(&self, DryRun { call, .. }: DryRun, _: Stop) -> Result<Preview, Error> {
        let (tool, _) = self.catalogue.lock().find(&call.tool)?.clone();
        let report = object! {
            "executed": false,
            "call": { "tool": call.tool, "arguments": tool.masking.for_approver(&call.arguments) },
        };
        let report = fitted(Value::Object(report), self.max_result_bytes - PREVIEW_BYTES);
        let report = serde_json::from_str(&report).map_err(Error::internal)?;
        Ok(Preview::validated(tool.risk, report))
    }

    async fn commit(self: &Arc<Self>, commit: Commit, stop: Stop) -> Result<String, Error> {
        self.relay(commit.call, true, &stop).await
    }
}
