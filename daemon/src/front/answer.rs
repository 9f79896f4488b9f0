//! A call's result, on its way to the client.

use rmcp::ErrorData;
use serde::de::DeserializeOwned;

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
