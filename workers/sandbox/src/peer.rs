//! Who is at the other end of a Unix socket, as the kernel recorded it at `connect`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

/// Linux's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 65_536;

#[derive(Clone, Debug)]
pub struct Peer {
    pub uid: u32,
    /// The primary group, then the supplementary ones.
    pub groups: Vec<u32>,
}

impl Peer {
    pub fn of(socket: &impl AsFd) -> io::Result<Self> {
        let credentials = getsockopt(socket, PeerCredentials)?;
        let mut groups = vec![0; MAX_GROUPS];
        let mut bytes = size_of_val(groups.as_slice()) as libc::socklen_t;
        // SAFETY: the kernel writes at most `bytes` bytes to `groups`, which has that size.
        let result = unsafe {
            let (fd, buffer) = (socket.as_fd().as_raw_fd(), groups.as_mut_ptr().cast());
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERGROUPS, buffer, &mut bytes)
        };
        nix::errno::Errno::result(result)?;
        let supplementary = &groups[..bytes as usize / size_of::<u32>()];
        Ok(Self { uid: credentials.uid(), groups: [&[credentials.gid()], supplementary].concat() })
    }
}
