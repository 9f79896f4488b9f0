//! Passes someone else's JSON on without secrets, and without the fields that are not wanted.

use std::sync::Arc;

use bulkhead_ipc::{MASK, Secrets};

use crate::lengthy;
use crate::raw::{Cursor, quoted, unquoted};

const MAX_DEPTH: usize = 128;

/// `json` must be valid. `paths` are dotted and look through arrays; without them all fields are
/// kept. Returns compact JSON, or `None` if it nests too deep.
pub fn sifted(json: &str, paths: Option<&[&str]>, secrets: &Secrets) -> Option<String> {
    let mut sieve = Sieve { input: Cursor(json), output: String::new(), secrets };
    sieve.value(paths, 0).map(|()| sieve.output)
}

/// The same JSON if it holds no secret, or else as [`sifted`] gives it.
pub async fn scrubbed(json: String, secrets: Arc<Secrets>) -> Option<String> {
    let bytes = json.len();
    let scrub = move || match secrets.may_be_in_json(&json) {
        true => sifted(&json, None, &secrets),
        false => Some(json),
    };
    lengthy(bytes, scrub).await
}

struct Sieve<'a> {
    input: Cursor<'a>,
    output: String,
    secrets: &'a Secrets,
}

impl Sieve<'_> {
    fn value(&mut self, paths: Option<&[&str]>, depth: usize) -> Option<()> {
        let Some(open) = self.input.take_mark(['[', '{']) else {
            return self.input.next().map(|scalar| self.scalar(scalar));
        };
        if depth == MAX_DEPTH {
            return None;
        }
        self.output.push(open);
        loop {
            if let Some(close) = self.input.take_mark([']', '}']) {
                self.output.push(close);
                return Some(());
            }
            match open {
                '[' => self.item(paths, depth + 1)?,
                _ => self.field(paths, depth + 1)?,
            }
        }
    }

    fn item(&mut self, paths: Option<&[&str]>, depth: usize) -> Option<()> {
        self.separate();
        self.value(paths, depth)
    }

    fn field(&mut self, paths: Option<&[&str]>, depth: usize) -> Option<()> {
        let key = self.input.next()?;
        let deeper = paths.and_then(|paths| paths_under(&unquoted(key), paths));
        if deeper.as_ref().is_some_and(Vec::is_empty) {
            return self.input.next().map(drop);
        }
        self.separate();
        self.scalar(key);
        self.output.push(':');
        self.value(deeper.as_deref(), depth)
    }

    fn separate(&mut self) {
        if !self.output.ends_with(['[', '{']) {
            self.output.push(',');
        }
    }

    fn scalar(&mut self, json: &str) {
        match json.as_bytes()[0] {
            b'"' if self.secrets.may_be_in_json(json) => {
                self.output += &quoted(&self.secrets.scrub(&unquoted(json)));
            }
            b'-' | b'0'..=b'9' if self.secrets.has(json) => self.output += &quoted(MASK),
            _ => self.output += json,
        }
    }
}

/// `None` if all of the field is wanted.
fn paths_under<'a>(name: &str, paths: &[&'a str]) -> Option<Vec<&'a str>> {
    let under = paths.iter().filter_map(|path| path.strip_prefix(name)?.strip_prefix('.'));
    (!paths.contains(&name)).then(|| under.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_however_they_are_spelt_and_digits_stay() {
        let json = r#"{ "k\u0065y": [ "a key \ud800", 7, 12345678901234567890123.10 ],
            "b": { "c": 1, "d": 2 } }"#;
        let secrets = Secrets::from_iter(["key", "7"]);
        let all = sifted(json, None, &secrets).unwrap();
        assert!(all.starts_with(r#"{"[redacted]":["a [redacted] "#), "{all}");
        assert!(all.ends_with(r#""[redacted]",12345678901234567890123.10],"b":{"c":1,"d":2}}"#));
        assert_eq!(
            sifted(json, Some(&["b.d", "e"]), &Secrets::default()).unwrap(),
            r#"{"b":{"d":2}}"#
        );
    }
}
