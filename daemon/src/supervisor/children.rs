//! Finding and starting Bulkhead's other executables.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bulkhead_ipc::{Channel, Rejection, Secrets, WorkerRole, clipped, suggest};
use tracing::warn;

use crate::config::{Source, is_plain_name};
use crate::text::printable;

const WORKER_PREFIX: &str = "bulkhead-";
/// Far more is read than is logged, so that no secret is cut in two before it is masked.
const LONGEST_LINE_READ: u64 = 64 << 10;
const LONGEST_LINE_LOGGED: usize = 4096;
/// Of a secret with several lines. Shorter ones are brackets and the like.
const SHORTEST_SECRET_LINE: usize = 8;
const LOG_LINES_PER_SECOND: u32 = 100;
const QUEUED_LINES: usize = 512;

pub struct Programs {
    pub own: PathBuf,
    /// Never `PATH`.
    folders: [PathBuf; 2],
}

impl Programs {
    pub fn find() -> Result<Self> {
        let own = std::env::current_exe().context("cannot find Bulkhead's own executable")?;
        let beside = own.parent().unwrap_or(Path::new("/")).to_owned();
        let libexec = beside.with_file_name("libexec").join("bulkhead");
        Ok(Self { own, folders: [beside, libexec] })
    }

    pub fn worker(&self, kind: &str) -> Result<PathBuf, Rejection> {
        let mut places =
            self.folders.iter().map(|folder| folder.join(format!("{WORKER_PREFIX}{kind}")));
        places.find(|path| is_plain_name(kind) && path.is_file()).ok_or_else(|| {
            let kinds = self.kinds();
            let [beside, libexec] = self.folders.each_ref().map(|folder| folder.display());
            let install = format!(
                "Install it in {beside} or {libexec}, or use one of: {}.",
                kinds.join(", ")
            );
            let hint = suggest::hint(kind, kinds.iter().map(String::as_str), &install);
            Rejection::new("kind", format!("there is no worker {WORKER_PREFIX}{kind}. {hint}"))
        })
    }

    fn kinds(&self) -> Vec<String> {
        let files = self.folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let names = files.filter_map(|file| file.file_name().into_string().ok());
        let kinds = names.filter_map(|name| name.strip_prefix(WORKER_PREFIX).map(String::from));
        kinds.filter(|kind| is_plain_name(kind)).collect()
    }
}

/// A child with an empty environment, whose standard input is the channel to it.
pub fn command(program: &Path) -> io::Result<(Command, Channel)> {
    let (channel, childs_end) = Channel::pair()?;
    let mut command = Command::new(program);
    command.env_clear().current_dir("/").stdin(childs_end).stdout(Stdio::null());
    Ok((command, channel))
}

/// The kernel kills the worker when the calling thread ends.
pub fn start_worker(
    program: &Path,
    source: &Source,
    role: WorkerRole,
) -> io::Result<(Child, Channel)> {
    let (mut command, channel) = command(program)?;
    // Only for `ps`.
    command.arg(&source.settings.name).args((role == WorkerRole::Committer).then_some("committer"));
    // Its own group, so that Ctrl-C lets calls in flight finish.
    let mut child = command.stderr(Stdio::piped()).process_group(0).spawn()?;
    if let Some(stderr) = child.stderr.take() {
        let source = source.clone();
        std::thread::spawn(move || log_lines(stderr, &source));
    }
    Ok((child, channel))
}

/// Lines are dropped while `log` is behind, because a child that waited would answer no call.
pub fn read_lines(stderr: ChildStderr, mut log: impl FnMut(&str)) {
    let (queue, queued) = mpsc::sync_channel::<(u64, String)>(QUEUED_LINES);
    std::thread::spawn(move || {
        let mut dropped = 0;
        for_each_line(stderr, |line| {
            dropped = queue.try_send((dropped, line.to_owned())).map_or(dropped + 1, |()| 0);
        });
    });
    for (dropped, line) in queued {
        if dropped > 0 {
            log(&format!("dropped {dropped} lines while the log was behind"));
        }
        log(&line);
    }
}

fn for_each_line(stderr: ChildStderr, mut take: impl FnMut(&str)) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while stderr.by_ref().take(LONGEST_LINE_READ).read_until(b'\n', &mut line).is_ok_and(|n| n > 0)
    {
        take(String::from_utf8_lossy(&line).trim_end());
        if !line.ends_with(b"\n") && stderr.skip_until(b'\n').is_err() {
            return;
        }
        line.clear();
    }
}

/// A worker's words are untrusted, so they are bounded, escaped and rid of its secrets.
fn log_lines(stderr: ChildStderr, source: &Source) {
    let whole = source.secrets.iter().map(|secret| secret.trim());
    let lines = whole.clone().flat_map(str::lines).map(str::trim);
    let secrets =
        Secrets::from_iter(whole.chain(lines.filter(|line| line.len() >= SHORTEST_SECRET_LINE)));
    let source = source.settings.name.as_str();
    let (mut second, mut lines) = (Instant::now(), 0);
    read_lines(stderr, |line| {
        if second.elapsed() > Duration::from_secs(1) {
            (second, lines) = (Instant::now(), 0);
        }
        lines += 1;
        if lines < LOG_LINES_PER_SECOND {
            warn!(source, "{}", printable(&clipped(&secrets.scrub(line), LONGEST_LINE_LOGGED)));
        } else if lines == LOG_LINES_PER_SECOND {
            warn!(source, "the worker says too much; dropping its lines for a second");
        }
    });
}

/// The pause before a restart doubles for as long as the child keeps dying young.
pub struct Backoff {
    pause: Duration,
    started: Instant,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(10);
    const LONGEST: Duration = Duration::from_secs(10);
    const YOUNG: Duration = Duration::from_secs(1);

    pub fn new() -> Self {
        Self { pause: Duration::ZERO, started: Instant::now() }
    }

    pub fn next_pause(&mut self) -> Duration {
        let died_young = self.started.elapsed() < Self::YOUNG;
        let doubled = if died_young { self.pause * 2 } else { Duration::ZERO };
        self.pause = doubled.clamp(Self::FIRST, Self::LONGEST);
        self.started = Instant::now() + self.pause;
        self.pause
    }
}

/// Kills a child, unless it has exited, and collects it.
pub fn end(mut child: Child) -> io::Result<ExitStatus> {
    child.kill()?;
    child.wait()
}
