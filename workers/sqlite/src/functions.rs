//! What the `sqlite3` shell or other databases have and the library lacks, and what analytics needs.

use regex_lite::Regex;
use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::ValueRef;

use crate::analytics::kinds::{self, DecimalMark, Number};

const PURE: FunctionFlags = FunctionFlags::SQLITE_UTF8
    .union(FunctionFlags::SQLITE_DETERMINISTIC)
    .union(FunctionFlags::SQLITE_INNOCUOUS);

/// Kept out of indexes, triggers and views, which the database's owner has to run without them.
pub const OWN: FunctionFlags = FunctionFlags::SQLITE_UTF8
    .union(FunctionFlags::SQLITE_DETERMINISTIC)
    .union(FunctionFlags::SQLITE_DIRECTONLY);

pub fn register(connection: &mut Connection) -> rusqlite::Result<()> {
    connection.create_scalar_function("regexp", 2, PURE, regexp)?;
    connection.create_scalar_function("yes_no", 1, OWN, yes_no)?;
    for (names, is_of_a_sample, is_deviation) in [
        (&["stddev", "stdev", "stddev_samp"][..], true, true),
        (&["stddev_pop"], false, true),
        (&["variance", "var_samp"], true, false),
        (&["var_pop"], false, false),
    ] {
        for name in names {
            connection.create_aggregate_function(
                *name,
                1,
                PURE,
                Spread { is_of_a_sample, is_deviation },
            )?;
        }
    }
    kinds::functions::register(connection)?;
    rusqlite::vtab::series::load_module(connection)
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

fn yes_no(call: &mut Context<'_>) -> rusqlite::Result<Option<bool>> {
    let answer = match call.get_raw(0) {
        ValueRef::Null => return Ok(None),
        value => kinds::yes_or_no(value.as_str().unwrap_or_default()),
    };
    answer.map(Some).ok_or_else(|| failure("the outcome has a value that is neither yes nor no"))
}

fn failure(message: &str) -> rusqlite::Error {
    rusqlite::Error::UserFunctionError(message.into())
}

/// Variance or standard deviation, by Welford's method, which large means do not spoil.
struct Spread {
    is_of_a_sample: bool,
    is_deviation: bool,
}

#[derive(Default)]
struct Moments {
    count: f64,
    mean: f64,
    sum_of_squared_deviations: f64,
}

impl Aggregate<Moments, Option<f64>> for Spread {
    fn init(&self, _: &mut Context<'_>) -> rusqlite::Result<Moments> {
        Ok(Moments::default())
    }

    fn step(&self, call: &mut Context<'_>, moments: &mut Moments) -> rusqlite::Result<()> {
        let number = match call.get_raw(0) {
            ValueRef::Null => return Ok(()),
            value => Number::read(value, DecimalMark::Point),
        };
        let number = number
            .ok_or_else(|| failure("a deviation or variance was given a value that is no number"))?
            .as_f64();
        let deviation = number - moments.mean;
        moments.count += 1.0;
        moments.mean += deviation / moments.count;
        moments.sum_of_squared_deviations += deviation * (number - moments.mean);
        Ok(())
    }

    fn finalize(
        &self,
        _: &mut Context<'_>,
        moments: Option<Moments>,
    ) -> rusqlite::Result<Option<f64>> {
        let moments = moments.unwrap_or_default();
        let degrees_of_freedom = moments.count - f64::from(self.is_of_a_sample);
        let variance = (degrees_of_freedom > 0.0)
            .then(|| moments.sum_of_squared_deviations / degrees_of_freedom);
        Ok(variance.map(|variance| if self.is_deviation { variance.sqrt() } else { variance }))
    }
}
