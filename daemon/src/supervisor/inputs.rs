//! The files that a worker reads only once, so that a reload can tell whether it is out of date.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

pub struct Inputs {
    paths: Vec<PathBuf>,
    stamp: [u8; 32],
}

impl Inputs {
    pub fn as_of_now(paths: Vec<PathBuf>) -> Self {
        Self { stamp: stamp_of(&paths), paths }
    }

    pub fn have_changed(&self) -> bool {
        stamp_of(&self.paths) != self.stamp
    }
}

fn stamp_of(paths: &[PathBuf]) -> [u8; 32] {
    let entries = paths.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name()).flatten();
    let mut digest = Sha256::new();
    for file in entries.filter_map(|entry| entry.path().metadata().ok()) {
        let facts = [file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64];
        digest.update(facts.map(u64::to_le_bytes).as_flattened());
    }
    digest.finalize().into()
}
