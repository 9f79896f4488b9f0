//! From a deploy tool's arguments to its steps. Everything is checked here, before anything runs.

use std::net::Ipv4Addr;

use bulkhead_ipc::Error;

use super::ROLES;
use super::images::Image;
use super::usb::{self, BootMode};
use crate::runner::{Program, filled};
use crate::settings::{Board, unset};
use crate::tools::Deploy;
use crate::{Request, names, queries};

pub enum Step {
    /// The index of an image.
    Fetch(usize),
    /// The site's own program, perhaps with an image as its input.
    Site {
        program: Program,
        input: Option<&'static str>,
    },
    BootMode(BootMode),
    Uuu {
        program: Program,
        writes: bool,
    },
    /// Stops autoboot, after a power cycle unless uuu has just started U-Boot.
    StopUBoot {
        cycles_power: bool,
    },
    Command(String),
    /// Puts an image where TFTP finds it, and checks that the board loads it whole.
    Offer(&'static str),
    Write {
        role: &'static str,
        select: String,
        offset: u64,
    },
    /// A command that does not come back to the prompt.
    Leave(String),
}

impl Step {
    /// A site's program with no input is the predeploy command.
    pub fn writes_storage(&self) -> bool {
        match self {
            Self::Write { .. } | Self::Site { input: None, .. } => true,
            Self::Uuu { writes, .. } => *writes,
            Self::Command(command) => command == "saveenv",
            _ => false,
        }
    }
}

pub struct Plan {
    pub method: &'static str,
    pub board: String,
    pub images: Vec<Image>,
    pub steps: Vec<Step>,
    pub server_ip: Option<Ipv4Addr>,
    /// `host:/path`, if the root is an export that exists already.
    nfs_export: Option<(Ipv4Addr, String)>,
}

/// An image's name on the TFTP server.
pub fn tftp_name(board: &str, role: &str) -> String {
    format!("{board}_{role}")
}

impl Plan {
    pub async fn of(request: Request<'_>, deploy: Deploy, board: &str) -> Result<Self, Error> {
        let mut plan = Self {
            method: "livedeploy",
            board: board.to_owned(),
            images: Vec::new(),
            steps: Vec::new(),
            server_ip: queries::server_ip(request.lab, board),
            nfs_export: None,
        };
        let settings = request.lab.settings.board(board);
        match deploy {
            Deploy::GetUbootConfigNexus => plan.predeploy(request)?,
            Deploy::FlashNonUsbBootUri => plan.write_storage(request, settings)?,
            Deploy::FlashUsbBootNexus | Deploy::FlashUsbBootUri => {
                plan.boot_by_usb(request, settings)?
            }
            Deploy::GetUbootConfigUri => plan.save_boot(request, settings).await?,
            Deploy::FlashLivedeploy => plan.livedeploy(request, settings).await?,
        }
        Ok(plan)
    }

    fn boot_by_usb(&mut self, request: Request<'_>, settings: &Board) -> Result<(), Error> {
        self.gather_images(request, true)?;
        self.require(&["uboot", "dtb", "kernel"])?;
        self.method = "uuu";
        self.steps.extend([
            Step::BootMode(BootMode::new(&request.lab.settings, &self.board, "usb")?),
            Step::Uuu { program: usb::uuu(settings, "spl", &["uboot"])?, writes: false },
        ]);
        self.enter_uboot(request, settings, false)?;
        self.boot_over_network(request, settings, false)
    }

    async fn save_boot(&mut self, request: Request<'_>, settings: &Board) -> Result<(), Error> {
        self.gather_images(request, true)?;
        let address = request.text("board_server_ip").unwrap_or_default().parse();
        self.server_ip = Some(address.map_err(|_| {
            Error::invalid("board_server_ip is not an IPv4 address", "Call get_board_server_ip.")
        })?);
        self.enter_uboot(request, settings, true)?;
        self.write_uboot(request, settings).await?;
        self.boot_over_network(request, settings, true)
    }

