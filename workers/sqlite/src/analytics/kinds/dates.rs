//! Moments, and the numbers in which programs keep them.

use std::ops::Range;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, date};
use rusqlite::types::ValueRef;

use super::numbers::Number;
use super::written_dates;

/// Milliseconds since 1970, in UTC.
pub type Moment = i64;

pub const DAY: i64 = 86_400_000;
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const YEARS_1_TO_9999: Range<Moment> = Unit::DOTNET_TICKS.zero..253_402_300_800_000;

/// Any of them also reads text that can mean only one date, since a column may have had several
/// writers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    /// Text, and also numbers whose size tells their unit.
    Written,
    DayFirst,
    MonthFirst,
    /// 20240601, or 20240601103000.
    Digits,
    Counted(Unit),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit {
    zero: Moment,
    nanoseconds: i64,
}

impl Unit {
    pub const UNIX_S: Self = Self { zero: 0, nanoseconds: 1_000_000_000 };
    pub const UNIX_MS: Self = Self { zero: 0, nanoseconds: 1_000_000 };
    pub const UNIX_US: Self = Self { zero: 0, nanoseconds: 1000 };
    pub const UNIX_NS: Self = Self { zero: 0, nanoseconds: 1 };
    pub const UNIX_DAYS: Self = Self { zero: 0, nanoseconds: DAY * 1_000_000 };
    pub const JULIAN: Self = Self { zero: -210_866_760_000_000, ..Self::UNIX_DAYS };
    /// From 1899-12-30.
    pub const EXCEL: Self = Self { zero: -25_569 * DAY, ..Self::UNIX_DAYS };
    /// From 2001.
    pub const COCOA: Self = Self { zero: 11_323 * DAY, ..Self::UNIX_S };
    pub const COCOA_NS: Self = Self { nanoseconds: 1, ..Self::COCOA };
    /// From 1601.
    pub const CHROME: Self = Self { zero: -134_774 * DAY, ..Self::UNIX_US };
    pub const FILETIME: Self = Self { nanoseconds: 100, ..Self::CHROME };
    /// From the year 1.
    pub const DOTNET_TICKS: Self = Self { zero: -719_162 * DAY, nanoseconds: 100 };

    pub const UNIX: [Self; 4] = [Self::UNIX_S, Self::UNIX_MS, Self::UNIX_US, Self::UNIX_NS];

    fn moment(self, count: Number) -> Option<Moment> {
        let milliseconds = match (count, self.nanoseconds / 1_000_000) {
            (Number::Integer(count), 0) => count.div_euclid(1_000_000 / self.nanoseconds),
            (Number::Integer(count), each) => count.checked_mul(each)?,
            (Number::Real(count), _) => (count * (self.nanoseconds as f64 / 1e6)).round() as i64,
        };
        milliseconds.checked_add(self.zero).filter(|moment| YEARS_1_TO_9999.contains(moment))
    }
}

impl Encoding {
    pub fn read(self, value: ValueRef<'_>) -> Option<Moment> {
        match value {
            ValueRef::Integer(number) => self.of_number(Number::Integer(number)),
            ValueRef::Real(number) => self.of_number(Number::Real(number)),
            text => {
                let text = text.as_str().ok()?.trim();
                let written = written_dates::span(text, self).map(|span| span.start);
                written.or_else(|| self.of_number(Number::plain(text)?))
            }
        }
    }

    /// Programs write 0 for "never", so that is no date.
    pub fn of_number(self, number: Number) -> Option<Moment> {
        match self {
            _ if number.as_f64() == 0.0 => None,
            Self::Counted(unit) => unit.moment(number),
            Self::Digits => of_digits(number),
            Self::Written | Self::DayFirst | Self::MonthFirst => {
                let units = Unit::UNIX.into_iter().chain([Unit::JULIAN]);
                let mut readings =
                    units.filter_map(|unit| unit.moment(number)).chain(of_digits(number));
                readings.find(|moment| years(1980..2100).contains(moment))
            }
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Digits | Self::Counted(_))
    }
}

fn of_digits(number: Number) -> Option<Moment> {
    let digits = number.as_f64() as i64;
    let digits = match digits {
        _ if number.as_f64().fract() != 0.0 => return None,
        10_000_101..=99_991_231 => digits * 1_000_000,
        10_000_101_000_000..=99_991_231_235_959 => digits,
        _ => return None,
    };
    let [month, day, hour, minute, second] =
        [8, 6, 4, 2, 0].map(|place| (digits / 10_i64.pow(place) % 100) as i8);
    let year = (digits / 10_i64.pow(10)) as i16;
    DateTime::new(year, month, day, hour, minute, second, 0).ok().map(moment_of)
}

/// To within a day.
pub fn years(Range { start, end }: Range<i64>) -> Range<Moment> {
    const YEAR: i64 = 31_556_952_000;
    (start - 1970) * YEAR..(end - 1970) * YEAR
}

pub fn moment_of(time: DateTime) -> Moment {
    time.duration_since(EPOCH).as_millis() as Moment
}

pub fn start_of(day: Date) -> Moment {
    moment_of(day.at(0, 0, 0, 0))
}

pub fn civil(moment: Moment) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_millis(moment)).ok()
}
