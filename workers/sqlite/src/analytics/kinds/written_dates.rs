//! Dates in text: ISO 8601, and what Go, JavaScript, Java, mail and spreadsheets write.

use std::ops::Range;

use jiff::civil::Date;

use super::dates::{DAY, Encoding, Moment, start_of};

const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// With their hours from UTC. CST, IST and BST are left out, since each names several zones.
const ZONES: [(&str, i64); 12] = [
    ("EST", -5),
    ("EDT", -4),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("JST", 9),
];
const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// All the moments that `text` stands for: a month, a day, a minute, a second or less. No zone means UTC.
pub fn span(text: &str, encoding: Encoding) -> Option<Range<Moment>> {
    if text.len() == 7
        && let Some((year, month)) = text.split_once('-').filter(|(year, _)| year.len() == 4)
    {
        let first = date(year, month.parse().ok()?, "1")?;
        return Some(start_of(first)..start_of(first.last_of_month()) + DAY);
    }
    let mut rest = Cursor(text);
    if rest.name_among(&WEEKDAYS).is_some() {
        rest.skip(", ");
    }
    let (day, time) = match rest.name_among(&MONTHS) {
        Some(month) => rest.after_month(month)?,
        None => (rest.day_in_digits(encoding)?, rest.time_if_any()?),
    };
    let midnight = start_of(day);
    rest.0.is_empty().then_some(midnight + time.start..midnight + time.end)
}

/// The text that has yet to be read.
#[derive(Clone, Copy)]
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.bytes().take_while(is_wanted).count());
        taken
    }

    fn skip(&mut self, any_of: &str) -> &'a str {
        self.take_while(|byte| any_of.as_bytes().contains(byte))
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(u8::is_ascii_digit)
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.0.split_at_checked(word.len());
        let found = found.filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    /// Its number from 1, if the next word is three or more letters of one.
    fn name_among(&mut self, names: &[&str]) -> Option<i8> {
        let mut ahead = *self;
        let word =
            Some(ahead.take_while(u8::is_ascii_alphabetic)).filter(|word| word.len() >= 3)?;
        let place = names.iter().position(|name| Cursor(name).eat(word))?;
        *self = ahead;
        Some(place as i8 + 1)
    }

    /// `Jan 15, 2026 10:00`, or `Jan 15 10:00:00 UTC 2026`.
    fn after_month(&mut self, month: i8) -> Option<(Date, Range<i64>)> {
        self.skip(". ");
        let day = self.digits();
        self.skip(", ");
        let mut ahead = *self;
        let year = ahead.digits();
        if !ahead.eat(":") {
            *self = ahead;
            return Some((date(year, month, day)?, self.time_if_any()?));
        }
        let (time, year) = self.0.rsplit_once(' ')?;
        self.0 = time;
        Some((date(year, month, day)?, self.time_if_any()?))
    }

    fn day_in_digits(&mut self, encoding: Encoding) -> Option<Date> {
        let first = self.digits();
        if first.len() == 8 && self.0.starts_with('T') {
            return date(&first[..4], first[4..6].parse().ok()?, &first[6..]);
        }
        let separator = Some(self.skip("-/.: ")).filter(|separator| separator.len() == 1)?;
        if let Some(month) = self.name_among(&MONTHS) {
            self.skip("-/., ");
            let last = self.digits();
            return if first.len() == 4 {
                date(first, month, last)
            } else {
                date(last, month, first)
            };
        }
        let second = self.digits();
        let last = self.eat(separator).then(|| self.digits())?;
        match (encoding, separator) {
            (_, " ") => None,
            _ if first.len() == 4 => date(first, second.parse().ok()?, last),
            (_, ":") => None,
            (Encoding::MonthFirst, _) => date(last, first.parse().ok()?, second),
            (Encoding::DayFirst, _) => date(last, second.parse().ok()?, first),
            // No country writes the month first with dots.
            (_, ".") if last.len() == 4 => date(last, second.parse().ok()?, first),
            _ => None,
        }
    }

    /// From midnight in UTC.
    fn time_if_any(&mut self) -> Option<Range<i64>> {
        if self.0.is_empty() {
            return Some(0..DAY);
        }
        self.skip("Tt, ");
        let (hour, minute, second) = match self.digits() {
            all if all.len() == 6 => (&all[..2], &all[2..4], Some(&all[4..])),
            hour => {
                (hour, self.eat(":").then(|| self.digits())?, self.eat(":").then(|| self.digits()))
            }
        };
        let mut start = below(60, minute)? * MINUTE + below(61, second.unwrap_or("0"))? * 1000;
        let mut length = if second.is_some() { 1000 } else { MINUTE };
        if second.is_some() && (self.eat(".") || self.eat(",")) {
            for digit in self.digits().bytes().take(3) {
                length /= 10;
                start += i64::from(digit - b'0') * length;
            }
        }
        self.0 = self.0.trim_start();
        let hour = match (self.eat("AM"), self.eat("PM")) {
            (false, false) => below(24, hour)?,
            (_, is_afternoon) => below(13, hour)? % 12 + 12 * i64::from(is_afternoon),
        };
        start += hour * HOUR - self.offset()?;
        Some(start..start + length)
    }

    fn offset(&mut self) -> Option<i64> {
        self.skip(" ");
        if let Some((_, hours)) = ZONES.iter().find(|(name, _)| self.eat(name)) {
            return Some(hours * HOUR);
        }
        let _ = self.eat("Z") || self.eat("UTC") || self.eat("GMT");
        let sign = match self.skip("+-") {
            "" => return Some(0),
            "+" => 1,
            "-" => -1,
            _ => return None,
        };
        let (hours, minutes) = match self.digits() {
            both if both.len() == 4 => both.split_at(2),
            hours => (hours, if self.eat(":") { self.digits() } else { "0" }),
        };
        // The zone's name adds nothing, nor does Go's monotonic clock.
        if self.0.starts_with([' ', '[']) {
            self.0 = "";
        }
        Some(sign * (below(24, hours)? * HOUR + below(60, minutes)? * MINUTE))
    }
}

