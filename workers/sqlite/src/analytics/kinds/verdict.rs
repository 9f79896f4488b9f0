//! Decides a column's kind from its declaration and a sample of its values.

use rusqlite::types::{Value, ValueRef};

use super::column_names::{is_named_as_code, is_named_as_date};
use super::dates::{DAY, Encoding, Unit, years};
use super::numbers::{DecimalMark, Number, currency_in};
use super::{Kind, written_dates, yes_or_no};

/// What imports write for "no value". They have no say in a column's kind.
pub const PLACEHOLDERS: &[&str] =
    &["", "-", "--", "?", "na", "n/a", "#n/a", "nan", "nil", "none", "null", "\\n", "unknown"];
/// More would not survive as a number.
const MOST_DIGITS: usize = 15;

#[derive(Clone, Default)]
pub struct Declaration {
    pub name: String,
    pub is_number: bool,
    pub is_date: bool,
    /// From `kinds`.
    pub configured: Option<Kind>,
}

#[derive(Clone, Copy)]
pub struct Verdict {
    pub kind: Kind,
    /// Then `kind` is only good for what does not depend on the answer.
    pub doubt: Option<Doubt>,
    /// How its numbers are read if a caller takes them for dates.
    pub as_dates: Option<Encoding>,
    /// Whether SQLite compares the stored values rightly by itself.
    pub is_native: bool,
    /// Integers in text, each written in the one usual way.
    pub is_plain_digits: bool,
    pub has_only_whole_days: bool,
    /// As prices have.
    pub has_few_decimals: bool,
}

#[derive(Clone, Copy)]
pub struct Doubt {
    pub cause: &'static str,
    pub choices: &'static str,
}

struct Sample<'a> {
    declared: &'a Declaration,
    values: Vec<ValueRef<'a>>,
}

