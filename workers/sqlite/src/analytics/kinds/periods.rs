//! Days, weeks, months, quarters and years: their names, and the moments that a name stands for.

use std::ops::Range;

use jiff::civil::{Date, ISOWeekDate, Weekday};

use super::dates::{DAY, Encoding, Moment, civil, start_of};
use super::written_dates;

#[derive(Clone, Copy, PartialEq)]
pub enum Period {
    /// Named as its second, if it is the first of that.
    Millisecond,
    Second,
    Day,
    /// ISO 8601's, which begins on Monday.
    Week,
    Month,
    Quarter,
    Year,
}

const NAMES: [(&str, Period); 7] = [
    ("millisecond", Period::Millisecond),
    ("second", Period::Second),
    ("day", Period::Day),
    ("week", Period::Week),
    ("month", Period::Month),
    ("quarter", Period::Quarter),
    ("year", Period::Year),
];

impl Period {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, period)| *period)
    }

    pub(super) fn of_code(code: usize) -> Option<Self> {
        NAMES.iter().map(|(_, period)| *period).find(|period| *period as usize == code)
    }

    pub fn start_at(self, moment: Moment) -> Option<Moment> {
        /// 1970 began on a Thursday.
        const A_MONDAY: Moment = -3 * DAY;
        let first_month = match self {
            Self::Millisecond => return Some(moment),
            Self::Second => return moment.checked_sub(moment.rem_euclid(1000)),
            Self::Day => return moment.checked_sub(moment.rem_euclid(DAY)),
            Self::Week => {
                return moment.checked_sub(moment.checked_sub(A_MONDAY)?.rem_euclid(7 * DAY));
            }
            Self::Month => |month| month,
            Self::Quarter => |month| month - (month - 1) % 3,
            Self::Year => |_| 1,
        };
        let time = civil(moment)?;
        Date::new(time.year(), first_month(time.month()), 1).ok().map(start_of)
    }

    /// Such names sort as their periods do.
    pub fn name_at(self, moment: Moment) -> Option<String> {
        let time = civil(moment)?;
        let (day, year, month) = (time.date(), time.year(), time.month());
        Some(match self {
            Self::Millisecond => format!("{day} {}", time.time()),
            Self::Second => format!("{day} {:.0}", time.time()),
            Self::Day => day.to_string(),
            Self::Week => {
                let week = day.iso_week_date();
                format!("{:04}-W{:02}", week.year(), week.week())
            }
            Self::Month => format!("{year:04}-{month:02}"),
            Self::Quarter => format!("{year:04}-Q{}", (month + 2) / 3),
            Self::Year => format!("{year:04}"),
        })
    }
}

/// What a filter means by a period's name, or by a date as its column would have it.
pub fn span(text: &str, encoding: Encoding) -> Option<Range<Moment>> {
    let text = text.trim().to_uppercase();
    let months = |first: i8, count: i8| {
        let [first, last] = [first, first + count - 1]
            .map(|month| Date::new(text[..4].parse().ok()?, month, 1).ok());
        Some(start_of(first?)..start_of(last?.last_of_month()) + DAY)
    };
    match text.replace(|c: char| c.is_ascii_digit(), "0").as_str() {
        "0000" => months(1, 12),
        "0000-Q0" => months(text[6..].parse::<i8>().ok()? * 3 - 2, 3),
        "0000-W00" => {
            let (year, week) = (text[..4].parse().ok()?, text[6..].parse().ok()?);
            let monday = start_of(ISOWeekDate::new(year, week, Weekday::Monday).ok()?.date());
            Some(monday..monday + 7 * DAY)
        }
        "0000-00-00 00" | "0000-00-00T00" => {
            let start = written_dates::span(&format!("{text}:00"), encoding)?.start;
            Some(start..start + DAY / 24)
        }
        _ => written_dates::span(&text, encoding),
    }
}
