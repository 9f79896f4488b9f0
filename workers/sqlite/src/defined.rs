//! `[tools.NAME]`: an administrator's statement as a tool. It runs as `run_sql` or `sql_execute`
//! would.

use std::collections::BTreeMap;

use bulkhead_ipc::{Argument, Call, Error, Group, Keyword, Object, Risk, Tool, object};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::session::Session;
use crate::values;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defined {
    description: String,
    sql: String,
    #[serde(default)]
    writes: bool,
    #[serde(default)]
    parameters: BTreeMap<String, Parameter>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameter {
    r#type: Keyword<Type>,
    #[serde(default)]
    description: String,
    default: Option<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    String,
    Integer,
    Number,
    Boolean,
}

impl Defined {
    pub fn declare(&self, name: &str) -> Tool {
        let (group, risk) =
            if self.writes { (Group::Write, Risk::Write) } else { (Group::Query, Risk::Read) };
        self.parameters
            .iter()
            .fold(Tool::new(name, group, risk, &self.description), |tool, (name, parameter)| {
                let argument = Argument::new(
                    name,
                    json!({ "type": parameter.r#type.0, "description": parameter.description }),
                );
                match &parameter.default {
                    Some(value) => tool.optional(argument.with("default", value)),
                    None => tool.required(argument),
                }
            })
            .masked_by_schema()
            .exportable()
    }

    pub fn rewrite(&self, call: Call) -> Call {
        let (tool, text) =
            if self.writes { ("sql_execute", "statement") } else { ("run_sql", "query") };
        let arguments = object! { text: self.sql, "params": self.params(&call.arguments) };
        Call { tool: tool.to_owned(), arguments, ..call }
    }

    fn params(&self, given: &Object) -> Value {
        let value = |(name, parameter): (&String, &Parameter)| {
            (name.clone(), json!(given.get(name).or(parameter.default.as_ref())))
        };
        Value::Object(self.parameters.iter().map(value).collect())
    }

    pub fn check(&self, name: &str, session: &Session) -> Result<(), Fault> {
        let tried = session.prepare(&self.sql).and_then(|mut statement| {
            if statement.readonly() == self.writes {
                return Err(Error::invalid(
                    "`writes` does not say what its statement does",
                    "Correct either.",
                )
                .into());
            }
            Ok(values::bind(&mut statement, &self.params(&Object::new()))?)
        });
        tried.map_err(|fault| match fault {
            Fault::Final(error) => {
                Error { message: format!("the tool {name}: {}", error.message), ..error }.into()
            }
            passing => passing,
        })
    }
}
