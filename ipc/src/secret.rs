//! Keeping secrets out of what is shown and stored.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Error;

pub const MASK: &str = "[redacted]";

const SECRET_WORDS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "privatekey",
    "authorization",
    "credential",
    "cookie",
];

/// A setting that the supervisor has fetched. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Secret {
    Value(String),
    /// Why it could not be had.
    Missing(String),
}

impl Secret {
    pub fn reveal(&self) -> Result<&str, Error> {
        match self {
            Self::Value(secret) => Ok(secret),
            Self::Missing(why) => Err(Error::unavailable(
                format!("this source lacks its {why}"),
                "Have the administrator provide it, and then reload Bulkhead for a file or else \
                 restart it.",
            )),
        }
    }
}

/// By hand, because serde's own errors would quote a secret that was written into the file.
impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let found = Value::deserialize(input)?;
        let text = |key: &str| found[key].as_str().map(String::from);
        text("value").map(Self::Value).or(text("missing").map(Self::Missing)).ok_or_else(|| {
            serde::de::Error::custom(
                "a secret is not written here; use KEY.file, KEY.env or KEY.credential",
            )
        })
    }
}

/// The strings that [`mask_secrets`] would mask.
pub fn secrets_in(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(secrets_in).collect(),
        Value::Object(fields) => {
            let within = |(key, field): (&String, &Value)| match field.as_str() {
                Some(text) if is_secret_name(key) => vec![text.to_owned()],
                _ => secrets_in(field),
            };
            fields.iter().flat_map(within).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether a key or header of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).collect();
    let letters = letters.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| letters.contains(word))
}

/// Whether it is all but sure to: `apiKey` and `access_token`, but not `max_tokens` or `token1`.
pub(crate) fn ends_in_secret_word(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    SECRET_WORDS.iter().chain(&["secretkey", "accesskey"]).any(|word| name.ends_with(word))
}

/// Masks, at any depth, each value whose key suggests a secret.
pub fn mask_secrets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_secrets),
        Value::Object(fields) => {
            for (key, field) in fields {
                match is_secret_name(key) && !field.is_null() && !field.is_boolean() {
                    true => *field = MASK.into(),
                    false => mask_secrets(field),
                }
            }
        }
        _ => {}
    }
}
