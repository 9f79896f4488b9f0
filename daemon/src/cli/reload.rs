//! `bulkhead reload`: SIGHUP, and then the supervisor's verdict. It is the unit's `ExecReload`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::config::ConfigError;
use crate::supervisor::verdict_file;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Reload {
    /// The supervisor's process id
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
}

impl Reload {
    pub fn run(self) -> Result<()> {
        let file = verdict_file()
            .context("this is for the systemd unit; elsewhere send SIGHUP and read the log")?;
        let _ = std::fs::remove_file(&file);
        kill(Pid::from_raw(self.pid), Signal::SIGHUP)?;
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            match std::fs::read_to_string(&file) {
                Ok(why) if why.is_empty() => return Ok(()),
                Ok(why) => bail!(ConfigError(why)),
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        bail!("the supervisor did not answer; see its log")
    }
}
