//! Takes valid JSON apart as text. That keeps every digit of its numbers, and needs no tree, which
//! would be many times as large.

use serde::Deserialize;
use serde_json::value::RawValue;

/// As deep as anything here recurses.
pub const MAX_DEPTH: usize = 128;

/// An array's items, or an object's keys and values in turn.
pub fn parts(container: &str) -> impl Iterator<Item = &str> {
    let mut rest = &container[1..];
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([',', ':', ' ', '\t', '\r', '\n']);
        let part = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?;
        rest = &rest[part.get().len()..];
        Some(part.get())
    })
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
