//! How a worker declares a tool. The builders make schemas that every MCP client accepts: flat,
//! one type per argument, no references.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, Masking, Object};

/// What roles grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Metadata,
    Query,
    Write,
    Connector,
    Admin,
    Diagnostics,
}

/// In rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    Read,
    /// Reversible, such as taking a lock.
    Act,
    Write,
    Dangerous,
}

impl Risk {
    /// Refuses a call of this risk, which it has because of `why`, if that is above `allowed`.
    pub fn check(self, allowed: Self, why: &str) -> Result<(), Error> {
        if self <= allowed {
            return Ok(());
        }
        let hint = "Do less at a time, or ask the administrator to set `dangerous = true` for \
            this source.";
        Err(Error::denied(format!("this call is dangerous: {why}"), hint).with("risk", self))
    }
}

/// How MCP offers it. A resource's result is JSON, and a prompt's is text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    #[default]
    Tool,
    /// The URI after `bulkhead://SOURCE/`. A segment such as `{table}` is an argument.
    Resource(String),
    Prompt,
    /// A tool that is left out of the list, so that the list stays short.
    Unlisted,
    /// A tool that stands for the unlisted one in its `operation`, with its `arguments`.
    Dispatcher,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    #[serde(default)]
    pub form: Form,
    /// Another MCP server's name for it. Its result is then MCP's own, and a resource keeps its
    /// URI.
    #[serde(default)]
    pub relayed_as: Option<String>,
    /// More names under which it can be called.
    #[serde(default)]
    pub unlisted_names: Vec<String>,
    pub description: String,
    pub group: Group,
    pub risk: Risk,
    /// Has no preview and needs no confirmation, whatever its risk. An `act` never has.
    #[serde(default)]
    pub is_unconfirmed: bool,
    /// A JSON Schema of type `object`.
    pub schema: Object,
    /// Other names for arguments, each with the name that it stands for.
    #[serde(default)]
    pub aliases: BTreeMap<String, String>,
    /// A second JSON type that an argument accepts. Some clients refuse a schema that names two.
    #[serde(default)]
    pub second_types: BTreeMap<String, String>,
    /// Arguments that work, shown to a caller who gets them wrong.
    #[serde(default)]
    pub example: Object,
    #[serde(default)]
    pub masking: Masking,
    /// Optional arguments that only select, so that an empty string counts as absent.
    #[serde(default)]
    pub selectors: Vec<String>,
    /// Whether it takes [`Call::export`](crate::Call::export).
    #[serde(default)]
    pub is_exportable: bool,
}

impl Tool {
    pub fn new(name: &str, group: Group, risk: Risk, description: &str) -> Self {
        Self {
            name: name.to_owned(),
            form: Form::Tool,
            relayed_as: None,
            unlisted_names: Vec::new(),
            description: description.to_owned(),
            group,
            risk,
            is_unconfirmed: risk == Risk::Act,
            schema: crate::object! {
                "type": "object",
                "properties": {},
                "additionalProperties": false,
            },
            aliases: BTreeMap::new(),
            second_types: BTreeMap::new(),
            example: Object::new(),
            masking: Masking::default(),
            selectors: Vec::new(),
            is_exportable: false,
        }
    }

    #[must_use]
    pub fn required(mut self, argument: Argument) -> Self {
        if let Value::Array(names) = self.schema.entry("required").or_insert(json!([])) {
            names.push(json!(argument.name));
        }
        self.optional(Argument { may_be_data: true, ..argument })
    }

    #[must_use]
    pub fn exportable(self) -> Self {
        Self { is_exportable: self.risk == Risk::Read, ..self }
    }

    #[must_use]
    pub fn optional(mut self, argument: Argument) -> Self {
        let Argument { name, schema, aliases, second_type, example, may_be_data } = argument;
        self.selectors.extend((self.risk == Risk::Read && !may_be_data).then(|| name.clone()));
        self.aliases.extend(aliases.into_iter().map(|alias| (alias, name.clone())));
        self.second_types.extend(second_type.map(|kind| (name.clone(), kind)));
        self.example.extend(example.map(|value| (name.clone(), value)));
        if let Value::Object(known) = self.schema.entry("properties").or_insert(json!({})) {
            known.insert(name, schema);
        }
        self
    }

    /// For a tool whose arguments someone else has named: takes from its schema which are secret.
    #[must_use]
    pub fn masked_by_schema(mut self) -> Self {
        let mut masking = Masking::default();
        let root = Value::Object(self.schema.clone());
        let resolve = |schema| {
            let pointer = Value::get(schema, "$ref")?.as_str()?.strip_prefix('#')?;
            root.pointer(pointer)
        };
        for (name, schema) in crate::json::entries(&root["properties"]) {
            masking.learn(name, schema, &|schema| resolve(schema).unwrap_or(schema));
        }
        self.masking = masking;
        self
    }

    /// Each argument's name and schema.
    pub fn arguments(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema.get("properties").and_then(Value::as_object).into_iter().flatten()
    }

    pub fn required_arguments(&self) -> impl Iterator<Item = &str> {
        let names = self.schema.get("required").and_then(Value::as_array);
        names.into_iter().flatten().filter_map(Value::as_str)
    }
}

#[derive(Clone)]
pub struct Argument {
    name: String,
    schema: Value,
    aliases: Vec<String>,
    second_type: Option<String>,
    example: Option<Value>,
    /// Of a schema that someone else wrote, nothing is known.
    may_be_data: bool,
}

impl Argument {
    pub fn new(name: &str, schema: Value) -> Self {
        Self {
            name: name.to_owned(),
            schema,
            aliases: vec![],
            second_type: None,
            example: None,
            may_be_data: true,
        }
    }

    fn of_type(kind: &str, name: &str, description: &str) -> Self {
        let schema = json!({ "type": kind, "description": description });
        Self { may_be_data: false, ..Self::new(name, schema) }
    }

    pub fn string(name: &str, description: &str) -> Self {
        Self::of_type("string", name, description)
    }

    pub fn integer(name: &str, description: &str) -> Self {
        Self::of_type("integer", name, description)
    }

    pub fn boolean(name: &str, description: &str) -> Self {
        Self::of_type("boolean", name, description)
    }

    pub fn object(name: &str, description: &str) -> Self {
        Self::of_type("object", name, description)
    }

    /// An array of any values.
    pub fn array(name: &str, description: &str) -> Self {
        Self::of_type("array", name, description).with("items", json!({}))
    }

    pub fn strings(name: &str, description: &str) -> Self {
        Self::array(name, description).with("items", json!({ "type": "string" }))
    }

    /// Adds a JSON Schema keyword. The front enforces `enum`, `minimum`, `maximum` and `items`.
    #[must_use]
    pub fn with(mut self, keyword: &str, value: impl Serialize) -> Self {
        self.schema[keyword] = json!(value);
        self
    }

    #[must_use]
    pub fn alias(mut self, name: &str) -> Self {
        self.aliases.push(name.to_owned());
        self
    }

    #[must_use]
    pub fn or_type(mut self, kind: &str) -> Self {
        self.second_type = Some(kind.to_owned());
        self
    }

    #[must_use]
    pub fn example(mut self, value: impl Serialize) -> Self {
        self.example = Some(json!(value));
        self
    }
}
