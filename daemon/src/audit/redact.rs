//! Arguments as they are stored.

use bulkhead_ipc::{MASK, Object, clipped, is_secret_name, mask_secrets, object};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// For a call that was refused as it came, before its arguments were checked against any tool's.
/// Nothing was executed, so whatever could be a secret is masked, also in an object sent as text.
pub fn masked_unchecked(arguments: Object) -> Value {
    fn mask_json_text(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(mask_json_text),
            Value::Object(fields) => fields.values_mut().for_each(mask_json_text),
            Value::String(text) if text.trim().starts_with(['{', '[']) && is_secret_name(text) => {
                *value = MASK.into();
            }
            _ => {}
        }
    }
    let mut arguments = Value::Object(arguments);
    mask_json_text(&mut arguments);
    mask_secrets(&mut arguments);
    arguments
}

/// A record's keys for its arguments, of which only the start is kept if they are over `room`.
pub fn arguments_within(arguments: &Value, room: usize) -> Object {
    let text = arguments.to_string();
    match text.len() <= room {
        true => object! { "arguments": arguments },
        false => object! { "arguments_start": clipped(&text, room), "arguments_bytes": text.len() },
    }
}

/// The same for the same arguments in any order.
pub fn arguments_digest(arguments: &Object) -> [u8; 32] {
    let mut arguments = json!(arguments);
    arguments.sort_all_objects();
    Sha256::digest(arguments.to_string()).into()
}