    async fn livedeploy(&mut self, request: Request<'_>, settings: &Board) -> Result<(), Error> {
        let updates_uboot = request.call.flag("update_uboot") == Some(true);
        self.gather_images(request, updates_uboot)?;
        self.require(if updates_uboot { &["dtb", "kernel", "uboot"] } else { &["dtb", "kernel"] })?;
        self.enter_uboot(request, settings, true)?;
        self.write_uboot(request, settings).await?;
        self.boot_over_network(request, settings, false)
    }

    /// If one was given, and to where the farm says that the board boots from.
    async fn write_uboot(&mut self, request: Request<'_>, settings: &Board) -> Result<(), Error> {
        if !self.has("uboot") {
            return Ok(());
        }
        let features = queries::features(request.lab, &self.board).await?;
        let target = features["label"]["boot"].as_str().unwrap_or("sd");
        self.write(settings, "uboot", if target == "usb" { "emmc" } else { target })
    }

    fn has(&self, role: &str) -> bool {
        self.images.iter().any(|image| image.role == role)
    }

    fn require(&self, roles: &[&str]) -> Result<(), Error> {
        let missing = roles.iter().find(|role| !self.has(role));
        missing.map_or(Ok(()), |role| {
            Err(Error::invalid(
                format!("this method needs {role}_uri"),
                "Give it, or call recommend_deploy_method.",
            ))
        })
    }

    fn gather_images(&mut self, request: Request<'_>, wants_uboot: bool) -> Result<(), Error> {
        let settings = &request.lab.settings;
        let given = |role: &str| request.text(&format!("{role}_uri"));
        let build = match (
            request.text("release_build_plan"),
            request.text("build_number"),
            ROLES.iter().any(|role| given(role).is_some()),
        ) {
            (None, None, true) => None,
            (Some(plan), Some(number), false) => Some([
                ("board", &*self.board),
                ("plan", names::word("release_build_plan", plan)?),
                ("number", names::word("build_number", number)?),
            ]),
            _ => {
                return Err(Error::invalid(
                    "a deploy takes either a build plan with its number, or URIs",
                    "Give one of the two, whole.",
                ));
            }
        };
        if build.is_some() && settings.nexus.is_empty() {
            return Err(unset("[nexus] table"));
        }
        for role in ROLES.into_iter().filter(|role| wants_uboot || *role != "uboot") {
            let uri = build.as_ref().map_or(given(role).map(String::from), |build| {
                settings.nexus.get(role).map(|template| filled(template, build))
            });
            let Some(uri) = uri else { continue };
            match uri
                .split_once(":/")
                .and_then(|(host, path)| Some((host.parse().ok()?, format!("/{path}"))))
                .filter(|_| role == "rootfs")
            {
                Some((host, path)) => {
                    self.nfs_export = Some((host, names::path("the NFS export", &path)?.to_owned()))
                }
                None => {
                    self.steps.push(Step::Fetch(self.images.len()));
                    self.images.push(Image::new(
                        settings,
                        role,
                        &uri,
                        request.text(&format!("{role}_sha256")),
                    )?);
                }
            }
        }
        Ok(())
    }

    fn predeploy(&mut self, request: Request<'_>) -> Result<(), Error> {
        let command = Some(&request.lab.settings.predeploy_command)
            .filter(|command| !command.is_empty())
            .ok_or_else(|| unset("predeploy_command"))?;
        let number = request.text("build_number").ok_or_else(|| {
            Error::invalid("build_number is missing", "Ask which build is wanted.")
        })?;
        let plan = request
            .text("build")
            .ok_or_else(|| Error::invalid("build is missing", "Give the build plan."))?;
        let values = [
            ("board", &*self.board),
            ("plan", names::word("build", plan)?),
            ("number", names::word("build_number", number)?),
        ];
        self.method = "predeploy";
        self.steps
            .push(Step::Site { program: Program::from_template(command, &values), input: None });
        Ok(())
    }

