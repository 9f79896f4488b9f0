//! Replaces the system calls with which SQLite opens and removes files, so that it asks the
//! supervisor.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bulkhead_ipc::{Channel, FileReply, FileRequest, FileRole, Sidecar};
use nix::errno::Errno;
use parking_lot::Mutex;
use rusqlite::{Connection, ffi};

use super::file::{DatabaseFile, State};

/// The most that one sort or temporary table may put on disk.
const MAX_TEMPORARY_BYTES: libc::off_t = 4 << 30;

static SUPERVISOR: Mutex<Option<Arc<Channel>>> = Mutex::new(None);

thread_local! {
    /// What this thread's connection is for. SQLite gives the hooks no context.
    static SERVED: RefCell<Option<(PathBuf, Purpose)>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Read(State),
    Write,
}

pub fn install(supervisor: Arc<Channel>) -> rusqlite::Result<()> {
    *SUPERVISOR.lock() = Some(supervisor);
    let hooks = [
        (c"open", open as *const ()),
        (c"unlink", unlink as *const ()),
        (c"pwrite", pwrite as *const ()),
    ];
    for (name, hook) in hooks {
        // SAFETY: the default VFS is static, and no connection is open. SQLite casts each hook back
        // to the signature of the call that it replaces, which is the one that it has.
        check(unsafe {
            let vfs = ffi::sqlite3_vfs_find(std::ptr::null());
            let hook = std::mem::transmute::<*const (), ffi::sqlite3_syscall_ptr>(hook);
            (*vfs).xSetSystemCall.map_or(ffi::SQLITE_MISUSE, |set| set(vfs, name.as_ptr(), hook))
        })?;
    }
    Ok(())
}

/// Call before using a connection on this thread.
pub fn serve(file: &DatabaseFile, purpose: Purpose) {
    SERVED.set(Some((file.real_path.clone(), purpose)));
}

pub fn open_through_supervisor(request: FileRequest) -> io::Result<OwnedFd> {
    Ok(ask_supervisor(request)?.ok_or(Errno::EMFILE)?)
}

fn ask_supervisor(request: FileRequest) -> io::Result<Option<OwnedFd>> {
    let supervisor = SUPERVISOR.lock();
    let supervisor = supervisor.as_ref().ok_or(Errno::EIO)?;
    supervisor.send(&request, &[])?;
    let (reply, mut fds) = supervisor.receive::<FileReply>()?;
    reply.map_err(io::Error::from_raw_os_error)?;
    Ok(fds.pop())
}

/// Drops the SHARED lock that a WAL connection otherwise keeps until it closes, and that stops the
/// owner from cleaning up. The file must be pinned whenever the connection is used again.
pub fn release_file_lock(connection: &Connection) -> rusqlite::Result<()> {
    let mut file: *mut ffi::sqlite3_file = std::ptr::null_mut();
    // SAFETY: the connection is open and is used by this thread alone. The opcode stores a pointer
    // to its main file, which lives as long as it does and has methods while it is open.
    unsafe {
        let (opcode, out) = (ffi::SQLITE_FCNTL_FILE_POINTER, (&raw mut file).cast());
        check(ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), opcode, out))?;
        let unlock = (*file).pMethods.as_ref().and_then(|methods| methods.xUnlock);
        check(unlock.map_or(ffi::SQLITE_MISUSE, |unlock| unlock(file, ffi::SQLITE_LOCK_NONE)))
    }
}

fn check(code: c_int) -> rusqlite::Result<()> {
    match code {
        ffi::SQLITE_OK => Ok(()),
        _ => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None)),
    }
}

fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"etilqs_"))
}

fn sidecar_at(path: &Path, database: &Path) -> Result<Sidecar, Errno> {
    Sidecar::ALL.into_iter().find(|sidecar| sidecar.beside(database) == path).ok_or(Errno::EACCES)
}

fn open_file(path: &Path, flags: c_int) -> io::Result<OwnedFd> {
    if flags & libc::O_EXCL != 0 && is_temporary(path) {
        return open_through_supervisor(FileRequest::Temporary);
    }
    let (database, purpose) = SERVED.with_borrow(Clone::clone).ok_or(Errno::EACCES)?;
    if Some(path) == database.parent() {
        return open_through_supervisor(FileRequest::Folder);
    }
    let role = if path == database {
        FileRole::Database
    } else {
        FileRole::Sidecar(sidecar_at(path, &database)?)
    };
    let is_index = role == FileRole::Sidecar(Sidecar::Shm);
    let to_write = flags & libc::O_ACCMODE != libc::O_RDONLY;
    open_through_supervisor(match purpose {
        Purpose::Write if to_write => FileRequest::Write(role),
        // A process has one descriptor for the index, which its writer may come to share.
        Purpose::Read(_) if to_write && is_index => FileRequest::Write(role),
        // SQLite then asks again, to read only, and knows that it cannot write.
        Purpose::Read(_) if to_write => return Err(Errno::EACCES.into()),
        // An empty index that nobody has locked makes SQLite build its own.
        Purpose::Read(State::Unindexed { .. }) if is_index => FileRequest::Temporary,
        _ => FileRequest::Read(role),
    })
}

fn remove_file(path: &Path) -> io::Result<()> {
    match SERVED.with_borrow(Clone::clone) {
        _ if is_temporary(path) => Ok(()),
        Some((database, Purpose::Write)) => {
            ask_supervisor(FileRequest::Remove(sidecar_at(path, &database)?)).map(drop)
        }
        _ => Err(Errno::EACCES.into()),
    }
}

/// # Safety
/// `path` is a C string that outlives the result.
unsafe fn to_path<'a>(path: *const c_char) -> &'a Path {
    // SAFETY: as the caller promises.
    OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()).as_ref()
}

fn fail(cause: impl Into<io::Error>) -> c_int {
    Errno::set_raw(cause.into().raw_os_error().unwrap_or(libc::EIO));
    -1
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, _mode: c_int) -> c_int {
    // SAFETY: SQLite passes what it would pass to open(2).
    open_file(unsafe { to_path(path) }, flags).map_or_else(fail, IntoRawFd::into_raw_fd)
}

unsafe extern "C" fn unlink(path: *const c_char) -> c_int {
    // SAFETY: SQLite passes what it would pass to unlink(2).
    remove_file(unsafe { to_path(path) }).map_or_else(fail, |()| 0)
}

unsafe extern "C" fn pwrite(fd: c_int, data: *const c_void, size: usize, at: libc::off_t) -> isize {
    // SAFETY: SQLite passes what it would pass to pwrite(2), and all zeroes is a valid `stat`.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        if at > MAX_TEMPORARY_BYTES && libc::fstat(fd, &mut status) == 0 && status.st_nlink == 0 {
            return fail(Errno::ENOSPC) as isize;
        }
        libc::pwrite(fd, data, size, at)
    }
}
