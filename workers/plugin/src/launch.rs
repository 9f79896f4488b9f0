//! Starts the plugin, through two more runs of this program.
//!
//! The guard reads nothing from the plugin and stays outside its sandbox and its process group,
//! which the plugin cannot leave. When the plugin or the worker ends, the guard kills that group.
//! The second run confines itself, reports how, and becomes the plugin.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};

use bulkhead_ipc::{Confinement, Rejection, Secret, Setup};
use bulkhead_sandbox::{Network, Programs, Rights, Sandbox};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

pub const GUARD: &str = "--guard";
pub const CONFINE: &str = "--confine";
/// The variable that holds the [`Plan`].
const PLAN: &str = "BULKHEAD_PLUGIN";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    command: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, Variable>,
    #[serde(default)]
    read_paths: Vec<PathBuf>,
    #[serde(default)]
    write_paths: Vec<PathBuf>,
    #[serde(default)]
    connect_ports: Vec<u16>,
    #[serde(default)]
    resolve_names: bool,
    #[serde(default)]
    pub read_tools: Vec<String>,
    #[serde(default)]
    pub dangerous_tools: Vec<String>,
    pub tools_digest: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or KEY.file, KEY.env or KEY.credential")]
enum Variable {
    Plain(String),
    Secret(Secret),
}

impl Settings {
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.env.values().filter_map(|value| match value {
            Variable::Secret(Secret::Value(secret)) => Some(secret.as_str()),
            _ => None,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Plan {
    program: PathBuf,
    arguments: Vec<String>,
    env: BTreeMap<String, String>,
    executable: Vec<PathBuf>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    ports: Vec<u16>,
    resolves_names: bool,
    allow_no_landlock: bool,
}

pub struct Launched {
    /// The plugin's standard input and output, or why it was not started.
    pub stream: Option<Result<UnixStream, String>>,
    pub confinement: Confinement,
    /// It sees this worker end by its standard input.
    _guard: Option<Child>,
}

impl Launched {
    pub fn start(settings: Settings, setup: &Setup) -> Result<Self, Rejection> {
        let mut env = BTreeMap::from([
            ("PATH".to_owned(), DEFAULT_PATH.to_owned()),
            ("LANG".to_owned(), "C.UTF-8".to_owned()),
        ]);
        for (name, value) in &settings.env {
            let value = match value {
                Variable::Plain(text) => Ok(text.as_str()),
                Variable::Secret(secret) => secret.reveal(),
            };
            match value {
                Ok(value) => drop(env.insert(name.clone(), value.to_owned())),
                Err(missing) => {
                    return Ok(Self {
                        stream: Some(Err(missing.message)),
                        confinement: Confinement::default(),
                        _guard: None,
                    });
                }
            }
        }
        let plan = Plan::new(settings, env, setup)?;
        Self::carry_out(&plan)
            .map_err(|cause| Rejection::new("command", format!("cannot start the plugin: {cause}")))
    }

    fn carry_out(plan: &Plan) -> Result<Self, Box<dyn Error>> {
        let (mut stream, plugins_end) = UnixStream::pair()?;
        let guard = Command::new(std::env::current_exe()?)
            .arg(GUARD)
            .env(PLAN, serde_json::to_string(plan)?)
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(plugins_end))
            .spawn()?;
        // Unbuffered, so that none of what the plugin says after it is taken.
        let report = Result::<Confinement, String>::deserialize(
            &mut serde_json::Deserializer::from_reader(Read::by_ref(&mut stream)),
        )?;
        Ok(Self { stream: Some(Ok(stream)), confinement: report?, _guard: Some(guard) })
    }
}

impl Plan {
    fn new(
        settings: Settings,
        env: BTreeMap<String, String>,
        setup: &Setup,
    ) -> Result<Self, Rejection> {
        let (name, arguments) =
            settings.command.split_first().ok_or(Rejection::new("command", "name a program"))?;
        let program =
            Programs::find(name, setup.folder_of("command"), &env["PATH"]).ok_or_else(|| {
                Rejection::new(
                    "command",
                    format!(
                        "there is no executable file {name}; check its path, its mode and env.PATH"
                    ),
                )
            })?;
        let mut programs = Programs::default();
        programs.add(&program, &env["PATH"]);
        let existing = |key, paths: Vec<PathBuf>| {
            let real =
                |path: &PathBuf| {
                    setup.folder_of(key).join(path).canonicalize().map_err(|cause| {
                        Rejection::new(key, format!("{}: {cause}", path.display()))
                    })
                };
            paths.iter().map(real).collect::<Result<Vec<_>, _>>()
        };
        Ok(Self {
            program,
            arguments: arguments.to_vec(),
            env,
            executable: programs.paths,
            read: existing("read_paths", settings.read_paths)?,
            write: existing("write_paths", settings.write_paths)?,
            ports: settings.connect_ports,
            resolves_names: settings.resolve_names,
            allow_no_landlock: setup.allow_no_landlock,
        })
    }
}

pub fn guard() -> ExitCode {
    let watch = || -> Result<(), Box<dyn Error>> {
        let folder = tempfile::Builder::new().prefix("bulkhead-plugin-").tempdir()?;
        let mut plugin = Command::new(std::env::current_exe()?)
            .arg(CONFINE)
            .current_dir(&folder)
            .stdin(io::stdout().as_fd().try_clone_to_owned()?)
            .process_group(0)
            .spawn()?;
        let group = Pid::from_raw(plugin.id().try_into()?);
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            killpg(group, Signal::SIGKILL)
        });
        // Not yet collected, so that its number is still the group's.
        waitid(Id::Pid(group), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)?;
        killpg(group, Signal::SIGKILL)?;
        let status = plugin.wait()?;
        // Nobody reads this once the worker has gone.
        let _ = writeln!(io::stderr(), "the plugin ended with {status}");
        Ok(())
    };
    watch().map_or_else(fail, |()| ExitCode::SUCCESS)
}

pub fn confine() -> ExitCode {
    let become_plugin = || -> Result<io::Error, Box<dyn Error>> {
        let (mut plan, folder): (Plan, _) =
            (serde_json::from_str(&std::env::var(PLAN)?)?, std::env::current_dir()?);
        plan.write.push(folder.clone());
        let rights = Rights {
            read: plan.read,
            write: plan.write,
            programs: Some(Programs { paths: plan.executable, ..Programs::default() }),
            network: (!plan.ports.is_empty()).then_some(Network {
                ports: Some(plan.ports),
                resolves_names: plan.resolves_names,
            }),
            ..Rights::default()
        };
        let report =
            Sandbox::new(plan.allow_no_landlock).enter(&rights).map_err(|cause| cause.to_string());
        serde_json::to_writer(io::stdout(), &report)?;
        io::stdout().flush()?;
        report?;
        Ok(Command::new(plan.program)
            .args(plan.arguments)
            .env_clear()
            .env("HOME", &folder)
            .env("TMPDIR", &folder)
            .envs(plan.env)
            .exec())
    };
    fail(become_plugin().map_or_else(|cause| cause, Into::into))
}

fn fail(cause: Box<dyn Error>) -> ExitCode {
    eprintln!("cannot run the plugin: {cause}");
    ExitCode::FAILURE
}
