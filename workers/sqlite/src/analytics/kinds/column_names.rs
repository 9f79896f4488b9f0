//! What a column's name says about its values.

/// Words in the name of a column whose digits are no quantity.
const CODE_WORDS: &[&str] = &[
    "barcode",
    "code",
    "ean",
    "fax",
    "hash",
    "iban",
    "isbn",
    "mobile",
    "name",
    "password",
    "phone",
    "pin",
    "postal",
    "postcode",
    "release",
    "sku",
    "ssn",
    "tel",
    "telephone",
    "title",
    "token",
    "upc",
    "version",
    "zip",
    "zipcode",
];
/// How the words end in the name of a column of dates.
const DATE_ENDINGS: &[&str] = &[
    "date", "time", "stamp", "day", "created", "updated", "modified", "deleted", "added",
    "visited", "expires", "expiry",
];
const DATE_WORDS: &[&str] =
    &["at", "on", "ts", "dt", "dob", "utc", "epoch", "since", "until", "seen", "login"];
/// `lead_time` is a length of time, and no date.
const DURATION_WORDS: &[&str] = &[
    "avg",
    "cook",
    "cpu",
    "cycle",
    "duration",
    "elapsed",
    "idle",
    "lead",
    "lifetime",
    "load",
    "play",
    "prep",
    "processing",
    "response",
    "run",
    "runtime",
    "spent",
    "total",
    "travel",
    "uptime",
    "wait",
    "watch",
];

pub fn is_named_as_code(name: &str) -> bool {
    words(name).last().is_some_and(|word| CODE_WORDS.contains(&word.as_str()))
}

pub fn is_named_as_date(name: &str) -> bool {
    let words = words(name);
    let has = |known: &[&str]| words.iter().any(|word| known.contains(&word.as_str()));
    let has_ending = |endings: &[&str]| {
        words.iter().any(|word| endings.iter().any(|ending| word.ends_with(ending)))
    };
    let is_duration = has_ending(&["time"]) && has(DURATION_WORDS);
    !is_duration && (has(DATE_WORDS) || has_ending(DATE_ENDINGS))
}

/// `createdAt` and `created_at` both have `created` and `at`.
fn words(name: &str) -> Vec<String> {
    let runs = name.as_bytes().chunk_by(|one, next| {
        one.is_ascii_alphabetic()
            && next.is_ascii_alphabetic()
            && !(one.is_ascii_lowercase() && next.is_ascii_uppercase())
    });
    runs.filter(|run| run[0].is_ascii_alphabetic())
        .map(|run| String::from_utf8_lossy(run).to_lowercase())
        .collect()
}
