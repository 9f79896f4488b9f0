//! The time as SQLite sees it. A commit is compared with its preview at the preview's time.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::time::SystemTime;

use rusqlite::ffi;

/// Milliseconds since SQLite's epoch, which is that of Julian days.
pub type Time = i64;

const UNIX_EPOCH: Time = 210_866_760_000_000;

thread_local! {
    /// The time at which this thread's clock stands still, and whether it has been read.
    static FROZEN: Cell<Option<(Time, bool)>> = const { Cell::new(None) };
}

/// Call this before any other thread uses SQLite.
pub fn install() {
    // SAFETY: the default VFS is a static that SQLite lets programs change, and nothing is using it.
    unsafe { (*ffi::sqlite3_vfs_find(std::ptr::null())).xCurrentTimeInt64 = Some(current_time) };
}

pub fn now() -> Time {
    UNIX_EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Time
}

pub fn unix_seconds(time: Time) -> f64 {
    (time - UNIX_EPOCH) as f64 / 1000.0
}

/// Runs `work` with the clock stopped at `time`. Returns also whether SQLite read it.
pub fn frozen_at<T>(time: Time, work: impl FnOnce() -> T) -> (T, bool) {
    struct Thaw;
    impl Drop for Thaw {
        fn drop(&mut self) {
            FROZEN.set(None);
        }
    }
    let _thaw = Thaw;
    FROZEN.set(Some((time, false)));
    let outcome = work();
    (outcome, FROZEN.get().is_some_and(|(_, was_read)| was_read))
}

unsafe extern "C" fn current_time(_: *mut ffi::sqlite3_vfs, out: *mut Time) -> c_int {
    let frozen = FROZEN.get().map(|(time, _)| time);
    FROZEN.set(frozen.map(|time| (time, true)));
    // SAFETY: SQLite passes a place for the answer.
    unsafe { *out = frozen.unwrap_or_else(now) };
    ffi::SQLITE_OK
}
