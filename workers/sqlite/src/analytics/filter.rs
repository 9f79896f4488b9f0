//! `filters`, as a WHERE clause with bound values.

use std::ops::Range;

use bulkhead_ipc::{Error, Object};
use serde_json::{Value, json};

use super::field::{Field, Lookup, Origin};
use super::kinds::dates::DAY;
use super::kinds::functions::{INFINITY, take_misfit_mark};
use super::kinds::{DecimalMark, Encoding, Kind, Number, Verdict, periods, yes_or_no};
use super::operator::{Operator, Sign};
use super::view::View;
use crate::fault::Fault;
use crate::schema;

const MAX_VALUES: usize = 500;
const OPERATORS: &str = "Use a value, a list, null, {\"column\":NAME}, or an object with is, not, \
    like, min, max, gt or lt.";

pub struct Filter<'a> {
    view: &'a View<'a>,
    pub params: Vec<Value>,
    /// Each with the names of the fields that it reads.
    conditions: Vec<(String, Vec<String>)>,
    names_read: Vec<String>,
    /// Also those that are not bound, and the lists and objects that hold them.
    values_seen: usize,
    /// The text that was compared with a plain column, to explain an empty result.
    texts: Vec<(Field, String)>,
    asked_for_null: Vec<Field>,
    /// Whether an index lets the query pass over misfits without meeting them.
    skips_misfits: bool,
}

impl<'a> Filter<'a> {
    pub fn new(view: &'a View<'a>, filters: &Object) -> Result<Self, Fault> {
        let mut filter = Self {
            view,
            params: Vec::new(),
            conditions: Vec::new(),
            names_read: Vec::new(),
            values_seen: 0,
            texts: Vec::new(),
            asked_for_null: Vec::new(),
            skips_misfits: false,
        };
        for (key, value) in filters {
            let (field, operator) = subject(view, key)?;
            let condition = filter.condition(&field, operator, value)?;
            filter
                .names_read
                .extend(field.name.split('*').map(String::from).chain([field.name.clone()]));
            filter.conditions.push((condition, std::mem::take(&mut filter.names_read)));
        }
        Ok(filter)
    }

    /// FROM and WHERE. Ask for it after the last field.
    pub fn rows(&self) -> String {
        self.rows_where(self.conditions.iter().map(|(condition, _)| condition.clone()))
    }

    fn rows_where(&self, conditions: impl Iterator<Item = String>) -> String {
        let all = Vec::from_iter(conditions).join(" AND ");
        format!("{}{}{all}", self.view.source(), if all.is_empty() { "" } else { " WHERE " })
    }

    fn condition(
        &mut self,
        field: &Field,
        operator: Operator,
        value: &Value,
    ) -> Result<String, Fault> {
        self.values_seen += 1;
        if self.values_seen > 2 * MAX_VALUES {
            return Err(too_many_values().into());
        }
        let refusal = || {
            Fault::from(Error::invalid(
                format!("the filter on {} cannot be understood", field.name),
                OPERATORS,
            ))
        };
        match (operator, value, other_column(value)) {
            (Operator::Is, _, Some(other)) => self.against_column(field, Sign::Equal, other),
            (Operator::Compare(sign), _, Some(other)) => self.against_column(field, sign, other),
            (Operator::Is, Value::Object(parts), _) if !is_tagged(parts) && !parts.is_empty() => {
                let parts = parts.iter().map(|(word, value)| {
                    match (Operator::named(word).ok_or_else(refusal)?, value) {
                        // So that a real "missing" can be asked for.
                        (Operator::Is, Value::String(_)) => self.equality(field, value),
                        (operator, _) => self.condition(field, operator, value),
                    }
                });
                Ok(format!("({})", parts.collect::<Result<Vec<_>, _>>()?.join(" AND ")))
            }
            (Operator::Is, Value::Array(choices), _) if !choices.is_empty() => {
                let choices =
                    choices.iter().map(|choice| self.condition(field, Operator::Is, choice));
                Ok(format!("({})", choices.collect::<Result<Vec<_>, _>>()?.join(" OR ")))
            }
            (Operator::Is, Value::String(word), _) if word == "missing" => {
                match self.view.holds(field, value)? {
                    true => Err(Error::invalid(
                        format!("{} has a real value \"missing\"", field.name),
                        "Send null for no value, or {\"is\":\"missing\"} for that word.",
                    )
                    .into()),
                    false => self.condition(field, Operator::Is, &Value::Null),
                }
            }
            (Operator::Is, Value::Null, _) => {
                self.asked_for_null.push(field.clone());
                Ok(format!("({} ISNULL)", field.shown()))
            }
            (Operator::Is, Value::Array(_), _) => Err(refusal()),
            (Operator::Is, ..) => self.equality(field, value),
            // Rows with no value are kept: they are not what was named.
            (Operator::Not, ..) => {
                Ok(format!("({} IS NOT 1)", self.condition(field, Operator::Is, value)?))
            }
            (Operator::Like, Value::String(_), _) => {
                Ok(format!(r"({} LIKE {} ESCAPE '\')", field.shown(), self.bind(value)?))
            }
            (Operator::Compare(sign), Value::String(_) | Value::Number(_), _) => {
                self.comparison(field, sign, value)
            }
            _ => Err(refusal()),
        }
    }

