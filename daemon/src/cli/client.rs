//! A small blocking MCP client, for the commands that people type.

use std::io::{BufRead, BufReader, ErrorKind, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, Result, anyhow, bail};
use bulkhead_ipc::json::text;
use nix::unistd::Group;
use serde_json::{Value, json};

use super::Reported;
use super::target::{Daemon, Origin, Target};
use crate::config::{Config, Document, Overrides};
use crate::text::printable;

pub struct Client {
    stream: BufReader<UnixStream>,
    private_instance: Option<Child>,
}

impl Client {
    pub fn open(target: &Target) -> Result<Self> {
        match target.origin.is_given() {
            true => Self::private(&target.origin, &[]),
            false => Self::greet(connect(&target.socket.path)?, None),
        }
    }

    pub fn of_daemon(daemon: &Daemon) -> Result<Self> {
        let socket = match &daemon.config {
            Some(file) => Config::new(Document::load(file)?, &Overrides::default())?
                .listen
                .socket
                .context("that configuration has no socket")?,
            None => daemon.socket.path.clone(),
        };
        Self::greet(connect(&socket)?, None)
    }

    pub fn private(origin: &Origin, options: &[&str]) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = Command::new(std::env::current_exe()?)
            .args(origin.serve_arguments()?)
            // A check shows what workers and plugins say as they start.
            .args(["--log-level", if options.contains(&"--trial") { "warn" } else { "error" }])
            .args(options)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .spawn()?;
        Self::greet(ours, Some(child))
    }

    fn greet(stream: UnixStream, private_instance: Option<Child>) -> Result<Self> {
        let mut client = Self { stream: BufReader::new(stream), private_instance };
        let hello = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": { "name": "bulkhead", "version": env!("CARGO_PKG_VERSION") },
        });
        client.request("initialize", hello)?;
        Ok(client)
    }

    pub fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        // If this fails, so does the read below, which says why.
        let _ = self.stream.get_mut().write_all(format!("{request}\n").as_bytes());
        loop {
            let mut line = String::new();
            if self.stream.read_line(&mut line).unwrap_or(0) == 0 {
                return Err(self.explain_silence());
            }
            let mut message: Value = serde_json::from_str(&line)?;
            if std::io::stderr().is_terminal() {
                show_progress(&message["params"]);
            }
            if let Some(why) = message["error"]["message"].as_str() {
                bail!(printable(why));
            }
            if let Some(result) = message.get_mut("result") {
                return Ok(result.take());
            }
        }
    }

    fn explain_silence(&mut self) -> anyhow::Error {
        let status = self.private_instance.as_mut().and_then(|child| child.wait().ok()?.code());
        match status.and_then(|code| u8::try_from(code).ok()) {
            Some(code @ 1..) => Reported(code).into(),
            _ => anyhow!(
                "Bulkhead closed the connection before it answered. If this was a write, it may \
                 have been applied: check the data before you send it again. See Bulkhead's log"
            ),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.stream.get_ref().shutdown(std::net::Shutdown::Write);
        let _ = self.private_instance.as_mut().map(Child::wait);
    }
}

/// Draws a bar over the last one, or for any other message just wipes that.
pub fn show_progress(notice: &Value) {
    const WIDTH: usize = 30;
    eprint!("\r\x1b[K");
    if let Some(done) = notice["progress"].as_f64() {
        let filled =
            (done / notice["total"].as_f64().unwrap_or(f64::INFINITY) * WIDTH as f64) as usize;
        let message = printable(text(&notice["message"]));
        eprint!("[{:WIDTH$}] {message:.45}", "#".repeat(filled.min(WIDTH)));
    }
}

pub fn connect(path: &Path) -> Result<UnixStream> {
    let stream = UnixStream::connect(path);
    let group = || Group::from_gid(path.metadata().ok()?.gid().into()).ok()?;
    let step = match stream.as_ref().map_err(std::io::Error::kind) {
        Err(ErrorKind::PermissionDenied) => {
            let group = group().map(|group| format!(", as a member of {}", group.name));
            format!("ask the administrator for access to it{}", group.unwrap_or_default())
        }
        _ => "start Bulkhead, or name its socket with --socket".to_owned(),
    };
    stream.with_context(|| format!("cannot connect to {} ({step})", path.display()))
}
