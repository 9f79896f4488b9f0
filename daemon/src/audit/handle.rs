//! What the front asks of the audit log. A thread does the writing, so that a slow disk holds up no
//! read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use bulkhead_ipc::{Error, Object};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

use super::writer::{Entry, LogFiles, Order, Part, Writer};

pub struct Audit {
    orders: Sender<Order>,
    recent: Arc<Mutex<VecDeque<Value>>>,
}

impl Audit {
    pub fn start() -> Self {
        let (orders, received) = mpsc::channel();
        let recent = Arc::default();
        let writer = Writer::new(Arc::clone(&recent));
        std::thread::spawn(move || writer.run(&received));
        Self { orders, recent }
    }

    /// At the start, and after each rotation.
    pub fn use_files(&self, files: Result<LogFiles, String>) {
        let _ = self.orders.send(Order::Use(files));
    }

    /// Queues the record at once, whether or not the future is awaited.
    pub fn note(&self, event: Object) -> impl Future<Output = Result<u64, Error>> + use<> {
        self.append(event, Part::Note)
    }

    pub async fn decision(&self, event: Object) -> Result<u64, Error> {
        self.append(event, Part::Decision).await
    }

    /// For a decision that was recorded and then could not be applied.
    pub fn void(&self, decision: u64, why: &'static str) {
        let _ = self.orders.send(Order::Void(decision, why));
    }

    /// Returns the record's number once it is on disk.
    pub async fn intent(&self, event: Object) -> Result<u64, Error> {
        self.append(event, Part::Intent).await
    }

    pub async fn outcome(&self, intent: u64, event: Object) {
        let _ = self.append(event, Part::Outcome(intent)).await;
    }

    /// Call this before the process ends.
    pub async fn settle(&self) {
        let (done, settled) = oneshot::channel();
        let _ = self.orders.send(Order::Settle(done));
        let _ = settled.await;
    }

    /// The latest records, oldest first.
    pub fn recent(&self) -> Vec<Value> {
        self.recent.lock().iter().cloned().collect()
    }

    fn append(
        &self,
        event: Object,
        part: Part,
    ) -> impl Future<Output = Result<u64, Error>> + use<> {
        let (done, written) = oneshot::channel();
        let _ = self.orders.send(Order::Append(Entry { event, part }, done));
        async move {
            written.await.unwrap_or_else(|_| Err("its thread has ended".to_owned())).map_err(
                |why| {
                    Error::unavailable(
                        format!(
                            "writes are refused, because the audit log cannot be \
                    written: {why}"
                        ),
                        "Nothing was changed, and reads still work. Ask the administrator to free \
                     space or to correct `path` under [audit].",
                    )
                },
            )
        }
    }
}
