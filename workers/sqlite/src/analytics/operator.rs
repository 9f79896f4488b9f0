//! The words that compare, in `filters` and in `having`.

use std::ops::Range;

use super::kinds::dates::Moment;

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Is,
    Not,
    Like,
    Compare(Sign),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    Equal,
    AtLeast,
    AtMost,
    Above,
    Below,
}

impl Operator {
    pub fn named(word: &str) -> Option<Self> {
        Some(match word.to_lowercase().as_str() {
            "is" | "eq" => Self::Is,
            "not" | "ne" => Self::Not,
            "like" => Self::Like,
            "min" | "gte" => Self::Compare(Sign::AtLeast),
            "max" | "lte" => Self::Compare(Sign::AtMost),
            "gt" | "after" => Self::Compare(Sign::Above),
            "lt" | "before" => Self::Compare(Sign::Below),
            _ => return None,
        })
    }

    /// `age_min` as `age` and its operator.
    pub fn split_off(key: &str) -> Option<(&str, Self)> {
        let (name, word) = key.rsplit_once('_')?;
        Some((name, Self::named(word)?))
    }
}

impl Sign {
    /// A year, month or day stands for all of its moments.
    pub fn against_span(self, moment: &str, span: Range<Moment>) -> String {
        let (first, last) = (span.start, span.end - 1);
        match self {
            Self::Equal => format!("({moment} BETWEEN {first} AND {last})"),
            Self::AtLeast | Self::Below => format!("({moment} {self} {first})"),
            Self::AtMost | Self::Above => format!("({moment} {self} {last})"),
        }
    }
}

impl std::fmt::Display for Sign {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Equal => "=",
            Self::AtLeast => ">=",
            Self::AtMost => "<=",
            Self::Above => ">",
            Self::Below => "<",
        })
    }
}
