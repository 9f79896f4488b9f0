//! SQLite's values to JSON and back, losing nothing even in a JavaScript client.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bulkhead_ipc::Error;
use rusqlite::Statement;
use rusqlite::types::ValueRef;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

pub struct Cell<'a>(pub ValueRef<'a>);

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (tag, text) = match self.0 {
            ValueRef::Null => return out.serialize_none(),
            ValueRef::Integer(n) if n.unsigned_abs() <= MAX_SAFE_INTEGER => {
                return n.serialize(out);
            }
            ValueRef::Integer(n) => ("int", n.to_string()),
            ValueRef::Real(x) if x.is_finite() => return x.serialize(out),
            ValueRef::Real(x) => ("real", if x > 0.0 { "Infinity" } else { "-Infinity" }.into()),
            ValueRef::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => return text.serialize(out),
                Err(_) => ("text_bytes", BASE64_STANDARD.encode(bytes)),
            },
            ValueRef::Blob(bytes) => ("blob", BASE64_STANDARD.encode(bytes)),
        };
        let mut tagged = out.serialize_map(Some(1))?;
        tagged.serialize_entry(tag, &text)?;
        tagged.end()
    }
}

/// Binds an array by position, or an object by name. Every parameter must get a value.
pub fn bind(statement: &mut Statement<'_>, params: &Value) -> Result<(), Error> {
    let wanted = statement.parameter_count();
    let given = match params {
        Value::Array(values) => values.len(),
        Value::Object(values) => values.len(),
        _ => 0,
    };
    if given != wanted {
        let message = format!("the statement has {wanted} parameters, and params has {given}");
        return Err(Error::invalid(message, "Give one value in params for each ? mark."));
    }
    for position in 1..=wanted {
        let value = match params {
            Value::Object(values) => {
                let name = statement.parameter_name(position).unwrap_or("?");
                values.get(name).or_else(|| values.get(&name[1..])).ok_or_else(|| {
                    let hint = "Give an array for ? marks, or an object with a key for each :name.";
                    Error::invalid(format!("params has no value for {name}"), hint)
                })?
            }
            values => &values[position - 1],
        };
        bind_one(statement, position, value)?;
    }
    Ok(())
}

fn bind_one(statement: &mut Statement<'_>, position: usize, value: &Value) -> Result<(), Error> {
    let refusal = || {
        Error::invalid(
            format!("parameter {position} is not a value that SQLite can hold"),
            "Use null, a boolean, a 64-bit number, a string, or one of {\"int\":\"…\"}, \
             {\"real\":\"…\"}, {\"blob\":\"<base64>\"} and {\"text_bytes\":\"<base64>\"}.",
        )
    };
    let bytes;
    let bound = match value {
        Value::Null => ValueRef::Null,
        Value::Bool(flag) => ValueRef::Integer(i64::from(*flag)),
        Value::Number(n) if n.is_f64() => ValueRef::Real(n.as_f64().ok_or_else(refusal)?),
        Value::Number(n) => ValueRef::Integer(n.as_i64().ok_or_else(refusal)?),
        Value::String(text) => ValueRef::Text(text.as_bytes()),
        Value::Object(tagged) if tagged.len() == 1 => {
            let (tag, text) = tagged.iter().next().ok_or_else(refusal)?;
            let text = text.as_str().ok_or_else(refusal)?;
            let decoded = || BASE64_STANDARD.decode(text).map_err(|_| refusal());
            match tag.as_str() {
                "int" => ValueRef::Integer(text.parse().map_err(|_| refusal())?),
                "real" => {
                    let real = text.parse::<f64>().ok().filter(|real| !real.is_nan());
                    ValueRef::Real(real.ok_or_else(refusal)?)
                }
                "blob" => {
                    bytes = decoded()?;
                    ValueRef::Blob(&bytes)
                }
                "text_bytes" => {
                    bytes = decoded()?;
                    ValueRef::Text(&bytes)
                }
                _ => return Err(refusal()),
            }
        }
        Value::Object(_) | Value::Array(_) => return Err(refusal()),
    };
    statement.raw_bind_parameter(position, bound).map_err(Error::internal)
}
