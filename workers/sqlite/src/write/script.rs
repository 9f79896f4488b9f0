//! The statements of one write.

use bulkhead_ipc::{Call, Error};
use serde_json::Value;

use crate::tools::Write;

const MAX_STATEMENTS: usize = 1000;

/// Statements with their parameters, which apply together or not at all.
pub struct Script(pub Vec<(String, Value)>);

impl Script {
    pub fn of(call: &Call) -> Result<Self, Error> {
        let Write::SqlExecute = call.tool_among()?;
        let params = call.arguments.get("params").cloned().unwrap_or_default();
        let statements = match call.arguments.get("statement") {
            Some(Value::String(sql)) => return Ok(Self(vec![(sql.clone(), params)])),
            Some(Value::Array(list)) if (1..=MAX_STATEMENTS).contains(&list.len()) => list,
            _ => {
                return Err(Error::invalid(
                    format!("a list has 1 to {MAX_STATEMENTS} statements"),
                    "Send fewer or more.",
                ));
            }
        };
        let params = match params {
            Value::Array(each)
                if each.len() == statements.len()
                    && each.iter().all(|p| p.is_array() || p.is_object() || p.is_null()) =>
            {
                each
            }
            none if none.as_array().map_or(none.is_null(), Vec::is_empty) => {
                vec![Value::Null; statements.len()]
            }
            _ => {
                return Err(Error::invalid(
                    "params does not match the list of statements",
                    "Give one array for each statement, such as [[1], [], [2, 3]].",
                ));
            }
        };
        let texts = statements.iter().map(|sql| sql.as_str().map(String::from));
        let texts: Option<Vec<_>> = texts.collect();
        let texts = texts.ok_or_else(|| {
            Error::invalid("a statement is not a string", "Send a list of strings.")
        })?;
        Ok(Self(texts.into_iter().zip(params).collect()))
    }
}
