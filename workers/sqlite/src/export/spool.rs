//! The temporary files in which exports wait to be fetched.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bulkhead_ipc::{Call, EXPORT_PART_BYTES, Error, FileRequest};
use nix::sys::statfs::fstatfs;
use parking_lot::Mutex;

use crate::supervisor;

/// For all exports together.
const MAX_BYTES: u64 = 4 << 30;
const MOST_FOR_A_CALLER: usize = 4;
const LONGEST_IDLE: Duration = Duration::from_secs(600);

static BYTES_IN_USE: AtomicU64 = AtomicU64::new(0);

pub struct Spool {
    file: File,
    pub bytes: u64,
    /// For all exports together: the database's owner may need the same disk.
    room: u64,
}

impl Spool {
    pub fn new() -> Result<Self, Error> {
        let file = supervisor::open(FileRequest::Temporary).map_err(|why| no_file(why.into()))?;
        let disk = fstatfs(&file).map_err(|errno| no_file(errno.into()))?;
        let free = disk.blocks_available() * disk.block_size() as u64;
        let room = (free + BYTES_IN_USE.load(Ordering::Relaxed)) / 2;
        Ok(Self { file, bytes: 0, room: room.min(MAX_BYTES) })
    }

    pub fn append(&mut self, text: &[u8]) -> Result<(), Error> {
        let length = text.len() as u64;
        self.bytes += length;
        if BYTES_IN_USE.fetch_add(length, Ordering::Relaxed) + length > self.room {
            let message = format!(
                "exports have room for {} MiB together, and this needs more",
                self.room >> 20
            );
            return Err(Error::too_large(message, "Export fewer rows or columns at a time."));
        }
        self.file.write_all(text).map_err(no_file)
    }

    /// It ends with a whole character.
    fn part(&self, offset: u64) -> Result<String, Error> {
        let mut bytes =
            vec![0; self.bytes.saturating_sub(offset).min(EXPORT_PART_BYTES as u64) as usize];
        self.file.read_exact_at(&mut bytes, offset).map_err(no_file)?;
        Ok(bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        BYTES_IN_USE.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

fn no_file(cause: std::io::Error) -> Error {
    let hint = "Have the administrator check the folder for temporary files.";
    Error::unavailable(format!("the export's temporary file cannot be used: {cause}"), hint)
}

/// The one that was used last comes last.
#[derive(Default)]
pub struct Spools(Mutex<Vec<Waiting>>);

struct Waiting {
    id: u64,
    caller: String,
    tool: String,
    spool: Spool,
    last_used: Instant,
}

impl Spools {
    /// Returns its id. A caller that has too many loses the one that has waited longest.
    pub fn keep(&self, call: &Call, spool: Spool) -> Result<u64, Error> {
        let (id, mut all) = (getrandom::u64().map_err(Error::internal)?, self.0.lock());
        let own = Vec::from_iter((0..all.len()).filter(|place| all[*place].caller == call.caller));
        if own.len() >= MOST_FOR_A_CALLER {
            all.remove(own[0]);
        }
        let (caller, tool) = (call.caller.clone(), call.tool.clone());
        all.extend((spool.bytes > 0).then(|| Waiting {
            id,
            caller,
            tool,
            spool,
            last_used: Instant::now(),
        }));
        Ok(id)
    }

    /// After its last part it is gone.
    pub fn fetch(&self, call: &Call, id: u64, offset: u64) -> Result<String, Error> {
        let mut all = self.0.lock();
        let is_it = |waiting: &Waiting| {
            waiting.id == id && waiting.caller == call.caller && waiting.tool == call.tool
        };
        let place = all.iter().position(is_it).ok_or_else(|| {
            let message = "the export is gone: it waited too long, newer ones took its place, or its worker was restarted";
            Error::not_found(message, "Run it again.")
        })?;
        let waiting = all.remove(place);
        let part = waiting.spool.part(offset)?;
        if offset.saturating_add(part.len() as u64) < waiting.spool.bytes {
            all.push(Waiting { last_used: Instant::now(), ..waiting });
        }
        Ok(part)
    }

    pub async fn drop_idle_ones(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LONGEST_IDLE / 10).await;
            self.0.lock().retain(|waiting| waiting.last_used.elapsed() < LONGEST_IDLE);
        }
    }
}
