//! A runner itself. Each order has a thread, which narrows the sandbox to what that order needs.

use std::collections::HashSet;
use std::error::Error;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;

use bulkhead_ipc::Channel;
use bulkhead_sandbox::{Network, Programs, Rights, Sandbox};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, User};
use parking_lot::Mutex;

use super::{Answer, Briefing, Order, Program, Role};
use crate::settings::Settings;

const HELPER_PROGRAMS: [&str; 6] = ["fc-client", "labgrid-client", "curl", "zstd", "gzip", "xz"];

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Process {
    settings: Settings,
    rights: Rights,
    /// Where work folders and temporary ones are.
    base: PathBuf,
    groups: Mutex<HashSet<Pid>>,
}

pub fn main(role: &OsStr) -> ExitCode {
    let served = || -> Outcome<()> {
        let worker = Channel::inherited()?;
        let process = confine(worker.receive()?.0);
        worker.send(&process.as_ref().map(|_| 0).map_err(ToString::to_string), &[])?;
        let process = Arc::new(process?);
        while let Ok((order, fds)) = worker.receive() {
            let process = process.clone();
            std::thread::spawn(move || process.obey(order, fds));
        }
        process.groups.lock().iter().for_each(|group| _ = killpg(*group, Signal::SIGKILL));
        Ok(())
    };
    served()
        .inspect_err(|why| eprintln!("the {role:?} runner failed: {why}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn confine(Briefing { role, settings, user, allow_no_landlock }: Briefing) -> Outcome<Process> {
    let user = user.map(|name| User::from_name(&name)).transpose()?.flatten();
    bulkhead_sandbox::drop_privileges(user.as_ref())?;
    let mut programs =
        Programs { manages_groups: true, local_sockets: true, ..Programs::default() };
    let site = settings.clone();
    let of_boards =
        site.boards.values().flat_map(|board| [&board.power_command, &board.boot_mode_command]);
    let of_site = of_boards
        .chain([&site.predeploy_command, &site.unpack_rootfs_command])
        .filter_map(|command| command.first());
    let names = match role {
        Role::Helper => Vec::from_iter(of_site.map(String::as_str).chain(HELPER_PROGRAMS)),
        Role::Usb => vec!["uuu", "bcu"],
    };
    names
        .into_iter()
        .flat_map(|name| settings.program(name))
        .for_each(|program| programs.add(&program, settings.search_path()));

    let (base, rights) = match role {
        Role::Helper => (
            settings.work_folder.clone(),
            Rights {
                read: settings
                    .image_folders
                    .iter()
                    .chain(&settings.site_read_paths)
                    .chain(&settings.boards_config)
                    .chain(&settings.ssh_key)
                    .cloned()
                    .collect(),
                write: settings.site_write_paths.clone(),
                // The farm picks its consoles' ports at random.
                network: Some(Network { ports: None, resolves_names: true }),
                ..Rights::default()
            },
        ),
        Role::Usb => (
            settings.state_folder.join("usb"),
            Rights {
                read: vec![
                    settings.state_folder.join("images"),
                    "/sys".into(),
                    "/run/udev/data".into(),
                ],
                devices: vec!["/dev/bus/usb".into()],
                ..Rights::default()
            },
        ),
    };
    fs::create_dir_all(&base)?;
    if role == Role::Usb {
        // A rule can only be about a folder that exists.
        fs::create_dir_all(settings.state_folder.join("images"))?;
    }
    let rights = Rights { programs: Some(programs), ..rights };
    let widest = Rights {
        write: [&rights.write[..], std::slice::from_ref(&base)].concat(),
        ..rights.clone()
    };
    Sandbox { dies_with_parent: false, ..Sandbox::new(allow_no_landlock) }.enter(&widest)?;
    Ok(Process { settings, rights, base, groups: Mutex::default() })
}

impl Process {
    fn obey(&self, order: Order, fds: Vec<OwnedFd>) {
        let mut fds = fds.into_iter();
        let Some(worker) = fds.next().map(Channel::from) else { return };
        let outcome = match order {
            Order::Run(program) => return self.run(&program, fds, &worker),
            Order::Open { path, caller } => self
                .open(&path, &caller)
                .map_err(|why| format!("cannot read {}: {why}", path.display())),
            Order::Connect { host, port } => TcpStream::connect((&*host, port))
                .map(OwnedFd::from)
                .map_err(|why| format!("cannot connect to {host}:{port}: {why}")),
        };
        let answer: Answer = outcome.as_ref().map(|_| 0).map_err(Clone::clone);
        let _ = worker.send(&answer, &Vec::from_iter(outcome.iter().map(AsFd::as_fd)));
    }

    fn open(&self, path: &std::path::Path, caller: &str) -> Outcome<OwnedFd> {
        let own = self.base.join(caller);
        let allowed = Vec::from_iter(
            self.settings.image_folders.iter().chain([&own]).flat_map(fs::canonicalize),
        );
        let real = own
            .join(path)
            .canonicalize()
            .ok()
            .filter(|real| allowed.iter().any(|folder| real.starts_with(folder)));
        let real = real.ok_or("it is in neither your work folder nor one of image_folders")?;
        // The kernel holds to this even if a link is swapped in meanwhile.
        Sandbox::narrow_thread(&Rights { read: allowed, ..Rights::default() })?;
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(real)?;
        if file.metadata()?.is_file() {
            Ok(file.into())
        } else {
            Err("it is not a regular file".into())
        }
    }

    fn run(&self, program: &Program, fds: impl Iterator<Item = OwnedFd> + Send, worker: &Channel) {
        let answer = |answer: Answer| drop(worker.send(&answer, &[]));
        let scratch = match tempfile::Builder::new().prefix(".").tempdir_in(&self.base) {
            Ok(scratch) => scratch,
            Err(cause) => {
                return answer(Err(format!(
                    "cannot make a folder in {}: {cause}",
                    self.base.display()
                )));
            }
        };
        std::thread::scope(|scope| {
            // A thread of its own, because a narrowed one could not remove the scratch folder.
            let started = scope
                .spawn(|| self.spawn(program, fds, scratch.path()).map_err(|why| why.to_string()))
                .join();
            let mut child = match started.unwrap_or(Err("it panicked".to_owned())) {
                Ok(child) => child,
                Err(why) => {
                    return answer(Err(format!(
                        "cannot run {}: {why}",
                        program.argv.first().map_or("", String::as_str)
                    )));
                }
            };
            let group = Pid::from_raw(child.id() as i32);
            self.groups.lock().insert(group);
            // The leader is not collected before this has run once, so its id cannot be another's.
            let end_group =
                move || self.groups.lock().take(&group).map(|group| killpg(group, Signal::SIGKILL));
            scope.spawn(move || worker.receive::<()>().map_err(|_| end_group()));
            let _ = waitid(Id::Pid(group), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
            end_group();
            answer(
                child
                    .wait()
                    .map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
                    .map_err(|why| why.to_string()),
            );
            worker.close();
        });
    }

    fn spawn(
        &self,
        program: &Program,
        mut fds: impl Iterator<Item = OwnedFd>,
        scratch: &std::path::Path,
    ) -> Outcome<std::process::Child> {
        let folder =
            program.caller.as_ref().map_or(scratch.to_owned(), |caller| self.base.join(caller));
        fs::create_dir_all(&folder)?;
        if let Some(key) = &self.settings.ssh_key {
            // labgrid takes a key only from such a file.
            let targets = format!(
                "targets:\n  main:\n    resources: {{RemotePlace: {{name: !template \
                 $LG_PLACE}}}}\n    drivers: {{SSHDriver: {{keyfile: {key:?}}}}}\n"
            );
            fs::write(scratch.join("ssh.yaml"), targets)?;
        }
        Sandbox::narrow_thread(&Rights {
            write: [&self.rights.write[..], &[folder.clone(), scratch.to_owned()]].concat(),
            ..self.rights.clone()
        })?;

        let (name, arguments) = program.argv.split_first().ok_or("the command is empty")?;
        let mut command =
            Command::new(self.settings.program(name).map_err(|error| error.to_string())?);
        command.args(arguments).current_dir(folder).process_group(0).env_clear();
        command
            .env("PATH", format!("{}:/usr/bin:/bin", self.settings.search_path()))
            .env("HOME", scratch)
            .env("TMPDIR", scratch)
            .env("LANG", "C.UTF-8");
        command.envs(program.environment.iter().map(|(name, value)| {
            (name, super::filled(value, &[("scratch", &scratch.to_string_lossy())]))
        }));
        let mut next = || fds.next().map_or(Stdio::null(), Stdio::from);
        Ok(command.stdout(next()).stderr(next()).stdin(next()).spawn()?)
    }
}
