//! Tells a call when to give up, and takes its progress.

use std::time::{Duration, Instant};

use bulkhead_ipc::{Code, Error, Progress, Reply};
use tokio::sync::mpsc::Sender;
use tokio_util::sync::CancellationToken;

/// Fires at the call's deadline, or when its caller no longer wants the answer.
#[derive(Clone)]
pub struct Stop {
    cancelled: CancellationToken,
    allowed: Duration,
    deadline: Instant,
    /// The request's id, and the way to the front.
    listener: Option<(u64, Sender<(u64, Reply)>)>,
}

impl Stop {
    pub fn after(allowed: Duration) -> Self {
        Self {
            cancelled: CancellationToken::new(),
            allowed,
            deadline: Instant::now() + allowed,
            listener: None,
        }
    }

    pub(crate) fn for_request(allowed: Duration, id: u64, replies: Sender<(u64, Reply)>) -> Self {
        Self { listener: Some((id, replies)), ..Self::after(allowed) }
    }

    /// Dropped if the link is busy.
    pub fn report(&self, progress: Progress) {
        if let Some((id, replies)) = &self.listener {
            let _ = replies.try_send((*id, Reply::Progress(progress)));
        }
    }

    pub fn cancel(&self) {
        self.cancelled.cancel();
    }

    pub fn has_fired(&self) -> bool {
        self.cancelled.is_cancelled() || Instant::now() >= self.deadline
    }

    pub fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Runs `work` until this fires.
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let work =
            tokio::time::timeout_at(self.deadline.into(), self.cancelled.run_until_cancelled(work));
        work.await.ok().flatten().ok_or_else(|| self.error())
    }

    /// What a call answers once this has fired.
    pub fn error(&self) -> Error {
        if self.cancelled.is_cancelled() {
            return Error::new(Code::Timeout, "the call was cancelled", "Call again if needed.");
        }
        Error::new(
            Code::Timeout,
            format!("stopped after {} s, this source's timeout", self.allowed.as_secs_f64()),
            "Ask for less work in one call, or have the administrator raise timeout_seconds.",
        )
    }
}
