//! The front, as the supervisor's threads see it.

use std::os::fd::BorrowedFd;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result};
use bulkhead_ipc::Channel;
use parking_lot::Mutex;

use super::Event;
use super::children::{self, Programs};
use super::endpoints::Endpoints;
use crate::config::Config;
use crate::control::ToFront;

pub struct FrontProcess {
    events: Sender<Event>,
    /// Held while sending, so that messages do not interleave.
    channel: Mutex<Option<Arc<Channel>>>,
    /// Apart from `channel`, so that a front that has stopped reading can still be killed.
    child: Arc<Mutex<Option<Child>>>,
}

impl FrontProcess {
    pub fn new(events: Sender<Event>) -> Self {
        Self { events, channel: Mutex::new(None), child: Arc::default() }
    }

    /// Call this from the main thread: the kernel kills the front when the calling thread ends.
    pub fn start(&self, programs: &Programs, endpoints: &Endpoints, config: &Config) -> Result<()> {
        let (mut command, channel) = children::command(&programs.own)?;
        let mut child = command
            .arg("front")
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot start the front")?;
        let stderr = child.stderr.take().context("the front has no standard error")?;
        *self.child.lock() = Some(child);
        drop(command);

        let (endpoints, fds): (_, Vec<_>) = endpoints.for_front().unzip();
        let log_level = tracing::level_filters::LevelFilter::current().to_string();
        let start =
            ToFront::Start { endpoints, allow_no_landlock: config.allow_no_landlock, log_level };
        // If this fails the front has died, which the thread below reports.
        let _ = channel.send(&start, &fds);
        let channel = self.channel.lock().insert(Arc::new(channel)).clone();

        let logger = std::thread::spawn(move || children::read_lines(stderr, crate::log::relay));
        let (events, child) = (self.events.clone(), self.child.clone());
        std::thread::spawn(move || {
            while let Ok((message, _)) = channel.receive() {
                let _ = events.send(Event::Front(message));
            }
            let status = child.lock().take().map(children::end);
            // Its last words come before the news of its end.
            let _ = logger.join();
            if let Some(Ok(status)) = status {
                let _ = events.send(Event::FrontEnded(status));
            }
        });
        Ok(())
    }

    /// A message to a dead front is dropped. Its successor gets everything anew.
    pub fn send(&self, message: &ToFront, fds: &[BorrowedFd<'_>]) {
        if let Some(channel) = &*self.channel.lock() {
            let _ = channel.send(message, fds);
        }
    }

    pub fn kill(&self) {
        if let Some(Ok(status)) = self.child.lock().take().map(children::end) {
            let _ = self.events.send(Event::FrontEnded(status));
        }
    }
}
