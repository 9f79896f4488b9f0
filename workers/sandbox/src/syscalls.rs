//! The seccomp allow-list. A call that is not listed fails with `ENOSYS`, which also makes libc
//! fall back from `clone3` and `openat2`, whose flags a filter cannot see.
//!
//! Absent on purpose, because old Landlock ABIs let them harm a file or a process of the same uid:
//! `truncate`, `chmod`, `chown`, the xattr calls, `prlimit`, `kill`, `ptrace` and io_uring.

use std::collections::btree_map::{BTreeMap, Entry};

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use crate::syscall_sets::*;
use crate::{Error, HeldFiles, Programs, Rights};

const NEW_NAMESPACES: c_int = CLONE_NEWNS
    | CLONE_NEWCGROUP
    | CLONE_NEWUTS
    | CLONE_NEWIPC
    | CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNET;

const TERMINAL_IOCTLS: [Ioctl; 7] =
    [TCGETS, TCGETS2, TCSETS, TCSETS2, TCFLSH, TIOCGWINSZ, TIOCGPGRP];
const USB_AND_HID_IOCTL_TYPES: [u8; 2] = *b"UH";

pub(crate) fn restrict(rights: &Rights, landlock_abi: Option<u8>) -> Result<(), Error> {
    let filter = SeccompFilter::new(
        allow_list(rights, landlock_abi)?.0,
        SeccompAction::Errno(ENOSYS as u32),
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?)
}

fn allow_list(rights: &Rights, landlock_abi: Option<u8>) -> Result<AllowList, BackendError> {
    let mut list = AllowList::default();
    for calls in [MEMORY, THREADS, OWN_SIGNALS, OWN_FACTS, TIME, HELD_SOCKETS, EVENT_LOOP] {
        list.always(calls);
    }
    list.when(SYS_mmap, &[bits(2, PROT_EXEC, 0)])?;
    list.when(SYS_mprotect, &[bits(2, PROT_EXEC, 0)])?;
    list.when(SYS_clone, &[bits(0, CLONE_THREAD | NEW_NAMESPACES, CLONE_THREAD)])?;
    list.when(SYS_prctl, &[is(0, PR_SET_NAME)])?;
    // For `abort`.
    list.when(SYS_tgkill, &[is(0, std::process::id() as c_int)])?;
    // Never F_SETOWN, F_SETSIG or O_ASYNC, which signal others. F_SETFL could clear O_APPEND.
    if rights.held_files != HeldFiles::AppendOnly {
        list.when(SYS_fcntl, &[is(1, F_SETFL), bits(2, O_ASYNC, 0)])?;
    }
    // A datagram pair could be pointed at any socket.
    for kind in [SOCK_STREAM, SOCK_SEQPACKET] {
        list.when(
            SYS_socketpair,
            &[is(0, AF_UNIX), bits(1, !(SOCK_NONBLOCK | SOCK_CLOEXEC), kind)],
        )?;
    }
    list.commands(SYS_fcntl, &[F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC])?;
    list.commands(SYS_ioctl, &[FIONBIO as c_int])?;

    // Fast Open would connect without Landlock seeing the port.
    for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
        list.when(call, &[bits(flags, MSG_FASTOPEN, 0)])?;
    }

    let writes = !rights.write.is_empty() || !rights.devices.is_empty();
    if !rights.read.is_empty() || rights.resolves_names() || writes {
        list.always(READING_FILES);
        list.always(&[SYS_getdents64]);
        list.opening(O_ACCMODE | O_TRUNC | O_CREAT, O_RDONLY)?;
    }
    if writes {
        for calls in [WRITING_FILES, CHANGING_FOLDERS, OLDER_FOLDER_CALLS] {
            list.always(calls);
        }
        // Below ABI 3, O_TRUNC is checked only as a part of write access.
        for access in [O_WRONLY, O_RDWR] {
            list.opening(O_ACCMODE, access)?;
        }
        list.opening(O_ACCMODE | O_TRUNC, O_RDONLY)?;
        list.commands(SYS_ioctl, &TERMINAL_IOCTLS.map(|command| command as c_int))?;
    }
    if let Some(programs) = &rights.programs {
        allow_programs(&mut list, programs, landlock_abi >= Some(6))?;
        for kind in USB_AND_HID_IOCTL_TYPES.iter().filter(|_| !rights.devices.is_empty()) {
            list.when(SYS_ioctl, &[bits(1, 0xff00, c_int::from(*kind) << 8)])?;
        }
    }
    if rights.network.is_some() {
        list.always(CONNECTIONS);
        list.sockets(SOCK_STREAM, IPPROTO_TCP)?;
    }
    if rights.resolves_names() {
        list.always(RESOLVER);
        list.sockets(SOCK_DGRAM, IPPROTO_UDP)?;
        list.commands(SYS_ioctl, &[FIONREAD as c_int])?;
    }
    if rights.accept {
        list.always(LISTENERS);
        list.when(SYS_setsockopt, &[is(1, IPPROTO_TCP), is(2, TCP_NODELAY)])?;
    }
    match rights.held_files {
        HeldFiles::None => {}
        HeldFiles::AppendOnly => list.always(&[SYS_fdatasync, SYS_lseek]),
        HeldFiles::Database => {
            list.always(READING_FILES);
            list.always(WRITING_FILES);
            list.always(&[SYS_fstatfs]);
            list.commands(SYS_fcntl, &[F_GETLK, F_SETLK, F_OFD_GETLK, F_OFD_SETLK])?;
        }
    }
    Ok(list)
}

