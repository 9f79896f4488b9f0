//! What a column's values stand for. SQLite has no type for dates, and keeps any value in any
//! column, so each application has its own way.

mod column_names;
pub mod dates;
pub mod functions;
mod numbers;
pub mod periods;
mod verdict;
mod written_dates;

use serde::{Deserialize, Serialize};

pub use self::dates::Encoding;
use self::dates::Unit;
pub use self::numbers::{DecimalMark, Number};
pub use self::verdict::{Declaration, Doubt, PLACEHOLDERS, Verdict, is_placeholder};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&str")]
pub enum Kind {
    Text,
    YesNo,
    Number(DecimalMark),
    Date(Encoding),
}

/// As `describe_table` shows them, and `kinds` takes them.
const NAMES: &[(&str, Kind)] = &[
    ("text", Kind::Text),
    ("yes_no", Kind::YesNo),
    ("number", Kind::NUMBER),
    ("number_comma", Kind::Number(DecimalMark::Comma)),
    ("date", Kind::Date(Encoding::Written)),
    ("date_dmy", Kind::Date(Encoding::DayFirst)),
    ("date_mdy", Kind::Date(Encoding::MonthFirst)),
    ("yyyymmdd", Kind::Date(Encoding::Digits)),
    ("unix_s", Kind::counted(Unit::UNIX_S)),
    ("unix_ms", Kind::counted(Unit::UNIX_MS)),
    ("unix_us", Kind::counted(Unit::UNIX_US)),
    ("unix_ns", Kind::counted(Unit::UNIX_NS)),
    ("unix_days", Kind::counted(Unit::UNIX_DAYS)),
    ("julian", Kind::counted(Unit::JULIAN)),
    ("excel", Kind::counted(Unit::EXCEL)),
    ("cocoa", Kind::counted(Unit::COCOA)),
    ("cocoa_ns", Kind::counted(Unit::COCOA_NS)),
    ("chrome", Kind::counted(Unit::CHROME)),
    ("filetime", Kind::counted(Unit::FILETIME)),
    ("dotnet_ticks", Kind::counted(Unit::DOTNET_TICKS)),
];

impl Kind {
    pub const NUMBER: Self = Self::Number(DecimalMark::Point);

    const fn counted(unit: Unit) -> Self {
        Self::Date(Encoding::Counted(unit))
    }

    /// How SQL names it to one of the [`functions`].
    fn code(self) -> usize {
        NAMES.iter().position(|(_, kind)| *kind == self).expect("every kind has a name")
    }

    fn of_code(code: usize) -> Option<Self> {
        NAMES.get(code).map(|(_, kind)| *kind)
    }
}

impl From<Kind> for &str {
    fn from(kind: Kind) -> Self {
        NAMES[kind.code()].0
    }
}

impl TryFrom<String> for Kind {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let found = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        found.map(|(_, kind)| *kind).ok_or_else(|| {
            let names = Vec::from_iter(NAMES.iter().map(|(name, _)| *name));
            format!("there is no kind {name:?}; use one of {}", names.join(", "))
        })
    }
}

pub fn yes_or_no(text: &str) -> Option<bool> {
    let is_among =
        |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    if is_among(["1", "y", "yes", "t", "true"]) {
        Some(true)
    } else {
        is_among(["0", "n", "no", "f", "false"]).then_some(false)
    }
}
