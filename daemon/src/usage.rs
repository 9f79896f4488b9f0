//! The usage log: a line for each call, without its arguments, in a file for each day.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use jiff::{Timestamp, tz::TimeZone};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::warn;

pub const VERSION: u32 = 1;
const LONGEST_LINE: u64 = 1024;
const MEGABYTE: f64 = (1 << 20) as f64;

/// `[usage]`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// With none, there is no log.
    pub folder: Option<PathBuf>,
    pub retention_days: u16,
    pub max_day_mb: f64,
    pub max_total_mb: f64,
    pub geoip: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            folder: None,
            retention_days: 180,
            max_day_mb: 128.0,
            max_total_mb: 512.0,
            geoip: None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    pub v: u32,
    pub time: Timestamp,
    pub caller: String,
    pub tool: String,
    pub outcome: String,
    pub duration_ms: f64,
    /// Without its last bits, so that it tells the country and not the host.
    pub network: Option<IpAddr>,
}

pub fn today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}

/// Oldest first.
pub fn files(folder: &Path) -> io::Result<Vec<(Date, PathBuf)>> {
    let day_of = |path: PathBuf| {
        Some((
            path.file_name()?
                .to_str()?
                .strip_prefix("usage-")?
                .strip_suffix(".jsonl")?
                .parse()
                .ok()?,
            path,
        ))
    };
    let mut files =
        Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(|file| day_of(file.path())));
    files.sort();
    Ok(files)
}

/// Stores the front's lines, unread, for as long as it sends any.
pub fn store(lines: impl Read, settings: &Mutex<Settings>) {
    let (mut lines, mut line) = (BufReader::new(lines), Vec::new());
    let mut open: Option<(Date, Settings, Option<Day>)> = None;
    while lines
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)
        .is_ok_and(|length| length > 0)
    {
        let (today, settings) = (today(), settings.lock().clone());
        open.take_if(|(day, used, _)| *day != today || *used != settings);
        let (.., day) = open.get_or_insert_with(|| {
            let day = Day::open(today, &settings)
                .inspect_err(|cause| warn!("the usage log is off for today: {cause}"));
            (today, settings, day.ok())
        });
        if let Some(Err(cause)) = day.as_mut().map(|day| day.append(&line)) {
            warn!("the usage log is off for the rest of today: {cause}");
            *day = None;
        }
        line.clear();
    }
}

struct Day {
    file: File,
    room: u64,
}

impl Day {
    /// Removes old days, until what is left leaves room for a whole new one.
    fn open(today: Date, settings: &Settings) -> io::Result<Self> {
        let folder = settings.folder.as_ref().ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all(folder)?;
        let most = (settings.max_day_mb.min(settings.max_total_mb) * MEGABYTE) as u64;
        let mut total = most;
        for (day, path) in files(folder)?.into_iter().rev().filter(|(day, _)| *day < today) {
            total += path.metadata()?.len();
            if (today - day).get_days() >= settings.retention_days.into()
                || total > (settings.max_total_mb * MEGABYTE) as u64
            {
                fs::remove_file(path)?;
            }
        }
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o640)
            .open(folder.join(format!("usage-{today}.jsonl")))?;
        Ok(Self { room: most.saturating_sub(file.metadata()?.len()), file })
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        self.room = self
            .room
            .checked_sub(line.len() as u64)
            .ok_or(io::Error::other("it has reached max_day_mb"))?;
        self.file.write_all(line)
    }
}
