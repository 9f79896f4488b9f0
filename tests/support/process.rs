//! Processes that a test has started, and what /proc says of them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::wait_until;

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A child in its own process group, which is killed when this is dropped.
pub struct Running {
    pub child: Child,
    log: Arc<Mutex<String>>,
    logger: JoinHandle<()>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let spawned = command.stderr(Stdio::piped()).process_group(0).spawn();
        let mut child = spawned.unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        let log = Arc::new(Mutex::new(String::new()));
        let (stderr, lines) = (BufReader::new(child.stderr.take().unwrap()), log.clone());
        let logger = std::thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                *lines.lock().unwrap() += &(line + "\n");
            }
        });
        Self { child, log, logger }
    }

    /// Starts a server, and returns once it listens on `port` of loopback.
    pub fn listening(command: &mut Command, port: u16) -> Self {
        let mut server = Self::start(command.stdin(Stdio::null()).stdout(Stdio::null()));
        wait_until("the server listens", || {
            assert!(server.child.try_wait().unwrap().is_none(), "{command:?}: {}", server.log());
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        server
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        wait_until(&format!("the log has {part:?}"), || self.log().contains(part));
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    pub fn exit_status(&mut self) -> Option<i32> {
        wait_until("the process exits", || {
            self.child.try_wait().unwrap().is_some() && self.logger.is_finished()
        });
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of {}\n{}", self.child.id(), self.log());
        }
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process(pub u32);

impl Process {
    pub fn file(self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.0)).unwrap_or_default()
    }

    /// The first word of a `name: value` line.
    pub fn field(self, file: &str, name: &str) -> String {
        let text = self.file(file);
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.and_then(|value| value.split_whitespace().next()).unwrap_or_default().to_owned()
    }

    /// A number from its status. Sizes are in kilobytes.
    pub fn figure(self, name: &str) -> u64 {
        self.field("status", name).parse().unwrap()
    }

    pub fn is_alive(self) -> bool {
        !matches!(self.field("status", "State").as_str(), "" | "Z" | "X")
    }

    /// User and system time, in clock ticks.
    pub fn cpu_ticks(self) -> u64 {
        let stat = self.file("stat");
        let fields = stat.rsplit(')').next().unwrap().split_whitespace();
        fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    pub fn children(self) -> Vec<Self> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let all = names.filter_map(|name| name.to_str()?.parse().ok()).map(Self);
        all.filter(|other| other.field("status", "PPid") == self.0.to_string() && other.is_alive())
            .collect()
    }

    /// This process and all below it.
    pub fn family(self) -> Vec<Self> {
        [self].into_iter().chain(self.children().into_iter().flat_map(Self::family)).collect()
    }

    /// The child whose last argument is `name`: `front`, a source's name, or `committer`.
    pub fn child(self, name: &str) -> Self {
        let mut found = None;
        wait_until(&format!("{name} runs"), || {
            let is_it = |child: &Self| child.file("cmdline").ends_with(&format!("\0{name}\0"));
            found = self.children().into_iter().find(is_it);
            found.is_some()
        });
        found.unwrap()
    }

    pub fn signal(self, signal: Signal) {
        kill(Pid::from_raw(self.0 as i32), signal).unwrap();
    }

    pub fn kill(self) {
        self.signal(Signal::SIGKILL);
        wait_until("it has died", || !self.is_alive());
    }

    pub fn wait_until_busy(self) {
        let before = self.cpu_ticks();
        wait_until("it computes", || self.cpu_ticks() > before + 5);
    }

    pub fn wait_until_idle(self) {
        wait_until("it is idle", || {
            let before = self.cpu_ticks();
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.cpu_ticks() <= before + 1
        });
    }
}
