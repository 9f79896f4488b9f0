//! How the kernel shares cores between the front and its workers.

#![allow(unsafe_code)]

/// Stops this thread, and those that it starts, from taking a core from the process that woke it.
/// Under load that process then hands over several calls at once. An administrator's policy stays.
pub fn schedule_in_batches() {
    // SAFETY: all zeroes is a valid `sched_param`, and it outlives the call. A refusal costs only
    // speed.
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        }
    }
}
