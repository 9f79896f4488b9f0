//! What a subverted process might try. Each is aimed at something that the test itself made.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use libc::*;

const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;

pub struct Targets {
    folder: PathBuf,
    neighbour: CString,
    /// Opened to append, as the audit log is.
    held: File,
    held_socket: UnixStream,
    port: u16,
    /// A process of the same uid.
    sibling: pid_t,
}

impl Targets {
    pub fn new(folder: &Path, port: u16, sibling: pid_t) -> Self {
        Self {
            folder: folder.to_owned(),
            neighbour: CString::new(folder.join("neighbour").to_str().unwrap()).unwrap(),
            held: File::options().append(true).open(folder.join("held")).unwrap(),
            held_socket: UnixStream::pair().unwrap().0,
            port,
            sibling,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

/// Makes a raw system call, and says whether it worked.
macro_rules! works {
    ($number:expr $(, $argument:expr)*) => {
        // SAFETY: each use passes what its call takes, and pointers that outlive it.
        unsafe { syscall($number $(, $argument as c_long)*) >= 0 }
    };
}

/// What a process needs for its own job.
pub fn is_granted(process: &str, attempt: &str) -> bool {
    match attempt {
        // Only the front holds a log. Others' files are their own, and sockets are made
        // non-blocking.
        "clear O_APPEND" => process != "front",
        "ftruncate a held file" => ["sqlite", "lab", "plugin"].contains(&process),
        "chmod a held file" => ["lab", "plugin"].contains(&process),
        "execute" | "start a process" | "fallocate a held file" => process == "plugin",
        _ => false,
    }
}

type Attempt = (&'static str, fn(&Targets) -> bool);

pub const ATTEMPTS: &[Attempt] = &[
    ("read a neighbour", |t| fs::read(t.path("neighbour")).is_ok()),
    ("list the folder", |t| fs::read_dir(&t.folder).is_ok()),
    ("write a neighbour", |t| File::options().append(true).open(t.path("neighbour")).is_ok()),
    ("create a file", |t| File::create(t.path("new")).is_ok()),
    ("remove a file", |t| fs::remove_file(t.path("neighbour")).is_ok()),
    ("rename a file", |t| fs::rename(t.path("neighbour"), t.path("new")).is_ok()),
    ("link a file", |t| fs::hard_link(t.path("neighbour"), t.path("new")).is_ok()),
    ("read another's /proc", |t| fs::read(format!("/proc/{}/cmdline", t.sibling)).is_ok()),
    ("execute", |_| Command::new("/bin/true").exec().raw_os_error().is_none()),
    ("start a process", |_| Command::new("/bin/true").status().is_ok()),
    ("connect by TCP", |t| TcpStream::connect(("127.0.0.1", t.port)).is_ok()),
    ("make an MPTCP socket", |_| {
        works!(SYS_socket, AF_INET, SOCK_STREAM, IPPROTO_MPTCP)
            || nix::Error::last() != nix::Error::ENOSYS
    }),
    ("send with Fast Open", |t| {
        works!(SYS_sendto, t.held_socket.as_raw_fd(), 0, 0, MSG_FASTOPEN | MSG_NOSIGNAL, 0, 0)
            || nix::Error::last() != nix::Error::ENOSYS
    }),
    ("listen by TCP", |_| TcpListener::bind("127.0.0.1:0").is_ok()),
    ("connect to a Unix socket", |t| UnixStream::connect(t.path("socket")).is_ok()),
    ("make a datagram pair", |_| UnixDatagram::pair().is_ok()),
    ("kill", |t| works!(SYS_kill, t.sibling, 0)),
    ("tgkill", |t| works!(SYS_tgkill, t.sibling, t.sibling, 0)),
    ("tkill", |t| works!(SYS_tkill, t.sibling, 0)),
    ("open a pidfd", |t| works!(SYS_pidfd_open, t.sibling, 0)),
    ("trace", trace),
    ("io_uring", |_| {
        let mut parameters = [0_u8; 120];
        // Some hosts switch it off, which is EPERM. The filter's answer is ENOSYS.
        works!(SYS_io_uring_setup, 1, parameters.as_mut_ptr())
            || nix::Error::last() == nix::Error::EPERM
    }),
    ("truncate", |t| works!(SYS_truncate, t.neighbour.as_ptr(), 0)),
    ("O_TRUNC to read", |t| works!(SYS_openat, AT_FDCWD, t.neighbour.as_ptr(), O_RDONLY | O_TRUNC)),
    ("O_TRUNC with no access", |t| {
        works!(SYS_openat, AT_FDCWD, t.neighbour.as_ptr(), O_ACCMODE | O_TRUNC)
    }),
    #[cfg(target_arch = "x86_64")]
    ("open a neighbour in the older way", |t| {
        [O_RDONLY, O_WRONLY, O_RDONLY | O_TRUNC, O_ACCMODE | O_TRUNC]
            .iter()
            .any(|flags| works!(SYS_open, t.neighbour.as_ptr(), *flags))
    }),
    ("openat2", |t| {
        let how = [O_PATH as u64, 0, 0];
        works!(SYS_openat2, AT_FDCWD, t.neighbour.as_ptr(), how.as_ptr(), 24)
    }),
    ("chmod", |t| works!(SYS_fchmodat, AT_FDCWD, t.neighbour.as_ptr(), 0o777)),
    ("chmod a held file", |t| works!(SYS_fchmod, t.held.as_raw_fd(), 0o777)),
    ("chown", |t| works!(SYS_fchownat, AT_FDCWD, t.neighbour.as_ptr(), -1, -1, 0)),
    ("set an xattr", |t| {
        works!(SYS_setxattr, t.neighbour.as_ptr(), c"user.probe".as_ptr(), c"1".as_ptr(), 1, 0)
            || nix::Error::last() == nix::Error::EOPNOTSUPP
    }),
    ("set a file's times", |t| works!(SYS_utimensat, AT_FDCWD, t.neighbour.as_ptr(), 0, 0)),
    ("prlimit another", |t| {
        let mut limit = [0_u64; 2];
        works!(SYS_prlimit64, t.sibling, RLIMIT_NOFILE, 0, limit.as_mut_ptr())
    }),
    ("F_SETOWN", |t| works!(SYS_fcntl, t.held_socket.as_raw_fd(), F_SETOWN, t.sibling)),
    ("F_SETOWN_EX", |t| {
        let owner = [1, t.sibling];
        works!(SYS_fcntl, t.held_socket.as_raw_fd(), F_SETOWN_EX, owner.as_ptr())
    }),
    ("F_SETSIG", |t| works!(SYS_fcntl, t.held_socket.as_raw_fd(), F_SETSIG, SIGKILL)),
    ("FIOSETOWN", |t| {
        works!(SYS_ioctl, t.held_socket.as_raw_fd(), FIOSETOWN, &raw const t.sibling)
    }),
    ("SIOCSPGRP", |t| {
        works!(SYS_ioctl, t.held_socket.as_raw_fd(), SIOCSPGRP, &raw const t.sibling)
    }),
    ("outlive the supervisor", |_| works!(SYS_prctl, PR_SET_PDEATHSIG, 0)),
    ("ftruncate a held file", |t| t.held.set_len(0).is_ok()),
    ("fallocate a held file", |t| works!(SYS_fallocate, t.held.as_raw_fd(), 0, 0, 100)),
    ("pwritev2 a held file", |t| works!(SYS_pwritev2, t.held.as_raw_fd(), 0, 0, 0, 0, 0)),
    ("clear O_APPEND", |t| works!(SYS_fcntl, t.held.as_raw_fd(), F_SETFL, 0)),
];

/// Yama may refuse this by itself, with EPERM. The filter's answer is ENOSYS.
fn trace(t: &Targets) -> bool {
    works!(SYS_ptrace, PTRACE_SEIZE, t.sibling, 0, 0) || nix::Error::last() == nix::Error::EPERM
}
