//! Arguments as they may be stored and shown.

use bulkhead_ipc::{MASK, Object, is_secret_name};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Masks each value whose key suggests a secret.
pub fn redacted(arguments: &Object) -> Value {
    let mut arguments = json!(arguments);
    bulkhead_ipc::mask_secrets(&mut arguments);
    arguments
}

/// For arguments as they came: an object that was sent as text has no keys yet to be masked by.
pub fn mask_json_text(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_json_text),
        Value::Object(fields) => fields.values_mut().for_each(mask_json_text),
        Value::String(text) if text.trim().starts_with(['{', '[']) && is_secret_name(text) => {
            *value = MASK.into();
        }
        _ => {}
    }
}

/// The same for the same arguments in any order.
pub fn arguments_digest(arguments: &Object) -> [u8; 32] {
    let mut arguments = json!(arguments);
    arguments.sort_all_objects();
    Sha256::digest(arguments.to_string()).into()
}
