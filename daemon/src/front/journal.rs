//! What is noted of each call, apart from the audit log. None of it can hold a call up.

use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::thread::JoinHandle;

use bulkhead_ipc::{Error, clipped};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Sender};
use tracing::info;

use super::calls::Asking;
use crate::usage;

const QUEUED_LINES: usize = 16_384;
/// For successes, and again for failures. The metrics count the rest.
const LOGGED: Quota =
    Quota::per_second(NonZeroU32::new(20).unwrap()).allow_burst(NonZeroU32::new(200).unwrap());

pub struct Journal {
    allowances: [DefaultDirectRateLimiter; 2],
    usage: Mutex<Option<(Sender<usage::Line>, JoinHandle<()>)>>,
}

impl Journal {
    pub fn start(mut to_supervisor: File) -> Self {
        // Unlike std's, this queue takes memory only as it fills.
        let (sender, mut lines) = mpsc::channel::<usage::Line>(QUEUED_LINES);
        let thread = std::thread::spawn(move || {
            let mut batch = Vec::new();
            while lines.blocking_recv_many(&mut batch, QUEUED_LINES) > 0 {
                let text = batch.drain(..).map(|line| serde_json::json!(line).to_string() + "\n");
                let _ = to_supervisor.write_all(String::from_iter(text).as_bytes());
                // So that a busy front wakes this thread seldom.
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        Self {
            allowances: [RateLimiter::direct(LOGGED), RateLimiter::direct(LOGGED)],
            usage: Mutex::new(Some((sender, thread))),
        }
    }

    pub fn note(&self, asking: &Asking<'_>, failure: Option<&Error>) {
        let (caller, tool) = (asking.caller.name, asking.entry.name());
        let outcome = || failure.map_or("ok".to_owned(), |error| error.code.to_string());
        let duration_ms = asking.started.elapsed().as_micros() as f64 / 1000.0;
        if self.allowances[usize::from(failure.is_some())].check().is_ok() {
            let cause = failure
                .map(|error| format!(": {}", clipped(&error.message, 200)))
                .unwrap_or_default();
            info!(
                request_id = asking.request_id,
                caller,
                source = asking.entry.source_name(),
                tool,
                outcome = outcome(),
                duration_ms,
                "{tool}: {}{cause}",
                outcome()
            );
        }
        if let Some((lines, _)) =
            self.usage.lock().as_ref().filter(|_| asking.current.settings.logs_usage)
        {
            let network = asking.address.map(|address: IpAddr| {
                ipnet::IpNet::new_assert(address, if address.is_ipv4() { 24 } else { 48 }).network()
            });
            let (v, time) = (usage::VERSION, jiff::Timestamp::now());
            // If the queue is full, the line is dropped.
            let _ = lines.try_send(usage::Line {
                v,
                time,
                caller: caller.to_owned(),
                tool: tool.to_owned(),
                outcome: outcome(),
                duration_ms,
                network,
            });
        }
    }

    pub fn finish(&self) {
        if let Some((lines, thread)) = self.usage.lock().take() {
            drop(lines);
            let _ = thread.join();
        }
    }
}
