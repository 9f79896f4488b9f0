//! System calls that are allowed whatever their arguments, in sets by purpose.

use libc::*;

pub const MEMORY: &[c_long] = &[SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise];

pub const THREADS: &[c_long] = &[
    SYS_futex,
    SYS_set_robust_list,
    SYS_rseq,
    SYS_sched_getaffinity,
    SYS_sched_yield,
    SYS_exit,
    SYS_exit_group,
];

pub const OWN_SIGNALS: &[c_long] =
    &[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall];

pub const OWN_FACTS: &[c_long] = &[SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getrandom];

pub const TIME: &[c_long] =
    &[SYS_clock_gettime, SYS_gettimeofday, SYS_clock_nanosleep, SYS_nanosleep];

pub const HELD_SOCKETS: &[c_long] = &[
    SYS_read,
    SYS_readv,
    SYS_write,
    SYS_writev,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_shutdown,
    SYS_close,
    SYS_pipe2,
];

pub const EVENT_LOOP: &[c_long] = &[
    SYS_epoll_create1,
    SYS_epoll_ctl,
    SYS_epoll_pwait,
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_wait,
    SYS_eventfd2,
];

pub const LISTENERS: &[c_long] = &[SYS_accept4, SYS_getsockopt];

pub const CONNECTIONS: &[c_long] =
    &[SYS_connect, SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername];

pub const RESOLVER: &[c_long] = &[
    SYS_ppoll,
    #[cfg(target_arch = "x86_64")]
    SYS_poll,
    SYS_uname,
];

pub const WRITING_FILES: &[c_long] = &[SYS_pwrite64, SYS_ftruncate, SYS_fsync, SYS_fdatasync];

pub const READING_FILES: &[c_long] = &[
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

/// Landlock decides where.
pub const CHANGING_FOLDERS: &[c_long] =
    &[SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_fchmod, SYS_flock];

/// What interpreters and common tools need beyond the other sets.
pub const PROGRAMS: &[c_long] = &[
    SYS_execve,
    SYS_wait4,
    SYS_waitid,
    SYS_set_tid_address,
    SYS_mmap,
    SYS_mprotect,
    SYS_msync,
    SYS_mincore,
    SYS_membarrier,
    SYS_memfd_create,
    SYS_dup,
    SYS_dup3,
    SYS_close_range,
    SYS_chdir,
    SYS_fchdir,
    SYS_getcwd,
    SYS_umask,
    SYS_getppid,
    SYS_getgid,
    SYS_getegid,
    SYS_getgroups,
    SYS_getresuid,
    SYS_getresgid,
    SYS_getpgid,
    SYS_getsid,
    SYS_getrusage,
    SYS_getpriority,
    SYS_getcpu,
    SYS_capget,
    SYS_times,
    SYS_sysinfo,
    SYS_uname,
    SYS_statfs,
    SYS_fstatfs,
    SYS_faccessat2,
    SYS_fadvise64,
    SYS_fallocate,
    SYS_fchown,
    SYS_preadv,
    SYS_pwritev,
    SYS_sendfile,
    SYS_copy_file_range,
    SYS_splice,
    SYS_symlinkat,
    SYS_linkat,
    SYS_ppoll,
    SYS_pselect6,
    SYS_epoll_pwait2,
    SYS_timerfd_create,
    SYS_timerfd_settime,
    SYS_setitimer,
    SYS_timer_create,
    SYS_timer_settime,
    SYS_timer_delete,
    SYS_clock_getres,
    SYS_rt_sigsuspend,
    SYS_rt_sigtimedwait,
    SYS_rt_sigpending,
    SYS_signalfd4,
    SYS_recvmmsg,
    SYS_getsockopt,
    SYS_getsockname,
    SYS_getpeername,
    SYS_setsockopt,
    SYS_sched_getparam,
    SYS_sched_getscheduler,
    // With no capabilities these only shuffle ids that the process has, or take rights away.
    SYS_setuid,
    SYS_setgid,
    SYS_setresuid,
    SYS_setresgid,
    SYS_landlock_create_ruleset,
    SYS_landlock_add_rule,
    SYS_landlock_restrict_self,
];

/// Older forms, which only x86-64 has.
pub const OLDER_FOLDER_CALLS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    SYS_unlink,
    #[cfg(target_arch = "x86_64")]
    SYS_rename,
];

#[cfg(target_arch = "x86_64")]
pub const OLDER_PROGRAM_CALLS: &[c_long] = &[
    SYS_arch_prctl,
    SYS_fork,
    SYS_vfork,
    SYS_dup2,
    SYS_pipe,
    SYS_poll,
    SYS_select,
    SYS_stat,
    SYS_lstat,
    SYS_getpgrp,
    SYS_getrlimit,
    SYS_alarm,
    SYS_pause,
    SYS_time,
    SYS_epoll_create,
    SYS_symlink,
    SYS_link,
    SYS_creat,
];
#[cfg(not(target_arch = "x86_64"))]
pub const OLDER_PROGRAM_CALLS: &[c_long] = &[];
