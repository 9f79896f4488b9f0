//! The root service. It opens what needs privilege, gives that up, and then serves one uid.

use std::error::Error;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use bulkhead_ipc::{Bounds, Object, Rejection, Risk, Setup, WorkerRole};
use bulkhead_sandbox::{Peer, Rights, Sandbox};
use bulkhead_worker::{Terms, Worker};
use nix::unistd::User;
use serde::Deserialize;

use crate::Lab;

const BAD_CONFIGURATION: u8 = 78;
const MAX_LINKS: usize = 16;
/// Any front takes this much, and then applies its source's own cap.
const MAX_REPLY_BYTES: usize = 4 << 20;

/// The `[service]` table. The rest of the file is the lab's settings.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Service {
    socket: PathBuf,
    /// The only user that may connect: Bulkhead's.
    client_user: String,
    helper_user: String,
    /// `false` allows only reads, whatever the source in Bulkhead's configuration says.
    writes: Option<bool>,
    #[serde(default)]
    dangerous: bool,
    #[serde(default)]
    allow_no_landlock: bool,
}

pub fn main(file: &Path) -> ExitCode {
    let (status, why) = match open(file) {
        Err(why) => (BAD_CONFIGURATION, format!("{}: {why}", file.display())),
        Ok((lab, service, client)) => match run(lab, &service, &client) {
            Ok(never) => match never {},
            Err(why) => (1, why.to_string()),
        },
    };
    eprintln!("bulkhead-lab: {why}");
    status.into()
}

fn open(file: &Path) -> Result<(Lab, Service, User), Box<dyn Error>> {
    let file = file.canonicalize()?;
    for path in file.ancestors() {
        let found = path.metadata()?;
        let is_sticky_folder = found.is_dir() && found.mode() & 0o1000 != 0;
        if found.uid() != 0 || (found.mode() & 0o022 != 0 && !is_sticky_folder) {
            return Err(format!(
                "others than root can change {}; run chown root and chmod go-w on it",
                path.display()
            )
            .into());
        }
    }
    let explain = |fault: Rejection| format!("{}: {}", fault.key.join("."), fault.message);
    let mut keys: Object = toml::from_str(&fs::read_to_string(&file)?)?;
    let service = keys
        .shift_remove("service")
        .and_then(|table| table.as_object().cloned())
        .ok_or("there is no [service] table")?;
    let service: Service =
        Rejection::parse(&service).map_err(|fault| explain(fault.under(&["service"])))?;
    let user = |name: &str| {
        User::from_name(name).ok().flatten().ok_or(format!("this host has no user {name:?}"))
    };
    let (client, helper) = (user(&service.client_user)?, user(&service.helper_user)?);
    if helper.uid.is_root() || helper.uid == client.uid {
        return Err(
            "helper_user must be neither root nor client_user, because it runs what could \
            reach this socket"
                .into(),
        );
    }
    let setup = Setup {
        settings: Object::new(),
        folder: file.with_file_name(""),
        folders_of_keys: Default::default(),
        path: None,
        bounds: Bounds { max_rows: 200, max_result_bytes: 64 << 10 },
        max_risk: service.max_risk(),
        role: WorkerRole::Sole,
        allow_no_landlock: service.allow_no_landlock,
    };
    let lab = Rejection::parse(&keys)
        .and_then(|settings| Lab::open(settings, &setup, Some(&helper)))
        .map_err(explain)?;
    Ok((lab, service, client))
}

impl Service {
    fn max_risk(&self) -> Risk {
        match (self.writes.unwrap_or(true), self.dangerous) {
            (false, _) => Risk::Read,
            (true, false) => Risk::Write,
            (true, true) => Risk::Dangerous,
        }
    }
}

fn run(
    lab: Lab,
    service: &Service,
    client: &User,
) -> Result<std::convert::Infallible, Box<dyn Error>> {
    // The lock on the state folder shows that no other instance is using this name.
    let _ = fs::remove_file(&service.socket);
    let listener = UnixListener::bind(&service.socket)
        .map_err(|cause| format!("cannot listen on {}: {cause}", service.socket.display()))?;
    fs::set_permissions(&service.socket, Permissions::from_mode(0o600))?;
    std::os::unix::fs::lchown(&service.socket, Some(client.uid.as_raw()), None)?;
    listener.set_nonblocking(true)?;
    sd_notify::notify(&[sd_notify::NotifyState::Ready])?;

    let sandbox = Sandbox { dies_with_parent: false, ..Sandbox::new(service.allow_no_landlock) };
    let confinement = sandbox.enter(&Rights { accept: true, ..lab.rights() })?;
    eprintln!(
        "serving {} to {}, at Landlock ABI {:?}",
        service.socket.display(),
        client.name,
        confinement.landlock_abi
    );
    let description = bulkhead_worker::describe(&lab, confinement);
    let terms = Terms {
        role: WorkerRole::Sole,
        max_risk: service.max_risk(),
        max_result_bytes: MAX_REPLY_BYTES,
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (lab, listener) = (Arc::new(lab), tokio::net::UnixListener::from_std(listener)?);
        lab.start();
        let mut links = tokio::task::JoinSet::new();
        loop {
            let (link, _) = listener.accept().await?;
            while links.try_join_next().is_some() {}
            match Peer::of(&link)?.uid {
                uid if uid == client.uid.as_raw() && links.len() < MAX_LINKS => {
                    let link = link.into_std()?;
                    links.spawn(bulkhead_worker::serve(
                        lab.clone(),
                        description.clone(),
                        terms,
                        link,
                    ));
                }
                uid => eprintln!("refused a connection from uid {uid}"),
            }
        }
    })
}
