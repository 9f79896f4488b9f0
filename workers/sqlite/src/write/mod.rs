//! `sql_execute`. A preview and a commit do the same work: the first on an overlay, where it takes
//! a [`Fingerprint`], and the second on the file, where it has to match that.

mod changes;
mod ddl;
mod fingerprint;
mod foreign_keys;
mod new_values;
mod preupdate;
mod random;
mod run;
mod script;
mod sequences;
mod statement;
mod timeless;

use std::time::{Duration, Instant};

use bulkhead_ipc::{Bounds, Call, Code, Error, Preview, Risk};
use serde_json::Value;

use self::fingerprint::Fingerprint;
use self::new_values::NewValues;
use self::run::Run;
use self::script::Script;
pub use self::statement::Write;
use crate::clock::{self, Time};
use crate::fault::Fault;
use crate::reader::OpenOverlay;
use crate::session::Session;
use crate::watch::Watch;

/// A script, and the terms on which it runs.
pub struct Job {
    script: Script,
    bounds: Bounds,
    max_risk: Risk,
    time: Duration,
    /// That of an earlier preview.
    previewed: Option<Fingerprint>,
}

impl Job {
    pub fn new(
        call: &Call,
        bounds: Bounds,
        max_risk: Risk,
        time: Duration,
        fingerprint: Option<String>,
    ) -> Result<Self, Error> {
        let previewed =
            fingerprint.map(|text| serde_json::from_str(&text).map_err(|_| not_as_previewed()));
        Ok(Self {
            script: Script::of(call)?,
            bounds,
            max_risk,
            time,
            previewed: previewed.transpose()?,
        })
    }

    pub fn preview(&self, open: OpenOverlay<'_>, watch: &Watch) -> Result<Preview, Fault> {
        let open = || {
            let session = open()?;
            let why = "since its commit would keep other writers out as long";
            watch.limit(
                &session.connection,
                self.time,
                self.too_slow("dry run", why, "preview_seconds"),
            );
            Ok::<_, Fault>(session)
        };
        if let Some(previewed) = &self.previewed {
            match self.repeat(&open()?, watch, previewed) {
                Ok(run) => return run.into_preview(Ok(previewed)),
                Err(Fault::Final(Error { code: Code::Conflict, .. })) => {}
                Err(other) => return Err(other),
            }
        }
        let (session, seed, now) = (open()?, random::new_seed()?, clock::now());
        random::follow(&session.connection, seed)?;
        let mut run = Run::new(&session, self, Some(NewValues::for_preview(&session)?))?;
        match clock::frozen_at(now, || run.all(watch)) {
            (Ok(()), has_read_clock) => {
                let fingerprint = run.fingerprint(seed, has_read_clock.then_some(now))?;
                run.into_preview(Ok(&fingerprint))
            }
            (Err(Fault::Final(error)), _) if error.code == Code::Conflict => {
                let error = run.name_foreign_key(error);
                run.into_preview(Err(error))
            }
            (Err(other), _) => Err(other),
        }
    }

    /// Does all but the COMMIT.
    pub fn commit(&self, session: &Session, watch: &Watch) -> Result<String, Fault> {
        let why = "so as not to keep other writers out. Nothing was changed";
        watch.limit(&session.connection, self.time, self.too_slow("write", why, "commit_seconds"));
        let run = match &self.previewed {
            Some(previewed @ Fingerprint { clock: Some(then), .. }) => {
                self.repeat_with_new_times(session, watch, previewed, *then)?
            }
            Some(previewed) => self.repeat(session, watch, previewed)?,
            None => {
                let mut run = Run::new(session, self, None)?;
                run.all(watch)?;
                run
            }
        };
        let mut report = run.report(true);
        report.shift_remove("samples");
        report.shift_insert(0, "mutation_applied".to_owned(), true.into());
        Ok(Value::Object(report).to_string())
    }

    /// Runs the script with its preview's time and random numbers. Fails with `conflict` unless it
    /// does the same.
    fn repeat<'a>(
        &'a self,
        session: &'a Session,
        watch: &Watch,
        previewed: &Fingerprint,
    ) -> Result<Run<'a>, Fault> {
        random::follow(&session.connection, previewed.seed)?;
        let mut run =
            Run::new(session, self, Some(NewValues::to_compare(session, &previewed.values)?))?;
        if let Some(then) = previewed.clock {
            run.note_times_around(then);
        }
        clock::frozen_at(previewed.clock.unwrap_or_else(clock::now), || run.all(watch)).0?;
        if !run.matches(previewed)? {
            return Err(not_as_previewed().into());
        }
        Ok(run)
    }

    /// The same, but leaves the present in its timestamps, provided that the present changes nothing
    /// else: no choice of rows, and no other value.
    fn repeat_with_new_times<'a>(
        &'a self,
        session: &'a Session,
        watch: &Watch,
        previewed: &Fingerprint,
        then: Time,
    ) -> Result<Run<'a>, Fault> {
        let started = Instant::now();
        session.run_own("SAVEPOINT untouched")?;
        let at_previews_time = self.repeat(session, watch, previewed)?;
        // Two more runs have to fit, with some time to spare.
        if started.elapsed() > self.time / 4 {
            return Ok(at_previews_time);
        }
        session.run_own("ROLLBACK TO untouched")?;
        random::follow(&session.connection, previewed.seed)?;
        let mut at_present = Run::new(session, self, None)?;
        at_present.note_times_around(then);
        match at_present.all(watch) {
            Ok(()) if at_present.differs_only_in_times(&at_previews_time) => Ok(at_present),
            // OR ROLLBACK has ended the transaction.
            Err(fault) if session.connection.is_autocommit() => Err(fault),
            Ok(()) | Err(_) => {
                session.run_own("ROLLBACK TO untouched")?;
                self.repeat(session, watch, previewed)
            }
        }
    }

    fn too_slow(&self, what: &str, why: &str, setting: &str) -> Error {
        Error::new(
            Code::Timeout,
            format!("the {what} was stopped after {} s, {why}", self.time.as_secs_f64()),
            format!("Change fewer rows at a time, or have the administrator raise {setting}."),
        )
    }
}

fn not_as_previewed() -> Error {
    Error::new(
        Code::Conflict,
        "the data has changed since the preview, so this would touch other rows or values",
        "Nothing was changed. Run it with dry_run again, and check the new preview.",
    )
}
