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
mod statement;

use std::time::Duration;

use bulkhead_ipc::{Bounds, Call, Code, Error, Preview, Risk};
use serde_json::Value;

use self::fingerprint::Fingerprint;
use self::new_values::NewValues;
use self::run::Run;
use self::script::Script;
pub use self::statement::Write;
use crate::clock;
use crate::fault::Fault;
use crate::reader::OpenOverlay;
use crate::session::Session;
use crate::watch::Watch;

/// A script, and the terms on which it runs.
pub struct Job {
    script: Script,
    bounds: Bounds,
    max_risk: Risk,
    /// For each time that the script is run.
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
        let too_slow = self.too_slow(
            "dry run",
            "since its commit would keep other writers out as long",
            "preview_seconds",
        );
        if let Some(previewed) = &self.previewed {
            let session = open()?;
            match self.run_as_previewed(&session, watch, previewed, &too_slow) {
                Ok(run) => return run.into_preview(Ok(previewed)),
                Err(Fault::Final(Error { code: Code::Conflict, .. })) => {}
                Err(other) => return Err(other),
            }
        }
        let (session, seed, now) = (open()?, random::new_seed()?, clock::now());
        random::follow(&session.connection, seed)?;
        watch.limit(&session.connection, self.time, too_slow);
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
        let too_slow = self.too_slow(
            "write",
            "so as not to keep other writers out. Nothing was changed",
            "commit_seconds",
        );
        let run = match &self.previewed {
            Some(previewed) => self.run_as_previewed(session, watch, previewed, &too_slow)?,
            None => {
                watch.limit(&session.connection, self.time, too_slow);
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

    /// Fails with `conflict` unless the script does what it did in its preview.
    ///
    /// It gets the preview's random numbers. It must not store the preview's time, so if it reads the
    /// clock, its values are compared in a rehearsal at that time.
    fn run_as_previewed<'a>(
        &'a self,
        session: &'a Session,
        watch: &Watch,
        previewed: &Fingerprint,
        too_slow: &Error,
    ) -> Result<Run<'a>, Fault> {
        let run = |compares_values: bool| {
            random::follow(&session.connection, previewed.seed)?;
            watch.limit(&session.connection, self.time, too_slow.clone());
            let values = compares_values.then(|| NewValues::to_compare(session, &previewed.values));
            let mut run = Run::new(session, self, values.transpose()?)?;
            run.all(watch)?;
            if run.matches(previewed)? { Ok(run) } else { Err(Fault::from(not_as_previewed())) }
        };
        let Some(then) = previewed.clock else { return run(true) };
        session.run_own("SAVEPOINT rehearsal")?;
        clock::frozen_at(then, || run(true)).0?;
        session.run_own("ROLLBACK TO rehearsal; RELEASE rehearsal")?;
        run(false)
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
