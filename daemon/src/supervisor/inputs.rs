//! The files that a worker reads only once, so that a reload can tell whether it is out of date.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

pub struct Inputs {
    paths: Vec<PathBuf>,
    /// `None` if they changed while the worker read them.
    stamp: Option<[u8; 32]>,
}

impl Inputs {
    pub fn read_since(start: SystemTime, paths: Vec<PathBuf>) -> Self {
        let files = files_of(&paths);
        let changed = |file: &Metadata| {
            UNIX_EPOCH + Duration::new(file.ctime() as u64, file.ctime_nsec() as u32)
        };
        let was_steady = files.iter().all(|file| changed(file) < start);
        Self { stamp: was_steady.then(|| stamp_of(&files)), paths }
    }

    pub fn have_changed(&self) -> bool {
        self.stamp != Some(stamp_of(&files_of(&self.paths)))
    }
}

fn files_of(paths: &[PathBuf]) -> Vec<Metadata> {
    let entries = paths.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name()).flatten();
    entries.filter_map(|entry| entry.path().metadata().ok()).collect()
}

fn stamp_of(files: &[Metadata]) -> [u8; 32] {
    let mut digest = Sha256::new();
    for file in files {
        let facts = [file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64];
        digest.update(facts.map(u64::to_le_bytes).as_flattened());
    }
    digest.finalize().into()
}
