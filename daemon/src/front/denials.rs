//! Records denials, but never so many that they could fill the disk. The rest are counted.

use std::collections::HashMap;
use std::num::NonZeroU32;

use bulkhead_ipc::{Object, object};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;

use crate::audit::Audit;

const QUOTA: Quota =
    Quota::per_hour(NonZeroU32::new(60).unwrap()).allow_burst(NonZeroU32::new(100).unwrap());

/// By the caller's name in the configuration, which bounds the table.
#[derive(Default)]
pub struct Denials(Mutex<HashMap<String, Account>>);

struct Account {
    allowance: DefaultDirectRateLimiter,
    suppressed: u64,
}

impl Denials {
    pub fn record(&self, audit: &Audit, mut record: Object) {
        let caller = record.get("caller").and_then(|name| name.as_str()).unwrap_or_default();
        let mut accounts = self.0.lock();
        let account = accounts
            .entry(caller.to_owned())
            .or_insert_with(|| Account { allowance: RateLimiter::direct(QUOTA), suppressed: 0 });
        if account.allowance.check().is_err() {
            account.suppressed += 1;
            return;
        }
        if account.suppressed > 0 {
            record.insert("suppressed".to_owned(), std::mem::take(&mut account.suppressed).into());
        }
        drop(audit.note(record));
    }

    pub fn is_flooding(&self, caller: &str) -> bool {
        self.0.lock().get(caller).is_some_and(|account| account.suppressed > 0)
    }

    /// Records the counts that no later denial has carried.
    pub fn flush(&self, audit: &Audit) {
        for (caller, account) in self.0.lock().drain().filter(|(_, account)| account.suppressed > 0)
        {
            drop(audit.note(
                object! { "event": "denial", "caller": caller, "suppressed": account.suppressed },
            ));
        }
    }
}
