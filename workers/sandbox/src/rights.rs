//! What a process may still do once it is confined. The default is to compute, to start threads,
//! and to read and write the sockets that it holds.

use std::path::{Path, PathBuf};

use crate::Programs;

const DNS_PORT: u16 = 53;
const RESOLVER_FILES: [&str; 5] =
    ["/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf"];

#[derive(Clone, Debug, Default)]
pub struct Rights {
    /// Files, and folders with all beneath them.
    pub read: Vec<PathBuf>,
    /// To read, change, create and remove.
    pub write: Vec<PathBuf>,
    /// To read, write and control.
    pub devices: Vec<PathBuf>,
    /// Needs a folder in `write`, if only for temporary files.
    pub programs: Option<Programs>,
    pub network: Option<Network>,
    pub held_files: HeldFiles,
    /// Accept connections on the listeners that it holds.
    pub accept: bool,
}

/// Outgoing connections only, and never to a Unix socket.
#[derive(Clone, Debug)]
pub struct Network {
    /// TCP ports, or `None` for any.
    pub ports: Option<Vec<u16>>,
    /// Adds UDP, which no current kernel can limit, the DNS port and the resolver's files.
    pub resolves_names: bool,
}

/// What may be done to files that the supervisor has opened for the process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum HeldFiles {
    #[default]
    None,
    /// Add to the end and sync, but never overwrite or shorten.
    AppendOnly,
    /// Read, write, lock and map as each descriptor allows, and look up a path's metadata.
    Database,
}

impl Rights {
    /// The rights of the front.
    pub fn front() -> Self {
        Self { held_files: HeldFiles::AppendOnly, accept: true, ..Self::default() }
    }

    pub(crate) fn resolves_names(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.resolves_names)
    }

    pub(crate) fn readable(&self) -> Vec<PathBuf> {
        // A rule holds a file, not its name, and those under /run are replaced as networks change.
        let lasting = |file: PathBuf| match file.parent() {
            Some(folder) if folder.starts_with("/run") && folder != Path::new("/run") => {
                folder.to_owned()
            }
            _ => file,
        };
        let resolver =
            RESOLVER_FILES.iter().filter(|_| self.resolves_names()).flat_map(std::fs::canonicalize);
        let system = self.programs.iter().flat_map(|_| Programs::readable());
        self.read.iter().cloned().chain(resolver.map(lasting)).chain(system).collect()
    }

    /// `None` for any.
    pub(crate) fn tcp_ports(&self) -> Option<Vec<u16>> {
        let ports = self.network.as_ref().map_or(Some(Vec::new()), |network| network.ports.clone());
        ports.map(|ports| {
            ports.into_iter().chain(self.resolves_names().then_some(DNS_PORT)).collect()
        })
    }

    pub(crate) fn in_words(&self, landlock_abi: Option<u8>) -> Vec<String> {
        let mut words = Vec::new();
        if self.accept {
            words.push("accept on its listeners".to_owned());
        }
        match self.held_files {
            HeldFiles::None => {}
            HeldFiles::AppendOnly => words.push("append to logs from the supervisor".to_owned()),
            HeldFiles::Database => words.push("use its database, from the supervisor".to_owned()),
        }
        if let Some(programs) = &self.programs {
            words.push("run its programs and the system's".to_owned());
            words.extend(programs.local_sockets.then(|| "use Unix sockets".to_owned()));
            words.extend(
                (programs.manages_groups && landlock_abi < Some(6))
                    .then(|| "signal ANY process of its user, below Landlock ABI 6".to_owned()),
            );
        }
        let list = |paths: &[PathBuf]| {
            Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(", ")
        };
        for (verb, paths) in [("write", &self.write), ("control", &self.devices)] {
            words.extend((!paths.is_empty()).then(|| format!("{verb} {}", list(paths))));
        }
        words.push(match (self.read.is_empty(), self.resolves_names()) {
            (true, false) if self.write.is_empty() => "open no file".to_owned(),
            (true, false) if landlock_abi.is_some() => "read no other file".to_owned(),
            _ if landlock_abi.is_none() => {
                "read ANY file of its user, for want of Landlock".to_owned()
            }
            (true, _) => "read the resolver's files".to_owned(),
            (false, _) => format!("read {}", list(&self.read)),
        });
        words.push(match (&self.network, self.tcp_ports()) {
            (None, _) => "make no connection".to_owned(),
            (_, None) => "connect to any TCP port".to_owned(),
            (_, Some(ports)) if landlock_abi >= Some(4) => {
                format!("connect to TCP ports {ports:?}")
            }
            (_, Some(ports)) => {
                format!("connect to ANY TCP port: limiting it to {ports:?} needs Landlock ABI 4")
            }
        });
        words.extend(self.resolves_names().then(|| "send UDP, for DNS".to_owned()));
        words
    }
}
