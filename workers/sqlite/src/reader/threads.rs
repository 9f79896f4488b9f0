//! Runs blocking jobs on as few threads as keep them all moving.
//!
//! Waking a thread costs more than a small query, so one thread drains the queue. Others join it
//! only when jobs are kept waiting: one for each core, and one for each job that has proved slow.
//! More would add no speed, and each holds a connection with its cache.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_ipc::Error;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::watch::Watch;

const MAX_THREADS: usize = 32;
/// So that one caller's slow queries leave threads for the others.
const MAX_THREADS_PER_CALLER: usize = 16;
const FIRST_LOOK: Duration = Duration::from_millis(1);
const LATER_LOOKS: Duration = Duration::from_millis(25);
/// A job that has run this long no longer counts as using a core.
const SLOW: Duration = Duration::from_millis(50);
/// How long an abandoned job is left running, so that others' slow jobs need not start again.
const LONGEST_REPRIEVE: Duration = Duration::from_secs(30);

pub struct Threads {
    cores: usize,
    queue: Mutex<Queue>,
    on_abandon: Notify,
}

struct Job {
    ticket: u64,
    caller: Arc<str>,
    work: Box<dyn FnOnce() + Send>,
}

struct Running {
    ticket: u64,
    caller: Arc<str>,
    since: Instant,
    /// When its call was answered without it.
    abandoned: Option<Instant>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    running: Vec<Running>,
    next_ticket: u64,
    threads: usize,
}

impl Threads {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cores, queue: Mutex::default(), on_abandon: Notify::new() }
    }

    /// Runs `job`, with a look from `watch` now and then until it has ended.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &str,
        watch: &Watch,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (done, mut outcome) = oneshot::channel();
        let ticket = self.enqueue(caller, Box::new(move || drop(done.send(job()))));
        let mut pause = FIRST_LOOK;
        loop {
            if let Ok(outcome) = tokio::time::timeout(pause, &mut outcome).await {
                return outcome.map_err(|_| Error::internal("the query's thread panicked"));
            }
            pause = (pause * 2).min(LATER_LOOKS);
            watch.look().inspect_err(|_| self.abandon(ticket))?;

            let mut queue = self.queue.lock();
            let Ok(place) = queue.jobs.binary_search_by_key(&ticket, |job| job.ticket) else {
                continue;
            };
            if watch.stop.has_fired() {
                queue.jobs.remove(place);
                return Err(watch.stop.error());
            }
            if queue.brisk_threads() < self.cores {
                self.add_thread(&mut queue, caller);
            }
        }
    }

    fn abandon(&self, ticket: u64) {
        if let Some(job) = self.queue.lock().running.iter_mut().find(|job| job.ticket == ticket) {
            job.abandoned = Some(Instant::now());
            self.on_abandon.notify_one();
        }
    }

    pub async fn until_only_abandoned_jobs_are_slow(&self) {
        loop {
            let (abandoned_since, others_are_slow) = {
                let running = &self.queue.lock().running;
                let is_wanted_and_slow =
                    |job: &Running| job.abandoned.is_none() && job.since.elapsed() > SLOW;
                (
                    running.iter().filter_map(|job| job.abandoned).min(),
                    running.iter().any(is_wanted_and_slow),
                )
            };
            match abandoned_since {
                None => self.on_abandon.notified().await,
                Some(since) if others_are_slow && since.elapsed() < LONGEST_REPRIEVE => {
                    tokio::time::sleep(LATER_LOOKS).await
                }
                Some(_) => return,
            }
        }
    }

    fn enqueue(self: &Arc<Self>, caller: &str, work: Box<dyn FnOnce() + Send>) -> u64 {
        let mut queue = self.queue.lock();
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.jobs.push_back(Job { ticket, caller: caller.into(), work });
        if queue.brisk_threads() == 0 {
            self.add_thread(&mut queue, caller);
        }
        ticket
    }

    fn add_thread(self: &Arc<Self>, queue: &mut Queue, for_caller: &str) {
        if queue.threads == MAX_THREADS || !queue.has_room_for(for_caller) {
            return;
        }
        queue.threads += 1;
        let threads = self.clone();
        tokio::task::spawn_blocking(move || {
            let mut finished = None;
            while let Some(Job { ticket, work, .. }) = threads.next_job_or_retire(finished) {
                // The job's caller hears of a panic through its channel.
                let _ = catch_unwind(AssertUnwindSafe(work));
                finished = Some(ticket);
            }
        });
    }

    fn next_job_or_retire(&self, finished: Option<u64>) -> Option<Job> {
        let mut queue = self.queue.lock();
        queue.running.retain(|job| Some(job.ticket) != finished);
        let is_needed = queue.brisk_threads() <= self.cores;
        let place = queue.jobs.iter().position(|job| queue.has_room_for(&job.caller));
        let next = place.filter(|_| is_needed).and_then(|place| queue.jobs.remove(place));
        match &next {
            Some(Job { ticket, caller, .. }) => {
                let (ticket, caller) = (*ticket, caller.clone());
                queue.running.push(Running {
                    ticket,
                    caller,
                    since: Instant::now(),
                    abandoned: None,
                });
            }
            None => queue.threads -= 1,
        }
        next
    }
}

impl Queue {
    /// Those that are not held by a slow job.
    fn brisk_threads(&self) -> usize {
        self.threads - self.running.iter().filter(|job| job.since.elapsed() > SLOW).count()
    }

    fn has_room_for(&self, caller: &str) -> bool {
        self.running.iter().filter(|job| *job.caller == *caller).count() < MAX_THREADS_PER_CALLER
    }
}
