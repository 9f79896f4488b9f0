//! Passes someone else's JSON on without secrets, and without the fields that are not wanted.

use std::borrow::Cow;
use std::cell::Cell;

use bulkhead_ipc::{MASK, scrub};

use crate::raw::{MAX_DEPTH, array_of, fields, object_of, parts, quoted, unquoted};

/// `json` must be valid. `paths` are dotted and look through arrays; without them all fields are
/// kept. Returns compact JSON, or `None` if it nests too deep.
pub fn sifted(json: &str, paths: Option<&[&str]>, secrets: &[String]) -> Option<String> {
    let sieve = Sieve { secrets, is_too_deep: Cell::new(false) };
    let text = sieve.value(json, paths, 0);
    (!sieve.is_too_deep.get()).then(|| text.into_owned())
}

struct Sieve<'a> {
    secrets: &'a [String],
    is_too_deep: Cell<bool>,
}

impl Sieve<'_> {
    fn value<'j>(&self, json: &'j str, paths: Option<&[&str]>, depth: usize) -> Cow<'j, str> {
        match json.as_bytes()[0] {
            b'[' | b'{' if depth == MAX_DEPTH => {
                self.is_too_deep.set(true);
                "null".into()
            }
            b'[' => array_of(parts(json).map(|item| self.value(item, paths, depth + 1))).into(),
            b'{' => {
                let kept = |(key, value)| self.field(key, value, paths, depth + 1);
                object_of(fields(json).filter_map(kept)).into()
            }
            b'"' => self.string(json),
            b't' | b'f' | b'n' => json.into(),
            _ if self.secrets.iter().any(|secret| secret == json) => quoted(MASK).into(),
            _ => json.into(),
        }
    }

    fn field<'j>(
        &self,
        key: &'j str,
        value: &'j str,
        paths: Option<&[&str]>,
        depth: usize,
    ) -> Option<(Cow<'j, str>, Cow<'j, str>)> {
        let deeper = match paths.map(|paths| (paths, unquoted(key))) {
            Some((paths, name)) if !paths.contains(&name.as_str()) => {
                let rest =
                    paths.iter().filter_map(|path| path.strip_prefix(&name)?.strip_prefix('.'));
                Some(Some(Vec::from_iter(rest)).filter(|rest| !rest.is_empty())?)
            }
            _ => None,
        };
        Some((self.string(key), self.value(value, deeper.as_deref(), depth)))
    }

    fn string<'j>(&self, json: &'j str) -> Cow<'j, str> {
        // An escape could spell any of them.
        if self.secrets.iter().any(|secret| json.contains('\\') || json.contains(secret)) {
            quoted(&scrub(&unquoted(json), self.secrets.iter().map(String::as_str))).into()
        } else {
            json.into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_however_they_are_spelt_and_digits_stay() {
        let json = r#"{ "k\u0065y": [ "a key \ud800", 7, 12345678901234567890123.10 ], "b": { "c": 1, "d": 2 } }"#;
        let secrets = ["key", "7"].map(String::from);
        let all = sifted(json, None, &secrets).unwrap();
        assert!(all.starts_with(r#"{"[redacted]":["a [redacted] "#), "{all}");
        assert!(all.ends_with(r#""[redacted]",12345678901234567890123.10],"b":{"c":1,"d":2}}"#));
        assert_eq!(sifted(json, Some(&["b.d", "e"]), &[]).unwrap(), r#"{"b":{"d":2}}"#);
    }
}
