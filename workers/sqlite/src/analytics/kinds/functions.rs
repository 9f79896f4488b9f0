//! SQL functions that read a stored value as its kind, and the SQL that calls them.
//!
//! A value that does not fit gives NULL, and leaves a mark. So the misfits need to be counted only
//! after a query that has met one.

use std::cell::Cell;

use rusqlite::Connection;
use rusqlite::functions::Context;
use rusqlite::types::{Value, ValueRef};

use super::periods::Period;
use super::{DecimalMark, Kind, Number, yes_or_no};
use crate::functions::OWN;

/// Every number is at most this, and all text is above it.
pub const INFINITY: &str = "9e999";
const MOST_DECIMALS_TIDIED: i32 = 6;

thread_local! {
    static HAS_MET_A_MISFIT: Cell<bool> = const { Cell::new(false) };
}

/// Whether one was met on this thread since this was last asked.
pub fn take_misfit_mark() -> bool {
    HAS_MET_A_MISFIT.take()
}

impl Kind {
    /// SQL for a number, a moment, or 0 or 1.
    pub fn read(self, stored: &str) -> String {
        format!("read_as({stored}, {})", self.code())
    }
}

impl Period {
    /// SQL for the first moment of the period that has the moment.
    pub fn start_of(self, moment: &str) -> String {
        format!("period_start({moment}, {})", self as usize)
    }

    /// SQL for the name of the period that has the moment.
    pub fn name_of(self, moment: &str) -> String {
        format!("period_of({moment}, {})", self as usize)
    }
}

pub fn register(connection: &Connection) -> rusqlite::Result<()> {
    connection.create_scalar_function("misfit", 1, OWN, |call: &mut Context<'_>| {
        Ok(misfit(call.get_raw(0)))
    })?;
    connection.create_scalar_function("read_as", 2, OWN, read_as)?;
    connection.create_scalar_function("period_start", 2, OWN, |call: &mut Context<'_>| {
        of_period(call, Period::start_at)
    })?;
    connection.create_scalar_function("period_of", 2, OWN, |call: &mut Context<'_>| {
        of_period(call, Period::name_at)
    })?;
    connection.create_scalar_function("tidy", 2, OWN, tidy)
}

fn misfit(value: ValueRef<'_>) -> Value {
    if value != ValueRef::Null {
        HAS_MET_A_MISFIT.set(true);
    }
    Value::Null
}

fn read_as(call: &mut Context<'_>) -> rusqlite::Result<Value> {
    let value = call.get_raw(0);
    let read = match Kind::of_code(call.get::<u8>(1)?.into()) {
        Some(Kind::Number(mark)) => Number::read(value, mark).map(Value::from),
        Some(Kind::Date(encoding)) => encoding.read(value).map(Value::from),
        Some(Kind::YesNo) => match Number::read(value, DecimalMark::Point).map(Number::as_f64) {
            Some(number) => [0.0, 1.0].contains(&number).then(|| Value::from(number == 1.0)),
            None => value.as_str().ok().and_then(yes_or_no).map(Value::from),
        },
        Some(Kind::Text) | None => None,
    };
    Ok(read.unwrap_or_else(|| misfit(value)))
}

fn of_period<T>(
    call: &Context<'_>,
    work: fn(Period, i64) -> Option<T>,
) -> rusqlite::Result<Option<T>> {
    let (moment, period) =
        (call.get::<Option<i64>>(0)?, Period::of_code(call.get::<u8>(1)?.into()));
    Ok(moment.zip(period).and_then(|(moment, period)| work(period, moment)))
}

/// The shortest decimal from which a number differs only by rounding errors, or by the second
/// argument.
fn tidy(call: &mut Context<'_>) -> rusqlite::Result<Value> {
    let ValueRef::Real(number) = call.get_raw(0) else { return call.get(0) };
    let noise = call.get::<f64>(1)?.max(2.0 * f64::EPSILON * number.abs());
    let mut roundings = (0..=MOST_DECIMALS_TIDIED)
        .map(|decimals| 10_f64.powi(decimals))
        .map(|scale| (number * scale).round() / scale);
    // Adding zero turns -0.0 into 0.0.
    Ok(Value::Real(
        roundings.find(|rounded| (rounded - number).abs() <= noise).unwrap_or(number) + 0.0,
    ))
}
