//! `bulkhead serve` on its listeners.

use std::ops::{Deref, DerefMut};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use super::{Http, Running, wait_until};

pub struct Daemon {
    running: Running,
    /// 0 if it serves no HTTP.
    pub port: u16,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let mut running = Running::start(command.stdin(Stdio::null()));
        wait_until("Bulkhead serves", || {
            assert!(running.child.try_wait().unwrap().is_none(), "{}", running.log());
            running.log().contains("serving ")
        });
        let log = running.log();
        let address = log.split("serving http").nth(1).and_then(|rest| rest.split('/').nth(2));
        let port =
            address.map_or(0, |address| address.rsplit(':').next().unwrap().parse().unwrap());
        Self { running, port }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.port)
    }

    pub fn http(&self) -> Http {
        Http::new(self.port)
    }

    /// Sends SIGHUP, and returns the line that says how it went.
    pub fn reload(&self) -> String {
        let start = self.log().len();
        let verdict =
            || self.log()[start..].lines().find(|line| line.contains("reloaded")).map(String::from);
        self.process().signal(Signal::SIGHUP);
        wait_until("it has reloaded", || verdict().is_some());
        verdict().unwrap()
    }

    pub fn stop(mut self) {
        self.process().signal(Signal::SIGTERM);
        assert_eq!(self.exit_status(), Some(0));
    }
}

impl Deref for Daemon {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Running {
        &mut self.running
    }
}
