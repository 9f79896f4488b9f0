//! Runs blocking jobs on as few threads as keep them all moving.
//!
//! Waking a thread costs more than a small query, so one thread drains the queue. Others join it
//! only when jobs are kept waiting.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_ipc::Error;
use bulkhead_worker::Stop;
use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_THREADS: usize = 32;
/// So that one caller's slow queries leave threads for the others.
const MAX_THREADS_PER_CALLER: usize = 16;
const FIRST_LOOK: Duration = Duration::from_millis(1);
const LATER_LOOKS: Duration = Duration::from_millis(25);
/// If no job has started for this long, those that run are slow, and the next gets its own thread.
const STALL: Duration = Duration::from_millis(5);

pub struct Threads {
    cores: usize,
    queue: Mutex<Queue>,
}

struct Job {
    ticket: u64,
    caller: Arc<str>,
    work: Box<dyn FnOnce() + Send>,
}

struct Queue {
    jobs: VecDeque<Job>,
    /// The caller of each job that runs.
    running: Vec<Arc<str>>,
    next_ticket: u64,
    threads: usize,
    last_start: Instant,
}

impl Threads {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let queue = Queue {
            jobs: VecDeque::new(),
            running: Vec::new(),
            next_ticket: 0,
            threads: 0,
            last_start: Instant::now(),
        };
        Self { cores, queue: Mutex::new(queue) }
    }

    /// Runs `job`, calling `look` now and then until it has ended.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &str,
        stop: &Stop,
        job: impl FnOnce() -> T + Send + 'static,
        look: impl Fn(),
    ) -> Result<T, Error> {
        let (done, mut outcome) = oneshot::channel();
        let ticket = self.enqueue(caller.into(), Box::new(move || drop(done.send(job()))));
        let mut pause = FIRST_LOOK;
        loop {
            if let Ok(outcome) = tokio::time::timeout(pause, &mut outcome).await {
                return outcome.map_err(|_| Error::internal("the query's thread panicked"));
            }
            pause = (pause * 2).min(LATER_LOOKS);
            look();

            let mut queue = self.queue.lock();
            let Ok(place) = queue.jobs.binary_search_by_key(&ticket, |job| job.ticket) else {
                continue;
            };
            if stop.has_fired() {
                queue.jobs.remove(place);
                return Err(stop.error());
            }
            let is_stalled = queue.last_start.elapsed() > STALL;
            let may_grow =
                queue.threads < self.cores || (is_stalled && queue.threads < MAX_THREADS);
            if may_grow && queue.has_room_for(caller) {
                self.add_thread(&mut queue);
            }
        }
    }

    fn enqueue(self: &Arc<Self>, caller: Arc<str>, work: Box<dyn FnOnce() + Send>) -> u64 {
        let mut queue = self.queue.lock();
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.jobs.push_back(Job { ticket, caller, work });
        if queue.threads == 0 {
            self.add_thread(&mut queue);
        }
        ticket
    }

    fn add_thread(self: &Arc<Self>, queue: &mut Queue) {
        queue.threads += 1;
        let threads = self.clone();
        tokio::task::spawn_blocking(move || {
            let mut last_caller = None;
            while let Some(Job { caller, work, .. }) = threads.next_job_or_retire(last_caller) {
                // The job's caller hears of a panic through its channel.
                let _ = catch_unwind(AssertUnwindSafe(work));
                last_caller = Some(caller);
            }
        });
    }

    fn next_job_or_retire(&self, last_caller: Option<Arc<str>>) -> Option<Job> {
        let mut queue = self.queue.lock();
        if let Some(place) =
            queue.running.iter().position(|caller| Some(caller) == last_caller.as_ref())
        {
            queue.running.swap_remove(place);
        }
        let place = queue.jobs.iter().position(|job| queue.has_room_for(&job.caller));
        let next = place.and_then(|place| queue.jobs.remove(place));
        match &next {
            Some(job) => {
                queue.last_start = Instant::now();
                queue.running.push(job.caller.clone());
            }
            None => queue.threads -= 1,
        }
        next
    }
}

impl Queue {
    fn has_room_for(&self, caller: &str) -> bool {
        self.running.iter().filter(|running| ***running == *caller).count() < MAX_THREADS_PER_CALLER
    }
}
