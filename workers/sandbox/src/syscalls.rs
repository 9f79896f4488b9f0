//! The seccomp allow-list. A call that is not listed fails with `ENOSYS`, which also makes libc
//! fall back from `clone3` and `openat2`, whose flags a filter cannot see.
//!
//! Absent on purpose, because old Landlock ABIs let them harm a file or a process of the same uid:
//! `truncate`, `chmod`, `chown`, the xattr calls, `prlimit`, `kill`, `ptrace` and io_uring.

use std::collections::BTreeMap;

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

/// None of these can name a new peer on a connected stream socket, the only kind that is held.
const HELD_SOCKETS: &[c_long] = &[
    SYS_read,
    SYS_readv,
    SYS_write,
    SYS_writev,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_sendto,
    SYS_sendmsg,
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

const DATABASE: &[c_long] = &[
    SYS_pread64,
    SYS_pwrite64,
    SYS_lseek,
    SYS_ftruncate,
    SYS_fsync,
    SYS_fdatasync,
    // SQLite learns from these whether a journal exists and whether the file has moved.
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
    // No F_SETFL, which clears O_APPEND, and no F_SETOWN or F_SETSIG, which signal others.
    list.commands(SYS_fcntl, &[F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC])?;
    list.commands(SYS_ioctl, &[FIONBIO as c_int])?;

    if rights.accept {
        list.always(LISTENERS);
        list.when(SYS_setsockopt, &[is(1, IPPROTO_TCP), is(2, TCP_NODELAY)])?;
    }
    match rights.held_files {
        HeldFiles::None => {}
        HeldFiles::AppendOnly => list.always(&[SYS_fdatasync, SYS_lseek]),
        HeldFiles::Database => {
            list.always(DATABASE);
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
        self.0.entry(call).or_default().push(rule);
        Ok(())
    }

    /// Allows `call` if its second argument is one of `commands`.
    fn commands(&mut self, call: c_long, commands: &[c_int]) -> Result<(), BackendError> {
        commands.iter().try_for_each(|command| self.when(call, &[is(1, *command)]))
    }
}
