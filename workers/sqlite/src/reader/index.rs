//! The index of a write-ahead log that its owner has open: the `-shm` file.
//!
//! An ordinary reader maps it and locks it, which holds up the owner's checkpoints and stops it from
//! removing the log as it closes. Here SQLite gets a copy, and the real one is checked afterwards for
//! a checkpoint that has overtaken the read. The layout is that of
//! <https://sqlite.org/walformat.html>.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::file::Lock;

const REGION_BYTES: usize = 32 << 10;
const FRAMES_PER_REGION: u32 = 4096;
/// The header takes the room of this many frames from the first region.
const FRAMES_LOST_TO_HEADER: u32 = 34;

const HEADER_BYTES: usize = 136;
/// Its first part is written twice, so that a reader can tell that it has seen it whole.
const REPEATED_BYTES: usize = 48;
const IS_INITIALISED_AT: usize = 12;
const PAGE_SIZE_AT: usize = 14;
const LAST_FRAME_AT: usize = 16;
/// Changes when the log is started again from its beginning.
const SALT_AT: Range<usize> = 32..40;
const BACKFILLED_AT: usize = 96;
const BACKFILL_ATTEMPTED_AT: usize = 128;

// The bytes that SQLite locks.
const WRITE_LOCK: Range<i64> = 120..121;
const CHECKPOINT_LOCK: Range<i64> = 121..122;
/// While a reader holds the first, no checkpoint writes to the database. While it holds any of the
/// others, the log is not started again.
const READ_MARKS: Range<i64> = 123..128;
/// Each program that has the index open holds this.
const IN_USE: Range<i64> = 128..129;

/// A checkpoint that has kept writers out for this long is taken to be waiting for readers.
const CHECKPOINTS_WAIT: Duration = Duration::from_millis(250);

/// One connection's view of it.
pub struct LogIndex {
    file: File,
    copy: Mutex<Snapshot>,
    marks: Mutex<Marks>,
}

#[derive(Default)]
struct Snapshot {
    /// `None` unless the regions are as this describes them.
    header: Option<Header>,
    /// Boxed, because SQLite keeps their addresses.
    regions: Vec<Box<Region>>,
}

#[repr(align(8))]
struct Region([u8; REGION_BYTES]);

#[derive(Default)]
struct Marks {
    are_held: bool,
    checkpoint_seen_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
struct Header([u8; HEADER_BYTES]);

impl Header {
    fn number(&self, at: usize) -> u32 {
        u32::from_ne_bytes([self.0[at], self.0[at + 1], self.0[at + 2], self.0[at + 3]])
    }

    fn is_whole(&self) -> bool {
        self.0[IS_INITIALISED_AT] != 0
            && self.0[..REPEATED_BYTES] == self.0[REPEATED_BYTES..2 * REPEATED_BYTES]
    }

    fn last_frame(&self) -> u32 {
        self.number(LAST_FRAME_AT)
    }

    fn last_region(&self) -> usize {
        (self.last_frame().saturating_add(FRAMES_LOST_TO_HEADER - 1) / FRAMES_PER_REGION) as usize
    }

    /// Whether the log has only grown since `earlier`.
    fn continues(&self, earlier: &Self) -> bool {
        self.0[SALT_AT] == earlier.0[SALT_AT] && self.last_frame() >= earlier.last_frame()
    }
}

impl LogIndex {
    pub fn new(file: File) -> Self {
        Self { file, copy: Mutex::default(), marks: Mutex::default() }
    }

    /// Brings the copy up to date, between two transactions. Returns `false` if no program is
    /// keeping the index up, so that it cannot be trusted.
    pub fn refresh(&self) -> io::Result<bool> {
        match self.copy_changes() {
            // A program that has just opened it is building it anew.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            copied => copied,
        }
    }

    fn copy_changes(&self) -> io::Result<bool> {
        if Lock::held_elsewhere(&self.file, IN_USE)? != Lock::Shared {
            return Ok(false);
        }
        let (header, mut copy) = (self.header()?, self.copy.lock());
        if copy.header == Some(header) || !header.is_whole() {
            return Ok(header.is_whole());
        }
        let earlier = copy.header.take().filter(|earlier| header.continues(earlier));
        for number in earlier.map_or(0, |earlier| earlier.last_region())..=header.last_region() {
            self.file.read_exact_at(&mut copy.region(number).0, (number * REGION_BYTES) as u64)?;
        }
        copy.region(0).0[..HEADER_BYTES].copy_from_slice(&header.0);
        copy.header = Some(header);
        Ok(true)
    }

    /// A part of the copy, for SQLite to use as it likes.
    pub fn region(&self, number: usize) -> *mut u8 {
        self.copy.lock().region(number).0.as_mut_ptr()
    }

    /// Whether the log has frames that the database lacks.
    pub fn needs_log(&self) -> bool {
        self.copy
            .lock()
            .header
            .is_none_or(|header| header.number(BACKFILLED_AT) != header.last_frame())
    }

    /// How long the log has to be at least. A program that keeps it may shorten it as it closes.
    pub fn log_bytes(&self) -> u64 {
        let frames_of = |header: Header| {
            let page_bytes =
                u16::from_ne_bytes([header.0[PAGE_SIZE_AT], header.0[PAGE_SIZE_AT + 1]]);
            // 1 stands for 65,536.
            u64::from(header.last_frame())
                * if page_bytes == 1 { 1 << 16 } else { u64::from(page_bytes) }
        };
        self.copy.lock().header.map_or(0, frames_of)
    }

    /// Whether a checkpoint since the last refresh may have replaced a page or a frame.
    pub fn is_overtaken(&self) -> bool {
        let (Some(then), Ok(now)) = (self.copy.lock().header, self.header()) else { return true };
        let backfilled = now.number(BACKFILLED_AT).max(now.number(BACKFILL_ATTEMPTED_AT));
        !now.continues(&then) || backfilled > then.last_frame()
    }

    /// Keeps checkpoints from overtaking the read, unless one is waiting to.
    pub fn hold_marks(&self) {
        let is_held =
            |lock| Lock::held_elsewhere(&self.file, lock).is_ok_and(|held| held != Lock::None);
        let mut marks = self.marks.lock();
        if is_held(CHECKPOINT_LOCK) && is_held(WRITE_LOCK) {
            let has_waited = marks.checkpoint_seen_since.get_or_insert_with(Instant::now).elapsed();
            drop(marks);
            if has_waited > CHECKPOINTS_WAIT {
                self.release_marks();
            }
            return;
        }
        *marks = Marks { are_held: true, checkpoint_seen_since: None };
        // Without them the read may only have to start again.
        for mark in [READ_MARKS.start, READ_MARKS.end - 1] {
            let _ = Lock::Shared.set(&self.file, mark..mark + 1);
        }
    }

    pub fn release_marks(&self) {
        if std::mem::take(&mut *self.marks.lock()).are_held {
            // This fails only for a bad descriptor.
            let _ = Lock::None.set(&self.file, READ_MARKS);
        }
    }

    fn header(&self) -> io::Result<Header> {
        let mut header = Header([0; HEADER_BYTES]);
        self.file.read_exact_at(&mut header.0, 0).map(|()| header)
    }
}

impl Snapshot {
    fn region(&mut self, number: usize) -> &mut Region {
        if self.regions.len() <= number {
            self.regions.resize_with(number + 1, || Box::new(Region([0; REGION_BYTES])));
        }
        &mut self.regions[number]
    }
}
