//! Takes valid JSON apart as text. That keeps every digit of its numbers, and needs no tree, which
//! would be many times as large.

use serde::Deserialize;
use serde_json::Deserializer;
use serde_json::value::RawValue;

/// Yields whole values, and keys, up to the end of the array or object that it is in.
pub struct Cursor<'a>(pub &'a str);

impl Cursor<'_> {
    /// Steps over the next character, if it is one of `marks`.
    pub fn take_mark(&mut self, marks: [char; 2]) -> Option<char> {
        self.skip_separators();
        let mark = self.0.chars().next().filter(|next| marks.contains(next))?;
        self.0 = &self.0[1..];
        Some(mark)
    }

    fn skip_separators(&mut self) {
        self.0 = self.0.trim_start_matches([',', ':', ' ', '\t', '\r', '\n']);
    }
}

impl<'a> Iterator for Cursor<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        self.skip_separators();
        let value = <&RawValue>::deserialize(&mut Deserializer::from_str(self.0)).ok()?.get();
        self.0 = &self.0[value.len()..];
        Some(value)
    }
}

/// An array's items, or an object's keys and values in turn.
pub fn parts(container: &str) -> Cursor<'_> {
    Cursor(&container[1..])
}

/// Each key is still in its quotes.
pub fn fields(object: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = parts(object);
    std::iter::from_fn(move || parts.next().zip(parts.next()))
}

/// A lone surrogate, which JSON allows and Rust does not, is replaced.
pub fn unquoted(string: &str) -> String {
    let bytes = serde_json::from_str::<serde_bytes::ByteBuf>(string).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn array_of(items: impl Iterator<Item = impl AsRef<str>>) -> String {
    enclosed('[', items, ']')
}

pub fn object_of(fields: impl Iterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    enclosed('{', fields.map(|(key, value)| [key.as_ref(), value.as_ref()].join(":")), '}')
}

fn enclosed(open: char, parts: impl Iterator<Item = impl AsRef<str>>, close: char) -> String {
    let mut text = String::from(open);
    for part in parts {
        text.extend([if text.len() > 1 { "," } else { "" }, part.as_ref()]);
    }
    text.push(close);
    text
}
