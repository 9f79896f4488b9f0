//! What SQLite's file format says about a database's header and locks, and how to tell that a file
//! has changed.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::time::ClockId;

/// A writer holds this while it waits for readers to leave.
pub const PENDING: Range<i64> = 0x4000_0000..0x4000_0001;
/// A writer holds this from its first change to its end, outside WAL mode.
pub const RESERVED: Range<i64> = 0x4000_0001..0x4000_0002;
/// Readers share this, as do all connections in WAL mode. Whoever has it alone may write the file.
pub const SHARED: Range<i64> = 0x4000_0002..0x4000_0200;

pub const MAGIC: &[u8] = b"SQLite format 3\0";
/// Two bytes of the header, which are 1 in rollback mode and 2 in WAL mode.
pub const VERSION_BYTES: Range<usize> = 18..20;

/// Device and inode.
pub type Identity = (u64, u64);

/// Differs after any change to a file, once it is settled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub identity: Identity,
    pub size: u64,
    changed: Duration,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let changed = Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
        Self { identity: (metadata.dev(), metadata.ino()), size: metadata.len(), changed }
    }

    /// Of a sidecar, or `None` if there is none.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        match path.symlink_metadata() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(|metadata| Some(Self::of(&metadata))),
        }
    }

    /// File times come from a clock that ticks every few milliseconds, so a second change within
    /// one tick would leave the stamp as it is.
    pub fn is_settled(&self) -> bool {
        let Ok(tick) = ClockId::CLOCK_REALTIME_COARSE.now().map(Duration::from) else {
            return false;
        };
        // Some file systems keep only seconds, or every other second.
        let grain = Duration::from_secs(if self.changed.subsec_nanos() == 0 { 2 } else { 0 });
        let clock_was_set_back = self.changed > tick + Duration::from_secs(1);
        tick > self.changed + grain || clock_was_set_back
    }
}

/// Whether a rollback journal has a header, and so may hold pages to be put back.
pub fn journal_has_header(journal: &File) -> io::Result<bool> {
    let mut first = [0];
    journal.read_at(&mut first, 0)?;
    Ok(first != [0])
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lock {
    None,
    Shared,
    Exclusive,
}

impl Lock {
    /// Sets this lock on `bytes`, and returns whether it could be had. It belongs to the open file
    /// and not to the process, so that closing another descriptor does not drop it.
    pub fn set(self, file: &File, bytes: Range<i64>) -> io::Result<bool> {
        match fcntl(file, FcntlArg::F_OFD_SETLK(&self.on(bytes))) {
            Ok(_) => Ok(true),
            Err(nix::Error::EAGAIN) => Ok(false),
            Err(cause) => Err(cause.into()),
        }
    }

    /// What anyone holds on `bytes`, apart from this open file.
    pub fn held_elsewhere(file: &File, bytes: Range<i64>) -> io::Result<Self> {
        let mut lock = Self::Exclusive.on(bytes);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        Ok(Self::in_answer(&lock))
    }

    /// The same, apart also from this process's own connections.
    pub fn held_by_others(file: &File, bytes: Range<i64>) -> io::Result<Self> {
        let mut lock = Self::Exclusive.on(bytes);
        fcntl(file, FcntlArg::F_GETLK(&mut lock))?;
        Ok(Self::in_answer(&lock))
    }

    fn in_answer(lock: &libc::flock) -> Self {
        match i32::from(lock.l_type) {
            libc::F_UNLCK => Self::None,
            libc::F_RDLCK => Self::Shared,
            _ => Self::Exclusive,
        }
    }

    fn on(self, bytes: Range<i64>) -> libc::flock {
        let kind = match self {
            Self::None => libc::F_UNLCK,
            Self::Shared => libc::F_RDLCK,
            Self::Exclusive => libc::F_WRLCK,
        };
        libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: bytes.start,
            l_len: bytes.end - bytes.start,
            l_pid: 0,
        }
    }
}
