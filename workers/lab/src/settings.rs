//! All that is particular to one site.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::net::Ipv4Addr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bulkhead_ipc::{Error, Rejection, Setup};
use bulkhead_sandbox::Programs;
use nix::unistd::User;
use serde::{Deserialize, Serialize};

use crate::names;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub fc_server: Option<String>,
    pub lg_coordinator: Option<String>,
    /// For cluster mode, instead of those two.
    pub etcd: Option<String>,
    /// The host part of each lock's owner.
    pub farm_identity: Option<String>,
    pub search_path: Option<String>,
    pub state_folder: PathBuf,
    pub work_folder: PathBuf,
    pub lease_seconds: Option<u32>,
    pub ssh_key: Option<PathBuf>,
    pub ssh_agent: Option<PathBuf>,
    pub image_folders: Vec<PathBuf>,
    pub image_origins: Vec<String>,
    pub max_image_bytes: Option<u64>,
    pub tftp_root: Option<PathBuf>,
    /// By role, each a URL with `{board}`, `{plan}` and `{number}`.
    pub nexus: BTreeMap<String, String>,
    pub board_list_url: Option<String>,
    pub boards_config: Option<PathBuf>,
    pub predeploy_command: Vec<String>,
    pub unpack_rootfs_command: Vec<String>,
    /// More for the site's programs to read, and to write.
    pub site_read_paths: Vec<PathBuf>,
    pub site_write_paths: Vec<PathBuf>,
    /// By name. `default` is for the farm's boards that have no table.
    pub boards: BTreeMap<String, Board>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Board {
    /// Whether it is on no farm, so that its lock is only Bulkhead's own.
    pub bench: bool,
    pub tty: Option<PathBuf>,
    pub baud: u32,
    pub pace_ms: u64,
    pub power_command: Vec<String>,
    pub boot_mode_command: Vec<String>,
    pub bcu_board: Option<String>,
    pub bcu_id: Option<String>,
    pub boot_modes: Vec<String>,
    pub usb_paths: Vec<String>,
    pub autoboot_text: String,
    pub prompt: String,
    pub command_seconds: u64,
    pub network_commands: Vec<String>,
    pub server_ip: Option<Ipv4Addr>,
    pub load_address: String,
    pub chunk_bytes: u64,
    /// By boot target, the U-Boot command that selects it.
    pub storage: BTreeMap<String, String>,
    pub uboot_offset: Option<u64>,
    pub rootfs_offset: u64,
    pub nfs_root: Option<String>,
    pub nfs_boot_commands: Vec<String>,
}

impl Default for Board {
    fn default() -> Self {
        let list = |items: &[&str]| items.iter().map(|item| (*item).to_owned()).collect();
        Self {
            bench: false,
            tty: None,
            baud: 115_200,
            pace_ms: 1,
            power_command: Vec::new(),
            boot_mode_command: Vec::new(),
            bcu_board: None,
            bcu_id: None,
            boot_modes: list(&["usb", "sd", "emmc"]),
            usb_paths: Vec::new(),
            autoboot_text: "Hit any key".to_owned(),
            prompt: "=> ".to_owned(),
            command_seconds: 120,
            network_commands: list(&["setenv autoload no", "dhcp"]),
            server_ip: None,
            load_address: "${loadaddr}".to_owned(),
            chunk_bytes: 64 << 20,
            storage: BTreeMap::new(),
            uboot_offset: None,
            rootfs_offset: 0,
            nfs_root: None,
            nfs_boot_commands: list(&["run netboot"]),
        }
    }
}

pub const BLOCK_BYTES: u64 = 512;

