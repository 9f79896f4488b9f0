//! Masks known secrets in what someone else says.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::MASK;

/// Each secret in each of its spellings.
#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<String>);

impl<S: AsRef<str>> FromIterator<S> for Secrets {
    fn from_iter<I: IntoIterator<Item = S>>(secrets: I) -> Self {
        let all = secrets.into_iter().flat_map(|secret| spellings(secret.as_ref()));
        Self(all.filter(|spelling| !spelling.is_empty()).collect())
    }
}

impl Secrets {
    /// Secrets that overlap share one mask, so that no part of either shows.
    pub fn scrub(&self, text: &str) -> String {
        let found = self.0.iter().flat_map(|secret| text.match_indices(secret));
        let mut found = Vec::from_iter(found.map(|(at, secret)| (at, at + secret.len())));
        found.sort_unstable();
        let (mut scrubbed, mut copied) = (String::new(), 0);
        for (start, end) in found {
            if start >= copied {
                scrubbed.extend([&text[copied..start], MASK]);
            }
            copied = copied.max(end);
        }
        scrubbed + &text[copied..]
    }

    /// An escape could spell any of them.
    pub fn may_be_in_json(&self, json: &str) -> bool {
        self.0.iter().any(|secret| json.contains('\\') || json.contains(secret))
    }

    pub fn has(&self, text: &str) -> bool {
        self.0.contains(text)
    }
}

/// A secret, and how it looks when it is quoted in JSON or HTML that is itself only text.
fn spellings(secret: &str) -> [String; 7] {
    let quoted = Value::from(secret).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let ascii = String::from_iter(json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte @ ..128) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    }));
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    let html = entities.iter().fold(secret.to_owned(), |text, (c, name)| text.replace(*c, name));
    let [hex, decimal] = ["&#x27;", "&#39;"].map(|apostrophe| html.replace('\'', apostrophe));
    [secret.to_owned(), json.to_owned(), ascii.replace('/', "\\/"), ascii, html, hex, decimal]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_is_left_however_they_overlap() {
        let secrets = Secrets::from_iter(["admin", "admin-tail", "tail/é", "act"]);
        let scrubbed = secrets.scrub(r"a admin-tail/é, tail\/\u00e9 admin");
        assert_eq!(scrubbed, "a [redacted], [redacted] [redacted]");
        assert_eq!(Secrets::from_iter(["a'<"]).scrub("a&#39;&lt;"), MASK);
    }
}