pub fn is_placeholder(text: &str) -> bool {
    PLACEHOLDERS.iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

impl Verdict {
    /// `values` has no NULL and no placeholder.
    pub fn of(declared: &Declaration, values: &[Value]) -> Self {
        let sample = Sample { declared, values: values.iter().map(ValueRef::from).collect() };
        let (kind, doubt) = match declared.configured.map_or_else(|| sample.kind(), Ok) {
            Ok(kind) => (kind, None),
            Err(doubt) => (
                if sample.texts().next().is_none() { Kind::NUMBER } else { Kind::Text },
                Some(doubt),
            ),
        };
        let may_be_dates = kind == Kind::NUMBER && doubt.is_none() && declared.configured.is_none();
        Self {
            kind,
            doubt,
            as_dates: may_be_dates.then(|| sample.numbers_as_dates()).flatten(),
            is_native: sample.is_native(kind),
            is_plain_digits: sample.all(|value| {
                value.as_str().is_ok_and(|text| {
                    text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
                })
            }),
            has_only_whole_days: matches!(kind, Kind::Date(encoding)
                if sample.all(|value| encoding.read(value).is_none_or(|moment| moment % DAY == 0))),
            has_few_decimals: matches!(kind, Kind::Number(mark) if sample.all(|value| {
                Number::read(value, mark).map(Number::as_f64).is_none_or(|x| (x * 1e4).round() / 1e4 == x)
            })),
        }
    }
}

impl Sample<'_> {
    fn texts(&self) -> impl Iterator<Item = &str> {
        self.values.iter().filter_map(|value| value.as_str().ok()).map(str::trim)
    }

    fn all(&self, test: impl Fn(ValueRef<'_>) -> bool) -> bool {
        !self.values.is_empty() && self.values.iter().all(|value| test(*value))
    }

    fn is_most(&self, count: usize) -> bool {
        count * 2 > self.values.len()
    }

    /// Without the zeros, which stand for "never".
    fn counts(&self) -> Vec<Number> {
        let number = |value: &ValueRef<'_>| match value.as_str() {
            Ok(text) => Number::plain(text.trim()),
            Err(_) => Number::read(*value, DecimalMark::Point),
        };
        self.values.iter().filter_map(number).filter(|number| number.as_f64() != 0.0).collect()
    }

    fn kind(&self) -> Result<Kind, Doubt> {
        let Declaration { is_number, is_date, .. } = *self.declared;
        if let Some(encoding) = self.dates()? {
            return Ok(Kind::Date(encoding));
        }
        if self.values.is_empty() {
            return Ok(if is_number { Kind::NUMBER } else { Kind::Text });
        }
        let answers = self
            .texts()
            .filter(|text| yes_or_no(text).is_some() && Number::plain(text).is_none())
            .count();
        let bits = self.values.iter().filter(|value| {
            matches!(value, ValueRef::Integer(0 | 1) | ValueRef::Text(b"0" | b"1"))
        });
        if answers > 0 && (answers + bits.count()) * 10 >= self.values.len() * 9 {
            return Ok(Kind::YesNo);
        }
        if !is_number && !is_date && self.holds_codes() {
            return Ok(Kind::Text);
        }
        Ok(self.decimal_mark()?.map_or(Kind::Text, Kind::Number))
    }

    fn holds_codes(&self) -> bool {
        let is_code = |text: &str| {
            let digits = text.strip_prefix('+').unwrap_or(text);
            digits.bytes().all(|byte| byte.is_ascii_digit())
                && (digits.len() > MOST_DIGITS || (digits.len() > 1 && text.starts_with('0')))
        };
        let is_named_so = is_named_as_code(&self.declared.name);
        self.is_most(self.texts().count()) && (is_named_so || self.texts().any(is_code))
    }

    /// `None` unless most values are numbers.
    fn decimal_mark(&self) -> Result<Option<DecimalMark>, Doubt> {
        use DecimalMark::{Comma, Point};
        let (mut only_point, mut only_comma, mut either) = (0, 0, 0);
        for value in &self.values {
            match [Point, Comma].map(|mark| Number::read(*value, mark).is_some()) {
                [true, true] => either += 1,
                [true, false] => only_point += 1,
                [false, true] => only_comma += 1,
                [false, false] => {}
            }
        }
        let doubt = |cause| Err(Doubt { cause, choices: "number, number_comma or text" });
        let mut currencies = self.texts().filter_map(currency_in);
        let currency = currencies.next();
        if !self.is_most(only_point + only_comma + either) {
            Ok(None)
        } else if currencies.any(|other| Some(other) != currency) {
            doubt("it has amounts in several currencies")
        } else if only_point.min(only_comma) * 10 > only_point.max(only_comma) {
            doubt("some of its numbers have a decimal point, and some a decimal comma")
        } else if only_comma > only_point {
            Ok(Some(Comma))
        } else if only_point == 0
            && !matches!(currency, Some('$' | '£' | '¥' | '₹'))
            && self.texts().any(|text| text.contains(','))
        {
            doubt("a number such as 1,234 may have a decimal comma, or a comma between thousands")
        } else {
            Ok(Some(Point))
        }
    }

    fn dates(&self) -> Result<Option<Encoding>, Doubt> {
        let [written, day_first, month_first] =
            [Encoding::Written, Encoding::DayFirst, Encoding::MonthFirst].map(|encoding| {
                self.texts().filter(|text| written_dates::span(text, encoding).is_some()).count()
            });
        let (in_text, counts) = (day_first.max(month_first), self.counts());
        let is_declared = self.declared.is_date;
        // Seasons: 2012-13 shows that 2010-11 is no month.
        let is_season = |text: &str| {
            text.len() == 7
                && text.starts_with(['1', '2'])
                && text.find('-') == Some(4)
                && written_dates::span(text, Encoding::Written).is_none()
        };
        if !is_declared && self.texts().any(is_season) {
            return Ok(None);
        }
        let is_expected = is_declared || is_named_as_date(&self.declared.name);
        // A version such as 1.2.10 could be a date too.
        let has_text_dates = (is_declared && in_text > 0)
            || (self.is_most(in_text) && (is_expected || !self.holds_codes()))
            || (is_expected && in_text > 0 && self.is_most(in_text + counts.len()));
        if has_text_dates && in_text > written {
            return match day_first.cmp(&month_first) {
                std::cmp::Ordering::Greater if month_first == self.count_both_ways() => {
                    Ok(Some(Encoding::DayFirst))
                }
                std::cmp::Ordering::Less if day_first == self.count_both_ways() => {
                    Ok(Some(Encoding::MonthFirst))
                }
                _ => Err(Doubt {
                    cause: "a date such as 01/02/2026 may have its day first, or its month",
                    choices: "date_dmy or date_mdy",
                }),
            };
        }
        if counts.is_empty() || !is_expected {
            return Ok((has_text_dates || (is_declared && self.texts().next().is_none()))
                .then_some(Encoding::Written));
        }
        match self.encoding_of(&counts) {
            Ok(None) | Err(_) if has_text_dates => Ok(Some(Encoding::Written)),
            found => found,
        }
    }

    fn count_both_ways(&self) -> usize {
        let fits = |text: &&str| {
            [Encoding::DayFirst, Encoding::MonthFirst]
                .iter()
                .all(|way| written_dates::span(text, *way).is_some())
        };
        self.texts().filter(fits).count()
    }

    /// Of a column whose type or name says that it has dates. A name is the weaker sign, so then its
    /// dates have to be recent.
    fn encoding_of(&self, counts: &[Number]) -> Result<Option<Encoding>, Doubt> {
        let Declaration { name, is_date, .. } = self.declared;
        let counted = Encoding::Counted;
        let fits = |encoding, span| share_within(counts, encoding, span) >= 0.95;
        let is_of_core_data =
            *is_date && name.starts_with('Z') && !name.contains(char::is_lowercase);
        if is_of_core_data {
            return Ok(Some(counted(Unit::COCOA)));
        }
        let recent = Unit::UNIX.map(|unit| (counted(unit), 2001..2050));
        let unmistakable = [
            (Encoding::Digits, 1800..2200),
            (counted(Unit::JULIAN), 1800..2200),
            (counted(Unit::CHROME), 1970..2100),
            (counted(Unit::FILETIME), 1970..2100),
            (counted(Unit::DOTNET_TICKS), 1900..2050),
            (Encoding::Written, 2001..2050),
        ];
        if let Some((encoding, _)) = recent
            .into_iter()
            .chain(unmistakable)
            .find(|(encoding, span)| fits(*encoding, span.clone()))
        {
            return Ok(Some(encoding));
        }
        let doubt = |cause, choices| Err(Doubt { cause, choices });
        if fits(counted(Unit::COCOA), 2009..2033) {
            doubt(
                "its seconds may count from 1970 or, as Apple's do, from 2001",
                "unix_s, cocoa or number",
            )
        } else if fits(counted(Unit::COCOA_NS), 2009..2033) {
            doubt(
                "its nanoseconds may count from 1970 or, as Apple's do, from 2001",
                "unix_ns, cocoa_ns or number",
            )
        } else if !is_date || counts.iter().all(|year| (1000.0..3000.0).contains(&year.as_f64())) {
            Ok(None)
        } else {
            unix_unit(counts).map(Some).ok_or(Doubt {
                cause: "it is declared as dates, but its numbers do not tell their unit",
                choices: "excel, unix_days, unix_s or number",
            })
        }
    }

    fn numbers_as_dates(&self) -> Option<Encoding> {
        let counts = self.counts();
        if is_named_as_date(&self.declared.name) {
            return unix_unit(&counts);
        }
        let units =
            Unit::UNIX.into_iter().chain([Unit::JULIAN, Unit::CHROME]).map(Encoding::Counted);
        [Encoding::Digits]
            .into_iter()
            .chain(units)
            .find(|encoding| share_within(&counts, *encoding, 1980..2100) == 1.0)
    }

    fn is_native(&self, kind: Kind) -> bool {
        let has_no_text =
            self.texts().next().is_none() && (self.declared.is_number || !self.values.is_empty());
        match kind {
            Kind::Text => true,
            Kind::YesNo => false,
            Kind::Number(mark) if self.declared.is_number => {
                self.texts().all(|text| Number::written(text, mark).is_none())
            }
            Kind::Number(_) => has_no_text,
            Kind::Date(encoding) if encoding.is_numeric() => has_no_text,
            Kind::Date(_) => {
                let separator = |value: ValueRef<'_>| value.as_bytes().ok()?.get(10).copied();
                let first = self.values.first().and_then(|value| separator(*value));
                self.all(|value| {
                    separator(value) == first && value.as_str().is_ok_and(is_iso_in_utc)
                })
            }
        }
    }
}

