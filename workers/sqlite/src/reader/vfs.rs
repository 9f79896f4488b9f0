//! The file system that SQLite sees in a reader. It can neither lock nor change a real file: all
//! that other programs could notice is decided outside SQLite.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::sync::Arc;
use std::{io, ptr, slice};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, ffi};

use super::index::LogIndex;
use super::storage::{Scratch, Storage};

const NAME: &CStr = c"bulkhead";
/// SQLite asks by name whether there is a log, and this is the only name that exists.
const LOG_NAME: &CStr = c"logged-wal";

/// What a connection has for a database.
pub enum Files {
    /// Does not change while the connection is used.
    Immutable(Arc<File>),
    /// With no `index`, SQLite builds one in memory.
    Logged {
        database: Arc<File>,
        log: File,
        index: Option<Arc<LogIndex>>,
    },
    Writable(Box<dyn Storage>),
}

thread_local! {
    /// For the connection that this thread is opening.
    static OPENING: Cell<Option<Files>> = const { Cell::new(None) };
}

/// Call this once, before any other thread uses SQLite.
pub fn install() {
    // SAFETY: the default VFS is static. Its methods that are kept do not use their VFS, and the
    // copy lives for ever.
    unsafe {
        let vfs = ffi::sqlite3_vfs {
            iVersion: 2,
            szOsFile: size_of::<OpenFile>() as c_int,
            zName: NAME.as_ptr(),
            xOpen: Some(open),
            xDelete: Some(delete),
            xAccess: Some(access),
            xFullPathname: Some(full_pathname),
            ..*ffi::sqlite3_vfs_find(ptr::null())
        };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0);
    }
}

pub fn connect(files: Files) -> rusqlite::Result<Connection> {
    let (uri, access) = match files {
        Files::Immutable(_) => ("file:plain?immutable=1", OpenFlags::SQLITE_OPEN_READ_ONLY),
        Files::Logged { .. } => ("file:logged", OpenFlags::SQLITE_OPEN_READ_ONLY),
        Files::Writable(_) => ("file:overlay", OpenFlags::SQLITE_OPEN_READ_WRITE),
    };
    let indexes_in_memory = matches!(files, Files::Logged { index: None, .. });
    OPENING.set(Some(files));
    let flags = access | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags_and_vfs(uri, flags, NAME);
    OPENING.take();
    let connection = connection?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if indexes_in_memory {
        connection.execute_batch("PRAGMA locking_mode = exclusive")?;
    }
    Ok(connection)
}

#[repr(C)]
struct OpenFile {
    /// First, because SQLite knows only this part.
    base: ffi::sqlite3_file,
    storage: Box<dyn Storage>,
    log: Option<Arc<File>>,
    index: Option<Arc<LogIndex>>,
}

static METHODS: ffi::sqlite3_io_methods = ffi::sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(do_nothing),
    xFileSize: Some(size),
    xLock: Some(do_nothing),
    xUnlock: Some(do_nothing),
    xCheckReservedLock: Some(is_reserved),
    xFileControl: Some(control),
    xSectorSize: None,
    xDeviceCharacteristics: Some(characteristics),
    xShmMap: Some(map_index),
    xShmLock: Some(lock_index),
    xShmBarrier: Some(barrier),
    xShmUnmap: Some(do_nothing),
    xFetch: None,
    xUnfetch: None,
};

/// # Safety
/// `file` was filled in by [`open`], is not closed, and is not in use by another call.
unsafe fn opened<'a>(file: *mut ffi::sqlite3_file) -> &'a mut OpenFile {
    // SAFETY: as the caller promises.
    unsafe { &mut *file.cast() }
}

