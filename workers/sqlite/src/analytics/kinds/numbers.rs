//! Numbers as people and spreadsheets write them: `-1,234.50`, `(12.00)`, `1.234,50 €`.

use rusqlite::types::{Value, ValueRef};

const CURRENCIES: [char; 8] = ['$', '€', '£', '¥', '₹', '₩', '₽', '₺'];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i64),
    Real(f64),
}

impl Number {
    pub fn read(value: ValueRef<'_>, mark: DecimalMark) -> Option<Self> {
        match value {
            ValueRef::Integer(number) => Some(Self::Integer(number)),
            ValueRef::Real(number) => Some(Self::Real(number)),
            text => Self::written(text.as_str().ok()?, mark),
        }
    }

    pub fn written(text: &str, mark: DecimalMark) -> Option<Self> {
        let text =
            Some(text.trim()).filter(|text| text.bytes().any(|byte| byte.is_ascii_digit()))?;
        let plain = (mark == DecimalMark::Point).then(|| Self::plain(text)).flatten();
        plain.or_else(|| Self::plain(&without_ornament(text, mark)?))
    }

    pub fn plain(text: &str) -> Option<Self> {
        let real = || text.parse().ok().filter(|real: &f64| real.is_finite()).map(Self::Real);
        text.parse().ok().map(Self::Integer).or_else(real)
    }

    pub fn as_f64(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Real(number) => number,
        }
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(number) => number.into(),
            Number::Real(number) => number.into(),
        }
    }
}

pub fn currency_in(text: &str) -> Option<char> {
    text.chars().find(|symbol| CURRENCIES.contains(symbol))
}

/// The same number with only a sign, digits and a point.
fn without_ornament(text: &str, mark: DecimalMark) -> Option<String> {
    let bare =
        |text| str::trim_matches(text, |c: char| c.is_whitespace() || CURRENCIES.contains(&c));
    let text = bare(text.strip_suffix('%').unwrap_or(text));
    let negated = (text.strip_prefix(['-', '−']).or_else(|| text.strip_suffix('-')))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let unsigned = bare(negated.or(text.strip_prefix('+')).unwrap_or(text));

    let (point, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = unsigned.split_once(point).unwrap_or((unsigned, ""));
    let groups = Vec::from_iter(whole.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'', '’']));
    let is_grouped_well = match groups[..] {
        // India has groups of two in the middle.
        [first, ref middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3
        }
        _ => true,
    };
    let digits = groups.concat();
    let are_digits = digits.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let sign = if negated.is_some() { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    (is_grouped_well && are_digits).then(|| [sign, &digits, point, fraction].concat())
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::*;

    #[test]
    fn ornaments_are_read_and_other_text_is_not() {
        let read = |text, mark| Number::written(text, mark).map(Number::as_f64);
        for text in ["-1234.5", " -$1,234.50", "$-1,234.5", "($1,234.50)", "1'234.5-", "−1 234.5"]
        {
            assert_eq!(read(text, Point), Some(-1234.5), "{text}");
        }
        assert_eq!(read("1.234,50 €", Comma), Some(1234.5));
        assert_eq!(read("₹12,34,567", Point), Some(1_234_567.0));
        for text in
            ["", "-", "$", "1,5", "0,125", "1.2.3", "NaN", "inf", "12 kg", "555-1234", "--1"]
        {
            assert_eq!(read(text, Point), None, "{text}");
        }
    }
}
