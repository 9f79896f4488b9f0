//! `filters`, as a WHERE clause with bound values.

use bulkhead_ipc::{Error, Object, suggest};
use serde_json::{Value, json};

use super::view::{Field, INFINITY, Kind, Lookup, View};
use crate::fault::Fault;

const MAX_VALUES: usize = 500;
const OPERATORS: &str = "Use a value, a list, null, or an object with is, not, like, min or max.";

pub struct Filter<'a> {
    view: &'a View<'a>,
    pub clause: String,
    pub params: Vec<Value>,
    /// The text that was compared with a plain column, to explain an empty result.
    texts: Vec<(&'a Field, String)>,
}

impl<'a> Filter<'a> {
    pub fn new(view: &'a View<'a>, filters: &Object) -> Result<Self, Fault> {
        let mut filter =
            Self { view, clause: String::new(), params: Vec::new(), texts: Vec::new() };
        let mut conditions = Vec::new();
        for (key, value) in filters {
            let split = key.rsplit_once('_').filter(|(name, operator)| {
                view.find(key).is_none()
                    && view.find(name).is_some()
                    && ["min", "max", "not", "like"].contains(operator)
            });
            let (name, operator) = split.unwrap_or((key, "is"));
            conditions.push(filter.condition(view.field(name)?, operator, value)?);
        }
        if !conditions.is_empty() {
            filter.clause = format!("WHERE {}", conditions.join(" AND "));
        }
        Ok(filter)
    }

    fn condition(
        &mut self,
        field: &'a Field,
        operator: &str,
        value: &Value,
    ) -> Result<String, Fault> {
        let refusal = || {
            Error::invalid(format!("the filter on {} cannot be understood", field.name), OPERATORS)
                .into()
        };
        match (operator, value) {
            ("is", Value::Object(parts)) if !is_tagged(parts) && !parts.is_empty() => {
                let parts =
                    parts.iter().map(|(operator, value)| match (operator.as_str(), value) {
                        // So that a real "missing" can be asked for.
                        ("is", Value::String(_)) => self.equality(field, value),
                        _ => self.condition(field, operator, value),
                    });
                Ok(format!("({})", parts.collect::<Result<Vec<_>, _>>()?.join(" AND ")))
            }
            ("is", Value::Array(choices)) if !choices.is_empty() => {
                let choices = choices.iter().map(|choice| self.condition(field, "is", choice));
                Ok(format!("({})", choices.collect::<Result<Vec<_>, _>>()?.join(" OR ")))
            }
            ("is", Value::String(word)) if word == "missing" => match self.holds(field, value)? {
                true => Err(Error::invalid(
                    format!("{} has a real value \"missing\"", field.name),
                    "Send null for no value, or {\"is\":\"missing\"} for that word.",
                )
                .into()),
                false => self.condition(field, "is", &Value::Null),
            },
            ("is", Value::Null) => Ok(format!("({} ISNULL)", field.shown())),
            ("is", Value::Array(_)) => Err(refusal()),
            ("is", _) => self.equality(field, value),
            // Rows with no value are kept: they are not what was named.
            ("not", _) => Ok(format!("({} IS NOT 1)", self.condition(field, "is", value)?)),
            ("like", Value::String(_)) => {
                Ok(format!(r"({} LIKE {} ESCAPE '\')", field.shown(), self.bind(value)?))
            }
            ("min", Value::String(_) | Value::Number(_)) => self.comparison(field, ">=", value),
            ("max", Value::String(_) | Value::Number(_)) => self.comparison(field, "<=", value),
            _ => Err(refusal()),
        }
    }

    fn equality(&mut self, field: &'a Field, value: &Value) -> Result<String, Fault> {
        if let Some(lookup) = &field.lookup {
            return self.label_equality(field, lookup, value);
        }
        if let Value::String(text) = value {
            match self.view.kind(field)? {
                Kind::Date => return self.comparison(field, "=", value),
                Kind::Number if number_in(text).is_some() || !self.holds(field, value)? => {
                    return self.comparison(field, "=", value);
                }
                _ => self.texts.push((field, text.clone())),
            }
        }
        Ok(format!("({} = {})", field.stored, self.bind(value)?))
    }

