//! Replaces the system calls with which SQLite opens, writes and removes files in the committer, so
//! that they go through its [`Target`]. The locking and the commit itself stay SQLite's own.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use rusqlite::ffi;

use super::target::Target;

thread_local! {
    /// What this thread's connection writes to. SQLite gives the hooks no context.
    static TARGET: RefCell<Option<Arc<Target>>> = const { RefCell::new(None) };
}

/// Call this before any other thread uses SQLite.
pub fn install() -> rusqlite::Result<()> {
    let hooks = [
        (c"open", open as *const ()),
        (c"unlink", unlink as *const ()),
        (c"pwrite", pwrite as *const ()),
    ];
    for (name, hook) in hooks {
        // SAFETY: the default VFS is static, and no connection is open. SQLite casts each hook back
        // to the signature of the call that it replaces, which is the one that it has.
        let code = unsafe {
            let vfs = ffi::sqlite3_vfs_find(std::ptr::null());
            let hook = std::mem::transmute::<*const (), ffi::sqlite3_syscall_ptr>(hook);
            (*vfs).xSetSystemCall.map_or(ffi::SQLITE_MISUSE, |set| set(vfs, name.as_ptr(), hook))
        };
        if code != ffi::SQLITE_OK {
            return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None));
        }
    }
    Ok(())
}

/// Connections to `target` can be used on this thread while `work` runs.
pub fn serving<T>(target: &Arc<Target>, work: impl FnOnce() -> T) -> T {
    TARGET.set(Some(target.clone()));
    let outcome = work();
    TARGET.set(None);
    outcome
}

/// Returns -1 and sets `errno` if `call` fails.
fn with_target(call: impl FnOnce(&Target) -> io::Result<isize>) -> isize {
    let outcome = TARGET.with_borrow(|target| call(target.as_deref().ok_or(Errno::EACCES)?));
    outcome.unwrap_or_else(|cause| {
        Errno::set_raw(cause.raw_os_error().unwrap_or(libc::EIO));
        -1
    })
}

/// # Safety
/// `path` is a C string that outlives the result.
unsafe fn to_path<'a>(path: *const c_char) -> &'a Path {
    // SAFETY: as the caller promises.
    OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).as_ref()
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, _mode: c_int) -> c_int {
    // SAFETY: SQLite passes what it would pass to open(2).
    let path = unsafe { to_path(path) };
    with_target(|target| Ok(target.open_file(path, flags)?.into_raw_fd() as isize)) as c_int
}

unsafe extern "C" fn unlink(path: *const c_char) -> c_int {
    // SAFETY: SQLite passes what it would pass to unlink(2).
    let path = unsafe { to_path(path) };
    with_target(|target| target.remove_file(path).map(|()| 0)) as c_int
}

unsafe extern "C" fn pwrite(fd: c_int, data: *const c_void, size: usize, at: libc::off_t) -> isize {
    // SAFETY: SQLite passes what it would pass to pwrite(2).
    let write = || Ok(Errno::result(unsafe { libc::pwrite(fd, data, size, at) })?);
    with_target(|target| target.write_file(fd, at as u64, write))
}