    fn equality(&mut self, field: &Field, value: &Value) -> Result<String, Fault> {
        if let Some(lookup) = field.lookup() {
            return self.label_equality(field, lookup, value);
        }
        let verdict = self.view.readings.verdict(field)?;
        let is_as_stored = match (verdict.kind, value) {
            (_, Value::Object(_)) => true,
            _ if matches!(field.origin, Origin::Product { .. }) => false,
            (Kind::Text, Value::String(text)) if verdict.doubt.is_some() => {
                periods::span(text, Encoding::Written).is_none()
            }
            (Kind::Text, _) | (Kind::YesNo, Value::String(_)) => true,
            (Kind::YesNo, _) => false,
            (Kind::Number(_), Value::Number(_) | Value::Bool(_)) if verdict.is_native => true,
            (Kind::Date(_), Value::Number(number))
                if verdict.is_native && number.to_string().len() != 4 =>
            {
                true
            }
            (Kind::Number(_), _)
                if verdict.is_plain_digits
                    && number_in(value).is_some_and(|number| number.is_i64()) =>
            {
                self.view.leads_an_index(field)?
            }
            (Kind::Number(_), _) => number_in(value).is_none() && self.view.holds(field, value)?,
            (Kind::Date(_), _) => {
                self.span(field, value)?.is_none() && self.view.holds(field, value)?
            }
        };
        if !is_as_stored {
            return self.comparison(field, Sign::Equal, value);
        }
        self.texts.extend(value.as_str().map(|text| (field.clone(), text.to_owned())));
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
                let hint = self.view.nearest(field, value.as_str().unwrap_or_default())?;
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

    fn comparison(&mut self, field: &Field, sign: Sign, value: &Value) -> Result<String, Fault> {
        let readings = &self.view.readings;
        let wrong = |wanted| {
            Error::invalid(
                format!("{} holds {wanted}, and {value} is not one", field.name),
                OPERATORS,
            )
        };
        let verdict = readings.verdict(field)?;
        let is_year =
            |text: &str| text.trim().parse().is_ok_and(|year: i16| (1900..=2100).contains(&year));
        match (verdict.kind, number_in(value)) {
            _ if verdict.as_dates.is_some() && value.as_str().is_some_and(is_year) => {
                let message = format!(
                    "{} may hold dates, so {value} could be a year or a number",
                    field.name
                );
                Err(Error::invalid(
                    message,
                    "Give a month, as in 1979-12, or a number without quotes.",
                )
                .into())
            }
            (Kind::Number(_) | Kind::YesNo, Some(number)) => {
                self.against_number(field, &verdict, sign, &number)
            }
            (Kind::YesNo, None) => {
                let answer =
                    value.as_str().and_then(yes_or_no).ok_or_else(|| wrong("yes and no"))?;
                self.against_number(field, &verdict, sign, &json!(answer))
            }
            (Kind::Number(_), None) if verdict.as_dates.is_none() && verdict.doubt.is_none() => {
                Err(wrong("numbers").into())
            }
            (Kind::Number(_) | Kind::Date(_), _) => {
                match (self.span(field, value)?, number_in(value)) {
                    (Some(span), _) => Ok(sign.against_span(&readings.moments(field)?, span)),
                    (None, Some(number)) if readings.encoding(field)?.is_numeric() => {
                        self.against_number(field, &verdict, sign, &number)
                    }
                    _ => Err(wrong("dates such as 2024-12 or 2024-12-31 23:59, in UTC").into()),
                }
            }
            (Kind::Text, _) => {
                readings.sure_verdict(field)?;
                if !value.is_string() {
                    readings.numbers(field)?;
                }
                Ok(format!("({} {sign} {})", field.shown(), self.bind(value)?))
            }
        }
    }

    fn against_number(
        &mut self,
        field: &Field,
        verdict: &Verdict,
        sign: Sign,
        number: &Value,
    ) -> Result<String, Fault> {
        let (read, stored, number) =
            (self.view.readings.numbers(field)?, &field.stored, self.bind(number)?);
        if let Origin::Product { .. } = field.origin {
            return Ok(format!("(tidy({read}, 0) {sign} {number})"));
        }
        if !verdict.is_native {
            return Ok(format!("({read} {sign} {number})"));
        }
        let is_indexed = self.view.leads_an_index(field)?;
        self.skips_misfits |= is_indexed && self.view.has_any_text(field)?;
        Ok(match (sign, is_indexed) {
            (Sign::AtLeast | Sign::Above, true) => {
                format!("({stored} {sign} {number} AND {stored} <= {INFINITY})")
            }
            (Sign::AtLeast | Sign::Above, false) => {
                format!(
                    "({stored} {sign} {number} AND ({stored} <= {INFINITY} OR misfit({stored})))"
                )
            }
            (Sign::AtMost | Sign::Below, false) => format!(
                "({stored} {sign} {number} OR ({stored} > {INFINITY} AND misfit({stored})))"
            ),
            _ => format!("({stored} {sign} {number})"),
        })
    }

    fn span(&self, field: &Field, value: &Value) -> Result<Option<Range<i64>>, Fault> {
        let encoding = self.view.readings.encoding(field)?;
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let counted =
            || encoding.of_number(Number::plain(&text)?).filter(|_| !encoding.is_numeric());
        Ok(periods::span(&text, encoding).or_else(|| counted().map(|moment| moment..moment + 1)))
    }

    fn against_column(&mut self, field: &Field, sign: Sign, other: &str) -> Result<String, Fault> {
        let (readings, other) = (&self.view.readings, self.view.field(other)?);
        self.names_read.extend(other.name.split('*').map(String::from));
        let both = [readings.sure_verdict(field)?, readings.sure_verdict(&other)?];
        let has = |test: fn(&Verdict) -> bool| both.iter().any(test);
        let read = |field: &Field| {
            if has(|verdict| matches!(verdict.kind, Kind::Date(_))) {
                // What is shipped at noon on the day that it is due is not late.
                let moment = readings.moments(field)?;
                Ok(if has(|verdict| verdict.has_only_whole_days) {
                    format!("floor({moment} / {DAY}.0)")
                } else {
                    moment
                })
            } else if has(|verdict| verdict.kind != Kind::Text) {
                Ok(format!("tidy({}, 0)", readings.numbers(field)?))
            } else {
                Ok::<_, Fault>(field.shown())
            }
        };
        Ok(format!("({} {sign} {})", read(field)?, read(&other)?))
    }

    fn bind(&mut self, value: &Value) -> Result<String, Error> {
        if self.params.len() == MAX_VALUES {
            return Err(too_many_values());
        }
        self.params.push(value.clone());
        Ok(format!("?{}", self.params.len()))
    }

    /// Why nothing matched.
    pub fn explain_empty(&self) -> Result<String, Fault> {
        for (field, text) in &self.texts {
            if !self.view.holds(field, &json!(text))? {
                return Ok(format!(
                    "No row has that {}. {}",
                    field.name,
                    self.view.nearest(field, text)?
                ));
            }
        }
        for field in &self.asked_for_null {
            if self.view.holds(field, &json!(""))? {
                return Ok(format!(
                    "{} has empty texts. To match those too, send [null, \"\"].",
                    field.name
                ));
            }
        }
        Ok("No row meets all the filters.".to_owned())
    }

    /// Call this after the query. For each field that it read as a kind, how many values did not fit,
    /// in the rows that no other value rules out.
    pub fn misfits(&self) -> Result<Object, Fault> {
        let tests = self.view.readings.misfit_tests();
        if !(take_misfit_mark() || self.skips_misfits) || tests.is_empty() {
            return Ok(Object::new());
        }
        let lenient = self.conditions.iter().map(|(condition, names)| {
            let own = tests.iter().filter(|(name, _)| names.contains(name));
            format!(
                "({condition}{})",
                String::from_iter(own.map(|(_, test)| format!(" OR {test}")))
            )
        });
        let counts = tests.iter().map(|(name, test)| {
            format!("count(*) FILTER (WHERE {test}) AS {}", schema::quoted(name))
        });
        let sql =
            format!("SELECT {} {}", Vec::from_iter(counts).join(", "), self.rows_where(lenient));
        let mut counts = self.view.objects(&sql, &self.params)?.pop().unwrap_or_default();
        counts.retain(|_, count| *count != 0);
        Ok(counts)
    }
}

/// A column that is really named `x_min` comes before a bound on `x`.
fn subject(view: &View<'_>, key: &str) -> Result<(Field, Operator), Fault> {
    let whole = view.field(key);
    let is_exact = view.shape.exactly(key).is_some() || (key.contains('.') && whole.is_ok());
    match Operator::split_off(key).filter(|_| !is_exact) {
        Some((name, operator)) => match (view.field(name), whole) {
            (Ok(field), _) => Ok((field, operator)),
            (Err(_), Ok(field)) => Ok((field, Operator::Is)),
            (Err(fault), Err(_)) => Err(fault),
        },
        None => Ok((whole?, Operator::Is)),
    }
}

fn too_many_values() -> Error {
    Error::too_large(format!("filters may have {MAX_VALUES} values"), "Use fewer, or a range.")
}

fn other_column(value: &Value) -> Option<&str> {
    value.as_object().filter(|parts| parts.len() == 1)?.get("column")?.as_str()
}

pub fn number_in(value: &Value) -> Option<Value> {
    match value {
        Value::String(text) => Some(match Number::written(text, DecimalMark::Point)? {
            Number::Integer(number) => json!(number),
            Number::Real(number) => json!(number),
        }),
        Value::Number(_) => Some(value.clone()),
        Value::Bool(answer) => Some(json!(u8::from(*answer))),
        _ => None,
    }
}

fn is_tagged(object: &Object) -> bool {
    ["int", "real", "blob", "text_bytes"].iter().any(|tag| object.contains_key(*tag))
}
