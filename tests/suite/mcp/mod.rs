mod connect;
mod http;
pub mod outside;
mod root;
mod streams;

use serde_json::{Value, json};

const HANDSHAKE_REVISIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];

fn select_one() -> Value {
    json!({"name": "run_sql", "arguments": {"query": "SELECT 1"}})
}

/// As revision 2026-07-28 sends it, with no handshake before.
pub fn self_contained(mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    params
}
