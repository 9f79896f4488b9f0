//! What systemd is told. Without systemd, none of this does anything.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

fn notify(states: &[NotifyState<'_>]) {
    // systemd acts on a notice that does not come.
    let _ = sd_notify::notify(states);
}

pub fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn reloading() {
    notify(&Vec::from_iter(
        [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()),
    ));
}

pub fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("answering the calls in flight")]);
}

/// Where `bulkhead reload` learns how a reload went. It is empty for a success.
pub fn verdict_file() -> Option<PathBuf> {
    std::env::var_os("RUNTIME_DIRECTORY").map(|folder| PathBuf::from(folder).join("reloaded"))
}

pub fn leave_verdict(why_not: &str) {
    if let Some(file) = verdict_file() {
        let draft = file.with_extension("new");
        // If this fails, `bulkhead reload` says that it got no answer.
        let _ = std::fs::write(&draft, why_not).and_then(|()| std::fs::rename(draft, file));
    }
}

/// Fed only by the front's answers to pings.
pub struct Watchdog {
    interval: Option<Duration>,
    /// `None` while a ping is unanswered.
    next_ping: Option<Instant>,
}

impl Watchdog {
    pub fn new() -> Self {
        let interval = sd_notify::watchdog_enabled().map(|limit| limit / 4);
        Self { interval, next_ping: interval.map(|_| Instant::now()) }
    }

    pub fn time_to_ping(&self) -> Duration {
        self.next_ping.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()))
    }

    pub fn note_ping(&mut self) {
        self.next_ping = None;
    }

    pub fn note_pong(&mut self) {
        notify(&[NotifyState::Watchdog]);
        self.next_ping = self.interval.map(|interval| Instant::now() + interval);
    }
}
