//! `sql_execute`. A preview and a commit do the same work; one rolls back and the other compares.

mod changes;
mod ddl;
mod preupdate;
mod run;
mod statement;

use std::time::Duration;

use bulkhead_ipc::{Bounds, Call, Code, Commit, Error, Preview, Risk};
use serde_json::Value;

use self::run::Run;
pub use self::statement::Write;
use crate::database::Watch;
use crate::fault::Fault;
use crate::session::Session;

const MAX_STATEMENTS: usize = 1000;

/// Statements with their parameters, which apply together or not at all.
pub struct Script(Vec<(String, Value)>);

impl Script {
    pub fn of(call: &Call) -> Result<Self, Error> {
        let params = call.arguments.get("params").cloned().unwrap_or_default();
        let statements = match call.arguments.get("statement") {
            Some(Value::String(sql)) => return Ok(Self(vec![(sql.clone(), params)])),
            Some(Value::Array(list)) if (1..=MAX_STATEMENTS).contains(&list.len()) => list,
            _ => {
                return Err(Error::invalid(
                    format!("a list has 1 to {MAX_STATEMENTS} statements"),
                    "Send fewer or more.",
                ));
            }
        };
        let params = match params {
            Value::Array(each)
                if each.len() == statements.len()
                    && each.iter().all(|p| p.is_array() || p.is_object() || p.is_null()) =>
            {
                each
            }
            none if none.as_array().map_or(none.is_null(), Vec::is_empty) => {
                vec![Value::Null; statements.len()]
            }
            _ => {
                return Err(Error::invalid(
                    "params does not match the list of statements",
                    "Give one array for each statement, such as [[1], [], [2, 3]].",
                ));
            }
        };
        let texts = statements.iter().map(|sql| sql.as_str().map(String::from));
        let texts: Option<Vec<_>> = texts.collect();
        let texts = texts.ok_or_else(|| {
            Error::invalid("a statement is not a string", "Send a list of strings.")
        })?;
        Ok(Self(texts.into_iter().zip(params).collect()))
    }
}

pub fn preview(
    session: &Session,
    watch: &Watch,
    script: &Script,
    bounds: Bounds,
    time: Duration,
) -> Result<Preview, Fault> {
    let _watched = watch.writer(session, Some(time));
    let mut run = Run::new(session, bounds, Risk::Dangerous);
    let failure = match run.all(script, watch) {
        Ok(()) => None,
        Err(Fault::Final(error)) if error.code == Code::Conflict => {
            Some(run.name_foreign_key(error, script))
        }
        Err(Fault::Interrupted) if !watch.stop.has_fired() => {
            return Err(Fault::Final(Error::new(
                Code::Timeout,
                format!(
                    "the dry run was rolled back after {} s, so as not to block other writers",
                    time.as_secs_f64()
                ),
                "Change fewer rows at a time, or have the administrator raise preview_seconds.",
            )));
        }
        Err(other) => return Err(other),
    };
    let (risk, fingerprint) = (run.risk(), Some(run.fingerprint()));
    let report = run.report(failure.is_none());
    Ok(Preview { risk, measured: true, failure, fingerprint, report })
}

pub fn commit(
    session: &Session,
    watch: &Watch,
    script: &Script,
    bounds: Bounds,
    commit: &Commit,
) -> Result<String, Fault> {
    let watched = watch.writer(session, None);
    let mut run = Run::new(session, bounds, commit.max_risk);
    run.all(script, watch)?;
    // COMMIT itself is never interrupted.
    drop(watched);
    if commit.fingerprint.as_ref().is_some_and(|previewed| *previewed != run.fingerprint()) {
        return Err(Fault::Final(Error::new(
            Code::Conflict,
            "the data has changed since the preview, so this would touch other rows or values",
            "Nothing was changed. Run it with dry_run again, and check the new preview.",
        )));
    }
    let mut report = run.report(true);
    report.shift_remove("samples");
    report.shift_insert(0, "mutation_applied".to_owned(), true.into());
    match session.run_own("COMMIT") {
        Ok(()) => Ok(Value::Object(report).to_string()),
        // The transaction is still open, and is rolled back.
        Err(fault) if !session.connection.is_autocommit() => Err(fault),
        Err(fault) => Err(Error::outcome_unknown(&fault.into_error().message).into()),
    }
}
