//! Slows the guessing of tokens.
//!
//! Refusing every request from an address that guesses would lock out the callers that share it,
//! and refusing only the wrong ones would slow nobody. So right and wrong tokens from it wait alike,
//! unless the connection has shown that token before.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::front::admission::host_of;

/// How long an address stays a suspect after a wrong token that was over its rate.
const SUSPICION: Duration = Duration::from_secs(10);
/// With more, every address is one.
const MAX_SUSPECTS: usize = 10_000;

const SHORTEST_DELAY: Duration = Duration::from_millis(250);
/// So that guessing on many connections at once gains little.
const DELAY_FOR_EACH_WAITING: Duration = Duration::from_millis(20);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Guesses {
    suspects: Mutex<Suspects>,
    waiting: AtomicU32,
}

/// Each with the time of its last offence.
#[derive(Default)]
struct Suspects {
    hosts: HashMap<String, Instant>,
    everyone: Option<Instant>,
    last_sweep: Option<Instant>,
}

fn is_recent(time: &Instant) -> bool {
    time.elapsed() < SUSPICION
}

impl Guesses {
    pub fn suspect(&self, address: IpAddr) {
        let (mut suspects, now) = (self.suspects.lock(), Instant::now());
        if !suspects.last_sweep.as_ref().is_some_and(is_recent) {
            suspects.hosts.retain(|_, time| is_recent(time));
            suspects.last_sweep = Some(now);
        }
        match suspects.hosts.len() < MAX_SUSPECTS {
            true => _ = suspects.hosts.insert(host_of(address), now),
            false => suspects.everyone = Some(now),
        }
    }

    pub fn is_suspect(&self, address: IpAddr) -> bool {
        let suspects = self.suspects.lock();
        suspects.everyone.as_ref().is_some_and(is_recent)
            || (!suspects.hosts.is_empty()
                && suspects.hosts.get(&host_of(address)).is_some_and(is_recent))
    }

    pub async fn delay(&self) {
        struct Waiting<'a>(&'a AtomicU32);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        let others = self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        tokio::time::sleep((SHORTEST_DELAY + DELAY_FOR_EACH_WAITING * others).min(LONGEST_DELAY))
            .await;
    }
}
