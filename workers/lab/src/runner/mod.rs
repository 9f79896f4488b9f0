//! The worker's side of a runner: a confined process that starts programs, opens images and makes
//! connections for it. Dropping a request's future ends what it started.

mod process;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use bulkhead_ipc::{Channel, Error};
use nix::unistd::User;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::unix::pipe;

pub use self::process::main;
use crate::settings::Settings;

pub const FLAG: &str = "--runner";
/// Of each stream. Beyond it, the start is dropped.
const MAX_OUTPUT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Helper,
    Usb,
}

#[derive(Serialize, Deserialize)]
struct Briefing {
    role: Role,
    settings: Settings,
    user: Option<String>,
    allow_no_landlock: bool,
}

/// A socket for the answer comes with each.
#[derive(Serialize, Deserialize)]
enum Order {
    /// Then come standard output, standard error and perhaps standard input.
    Run(Program),
    /// An image in one of the allowed folders or in this caller's work folder.
    Open {
        path: PathBuf,
        caller: String,
    },
    Connect {
        host: String,
        port: u16,
    },
}

/// An exit status or 0, with a descriptor if one was asked for.
type Answer = Result<i32, String>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    /// A name from the search path or an absolute path, and then the arguments.
    pub argv: Vec<String>,
    pub environment: Vec<(String, String)>,
    /// It runs in this caller's work folder, and can reach no other's.
    pub caller: Option<String>,
}

impl Program {
    pub fn new(argv: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { argv: argv.into_iter().map(|word| word.to_string()).collect(), ..Self::default() }
    }

    /// A command from the configuration, with each `{name}` filled in.
    pub fn from_template(template: &[String], values: &[(&str, &str)]) -> Self {
        Self::new(template.iter().map(|word| filled(word, values)))
    }

    /// As a shell would need it. Nothing is run through one.
    pub fn quoted(&self) -> String {
        shlex::try_join(self.argv.iter().map(String::as_str)).unwrap_or_default()
    }
}

pub fn filled(template: &str, values: &[(&str, &str)]) -> String {
    values.iter().fold(template.to_owned(), |text, (name, value)| {
        text.replace(&format!("{{{name}}}"), value)
    })
}

pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The last thing that it said, which is where programs put the cause.
    pub fn last_words(&self) -> String {
        let said = [&self.stderr, &self.stdout]
            .into_iter()
            .find_map(|text| text.lines().rfind(|line| !line.trim().is_empty()));
        format!("{:.300} (exit status {})", said.unwrap_or("no message").trim(), self.status)
    }

    pub fn success(self, what: &str) -> Result<String, Error> {
        match self.status {
            0 => Ok(self.stdout),
            _ => Err(Error::upstream(
                format!("{what} failed: {}", self.last_words()),
                "See to that cause, and try again.",
            )),
        }
    }
}

pub struct Runner(Mutex<Channel>);

/// Closes the answer's socket, at which the runner kills the program's group.
struct Waiting(Arc<Channel>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Runner {
    pub fn start(
        role: Role,
        settings: &Settings,
        user: Option<&User>,
        allow_no_landlock: bool,
    ) -> io::Result<Self> {
        let (channel, its_end) = Channel::pair()?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args([FLAG, &format!("{role:?}")])
            .env_clear()
            .current_dir("/")
            .stdin(its_end)
            .stdout(Stdio::null());
        // Its own group, so that it lives to end its programs if the worker's group is killed.
        command.process_group(0).spawn()?;
        drop(command);
        channel.send(
            &Briefing {
                role,
                settings: settings.clone(),
                user: user.map(|user| user.name.clone()),
                allow_no_landlock,
            },
            &[],
        )?;
        channel.receive::<Answer>()?.0.map_err(io::Error::other)?;
        Ok(Self(Mutex::new(channel)))
    }

    fn ask(
        &self,
        order: &Order,
        fds: &[BorrowedFd<'_>],
    ) -> impl Future<Output = Result<(i32, Vec<OwnedFd>), Error>> + use<> {
        let sent = Channel::pair().and_then(|(ours, theirs)| {
            self.0
                .lock()
                .send(order, &[&[theirs.as_fd()], fds].concat())
                .map(|()| Waiting(Arc::new(ours)))
        });
        async move {
            let waiting = sent.unwrap_or_else(|cause| lost(&cause));
            let channel = waiting.0.clone();
            let answer = tokio::task::spawn_blocking(move || channel.receive::<Answer>())
                .await
                .map_err(Error::internal)?;
            let (answer, fds) = answer.map_err(Error::internal)?;
            answer
                .map(|status| (status, fds))
                .map_err(|why| Error::unavailable(why, "Check the name, or ask the administrator."))
        }
    }

    pub async fn run(&self, program: &Program) -> Result<Output, Error> {
        self.feed(program, None, tail).await.map(|(stdout, output)| Output { stdout, ..output })
    }

    /// Runs a program whose standard output goes to `consume`, and returns what that makes of it.
    pub async fn feed<T>(
        &self,
        program: &Program,
        input: Option<BorrowedFd<'_>>,
        consume: impl AsyncFnOnce(pipe::Receiver) -> Result<T, Error>,
    ) -> Result<(T, Output), Error> {
        let pipe = || {
            pipe::pipe()
                .and_then(|(sender, receiver)| Ok((sender.into_blocking_fd()?, receiver)))
                .map_err(Error::internal)
        };
        let ((out, stdout), (err, stderr)) = (pipe()?, pipe()?);
        let ended = self.ask(
            &Order::Run(program.clone()),
            &Vec::from_iter([out.as_fd(), err.as_fd()].into_iter().chain(input)),
        );
        drop((out, err));
        // ssh leaves a process behind that may keep standard error open.
        let mut stderr = tokio::spawn(tail(stderr));
        let ((status, _), consumed) = tokio::try_join!(ended, consume(stdout))?;
        let said = tokio::time::timeout(std::time::Duration::from_secs(1), &mut stderr).await;
        let stderr = said.ok().and_then(|text| text.ok()?.ok()).unwrap_or_default();
        Ok((consumed, Output { status, stdout: String::new(), stderr }))
    }

    pub async fn open(&self, path: PathBuf, caller: String) -> Result<OwnedFd, Error> {
        self.descriptor(&Order::Open { path, caller }).await
    }

    pub async fn connect(&self, host: String, port: u16) -> Result<OwnedFd, Error> {
        self.descriptor(&Order::Connect { host, port }).await
    }

    async fn descriptor(&self, order: &Order) -> Result<OwnedFd, Error> {
        self.ask(order, &[])
            .await?
            .1
            .pop()
            .ok_or_else(|| Error::internal("the runner sent no descriptor"))
    }
}

/// A confined worker cannot start another runner, so it makes way for a new worker.
fn lost(cause: &io::Error) -> ! {
    eprintln!("a runner cannot be reached: {cause}");
    std::process::exit(1)
}

async fn tail(mut stream: impl AsyncRead + Unpin) -> Result<String, Error> {
    let mut bytes = Vec::new();
    while stream.read_buf(&mut bytes).await.map_err(Error::internal)? > 0 {
        if bytes.len() > 2 * MAX_OUTPUT_BYTES {
            bytes.drain(..MAX_OUTPUT_BYTES);
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
