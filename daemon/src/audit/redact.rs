//! Arguments as they may be stored and shown.

use bulkhead_ipc::Object;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Masks each value whose key suggests a secret.
pub fn redacted(arguments: &Object) -> Value {
    let mut arguments = json!(arguments);
    bulkhead_ipc::mask_secrets(&mut arguments);
    arguments
}

/// The same for the same arguments in any order.
pub fn arguments_digest(arguments: &Object) -> [u8; 32] {
    let mut arguments = json!(arguments);
    arguments.sort_all_objects();
    Sha256::digest(arguments.to_string()).into()
}
