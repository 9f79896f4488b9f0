//! Where the log lives. Each running instance has a file, and so a chain, of its own.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use super::LogFiles;

const MAX_INSTANCES: u32 = 256;
/// An empty file is smaller than this, even when compressed.
const SMALLEST_WITH_A_RECORD: u64 = 100;

/// One instance's claim to a file name. It lasts across rotation, and ends with the process.
pub struct Slot {
    pub path: PathBuf,
    _lock: File,
}

impl Slot {
    /// Takes `audit.jsonl` or, while that is taken, `audit_2.jsonl` and so on.
    pub fn claim(configured: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder_of(configured))?;
        for number in 1..=MAX_INSTANCES {
            let path = slot_path(configured, number);
            let lock = path.with_file_name(format!(".{}.lock", name_of(&path)));
            let lock = OpenOptions::new().append(true).create(true).mode(0o600).open(lock)?;
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, _lock: lock }),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
        }
        Err(io::Error::other(format!("{MAX_INSTANCES} instances use it already")))
    }

    pub fn open(&self) -> io::Result<LogFiles> {
        let log = OpenOptions::new().append(true).create(true).mode(0o600).open(&self.path)?;
        File::open(folder_of(&self.path))?.sync_all()?;
        let rotated = rotated(&self.path)?.into_iter().filter_map(|path| {
            let metadata =
                path.metadata().ok().filter(|file| file.len() > SMALLEST_WITH_A_RECORD)?;
            Some((metadata.modified().ok()?, path))
        });
        let newest_rotated = rotated.max().map(|(_, path)| path);
        let history = [self.path.clone()].into_iter().chain(newest_rotated).map(File::open);
        Ok(LogFiles { log, history: history.collect::<io::Result<_>>()? })
    }
}

/// Every instance's files, rotated ones included.
pub fn all(configured: &Path) -> io::Result<Vec<PathBuf>> {
    let slots =
        Vec::from_iter((1..=MAX_INSTANCES).map(|number| name_of(&slot_path(configured, number))));
    matching(folder_of(configured), |name| {
        slots.iter().any(|slot| name == slot || is_rotation_of(slot, name))
    })
}

/// Reads a log, whether or not it is compressed.
pub fn reader<'a>(file: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut file = BufReader::new(file);
    Ok(match is_compressed(&mut file)? {
        true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        false => Box::new(file),
    })
}

pub(super) fn is_compressed(file: &mut impl BufRead) -> io::Result<bool> {
    Ok(file.fill_buf()?.starts_with(&[0x1f, 0x8b]))
}

/// Lines with their newlines, which are part of what is verified.
pub fn lines(mut log: impl BufRead) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        log.read_until(b'\n', &mut line).map(|length| (length > 0).then_some(line)).transpose()
    })
}

fn rotated(path: &Path) -> io::Result<Vec<PathBuf>> {
    matching(folder_of(path), |name| is_rotation_of(&name_of(path), name))
}

/// logrotate adds `.1` or `-20270102`, and then perhaps `.gz`.
fn is_rotation_of(live: &str, name: &str) -> bool {
    let suffix = name.strip_prefix(live).and_then(|suffix| suffix.strip_prefix(['.', '-']));
    suffix.is_some_and(|suffix| {
        suffix.trim_end_matches(".gz").bytes().all(|b| b.is_ascii_digit() || b == b'-')
    })
}

fn matching(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<Vec<PathBuf>> {
    let paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(|path| is_wanted(&name_of(path))).collect())
}

fn slot_path(configured: &Path, number: u32) -> PathBuf {
    let name = name_of(configured);
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    match number {
        1 => configured.to_owned(),
        _ => configured.with_file_name(format!("{stem}_{number}{extension}")),
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}
