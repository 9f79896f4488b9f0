//! A safe face for SQLite's pre-update hook, which sees every row that changes: through REPLACE,
//! triggers and cascades, and in WITHOUT ROWID tables. See `build.rs` for why it is not rusqlite's.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{ptr, slice};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ffi};

/// One row, about to change. An insert has no `old`, and a delete no `new`.
pub struct RowChange<'a> {
    pub table: &'a str,
    /// 0 for the statement itself, 1 for its triggers and cascades, and so on.
    pub depth: i32,
    pub old: Option<Image<'a>>,
    pub new: Option<Image<'a>>,
}

pub struct Image<'a> {
    /// 0 in a WITHOUT ROWID table.
    pub rowid: i64,
    /// By column. A virtual generated column has no value.
    pub values: Vec<Option<ValueRef<'a>>>,
}

type Observer<'a> = &'a mut dyn FnMut(RowChange<'_>);

/// Tells `observer` of each row that `work` changes.
pub fn observe<T>(
    connection: &Connection,
    mut observer: Observer<'_>,
    work: impl FnOnce() -> T,
) -> T {
    struct Installed<'a>(&'a Connection);
    impl Drop for Installed<'_> {
        fn drop(&mut self) {
            // SAFETY: the connection is open, and is used by this thread alone.
            unsafe { ffi::sqlite3_preupdate_hook(self.0.handle(), None, ptr::null_mut()) };
        }
    }
    let _installed = Installed(connection);
    // SAFETY: as above. The hook is removed before `observer` goes, even if `work` panics.
    unsafe {
        ffi::sqlite3_preupdate_hook(connection.handle(), Some(hook), (&raw mut observer).cast())
    };
    work()
}

/// Whether COMMIT would fail for a deferred foreign key.
pub fn has_deferred_violation(connection: &Connection) -> bool {
    let (mut current, mut highest) = (0, 0);
    // SAFETY: the connection is open, and the call writes one integer to each pointer.
    unsafe {
        ffi::sqlite3_db_status(
            connection.handle(),
            ffi::SQLITE_DBSTATUS_DEFERRED_FKS,
            &mut current,
            &mut highest,
            0,
        )
    };
    current != 0
}

type Getter = unsafe extern "C" fn(*mut ffi::sqlite3, c_int, *mut *mut ffi::sqlite3_value) -> c_int;

unsafe extern "C" fn hook(
    observer: *mut c_void,
    db: *mut ffi::sqlite3,
    operation: c_int,
    _schema: *const c_char,
    table: *const c_char,
    old_rowid: i64,
    new_rowid: i64,
) {
    // SAFETY: `observer` is what `observe` installed. This is the hook, the one place where the
    // preupdate functions may be called, and what they return lasts until it ends.
    unsafe {
        let image = |rowid, get: Getter| {
            let value_at = |column| {
                let mut value = ptr::null_mut();
                (get(db, column, &mut value) == ffi::SQLITE_OK && !value.is_null())
                    .then(|| read(value))
            };
            Image { rowid, values: (0..ffi::sqlite3_preupdate_count(db)).map(value_at).collect() }
        };
        (*observer.cast::<Observer<'_>>())(RowChange {
            table: &CStr::from_ptr(table).to_string_lossy(),
            depth: ffi::sqlite3_preupdate_depth(db),
            old: (operation != ffi::SQLITE_INSERT)
                .then(|| image(old_rowid, ffi::sqlite3_preupdate_old)),
            new: (operation != ffi::SQLITE_DELETE)
                .then(|| image(new_rowid, ffi::sqlite3_preupdate_new)),
        });
    }
}

/// # Safety
/// `value` is a protected value that outlives the result.
unsafe fn read<'a>(value: *mut ffi::sqlite3_value) -> ValueRef<'a> {
    // SAFETY: as the caller promises. The length is asked for after the pointer, as SQLite
    // requires.
    unsafe {
        let bytes = |start: *const u8| match start.is_null() {
            true => &[][..],
            false => slice::from_raw_parts(start, ffi::sqlite3_value_bytes(value) as usize),
        };
        match ffi::sqlite3_value_type(value) {
            ffi::SQLITE_INTEGER => ValueRef::Integer(ffi::sqlite3_value_int64(value)),
            ffi::SQLITE_FLOAT => ValueRef::Real(ffi::sqlite3_value_double(value)),
            ffi::SQLITE_TEXT => ValueRef::Text(bytes(ffi::sqlite3_value_text(value))),
            ffi::SQLITE_BLOB => ValueRef::Blob(bytes(ffi::sqlite3_value_blob(value).cast())),
            _ => ValueRef::Null,
        }
    }
}
