//! A call's result, on its way to the client.

use std::collections::HashMap;

use bulkhead_ipc::{Object, object};
use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock};
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;

#[derive(Clone)]
pub struct Answer {
    pub text: String,
    /// A plugin's result is in MCP's form already.
    is_relayed: bool,
}

impl Answer {
    pub fn of_front(text: impl ToString) -> Self {
        Self { text: text.to_string(), is_relayed: false }
    }

    pub fn of_worker(text: String, is_relayed: bool) -> Self {
        Self { text, is_relayed }
    }

    pub fn fields(&self) -> Option<HashMap<String, &RawValue>> {
        serde_json::from_str(&self.text).ok()
    }

    /// Adds the keys that a JSON object lacks, and leaves the rest of its text as it is.
    pub fn with_keys(self, keys: &Object) -> Self {
        let Some(known) = self.fields() else { return self };
        let added = keys.iter().filter(|(key, _)| !known.contains_key(*key));
        let mut fields =
            Vec::from_iter(added.map(|(key, value)| format!("{}:{value}", json!(key))));
        let trimmed = self.text.trim();
        fields.extend((!known.is_empty()).then(|| trimmed[1..trimmed.len() - 1].to_owned()));
        Self { text: format!("{{{}}}", fields.join(",")), ..self }
    }

    /// A plugin's result has no place for keys, so it gets one more block.
    pub fn replayed(self) -> Self {
        let mark = object! { "replayed": true };
        let relayed = self.is_relayed.then(|| serde_json::from_str::<CallToolResult>(&self.text));
        let Some(Ok(mut result)) = relayed else { return self.with_keys(&mark) };
        result.content.push(ContentBlock::text(json!(mark).to_string()));
        Self { text: json!(result).to_string(), ..self }
    }

    pub fn into_mcp<T: DeserializeOwned>(
        self,
        wrap: impl FnOnce(String) -> T,
    ) -> Result<T, ErrorData> {
        if !self.is_relayed {
            return Ok(wrap(self.text));
        }
        serde_json::from_str(&self.text).map_err(|_| {
            ErrorData::internal_error("The plugin's result is of the wrong kind.", None)
        })
    }
}