    fn write_storage(&mut self, request: Request<'_>, settings: &Board) -> Result<(), Error> {
        self.gather_images(request, true)?;
        let target = request.text("boot_target").unwrap_or("sd");
        let roles = Vec::from_iter(self.images.iter().map(|image| image.role));
        if !["sd", "emmc"].contains(&target) || roles.is_empty() || self.nfs_export.is_some() {
            return Err(Error::invalid(
                "this method writes files to sd or emmc",
                "Give uboot_uri or rootfs_uri, and one of those two as boot_target.",
            ));
        }
        if settings.usb_paths.is_empty() {
            self.enter_uboot(request, settings, true)?;
            // The disk image goes first, since it may cover the boot loader's place.
            roles.iter().rev().try_for_each(|role| self.write(settings, role, target))?;
            self.steps.push(Step::Leave("reset".to_owned()));
            return Ok(());
        }
        self.method = "uuu";
        let script = if self.has("rootfs") { format!("{target}_all") } else { target.to_owned() };
        let mode =
            |mode| BootMode::new(&request.lab.settings, &self.board, mode).map(Step::BootMode);
        self.steps.extend([
            mode("usb")?,
            Step::Uuu { program: usb::uuu(settings, &script, &roles)?, writes: true },
            mode(target)?,
        ]);
        Ok(())
    }

    fn enter_uboot(
        &mut self,
        request: Request<'_>,
        settings: &Board,
        cycles_power: bool,
    ) -> Result<(), Error> {
        request.lab.settings.tftp_root.as_ref().ok_or_else(|| unset("tftp_root"))?;
        let server = self.server_ip.ok_or_else(|| unset("server_ip for this board"))?;
        self.steps.push(Step::StopUBoot { cycles_power });
        self.steps.extend(
            settings
                .network_commands
                .iter()
                .cloned()
                .chain([format!("setenv serverip {server}")])
                .map(Step::Command),
        );
        Ok(())
    }

    fn write(&mut self, settings: &Board, role: &'static str, target: &str) -> Result<(), Error> {
        let select = settings
            .storage
            .get(target)
            .cloned()
            .ok_or_else(|| unset(&format!("storage.{target} for this board")))?;
        let offset = if role == "uboot" {
            settings.uboot_offset.ok_or_else(|| unset("uboot_offset for this board"))?
        } else {
            settings.rootfs_offset
        };
        self.steps.push(Step::Write { role, select, offset });
        Ok(())
    }

    fn boot_over_network(
        &mut self,
        request: Request<'_>,
        settings: &Board,
        saves: bool,
    ) -> Result<(), Error> {
        let mut commands = Vec::new();
        for (role, variable) in [("kernel", "image"), ("dtb", "fdtfile")] {
            if self.has(role) {
                self.steps.push(Step::Offer(role));
                commands.push(format!("setenv {variable} {}", tftp_name(&self.board, role)));
            }
        }
        let own_root =
            settings.nfs_root.as_ref().map(|root| filled(root, &[("board", &self.board)]));
        if self.has("rootfs") {
            let command = Some(&request.lab.settings.unpack_rootfs_command)
                .filter(|command| !command.is_empty())
                .ok_or_else(|| unset("unpack_rootfs_command"))?;
            let values = [
                ("board", &*self.board),
                ("nfs_root", own_root.as_deref().ok_or_else(|| unset("nfs_root for this board"))?),
            ];
            self.steps.insert(
                self.images.len(),
                Step::Site {
                    program: Program::from_template(command, &values),
                    input: Some("rootfs"),
                },
            );
        }
        if let Some((host, _)) =
            self.nfs_export.as_ref().filter(|(host, _)| Some(*host) != self.server_ip)
        {
            return Err(Error::invalid(
                format!("the NFS export is on {host}, which is not this board's server"),
                "Call get_board_server_ip.",
            ));
        }
        let boots_network = !commands.is_empty() || self.has("rootfs") || self.nfs_export.is_some();
        commands.extend(
            self.nfs_export
                .clone()
                .map(|(_, path)| path)
                .or(own_root)
                .filter(|_| boots_network)
                .map(|root| format!("setenv nfsroot {root}")),
        );
        commands.extend(match saves {
            true => boots_network
                .then(|| "saveenv".to_owned())
                .into_iter()
                .chain(["reset".to_owned()])
                .collect(),
            false => settings.nfs_boot_commands.clone(),
        });
        let last = commands.pop().map(Step::Leave);
        self.steps.extend(commands.into_iter().map(Step::Command).chain(last));
        Ok(())
    }
}
