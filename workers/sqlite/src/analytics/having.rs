//! `having`: conditions on the figures of a group.

use bulkhead_ipc::Error;
use serde_json::Value;

use super::figures::{Figure, Outcome};
use super::filter::number_in;
use super::kinds::{Encoding, Kind, periods};
use super::operator::{Operator, Sign};

/// For the figure in the column `m{place}`. Adds its values to `params`.
pub fn condition(
    figure: &Figure,
    place: usize,
    operator: Operator,
    value: &Value,
    params: &mut Vec<Value>,
) -> Result<String, Error> {
    let refusal = || {
        let hint = "Compare a figure with a value of its kind, as in {\"count_min\":42}. There are also max, gt, lt and not.";
        Error::invalid(format!("`having` on {} cannot be understood", figure.name), hint)
    };
    let column = format!("o.m{place}");
    let sign = match (operator, value) {
        (Operator::Is, Value::Object(parts)) if !parts.is_empty() => {
            let parts = parts.iter().map(|(word, value)| {
                condition(figure, place, Operator::named(word).ok_or_else(refusal)?, value, params)
            });
            return Ok(parts.collect::<Result<Vec<_>, _>>()?.join(" AND "));
        }
        (Operator::Is, Value::Null) => return Ok(format!("{column} ISNULL")),
        (Operator::Not, _) => {
            return Ok(format!(
                "({}) IS NOT 1",
                condition(figure, place, Operator::Is, value, params)?
            ));
        }
        (Operator::Is, _) => Sign::Equal,
        (Operator::Compare(sign), _) => sign,
        (Operator::Like, _) => return Err(refusal()),
    };
    params.push(match (figure.outcome, value) {
        (Outcome::Number, _) => number_in(value).ok_or_else(refusal)?,
        (Outcome::Text, Value::String(_)) => value.clone(),
        (Outcome::Date, Value::String(_) | Value::Number(_)) => {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            let span = periods::span(&text, Encoding::Written).ok_or_else(refusal)?;
            return Ok(sign.against_span(&Kind::Date(Encoding::Written).read(&column), span));
        }
        _ => return Err(refusal()),
    });
    Ok(format!("{column} {sign} ?{}", params.len()))
}
