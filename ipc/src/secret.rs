//! Keeping secrets out of what is shown and stored.

use serde_json::Value;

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

/// Whether a key or header of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).collect();
    let letters = letters.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| letters.contains(word))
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
