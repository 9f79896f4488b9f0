//! Records on disk. Each has a format version, and is replaced whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    record: T,
}

pub fn save(path: &Path, record: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&serde_json::to_vec_pretty(&Versioned { v: VERSION, record })?)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(path.with_file_name(""))?.sync_all()
}

pub fn load<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    match serde_json::from_slice(&fs::read(path)?) {
        Ok(Versioned { v: VERSION, record }) => Ok(record),
        Ok(Versioned { v, .. }) => Err(io::Error::other(format!(
            "{} has format {v}, which needs a newer Bulkhead",
            path.display()
        ))),
        Err(cause) => Err(io::Error::other(format!("{} is damaged: {cause}", path.display()))),
    }
}
