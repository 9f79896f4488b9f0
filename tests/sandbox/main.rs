//! Tries each way out of each process's sandbox, from a probe that has entered that sandbox.
//!
//! Every attempt must work unconfined, so that its failure inside means something. The probe is
//! this program again, because a sandbox cannot be left.

mod attempts;

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use bulkhead_sandbox::{ABI, Programs, Rights, Sandbox};
use libtest_mimic::{Arguments, Trial};

use crate::attempts::{ATTEMPTS, Targets};

const PROBE: &str = "--probe";
const BLOCKED: u8 = 40;

/// A name, and its rights if it is given a folder.
type Process = (&'static str, fn(PathBuf) -> Rights);

const PROCESSES: &[Process] = &[
    ("front", |_| Rights::front()),
    ("sqlite", |_| bulkhead_sqlite::rights()),
    ("upstream", |_| upstream()),
    ("docs", |folder| Rights { read: vec![folder], ..Rights::default() }),
    ("lab", |folder| Rights { write: vec![folder], accept: true, ..Rights::default() }),
    ("plugin", |folder| Rights {
        write: vec![folder],
        programs: Some(Programs::default()),
        ..Rights::default()
    }),
];

/// The rights of the FairCom and REST workers, for a port on which the probe has nothing.
fn upstream() -> Rights {
    let tls = bulkhead_upstream::Tls::new(Path::new("/"), None, None);
    bulkhead_upstream::Upstream::new("http://localhost:1", &tls, &[]).unwrap().rights(&[])
}

fn main() -> ExitCode {
    if let [_, flag, process, abi, attempt, folder, port, sibling] =
        &Vec::from_iter(std::env::args())[..]
        && flag == PROBE
    {
        let targets =
            Targets::new(Path::new(folder), port.parse().unwrap(), sibling.parse().unwrap());
        return probe(process, abi, attempt, &targets);
    }
    let mut trials = vec![Trial::test("unconfined, every attempt works", || {
        assert_eq!(
            attempts_that_work("none", "none"),
            Vec::from_iter(ATTEMPTS.iter().map(|a| a.0))
        );
        Ok(())
    })];
    for (process, _) in PROCESSES {
        for abi in ["newest", "2"] {
            trials.push(Trial::test(
                format!("{process} is held at Landlock ABI {abi}"),
                move || {
                    let mut escapes = attempts_that_work(process, abi);
                    escapes.retain(|name| !attempts::is_granted(process, name));
                    assert_eq!(escapes, [""; 0]);
                    Ok(())
                },
            ));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn attempts_that_work(process: &str, abi: &str) -> Vec<&'static str> {
    let works = |name: &&str| {
        let folder = tempfile::tempdir().unwrap();
        for file in ["neighbour", "held"] {
            fs::write(folder.path().join(file), "contents").unwrap();
        }
        fs::create_dir(folder.path().join("granted")).unwrap();
        let _socket = UnixListener::bind(folder.path().join("socket")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sibling = Command::new("sleep").arg("60").spawn().unwrap();
        let mut probe = Command::new(std::env::current_exe().unwrap());
        probe.args([PROBE, process, abi, name]).arg(folder.path());
        probe.args([port.local_addr().unwrap().port().to_string(), sibling.id().to_string()]);
        let status = probe.status().unwrap();
        sibling.kill().and_then(|()| sibling.wait()).unwrap();
        assert!(status.success() || status.code() == Some(BLOCKED.into()), "{name}: {status}");
        status.success()
    };
    ATTEMPTS.iter().map(|(name, _)| *name).filter(works).collect()
}

fn probe(process: &str, abi: &str, attempt: &str, targets: &Targets) -> ExitCode {
    if let Some((_, rights)) = PROCESSES.iter().find(|(name, _)| *name == process) {
        let mut sandbox = Sandbox::new(false);
        if abi == "2" {
            sandbox.abi = ABI::V2;
        }
        let confinement = sandbox.enter(&rights(targets.path("granted"))).unwrap();
        assert!(abi != "2" || confinement.landlock_abi <= Some(2));
        // A gap that the process reports is no surprise.
        if attempt == "connect by TCP"
            && confinement.rights.iter().any(|right| right.contains("ANY TCP port"))
        {
            assert!(confinement.landlock_abi < Some(4));
            return BLOCKED.into();
        }
    }
    let (_, attempt) = ATTEMPTS.iter().find(|(name, _)| *name == attempt).unwrap();
    if attempt(targets) { ExitCode::SUCCESS } else { BLOCKED.into() }
}
