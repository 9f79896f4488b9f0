//! Who holds which board. A lock is a lease: use renews it, and it is released when it runs out.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{Code, Error, Object, Progress, object};
use bulkhead_worker::Stop;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::farm::Place;
use crate::{Lab, Request, store};

const FARM_TIME: Duration = Duration::from_secs(45);
const LONGEST_UNSAVED_RENEWAL: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Lease {
    pub caller: String,
    pub expires: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
struct Leases {
    leases: BTreeMap<String, Lease>,
}

pub struct Locks {
    file: PathBuf,
    state: Mutex<Leases>,
    /// The boards that are being locked or released.
    changing: Arc<Mutex<HashSet<String>>>,
    _folder_lock: File,
}

struct Changing(Arc<Mutex<HashSet<String>>>, String);

impl Drop for Changing {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

impl Locks {
    pub fn load(folder: &Path) -> io::Result<Self> {
        let folder_lock = File::open(folder)?;
        folder_lock.try_lock().map_err(|_| {
            io::Error::other(format!(
                "another instance uses {}; give this one its own state_folder",
                folder.display()
            ))
        })?;
        let file = folder.join("leases.json");
        let state = if file.exists() { store::load(&file)? } else { Leases::default() };
        Ok(Self {
            file,
            state: Mutex::new(state),
            changing: Arc::default(),
            _folder_lock: folder_lock,
        })
    }

    pub fn holder(&self, board: &str) -> Option<Lease> {
        self.state.lock().leases.get(board).cloned()
    }

    pub fn all(&self) -> BTreeMap<String, Lease> {
        self.state.lock().leases.clone()
    }

    fn set(&self, board: &str, lease: Option<Lease>) -> Result<(), Error> {
        let mut state = self.state.lock();
        match lease {
            Some(lease) => state.leases.insert(board.to_owned(), lease),
            None => state.leases.remove(board),
        };
        store::save(&self.file, &*state).map_err(|cause| {
            Error::unavailable(
                format!("cannot save the leases: {cause}"),
                "Tell the administrator.",
            )
        })
    }

    fn grant(&self, board: &str, caller: &str, length: Duration) -> Result<(), Error> {
        self.set(
            board,
            Some(Lease { caller: caller.to_owned(), expires: Timestamp::now() + length }),
        )
    }

    /// Fails unless `caller` holds the board.
    pub fn renew(&self, board: &str, caller: &str, length: Duration) -> Result<(), Error> {
        match self.holder(board).filter(|lease| {
            lease.expires > Timestamp::now() && !self.changing.lock().contains(board)
        }) {
            Some(lease) if lease.caller != caller => {
                Err(held_by(board, &lease.caller, Code::Denied))
            }
            Some(lease)
                if lease.expires + LONGEST_UNSAVED_RENEWAL.min(length / 10)
                    > Timestamp::now() + length =>
            {
                Ok(())
            }
            Some(_) => self.grant(board, caller, length),
            None => Err(Error::denied(format!("you do not hold {board}"), "Call lock first.")),
        }
    }

    fn begin_change(&self, board: &str) -> Result<Changing, Error> {
        match self.changing.lock().insert(board.to_owned()) {
            true => Ok(Changing(self.changing.clone(), board.to_owned())),
            false => Err(Error::new(
                Code::Busy,
                format!("{board} is being locked or released"),
                "Try again in a few seconds.",
            )),
        }
    }
}

fn held_by(board: &str, owner: &str, code: Code) -> Error {
    Error::new(
        code,
        format!("{board} is held by {owner}"),
        "Choose an idle board from status, or wait for this one.",
    )
}

pub async fn lock(lab: &Arc<Lab>, request: Request<'_>, stop: &Stop) -> Result<Object, Error> {
    let (board, caller, length) = (request.board()?, request.caller(), lab.settings.lease());
    let place = stop.limit(Place::find(lab, board, caller)).await??;
    let changing = lab.locks.begin_change(board)?;
    let earlier = lab.locks.holder(board);
    if let Some(other) = earlier.as_ref().filter(|lease| lease.caller != caller) {
        return Err(held_by(board, &other.caller, Code::Conflict));
    }
    if let Some(place) = place {
        // Recorded as run out, so that if this ends early, even in a crash, it is cleaned up.
        if earlier.is_none() {
            lab.locks.grant(board, caller, Duration::ZERO)?;
        }
        stop.report(Progress {
            done: 1.0,
            total: Some(2.0),
            message: Some("waiting for the farm".to_owned()),
        });
        stop.limit(acquire(&place)).await??;
    }
    lab.locks.grant(board, caller, length)?;
    drop(changing);
    Ok(object! {
        "message": format!("acquired place {board}"),
        "lease_expires": lab.locks.holder(board).map(|lease| lease.expires),
    })
}

async fn acquire(place: &Place<'_>) -> Result<(), Error> {
    // The farm holds idle boards itself, under this name.
    let is_taken = |owner: &str| owner != "fc/fc";
    let mut said = String::new();
    if !place.show().await?.owner().is_some_and(is_taken) {
        // Of two who lock at once, the loser would wait for ever.
        let rival = async {
            while !place.show().await.is_ok_and(|shown| {
                shown.owner().is_some_and(|owner| is_taken(owner) && owner != place.owner_name())
            }) {
                tokio::time::sleep(Duration::from_secs(3)).await;
            }
        };
        let program = place.command("fc-client", &["lock"]);
        tokio::select! {
            output = place.run(&program) => said = output?.last_words(),
            () = async { tokio::time::sleep(Duration::from_secs(10)).await; rival.await } => {}
        }
    }
    match place.show().await?.owner() {
        Some(owner) if owner == place.owner_name() => Ok(()),
        Some(owner) if is_taken(owner) => Err(held_by(place.board, owner, Code::Conflict)),
        _ => Err(Error::upstream(
            format!("the farm did not grant the lock: {said}"),
            "Try again in a minute.",
        )),
    }
}

pub async fn unlock(request: Request<'_>) -> Result<Object, Error> {
    let board = request.free_board()?;
    release(request.lab, board, request.caller()).await?;
    Ok(object! { "message": format!("released place {board}") })
}

async fn release(lab: &Lab, board: &str, caller: &str) -> Result<(), Error> {
    let _changing = lab.locks.begin_change(board)?;
    lab.consoles.close_all(board);
    let place = match Place::find(lab, board, caller).await {
        Err(error) if error.code == Code::NotFound => None,
        place => place?,
    };
    if let Some(place) = place {
        place.cancel_reservations().await?;
        if place.show().await?.owner() == Some(&place.owner_name()) {
            place.labgrid(&["unlock"]).await?;
            if place.confirm().await.is_ok() {
                return Err(Error::upstream("the farm still shows the lock", "Try again."));
            }
        }
    }
    lab.locks.set(board, None)
}

pub async fn release_expired(lab: Arc<Lab>) {
    let mut pause = Duration::ZERO;
    loop {
        tokio::time::sleep(pause).await;
        pause = Duration::from_millis(500);
        for board in lab.locks.all().into_keys() {
            let Some(Lease { caller, expires }) = lab.locks.holder(&board) else { continue };
            if lab.jobs.refuse_if_running(&board).is_err() {
                if expires < Timestamp::now() + lab.settings.lease() / 2 {
                    let _ = lab.locks.grant(&board, &caller, lab.settings.lease());
                }
            } else if expires <= Timestamp::now() && !lab.locks.changing.lock().contains(&board) {
                match Stop::after(FARM_TIME).limit(release(&lab, &board, &caller)).await.flatten() {
                    Ok(()) => eprintln!("released {board}: the lease of {caller} has ended"),
                    Err(error) => {
                        eprintln!("cannot release {board} yet: {}", error.message);
                        pause = Duration::from_secs(10);
                    }
                }
            }
        }
    }
}