fn allow_programs(
    list: &mut AllowList,
    programs: &Programs,
    signals_are_scoped: bool,
) -> Result<(), BackendError> {
    list.always(PROGRAMS);
    list.always(OLDER_PROGRAM_CALLS);
    list.when(SYS_clone, &[bits(0, NEW_NAMESPACES | CLONE_PARENT, 0)])?;
    list.when(SYS_prlimit64, &[is(0, 0)])?;
    list.when(SYS_sched_setaffinity, &[is(0, 0)])?;
    // Only through a descriptor, with no path.
    list.when_null(SYS_utimensat, 1)?;
    for option in [PR_GET_NAME, PR_SET_NO_NEW_PRIVS, PR_CAPBSET_READ] {
        list.when(SYS_prctl, &[is(0, option)])?;
    }
    list.commands(
        SYS_fcntl,
        &[F_DUPFD, F_GETLK, F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW, F_GETPIPE_SZ],
    )?;
    list.commands(SYS_ioctl, &[FIONREAD, FIOCLEX, FIONCLEX].map(|command| command as c_int))?;
    if programs.manages_groups {
        list.always(&[SYS_setpgid, SYS_setsid]);
    }
    if programs.manages_groups || signals_are_scoped {
        list.always(&[SYS_kill, SYS_tgkill]);
    }
    let own = std::process::id() as c_int;
    [0, own, -nix::unistd::getpgrp().as_raw()]
        .into_iter()
        .try_for_each(|target| list.when(SYS_kill, &[is(0, target)]))?;
    if programs.local_sockets {
        list.always(&[SYS_connect, SYS_bind, SYS_listen, SYS_accept4, SYS_accept, SYS_socketpair]);
        list.when(SYS_socket, &[is(0, AF_UNIX)])?;
        for protocol in [NETLINK_ROUTE, NETLINK_KOBJECT_UEVENT] {
            list.when(SYS_socket, &[is(0, AF_NETLINK), is(2, protocol)])?;
        }
    }
    Ok(())
}

/// A test of some bits in the low half of one argument.
struct Test {
    argument: u8,
    mask: c_int,
    value: c_int,
}

fn bits(argument: u8, mask: c_int, value: c_int) -> Test {
    Test { argument, mask, value }
}

fn is(argument: u8, value: c_int) -> Test {
    bits(argument, !0, value)
}

#[derive(Default)]
struct AllowList(BTreeMap<c_long, Vec<SeccompRule>>);

impl AllowList {
    fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
    }

    /// Allows `call` if all of `tests` hold, or if an earlier rule for it does.
    fn when(&mut self, call: c_long, tests: &[Test]) -> Result<(), BackendError> {
        let conditions = tests.iter().map(|test| {
            let comparison = SeccompCmpOp::MaskedEq(u64::from(test.mask as u32));
            let value = u64::from(test.value as u32);
            SeccompCondition::new(test.argument, SeccompCmpArgLen::Dword, comparison, value)
        });
        self.add(call, conditions.collect::<Result<_, _>>()?)
    }

    fn when_null(&mut self, call: c_long, argument: u8) -> Result<(), BackendError> {
        self.add(
            call,
            vec![SeccompCondition::new(argument, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, 0)?],
        )
    }

    fn add(&mut self, call: c_long, conditions: Vec<SeccompCondition>) -> Result<(), BackendError> {
        let rule = SeccompRule::new(conditions)?;
        match self.0.entry(call) {
            Entry::Vacant(new) => drop(new.insert(vec![rule])),
            // No rules means always.
            Entry::Occupied(known) if known.get().is_empty() => {}
            Entry::Occupied(mut known) => known.get_mut().push(rule),
        }
        Ok(())
    }

    /// Allows opening a file if its flags under `mask` are `value`. musl uses the older call.
    fn opening(&mut self, mask: c_int, value: c_int) -> Result<(), BackendError> {
        #[cfg(target_arch = "x86_64")]
        self.when(SYS_open, &[bits(1, mask, value)])?;
        self.when(SYS_openat, &[bits(2, mask, value)])
    }

    /// Names the protocol, because Landlock does not take MPTCP or SCTP for TCP.
    fn sockets(&mut self, kind: c_int, protocol: c_int) -> Result<(), BackendError> {
        for (family, protocol) in
            [(AF_INET, 0), (AF_INET, protocol), (AF_INET6, 0), (AF_INET6, protocol)]
        {
            self.when(
                SYS_socket,
                &[is(0, family), bits(1, !(SOCK_NONBLOCK | SOCK_CLOEXEC), kind), is(2, protocol)],
            )?;
        }
        Ok(())
    }

    /// Allows `call` if its second argument is one of `commands`.
    fn commands(&mut self, call: c_long, commands: &[c_int]) -> Result<(), BackendError> {
        commands.iter().try_for_each(|command| self.when(call, &[is(1, *command)]))
    }
}
