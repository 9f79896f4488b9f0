//! Checks every tool's arguments against its schema, accepting the forms that models really send.

use bulkhead_ipc::json::{entries, items};
use bulkhead_ipc::{Error, Object, Tool, clipped, suggest};
use serde_json::{Number, Value, json};

/// Above this, a float no longer says which integer was meant.
const LARGEST_EXACT_FLOAT: f64 = 9_007_199_254_740_992.0;
const MAX_NAMES_ECHOED: usize = 20;
/// A parser takes 128 levels, and a message to a worker or a plugin needs some for itself.
const MAX_DEPTH: usize = 120;

/// Returns the arguments under their own names and with their declared types.
pub fn check(shown_name: &str, tool: &Tool, given: Object) -> Result<Object, Error> {
    let received: Vec<_> =
        given.keys().take(MAX_NAMES_ECHOED).map(|name| clipped(name, 64)).collect();
    normalise(tool, given).map_err(|error| {
        let expected = tool.arguments().map(|(name, schema)| {
            let is_required = tool.required_arguments().any(|required| required == name);
            let need = if is_required { "required" } else { "optional" };
            (name.clone(), json!(format!("{}, {need}", schema["type"].as_str().unwrap_or("any"))))
        });
        error
            .with("reason_code", "invalid_arguments")
            .with("tool_name", shown_name)
            .with("expected_args", expected.collect::<Object>())
            .with("received_args", received)
            .with("example_payload", &tool.example)
    })
}

fn normalise(tool: &Tool, given: Object) -> Result<Object, Error> {
    const SEE_EXAMPLE: &str =
        "Send the arguments as in details.expected_args and details.example_payload.";
    let properties = tool.schema.get("properties").unwrap_or(&Value::Null);
    let is_closed = tool.schema.get("additionalProperties") == Some(&Value::Bool(false));
    let mut checked = Object::with_capacity(given.len());
    for (given_name, value) in given {
        let name = tool.aliases.get(&given_name).cloned().unwrap_or(given_name);
        let value = match properties.get(&name) {
            Some(schema) if value.is_null() && !allows_null(schema) => continue,
            Some(_) if value == "" && tool.selectors.contains(&name) => continue,
            Some(schema) => {
                coerce_either(value, schema, tool.second_types.get(&name)).map_err(|wanted| {
                    Error::invalid(format!("{name} must be {wanted}"), SEE_EXAMPLE)
                })?
            }
            None if is_closed => {
                let hint = suggest::hint(
                    &name,
                    tool.arguments().map(|(name, _)| name.as_str()),
                    SEE_EXAMPLE,
                );
                return Err(Error::invalid(
                    format!("there is no argument {}", clipped(&name, 64)),
                    hint,
                ));
            }
            None => value,
        };
        if depth(&value) > MAX_DEPTH {
            let message = format!("{} nests more than {MAX_DEPTH} deep", clipped(&name, 64));
            return Err(Error::invalid(message, "Send a flatter value."));
        }
        if checked.get(&name).is_some_and(|earlier| *earlier != value) {
            let message = format!("{name} and an alias of it were given different values");
            return Err(Error::invalid(message, format!("Send only {name}.")));
        }
        checked.insert(name, value);
    }
    match tool.required_arguments().find(|name| !checked.contains_key(*name)) {
        Some(name) => Err(Error::invalid(format!("{name} is required"), SEE_EXAMPLE)),
        None => Ok(checked),
    }
}

fn depth(value: &Value) -> usize {
    let inner = items(value).chain(entries(value).map(|(_, field)| field));
    usize::from(value.is_array() || value.is_object()) + inner.map(depth).max().unwrap_or(0)
}

/// Whether null is a value of its own here, and not just a way to leave the argument out.
fn allows_null(schema: &Value) -> bool {
    let alternatives = items(&schema["anyOf"]);
    let kinds = items(&schema["type"]);
    alternatives.map(|other| &other["type"]).chain(kinds).any(|kind| kind == "null")
}

fn coerce_either(
    value: Value,
    schema: &Value,
    second_type: Option<&String>,
) -> Result<Value, String> {
    let Some(kind) = second_type else { return coerce(value, schema) };
    // The second type goes first, or a string would swallow a list that was sent as text.
    coerce(value.clone(), &json!({ "type": kind })).or_else(|_| coerce(value, schema))
}

/// The error says what the value has to be.
fn coerce(value: Value, schema: &Value) -> Result<Value, String> {
    let value = match schema["type"].as_str() {
        Some(kind) => convert(value, kind).ok_or_else(|| format!("of type {kind}"))?,
        None => value,
    };
    if let Some(least) = schema["minimum"].as_f64()
        && value.as_f64().is_some_and(|number| number < least)
    {
        return Err(format!("at least {}", schema["minimum"]));
    }
    if let Some(most) = schema["maximum"].as_f64()
        && value.as_f64().is_some_and(|number| number > most)
    {
        return Err(format!("at most {}", schema["maximum"]));
    }
    match (value, schema["enum"].as_array()) {
        (value, Some(choices)) => {
            choose(&value, choices).ok_or_else(|| format!("one of {}", schema["enum"]))
        }
        (Value::Array(items), None) if schema["items"].get("type").is_some() => {
            let items = items.into_iter().map(|item| coerce(item, &schema["items"]));
            items
                .collect::<Result<_, _>>()
                .map_err(|wanted| format!("an array whose items are {wanted}"))
        }
        (value, None) => Ok(value),
    }
}