impl Settings {
    /// Checks the settings, makes their paths absolute, and creates the two folders.
    pub fn complete(&mut self, setup: &Setup, helper_user: Option<&User>) -> Result<(), Rejection> {
        if self.fc_server.is_some() != self.lg_coordinator.is_some()
            || (self.etcd.is_some() && self.fc_server.is_some())
        {
            return Err(Rejection::new(
                "",
                "set both fc_server and lg_coordinator, or etcd for a cluster, or none for a bench",
            ));
        }
        if self.state_folder.as_os_str().is_empty() {
            return Err(Rejection::new(
                "",
                "missing field `state_folder`, for leases and job records",
            ));
        }
        self.boards.entry("default".to_owned()).or_default();
        self.boards.iter().try_for_each(|(name, board)| {
            board.check(name).map_err(|fault| fault.under(&["boards", name]))
        })?;
        let host =
            nix::unistd::gethostname().unwrap_or_default().to_string_lossy().replace("fc", "f.c");
        self.farm_identity.get_or_insert(format!("bulkhead.{host}"));

        self.make_paths_absolute(setup);
        let create = |key, path: &Path, mode, owner: Option<&User>| {
            let created = DirBuilder::new().recursive(true).mode(mode).create(path);
            let owned = created.and_then(|()| {
                owner.map_or(Ok(()), |user| {
                    std::os::unix::fs::lchown(path, Some(user.uid.as_raw()), None)
                })
            });
            owned.map_err(|cause| {
                Rejection::new(key, format!("cannot create {}: {cause}", path.display()))
            })
        };
        create("work_folder", &self.work_folder, 0o755, helper_user)?;
        create("state_folder", &self.state_folder, 0o700, None)
    }

    fn make_paths_absolute(&mut self, setup: &Setup) {
        let has_work_folder = !self.work_folder.as_os_str().is_empty();
        for (key, paths) in [
            ("image_folders", self.image_folders.as_mut_slice()),
            ("site_read_paths", &mut self.site_read_paths),
            ("site_write_paths", &mut self.site_write_paths),
            ("ssh_key", self.ssh_key.as_mut_slice()),
            ("tftp_root", self.tftp_root.as_mut_slice()),
            ("boards_config", self.boards_config.as_mut_slice()),
            ("state_folder", std::slice::from_mut(&mut self.state_folder)),
            ("work_folder", std::slice::from_mut(&mut self.work_folder)),
        ] {
            paths.iter_mut().for_each(|path| *path = setup.folder_of(key).join(&*path));
        }
        if !has_work_folder {
            self.work_folder = self.state_folder.components().collect();
            self.work_folder.as_mut_os_string().push(".work");
        }
    }

    pub fn board(&self, name: &str) -> &Board {
        self.boards.get(name).unwrap_or(&self.boards["default"])
    }

    pub fn lease(&self) -> Duration {
        Duration::from_secs(self.lease_seconds.unwrap_or(3600).into())
    }

    pub fn search_path(&self) -> &str {
        self.search_path.as_deref().unwrap_or("/usr/local/bin:/usr/bin:/bin")
    }

    pub fn uses_usb(&self) -> bool {
        self.boards.values().any(|board| !board.usb_paths.is_empty() || board.bcu_board.is_some())
    }

    pub fn program(&self, name: &str) -> Result<PathBuf, Error> {
        Programs::find(name, Path::new("/"), self.search_path()).ok_or_else(|| {
            Error::unavailable(
                format!("the program {name} is not installed"),
                "Have the administrator install it, or add its folder to search_path.",
            )
        })
    }
}

impl Board {
    fn check(&self, name: &str) -> Result<(), Rejection> {
        names::word("the board's name", name)
            .map_err(|error| Rejection::new("", error.to_string()))?;
        let is_usb_path = |path: &String| {
            path.split_once(':').is_some_and(|(bus, ports)| {
                bus.parse::<u8>().is_ok() && ports.parse::<u64>().is_ok()
            })
        };
        let sizes = [self.chunk_bytes, self.uboot_offset.unwrap_or(0), self.rootfs_offset];
        let is_particular =
            self.bench || self.tty.is_some() || self.bcu_id.is_some() || !self.usb_paths.is_empty();
        let (key, fault) = if name == "default" && is_particular {
            ("", "bench, tty, bcu_id and usb_paths belong to one board; give it a table")
        } else if !self.usb_paths.iter().all(is_usb_path) {
            ("usb_paths", "write each as `uuu -lsusb` prints it, such as 1:12")
        } else if self.bcu_board.is_some() && self.bcu_id.is_none() {
            ("bcu_board", "set bcu_id too, or bcu may take another board")
        } else if self.chunk_bytes == 0 || sizes.iter().any(|size| size % BLOCK_BYTES != 0) {
            ("", "chunk_bytes and the offsets are multiples of 512 bytes")
        } else {
            return Ok(());
        };
        Err(Rejection::new(key, fault))
    }
}

/// For a feature that the site has not set up.
pub fn unset(key: &str) -> Error {
    Error::denied(
        format!("this lab's configuration has no {key}"),
        "Use another method, or ask the administrator to set it.",
    )
}