fn below(limit: i64, digits: &str) -> Option<i64> {
    digits.parse().ok().filter(|number| *number < limit)
}

/// Of two digits, 40 to 68 could as well be a birth as a deadline, and so are no year.
fn date(year: &str, month: i8, day: &str) -> Option<Date> {
    let year = match (year.len(), year.parse().ok()?) {
        (4, year @ 1..) => year,
        (2, year @ 69..) => 1900 + year,
        (2, year @ 0..40) => 2000 + year,
        _ => return None,
    };
    Date::new(year, month, day.parse().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_programs_way_gives_the_same_moment() {
        for text in [
            "2026-01-15 13:00",
            "2026-01-15T13:00:00.000Z",
            "2026-01-15 15:00:00+0200",
            "2026-01-15 08:00:00.000000 -05:00",
            "2026-01-15 18:30:00+05:30[Asia/Kolkata]",
            "2026-01-15 13:00:00 +0000 UTC m=+0.0012",
            "20260115T130000Z",
            "2026:01:15 13:00:00",
            "Thu, 15 Jan 2026 13:00:00 GMT",
            "Thu Jan 15 2026 14:00:00 GMT+0100 (Central European Standard Time)",
            "Thu Jan 15 08:00:00 EST 2026",
            "January 15, 2026 1:00 PM",
            "15-JAN-26 13:00",
            "15.01.2026, 13:00",
        ] {
            let start = span(text, Encoding::Written).map(|span| span.start);
            assert_eq!(start, Some(1_768_482_000_000), "{text}");
        }
    }

    #[test]
    fn what_is_no_date_or_could_be_several_is_none() {
        for text in [
            "",
            "now",
            "10:11:12",
            "2026-02-30",
            "0000-00-00",
            "01/02/2026",
            "1.2.10",
            "May",
            "2026-01-15 10:00 IST",
            "15-JAN-65",
            "2026-01-15é",
        ] {
            assert_eq!(span(text, Encoding::Written), None, "{text}");
        }
    }
}