fn choose(value: &Value, choices: &[Value]) -> Option<Value> {
    let in_any_case = |choice: &&Value| {
        choice.as_str().zip(value.as_str()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b.trim()))
    };
    choices
        .iter()
        .find(|choice| *choice == value)
        .or_else(|| choices.iter().find(in_any_case))
        .cloned()
}

fn convert(value: Value, kind: &str) -> Option<Value> {
    match (kind, value) {
        ("string", value @ Value::String(_))
        | ("number", value @ Value::Number(_))
        | ("boolean", value @ Value::Bool(_))
        | ("array", value @ Value::Array(_))
        | ("object", value @ Value::Object(_))
        | ("null", value @ Value::Null) => Some(value),
        ("integer", Value::Number(number)) => whole(number).map(Value::Number),
        ("string", Value::Number(number)) => {
            Some(whole(number.clone()).unwrap_or(number).to_string().into())
        }
        ("boolean", Value::String(text)) => {
            text.trim().to_lowercase().parse().ok().map(Value::Bool)
        }
        (_, Value::String(text)) => convert(
            serde_json::from_str(&text).ok().filter(|inner: &Value| !inner.is_string())?,
            kind,
        ),
        _ => None,
    }
}

fn whole(number: Number) -> Option<Number> {
    if !number.is_f64() {
        return Some(number);
    }
    let float = number.as_f64().filter(|x| x.fract() == 0.0 && x.abs() < LARGEST_EXACT_FLOAT)?;
    Some(Number::from(float as i64))
}

#[cfg(test)]
mod tests {
    use bulkhead_ipc::{Argument, Group, Risk};

    use super::*;

    fn run(given: Value) -> Result<Value, String> {
        let tool = Tool::new("t", Group::Query, Risk::Read, "")
            .required(Argument::string("text", "").alias("words").or_type("array"))
            .optional(
                Argument::integer("count", "").with("minimum", 1).with("maximum", 1_u64 << 60),
            )
            .optional(Argument::boolean("flag", ""))
            .optional(Argument::object("map", ""))
            .optional(Argument::strings("list", ""))
            .optional(Argument::string("mode", "").with("enum", ["sum", "avg"]));
        let given = given.as_object().unwrap().clone();
        check("t", &tool, given).map(Value::Object).map_err(|error| error.to_string())
    }

    #[test]
    fn what_models_send_is_accepted() {
        let sent = json!({
            "words": 7,
            "count": "30.0",
            "flag": " True",
            "map": "{\"a\":1}",
            "list": "[\"x\",2]",
            "mode": "AVG",
        });
        let meant = json!({
            "text": "7",
            "count": 30,
            "flag": true,
            "map": {"a": 1},
            "list": ["x", "2"],
            "mode": "avg",
        });
        assert_eq!(run(sent), Ok(meant));
        assert_eq!(
            run(json!({"text": "a", "words": "a", "count": null})),
            Ok(json!({"text": "a"}))
        );
        assert_eq!(run(json!({"text": "[\"a\"]"})), Ok(json!({"text": ["a"]})));
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        for (given, cause) in [
            (json!({"text": null}), "text is required"),
            (json!({"text": "a", "words": "b"}), "different values"),
            (json!({"text": "a", "cuont": 1}), "Did you mean count?"),
            (json!({"text": "a", "count": 1.5}), "count must be of type integer"),
            (json!({"text": "a", "count": 1e17}), "count must be of type integer"),
            (json!({"text": "a", "count": 0}), "at least 1"),
            (json!({"text": "a", "flag": 1}), "flag must be of type boolean"),
            (json!({"text": "a", "list": [{}]}), "items are of type string"),
            (json!({"text": "a", "mode": "max"}), "one of [\"sum\",\"avg\"]"),
        ] {
            let error = run(given).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_value_sent_as_text_means_the_same() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let word: String = (0..random.usize(..6)).map(|_| random.char(..)).collect();
            let typed = json!({
                "count": random.u64(1..1 << 60), "flag": random.bool(), "list": [word],
                "map": { word: random.f64() },
            });
            let as_text =
                typed.as_object().unwrap().iter().map(|(k, v)| (k.clone(), json!(v.to_string())));
            let (mut typed, mut as_text) = (typed.clone(), Value::Object(as_text.collect()));
            (typed["text"], as_text["text"]) = (json!("a"), json!("a"));
            assert_eq!(run(as_text), Ok(typed));
        }
    }
}
