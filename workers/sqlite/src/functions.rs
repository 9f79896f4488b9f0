//! What the `sqlite3` shell has and the bundled library lacks: maths, REGEXP and generate_series.

use std::f64::consts::PI;

use regex_lite::Regex;
use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};

type Unary = (&'static str, fn(f64) -> f64);
type Binary = (&'static str, fn(f64, f64) -> f64);

/// These leave an integer as it is.
const ROUNDING: &[Unary] =
    &[("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];

const UNARY: &[Unary] = &[
    ("acos", f64::acos),
    ("acosh", f64::acosh),
    ("asin", f64::asin),
    ("asinh", f64::asinh),
    ("atan", f64::atan),
    ("atanh", f64::atanh),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("degrees", f64::to_degrees),
    ("exp", f64::exp),
    ("ln", |x| positive(x).ln()),
    ("log", |x| positive(x).log10()),
    ("log10", |x| positive(x).log10()),
    ("log2", |x| positive(x).log2()),
    ("radians", f64::to_radians),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];

const BINARY: &[Binary] = &[
    ("atan2", f64::atan2),
    ("log", |base, x| positive(x).ln() / positive(base.ln())),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
];

pub fn register(connection: &mut Connection) -> rusqlite::Result<()> {
    let pure = FunctionFlags::SQLITE_UTF8
        | FunctionFlags::SQLITE_DETERMINISTIC
        | FunctionFlags::SQLITE_INNOCUOUS;
    for &(name, function) in ROUNDING {
        connection.create_scalar_function(name, 1, pure, move |call| {
            Ok(match numeric(call, 0) {
                Value::Real(x) => Value::Real(function(x)),
                other => other,
            })
        })?;
    }
    for &(name, function) in UNARY {
        connection
            .create_scalar_function(name, 1, pure, move |call| Ok(function(real(call, 0))))?;
    }
    for &(name, function) in BINARY {
        connection.create_scalar_function(name, 2, pure, move |call| {
            let (x, y) = (real(call, 0), real(call, 1));
            Ok((!x.is_nan() && !y.is_nan()).then(|| function(x, y)))
        })?;
    }
    connection.create_scalar_function("pi", 0, pure, |_| Ok(PI))?;
    connection.create_scalar_function("regexp", 2, pure, regexp)?;
    rusqlite::vtab::series::load_module(connection)
}

/// SQLite turns a NaN result into NULL.
fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

fn real(call: &Context<'_>, argument: usize) -> f64 {
    match numeric(call, argument) {
        Value::Integer(n) => n as f64,
        Value::Real(x) => x,
        _ => f64::NAN,
    }
}

/// The argument as a number, or null if it is neither a number nor the text of one.
fn numeric(call: &Context<'_>, argument: usize) -> Value {
    match call.get_raw(argument) {
        ValueRef::Integer(n) => Value::Integer(n),
        ValueRef::Real(x) => Value::Real(x),
        ValueRef::Text(bytes) => {
            let text = str::from_utf8(bytes).unwrap_or_default().trim_ascii();
            let real = || text.parse::<f64>().ok().filter(|x| x.is_finite()).into();
            text.parse().map_or_else(|_| real(), Value::Integer)
        }
        ValueRef::Null | ValueRef::Blob(_) => Value::Null,
    }
}

fn regexp(call: &mut Context<'_>) -> rusqlite::Result<Option<bool>> {
    let text = match (call.get_raw(0), call.get_raw(1)) {
        (ValueRef::Null, _) | (_, ValueRef::Null) => return Ok(None),
        (_, ValueRef::Integer(n)) => n.to_string().into(),
        (_, ValueRef::Real(x)) => format!("{x:?}").into(),
        (_, ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => String::from_utf8_lossy(bytes),
    };
    let pattern = call.get_or_create_aux(0, |pattern| {
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Regex::new(pattern.as_str()?)?)
    })?;
    Ok(Some(pattern.is_match(&text)))
}
