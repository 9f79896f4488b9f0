//! Rates, calls in flight and connections. No table here grows without bound, and whoever fills one
//! is the first to lose by it.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{Code, Error};
use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::config::Limits;

const MAX_RATE_KEYS: usize = 50_000;
const FOR_STRANGERS: Quota =
    Quota::per_second(NonZeroU32::new(10).unwrap()).allow_burst(NonZeroU32::new(100).unwrap());

pub struct Rates {
    callers: Option<DefaultKeyedRateLimiter<String>>,
    /// For requests with no valid token, by address.
    strangers: DefaultKeyedRateLimiter<String>,
}

impl Default for Rates {
    fn default() -> Self {
        Self::new(&Limits::default())
    }
}

impl Rates {
    pub fn new(limits: &Limits) -> Self {
        let quota = limits
            .rate_per_second
            .and_then(|rate| Quota::with_period(Duration::from_secs_f64(rate.recip())));
        let quota = quota.map(|quota| quota.allow_burst(limits.rate_burst));
        Self {
            callers: quota.map(RateLimiter::keyed),
            strangers: RateLimiter::keyed(quota.unwrap_or(FOR_STRANGERS)),
        }
    }

    pub fn charge_caller(&self, identity: &String) -> Result<(), Error> {
        self.callers.as_ref().map_or(Ok(()), |callers| charge(callers, identity))
    }

    pub fn charge_stranger(&self, address: IpAddr) -> Result<(), Error> {
        charge(&self.strangers, &host_of(address))
    }
}

/// One host has a whole /64.
pub fn host_of(address: IpAddr) -> String {
    ipnet::IpNet::new_assert(address, if address.is_ipv4() { 32 } else { 64 }).trunc().to_string()
}

fn charge(limiter: &DefaultKeyedRateLimiter<String>, key: &String) -> Result<(), Error> {
    let refusal = |wait: Duration| {
        let seconds = wait.as_secs() + 1;
        Error::new(Code::RateLimited, "you are over the rate limit", format!("Wait {seconds} s."))
            .with("retry_after_seconds", seconds)
    };
    if limiter.len() >= MAX_RATE_KEYS {
        // Now and then, because it visits them all.
        if getrandom::u32().is_ok_and(|luck| luck % 1000 == 0) {
            limiter.retain_recent();
        }
        return Err(refusal(Duration::ZERO));
    }
    limiter.check_key(key).map_err(|denial| refusal(denial.wait_time_from(limiter.clock().now())))
}

/// Calls in flight, by caller.
#[derive(Default)]
pub struct InFlight(Arc<Mutex<HashMap<String, usize>>>);

pub struct Flight(Arc<Mutex<HashMap<String, usize>>>, String);

impl InFlight {
    pub fn begin(&self, identity: &str, most: usize) -> Result<Flight, Error> {
        let mut counts = self.0.lock();
        let count = counts.entry(identity.to_owned()).or_default();
        if *count >= most {
            return Err(Error::new(
                Code::Busy,
                format!("you have too many calls in flight; {most} are allowed"),
                "Wait for some to end.",
            ));
        }
        *count += 1;
        Ok(Flight(self.0.clone(), identity.to_owned()))
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        if counts.get_mut(&self.1).is_some_and(|count| std::mem::replace(count, *count - 1) == 1) {
            counts.remove(&self.1);
        }
    }
}

/// Open connections by their number, each with its owner, which is empty until it has shown one.
#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<BTreeMap<u64, (String, CancellationToken)>>>);

pub struct Connection {
    all: Connections,
    number: u64,
    pub evicted: CancellationToken,
}

impl Connections {
    /// When there are `most`, the oldest connection of whoever has most makes way.
    pub fn admit(&self, number: u64, most: usize) -> Connection {
        let (mut open, evicted) = (self.0.lock(), CancellationToken::new());
        if open.len() >= most {
            let mut held = HashMap::<&str, usize>::new();
            open.values().for_each(|(owner, _)| *held.entry(owner).or_default() += 1);
            let victim = open
                .iter()
                .rev()
                .max_by_key(|(_, (owner, _))| held[owner.as_str()])
                .map(|(number, _)| *number);
            victim.and_then(|number| open.remove(&number)).inspect(|(_, evicted)| evicted.cancel());
        }
        open.insert(number, (String::new(), evicted.clone()));
        Connection { all: self.clone(), number, evicted }
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }
}

impl Connection {
    pub fn belongs_to(&self, identity: &str) {
        if let Some((owner, _)) =
            self.all.0.lock().get_mut(&self.number).filter(|(owner, _)| owner.is_empty())
        {
            identity.clone_into(owner);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.number);
    }
}