fn code_of(outcome: io::Result<()>, failure: c_int) -> c_int {
    match outcome.map_err(|cause| cause.kind()) {
        Ok(()) => ffi::SQLITE_OK,
        Err(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => ffi::SQLITE_FULL,
        Err(_) => failure,
    }
}

unsafe extern "C" fn open(
    _: *mut ffi::sqlite3_vfs,
    name: ffi::sqlite3_filename,
    file: *mut ffi::sqlite3_file,
    flags: c_int,
    granted: *mut c_int,
) -> c_int {
    // SAFETY: SQLite gives `szOsFile` aligned bytes to fill, and a log's name leads to its database.
    unsafe {
        (*file).pMethods = ptr::null();
        let (storage, log, index): (Box<dyn Storage>, _, _) =
            if flags & ffi::SQLITE_OPEN_MAIN_DB != 0 {
                match OPENING.take() {
                    Some(Files::Immutable(database)) => (Box::new(database), None, None),
                    Some(Files::Logged { database, log, index }) => {
                        (Box::new(database), Some(Arc::new(log)), index)
                    }
                    Some(Files::Writable(storage)) => (storage, None, None),
                    None => return ffi::SQLITE_CANTOPEN,
                }
            } else if flags & ffi::SQLITE_OPEN_WAL != 0 {
                match opened(ffi::sqlite3_database_file_object(name)).log.clone() {
                    Some(log) => (Box::new(log), None, None),
                    None => return ffi::SQLITE_CANTOPEN,
                }
            } else {
                (Box::new(Scratch::default()), None, None)
            };
        let base = ffi::sqlite3_file { pMethods: &METHODS };
        file.cast::<OpenFile>().write(OpenFile { base, storage, log, index });
        if !granted.is_null() {
            *granted = flags;
        }
    }
    ffi::SQLITE_OK
}

/// Only a scratch file is ever meant, and that has no name.
extern "C" fn delete(_: *mut ffi::sqlite3_vfs, _: *const c_char, _: c_int) -> c_int {
    ffi::SQLITE_OK
}

unsafe extern "C" fn access(
    _: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    _: c_int,
    exists: *mut c_int,
) -> c_int {
    // SAFETY: SQLite passes a C string, and a place for the answer.
    unsafe { *exists = c_int::from(CStr::from_ptr(name) == LOG_NAME) };
    ffi::SQLITE_OK
}

unsafe extern "C" fn full_pathname(
    _: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    room: c_int,
    out: *mut c_char,
) -> c_int {
    // SAFETY: SQLite passes a C string, and `room` bytes for the answer.
    unsafe { ffi::sqlite3_snprintf(room, out, c"%s".as_ptr(), name) };
    ffi::SQLITE_OK
}

unsafe extern "C" fn close(file: *mut ffi::sqlite3_file) -> c_int {
    // SAFETY: SQLite closes a file once, and only if `open` succeeded.
    unsafe { file.cast::<OpenFile>().drop_in_place() };
    ffi::SQLITE_OK
}

unsafe extern "C" fn read(
    file: *mut ffi::sqlite3_file,
    out: *mut c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: SQLite passes an open file, and `length` bytes to fill.
    let (file, out) =
        unsafe { (opened(file), slice::from_raw_parts_mut(out.cast(), length as usize)) };
    match file.storage.read(out, offset as u64) {
        Ok(filled) if filled == out.len() => ffi::SQLITE_OK,
        Ok(filled) => {
            out[filled..].fill(0);
            ffi::SQLITE_IOERR_SHORT_READ
        }
        Err(_) => ffi::SQLITE_IOERR_READ,
    }
}

unsafe extern "C" fn write(
    file: *mut ffi::sqlite3_file,
    bytes: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: SQLite passes an open file, and `length` bytes to write.
    let (file, bytes) =
        unsafe { (opened(file), slice::from_raw_parts(bytes.cast(), length as usize)) };
    code_of(file.storage.write(bytes, offset as u64), ffi::SQLITE_IOERR_WRITE)
}

unsafe extern "C" fn truncate(file: *mut ffi::sqlite3_file, size: i64) -> c_int {
    // SAFETY: SQLite passes an open file.
    code_of(unsafe { opened(file) }.storage.truncate(size as u64), ffi::SQLITE_IOERR_TRUNCATE)
}

unsafe extern "C" fn size(file: *mut ffi::sqlite3_file, out: *mut i64) -> c_int {
    // SAFETY: SQLite passes an open file, and a place for the answer.
    let stored = unsafe { opened(file).storage.size().map(|size| *out = size as i64) };
    code_of(stored, ffi::SQLITE_IOERR_FSTAT)
}

extern "C" fn do_nothing(_: *mut ffi::sqlite3_file, _: c_int) -> c_int {
    ffi::SQLITE_OK
}

unsafe extern "C" fn is_reserved(_: *mut ffi::sqlite3_file, out: *mut c_int) -> c_int {
    // SAFETY: SQLite passes a place for the answer.
    unsafe { *out = 0 };
    ffi::SQLITE_OK
}

extern "C" fn control(_: *mut ffi::sqlite3_file, _: c_int, _: *mut c_void) -> c_int {
    ffi::SQLITE_NOTFOUND
}

extern "C" fn characteristics(_: *mut ffi::sqlite3_file) -> c_int {
    ffi::SQLITE_IOCAP_POWERSAFE_OVERWRITE | ffi::SQLITE_IOCAP_SUBPAGE_READ
}

unsafe extern "C" fn map_index(
    file: *mut ffi::sqlite3_file,
    region: c_int,
    _: c_int,
    _: c_int,
    out: *mut *mut c_void,
) -> c_int {
    // SAFETY: SQLite passes an open file, and a place for the answer. A region stays where it is
    // for as long as the file is open.
    unsafe {
        let Some(index) = &opened(file).index else { return ffi::SQLITE_CANTOPEN };
        *out = index.region(region as usize).cast();
    }
    ffi::SQLITE_OK
}

/// Nobody else has this copy of the index.
extern "C" fn lock_index(_: *mut ffi::sqlite3_file, _: c_int, _: c_int, _: c_int) -> c_int {
    ffi::SQLITE_OK
}

extern "C" fn barrier(_: *mut ffi::sqlite3_file) {}
