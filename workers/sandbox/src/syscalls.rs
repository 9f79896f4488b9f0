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

use crate::{Error, HeldFiles, Rights};

const MEMORY: &[c_long] = &[SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise];

const THREADS: &[c_long] = &[
    SYS_futex,
    SYS_set_robust_list,
    SYS_rseq,
    SYS_sched_getaffinity,
    SYS_sched_yield,
    SYS_exit,
    SYS_exit_group,
];

const OWN_SIGNALS: &[c_long] =
    &[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall];

const OWN_FACTS: &[c_long] = &[SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getrandom];

const TIME: &[c_long] = &[SYS_clock_gettime, SYS_gettimeofday, SYS_clock_nanosleep, SYS_nanosleep];

const HELD_SOCKETS: &[c_long] = &[
    SYS_read,
    SYS_readv,
    SYS_write,
    SYS_writev,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_shutdown,
    SYS_close,
];

const EVENT_LOOP: &[c_long] = &[
    SYS_epoll_create1,
    SYS_epoll_ctl,
    SYS_epoll_pwait,
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_wait,
    SYS_eventfd2,
];

const LISTENERS: &[c_long] = &[SYS_accept4, SYS_getsockopt];

const CONNECTIONS: &[c_long] =
    &[SYS_connect, SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername];

const RESOLVER: &[c_long] = &[
    SYS_ppoll,
    #[cfg(target_arch = "x86_64")]
    SYS_poll,
    SYS_uname,
];

const WRITING_FILES: &[c_long] = &[SYS_pwrite64, SYS_ftruncate, SYS_fsync, SYS_fdatasync];

const READING_FILES: &[c_long] = &[
    SYS_pread64,
    SYS_lseek,
    // No Landlock ABI limits these, so any path's metadata can be seen.
    SYS_fstat,
    SYS_newfstatat,
    SYS_statx,
    SYS_faccessat,
    SYS_readlinkat,
    #[cfg(target_arch = "x86_64")]
    SYS_access,
    #[cfg(target_arch = "x86_64")]
    SYS_readlink,
];

const NEW_NAMESPACES: c_int = CLONE_NEWNS
    | CLONE_NEWCGROUP
    | CLONE_NEWUTS
    | CLONE_NEWIPC
    | CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNET;

pub(crate) fn restrict(rights: &Rights) -> Result<(), Error> {
    let filter = SeccompFilter::new(
        allow_list(rights)?.0,
        SeccompAction::Errno(ENOSYS as u32),
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?)
}

fn allow_list(rights: &Rights) -> Result<AllowList, BackendError> {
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
    // No F_SETFL here, which clears O_APPEND, and never F_SETOWN or F_SETSIG, which signal others.
    list.commands(SYS_fcntl, &[F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC])?;
    list.commands(SYS_ioctl, &[FIONBIO as c_int])?;

    // Fast Open would connect without Landlock seeing the port.
    for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
        list.when(call, &[bits(flags, MSG_FASTOPEN, 0)])?;
    }

    if !rights.read.is_empty() || rights.resolves_names() {
        list.always(READING_FILES);
        list.always(&[SYS_getdents64]);
        list.when(SYS_openat, &[bits(2, O_ACCMODE | O_TRUNC | O_CREAT, O_RDONLY)])?;
    }
    if rights.network.is_some() {
        list.always(CONNECTIONS);
        list.when(SYS_fcntl, &[is(1, F_SETFL), bits(2, O_ASYNC, 0)])?;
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
            list.commands(SYS_fcntl, &[F_GETLK, F_SETLK, F_OFD_GETLK, F_OFD_SETLK])?;
        }
    }
    Ok(list)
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
        let rule = SeccompRule::new(conditions.collect::<Result<_, _>>()?)?;
        match self.0.entry(call) {
            Entry::Vacant(new) => drop(new.insert(vec![rule])),
            // No rules means always.
            Entry::Occupied(known) if known.get().is_empty() => {}
            Entry::Occupied(mut known) => known.get_mut().push(rule),
        }
        Ok(())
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
