//! The files that other people's programs need in order to start.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const SYSTEM_PROGRAMS: &[&str] = &[
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/share",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/share",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
];
const SYSTEM_FILES: &[&str] = &[
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/gitconfig",
    "/etc/group",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/timezone",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/devices/system/cpu",
];
/// What an installation has beside its `bin`. Never the whole prefix, which may be a home folder.
const PARTS_OF_A_PREFIX: &[&str] = &["lib", "lib64", "libexec", "pyvenv.cfg", "ssl/openssl.cnf"];

/// The right to start programs, which inherit the whole sandbox.
#[derive(Clone, Debug, Default)]
pub struct Programs {
    /// Beyond the system's own.
    pub paths: Vec<PathBuf>,
    /// Start and signal process groups. Without this, no process can leave its group.
    pub manages_groups: bool,
    /// Unix and netlink sockets, which Landlock cannot limit.
    pub local_sockets: bool,
}

impl Programs {
    pub(crate) fn executable(&self) -> impl Iterator<Item = PathBuf> {
        SYSTEM_PROGRAMS.iter().map(PathBuf::from).chain(self.paths.clone())
    }

    pub(crate) fn readable() -> impl Iterator<Item = PathBuf> {
        SYSTEM_FILES.iter().map(PathBuf::from)
    }

    /// A path is taken from `folder`, and a bare name from the folders in `search_path`.
    pub fn find(name: &str, folder: &Path, search_path: &str) -> Option<PathBuf> {
        let folders = match name.contains('/') {
            true => vec![folder.to_owned()],
            false => {
                std::env::split_paths(search_path).filter(|folder| folder.is_absolute()).collect()
            }
        };
        let is_program = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        folders.into_iter().map(|folder| folder.join(name)).find(is_program)
    }

    /// Adds a program, its interpreter, and the venv, pyenv, nvm or npm installation of each.
    pub fn add(&mut self, program: &Path, search_path: &str) {
        let Ok(real) = program.canonicalize() else { return };
        for path in [program, &real] {
            let bin = path.parent().filter(|folder| folder.ends_with("bin"));
            self.paths.extend(
                bin.into_iter()
                    .flat_map(|bin| PARTS_OF_A_PREFIX.iter().map(|part| bin.with_file_name(part))),
            );
            // Python lists the folder of its script.
            self.paths.extend(
                bin.filter(|bin| bin.with_file_name("pyvenv.cfg").exists()).map(PathBuf::from),
            );
            self.paths.extend(
                path.ancestors()
                    .filter(|folder| folder.ends_with("node_modules"))
                    .last()
                    .map(PathBuf::from),
            );
        }
        let is_known = self.paths.contains(&real);
        self.paths.push(real);
        if let Some(interpreter) = interpreter_of(program, search_path).filter(|_| !is_known) {
            self.add(&interpreter, search_path);
        }
    }
}

fn interpreter_of(script: &Path, search_path: &str) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line =
        str::from_utf8(start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?).ok()?;
    let name =
        line.split_whitespace().find(|word| !word.ends_with("/env") && !word.starts_with('-'))?;
    Programs::find(name, Path::new("/"), search_path)
}
