//! A private copy of the database, for a query that takes longer than its owner leaves the file
//! alone. Copying needs a far shorter pause.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use bulkhead_ipc::FileRequest;
use nix::sys::statfs::fstatfs;

use crate::fault::Fault;
use crate::session::Session;
use crate::supervisor;

/// For all copies together.
const MAX_BYTES: u64 = 1 << 30;
/// A copy may take at most one part in this many of the free space.
const SHARE_OF_DISK: u64 = 4;

static BYTES_IN_USE: AtomicU64 = AtomicU64::new(0);

/// Counts against [`MAX_BYTES`] until it is dropped.
pub struct Reservation(u64);

impl Reservation {
    /// With the file to copy to. `None` if there is no room for `bytes`.
    pub fn new(bytes: u64) -> Option<(Self, File)> {
        let add = |used: u64| Some(used + bytes).filter(|total| *total <= MAX_BYTES);
        BYTES_IN_USE.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        let reservation = Self(bytes);
        let file = supervisor::open(FileRequest::Temporary).ok()?;
        let disk = fstatfs(&file).ok()?;
        let free = disk.blocks_available() * disk.block_size() as u64;
        (bytes <= free / SHARE_OF_DISK).then_some((reservation, file))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        BYTES_IN_USE.fetch_sub(self.0, Ordering::Relaxed);
    }
}

pub fn copy_pages(session: &Session, file: &File) -> Result<(), Fault> {
    let out = RefCell::new(BufWriter::with_capacity(256 << 10, file));
    let full = |_| {
        rusqlite::Error::SqliteFailure(rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_FULL), None)
    };
    session.inspect("SELECT data FROM sqlite_dbpage ORDER BY pgno", [], |row| {
        out.borrow_mut().write_all(row.get_ref(0)?.as_blob()?).map_err(full)
    })?;
    Ok(out.into_inner().flush().map_err(full)?)
}
