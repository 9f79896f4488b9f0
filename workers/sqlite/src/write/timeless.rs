//! A digest of what a write stores, in which all times near the present look alike. If two runs at
//! different times have the same, the clock has changed nothing in them but timestamps.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use rusqlite::types::ValueRef;
use sha2::{Digest, Sha256};

use super::changes::feed;
use crate::clock::{self, Time};

const SECONDS_A_DAY: f64 = 86_400.0;
/// Far enough for the expiry of a year's subscription.
const NEAR_SECONDS: f64 = 400.0 * SECONDS_A_DAY;
const JULIAN_DAY_OF_1970: f64 = 2_440_587.5;
const SECONDS_A_YEAR: f64 = 365.25 * SECONDS_A_DAY;

/// A date with perhaps its time, or a number that is long enough to be a time.
static TIME_IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\d{4})-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?|\d{7,}(?:\.\d+)?")
        .expect("it is valid")
});

pub struct Timeless {
    digest: Sha256,
    unix_seconds: f64,
}

impl Timeless {
    pub fn around(time: Time) -> Self {
        Self { digest: Sha256::new(), unix_seconds: clock::unix_seconds(time) }
    }

    pub fn note(&mut self, value: ValueRef<'_>) {
        let blanked;
        let value = match value {
            ValueRef::Integer(number) if self.is_near(number as f64) => ValueRef::Text(b"\0"),
            ValueRef::Real(number) if self.is_near(number) => ValueRef::Text(b"\0"),
            ValueRef::Text(bytes) if bytes.iter().any(u8::is_ascii_digit) => {
                match str::from_utf8(bytes) {
                    Ok(text) => {
                        blanked = TIME_IN_TEXT
                            .replace_all(text, |found: &Captures<'_>| self.blanked(found));
                        ValueRef::Text(blanked.as_bytes())
                    }
                    Err(_) => value,
                }
            }
            other => other,
        };
        feed(value, |bytes| self.digest.update(bytes));
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.digest.clone().finalize() == other.digest.clone().finalize()
    }

    fn blanked(&self, found: &Captures<'_>) -> String {
        let is_near = match found.get(1).map(|year| year.as_str().parse::<f64>()) {
            Some(year) => year.is_ok_and(|year| {
                (year + 0.5 - 1970.0 - self.unix_seconds / SECONDS_A_YEAR).abs() < 2.0
            }),
            None => found[0].parse().is_ok_and(|number| self.is_near(number)),
        };
        if is_near { "\0".to_owned() } else { found[0].to_owned() }
    }

    /// As a Julian day, or a Unix time in seconds, milliseconds or microseconds.
    fn is_near(&self, number: f64) -> bool {
        let readings =
            [(number - JULIAN_DAY_OF_1970) * SECONDS_A_DAY, number, number / 1e3, number / 1e6];
        readings.iter().any(|seconds| (seconds - self.unix_seconds).abs() < NEAR_SECONDS)
    }
}