fn is_iso_in_utc(text: &str) -> bool {
    let text = text.strip_suffix('Z').unwrap_or(text);
    let fits = |(byte, model): (u8, u8)| {
        byte == model || (byte.is_ascii_digit() && model == b'0') || (byte, model) == (b'T', b' ')
    };
    text.len() >= 7 && text.bytes().zip("0000-00-00 00:00:00.000000000".bytes()).all(fits)
}

/// Dates of birth lie on both sides of 1970, so it is the largest that tells the unit.
fn unix_unit(counts: &[Number]) -> Option<Encoding> {
    let largest = counts.iter().map(|count| count.as_f64().abs()).fold(0.0, f64::max);
    let sizes = [1e8..1e10, 1e11..1e13, 1e14..1e16, 1e17..1e19];
    let found = Unit::UNIX.into_iter().zip(sizes).find(|(_, sizes)| sizes.contains(&largest));
    found.map(|(unit, _)| Encoding::Counted(unit))
}

fn share_within(counts: &[Number], encoding: Encoding, span: std::ops::Range<i64>) -> f64 {
    let span = years(span);
    let within = counts
        .iter()
        .filter(|count| encoding.of_number(**count).is_some_and(|moment| span.contains(&moment)));
    within.count() as f64 / counts.len().max(1) as f64
}