    fn label_equality(
        &mut self,
        field: &Field,
        lookup: &Lookup,
        value: &Value,
    ) -> Result<String, Fault> {
        let Lookup { table, key, label, key_field, has_integer_key } = lookup;
        let sql = format!("SELECT {key} AS k FROM {table} WHERE {label} = ? LIMIT 20");
        let keys = Vec::from_iter(
            self.view
                .objects(&sql, std::slice::from_ref(value))?
                .iter()
                .map(|row| row["k"].clone()),
        );
        match &keys[..] {
            [] => {
                let hint = self.nearest(
                    &format!("{label} AS v FROM {table}"),
                    value.as_str().unwrap_or_default(),
                )?;
                let hint = format!("{hint} To filter by key, use {key_field}.");
                Err(Error::not_found(format!("{} has no label {value}", field.name), hint).into())
            }
            [key] if *has_integer_key && key.is_i64() => {
                Ok(format!("({} = {})", field.stored, self.bind(key)?))
            }
            [_] => Ok(format!("({} = {})", field.shown(), self.bind(value)?)),
            _ => Err(Error::invalid(
                format!("several things have the label {value}"),
                format!("Filter on {key_field}, with one or more of {}.", json!(keys)),
            )
            .into()),
        }
    }

    fn comparison(&mut self, field: &Field, sign: &str, value: &Value) -> Result<String, Fault> {
        let shown = field.shown();
        let wrong = |wanted| {
            Error::invalid(
                format!("{} holds {wanted}, and {value} is not one", field.name),
                OPERATORS,
            )
        };
        Ok(match (self.view.kind(field)?, value) {
            (Kind::Number, _) => {
                let number = value
                    .as_str()
                    .map_or(Some(value.clone()), number_in)
                    .ok_or_else(|| wrong("numbers"))?;
                let only_numbers = if sign == ">=" {
                    format!(" AND {shown} <= {INFINITY}")
                } else {
                    String::new()
                };
                format!("({shown} {sign} {}{only_numbers})", self.bind(&number)?)
            }
            // A year, month or day stands for all of its moments.
            (Kind::Date, _) => {
                let text = value
                    .as_str()
                    .map_or(value.to_string(), |text| text.trim_end_matches('Z').replace('T', " "));
                let shape = text.replace(|c: char| c.is_ascii_digit(), "0");
                if shape.len() < 4 || !"0000-00-00 00:00:00.000".starts_with(&shape) {
                    return Err(wrong("dates such as 2024-12 or 2024-12-31 23:59, in UTC").into());
                }
                format!(
                    "(substr(datetime({shown}, 'auto', 'subsec'), 1, {}) {sign} {})",
                    text.len(),
                    self.bind(&json!(text))?
                )
            }
            (Kind::Category, Value::String(_)) => format!("({shown} {sign} {})", self.bind(value)?),
            _ => return Err(wrong("texts").into()),
        })
    }

    fn bind(&mut self, value: &Value) -> Result<String, Error> {
        if self.params.len() == MAX_VALUES {
            return Err(Error::too_large(
                format!("filters may have {MAX_VALUES} values"),
                "Use fewer, or a range.",
            ));
        }
        self.params.push(value.clone());
        Ok(format!("?{}", self.params.len()))
    }

    fn holds(&self, field: &Field, value: &Value) -> Result<bool, Fault> {
        let sql = match &field.lookup {
            Some(Lookup { table, label, .. }) => {
                format!("SELECT 1 FROM {table} WHERE {label} = ? LIMIT 1")
            }
            None => format!("SELECT 1 {} WHERE {} = ? LIMIT 1", self.view.source(), field.stored),
        };
        Ok(!self.view.objects(&sql, std::slice::from_ref(value))?.is_empty())
    }

    /// `values` selects a column `v`.
    fn nearest(&self, values: &str, wanted: &str) -> Result<String, Fault> {
        let sql =
            format!("SELECT DISTINCT v FROM (SELECT {values} LIMIT 10000) WHERE length(v) < 100");
        let rows = self.view.objects(&sql, &[])?;
        let known = || rows.iter().filter_map(|row| row["v"].as_str());
        Ok(suggest::hint(
            wanted,
            known(),
            &format!("Its values include {}.", json!(Vec::from_iter(known().take(20)))),
        ))
    }

    /// Why nothing matched.
    pub fn explain_empty(&self) -> Result<String, Fault> {
        for (field, text) in &self.texts {
            if !self.holds(field, &json!(text))? {
                let nearest =
                    self.nearest(&format!("{} AS v {}", field.stored, self.view.source()), text)?;
                return Ok(format!("No row has that {}. {nearest}", field.name));
            }
        }
        Ok("No row meets all the filters.".to_owned())
    }
}

fn number_in(text: &str) -> Option<Value> {
    text.trim().parse().ok().map(Value::Number)
}

fn is_tagged(object: &Object) -> bool {
    ["int", "real", "blob", "text_bytes"].iter().any(|tag| object.contains_key(*tag))
}
