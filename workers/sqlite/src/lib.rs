//! The worker for one SQLite database. It can open no file and make no connection: the supervisor
//! opens the database and its sidecars for it.
//!
//! It runs as a [`Reader`], which also makes dry runs, and where writes are on a second time, as a
//! [`Committer`].

mod analytics;
mod clock;
mod committer;
mod defined;
mod export;
mod fault;
mod file;
mod functions;
mod location;
mod query;
mod reader;
mod retry;
mod sample;
mod schema;
mod session;
mod supervisor;
mod tools;
mod values;
mod watch;
mod write;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{
    Bounds, Call, Channel, Commit, DryRun, Error, Keyword, Preview, Rejection, Risk, Setup, Tool,
    WorkerRole,
};
use bulkhead_sandbox::{HeldFiles, Rights};
use bulkhead_sql::{KindList, StatementLists};
use bulkhead_worker::{Stop, Worker};
use serde::Deserialize;

use crate::committer::Committer;
use crate::defined::Defined;
use crate::location::Location;
use crate::query::RowFormat;
use crate::reader::Reader;
use crate::session::{MAX_MEMORY_BYTES, Rules};

/// For the fuzz targets.
pub mod parsers {
    pub use crate::session::{Rules, Session};
    pub use crate::write::Write;
}

pub fn main() -> ExitCode {
    match &std::env::args_os().collect::<Vec<_>>()[..] {
        [_, flag, path] if flag == "--write-sample" => sample::main(path.as_ref()),
        _ => bulkhead_worker::run::<Sqlite>(),
    }
}

pub fn rights() -> Rights {
    Rights { held_files: HeldFiles::Database, ..Rights::default() }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    hide: Vec<String>,
    allow_statements: Option<KindList>,
    #[serde(default)]
    deny_statements: KindList,
    foreign_keys: Option<bool>,
    preview_seconds: Option<f64>,
    commit_seconds: Option<f64>,
    #[serde(default)]
    row_format: Keyword<RowFormat>,
    main_table: Option<String>,
    #[serde(default)]
    tables: BTreeMap<String, analytics::TableSettings>,
    #[serde(default)]
    tools: BTreeMap<String, Defined>,
}

struct Sqlite {
    access: Access,
    bounds: Bounds,
    preview_time: Duration,
    /// How long a commit's statements may hold the write lock.
    commit_time: Duration,
    defined: Arc<BTreeMap<String, Defined>>,
    spools: Arc<export::Spools>,
}

enum Access {
    Reader(Arc<Reader>),
    Committer(Arc<Committer>),
}

impl Access {
    fn new(role: WorkerRole, location: Location, rules: Rules) -> rusqlite::Result<Self> {
        clock::install();
        // SQLite reads /dev/urandom, and libc the time zone, only once: let that be now.
        rusqlite::Connection::open_in_memory()?.execute_batch(&format!(
            "PRAGMA hard_heap_limit = {MAX_MEMORY_BYTES};
             SELECT random(), datetime('now', 'localtime')"
        ))?;
        Ok(match role {
            WorkerRole::Sole | WorkerRole::Reader => {
                Self::Reader(Reader::new(location, rules.into()).into())
            }
            WorkerRole::Committer => {
                Self::Committer(Committer::new(location, rules.into())?.into())
            }
        })
    }

    fn reader(&self) -> Result<&Arc<Reader>, Error> {
        let Self::Reader(reader) = self else {
            return Err(Error::internal("a committer does not read"));
        };
        Ok(reader)
    }

    fn committer(&self) -> Result<&Arc<Committer>, Error> {
        let Self::Committer(committer) = self else {
            return Err(Error::internal("a reader does not commit"));
        };
        Ok(committer)
    }
}

impl Sqlite {
    fn in_own_terms(&self, call: Call) -> Call {
        match self.defined.get(&call.tool) {
            Some(defined) => defined.rewrite(call),
            None => call,
        }
    }
}

impl Worker for Sqlite {
    fn new(setup: &Setup, supervisor: Arc<Channel>) -> Result<Self, Rejection> {
        let settings: Settings = Rejection::parse(&setup.settings)?;
        let time = |key, seconds| {
            Duration::try_from_secs_f64(seconds)
                .map_err(|cause| Rejection::new(key, cause.to_string()))
        };
        let preview_seconds = settings.preview_seconds.unwrap_or(2.0);
        let preview_time = time("preview_seconds", preview_seconds)?;
        let commit_time =
            time("commit_seconds", settings.commit_seconds.unwrap_or(preview_seconds + 0.5))?;
        let statements =
            StatementLists { allow: settings.allow_statements, deny: settings.deny_statements };
        let rules = Rules {
            hide: settings.hide,
            statements,
            ignores_foreign_keys: settings.foreign_keys == Some(false),
            row_format: settings.row_format.0,
            main_table: settings.main_table,
            tables: settings.tables,
        };
        if let Some(tool) = tools::all().iter().find(|tool| settings.tools.contains_key(&tool.name))
        {
            return Err(Rejection::new(
                &format!("tools.{}", tool.name),
                "a built-in tool has this name",
            ));
        }
        let path = setup.path.clone().ok_or(Rejection::new("", "missing field `path`"))?;
        let location = Location { path, is_written: setup.max_risk > Risk::Read };
        supervisor::connect(supervisor);
        let access = Access::new(setup.role, location, rules)
            .map_err(|cause| Rejection::new("", format!("cannot start SQLite: {cause}")))?;
        Ok(Self {
            access,
            bounds: setup.bounds,
            preview_time,
            commit_time,
            defined: Arc::new(settings.tools),
            spools: Arc::default(),
        })
    }

    fn rights(&self) -> Rights {
        rights()
    }

    fn tools(&self) -> Vec<Tool> {
        tools::all()
            .into_iter()
            .chain(self.defined.iter().map(|(name, defined)| defined.declare(name)))
            .collect()
    }

    fn start(self: &Arc<Self>) {
        match &self.access {
            Access::Reader(_) => tokio::spawn(self.spools.clone().drop_idle_ones()),
            Access::Committer(committer) => tokio::spawn(committer.clone().keep_tidy()),
        };
    }

    async fn probe(&self, stop: Stop) -> Result<(), Error> {
        let defined = self.defined.clone();
        self.access
            .reader()?
            .read("", stop, move |session| {
                schema::probe(session)?;
                analytics::check_settings(session)?;
                defined.iter().try_for_each(|(name, defined)| defined.check(name, session))
            })
            .await
    }

    async fn call(self: &Arc<Self>, call: Call, stop: Stop) -> Result<String, Error> {
        let (bounds, caller, call) = (self.bounds, call.caller.clone(), self.in_own_terms(call));
        if let Some(step) = call.export {
            return export::answer(self.access.reader()?, &self.spools, call, step, stop).await;
        }
        self.access
            .reader()?
            .read(&caller, stop, move |session| tools::read(session, &call, bounds))
            .await
    }

    async fn preview(
        &self,
        DryRun { call, earlier }: DryRun,
        stop: Stop,
    ) -> Result<Preview, Error> {
        let call = self.in_own_terms(call);
        let job = write::Job::new(&call, self.bounds, Risk::Dangerous, self.preview_time, earlier)?;
        self.access
            .reader()?
            .dry_run(&call.caller, stop, move |open, watch| job.preview(open, watch))
            .await
    }

    async fn commit(self: &Arc<Self>, commit: Commit, stop: Stop) -> Result<String, Error> {
        let Commit { call, max_risk, fingerprint } = commit;
        let call = self.in_own_terms(call);
        let job = write::Job::new(&call, self.bounds, max_risk, self.commit_time, fingerprint)?;
        self.access
            .committer()?
            .commit(&call.caller, stop, move |session, watch| job.commit(session, watch))
            .await
    }

    async fn must_leave(&self) {
        match &self.access {
            Access::Reader(reader) => reader.must_leave().await,
            Access::Committer(committer) => committer.must_leave().await,
        }
    }
}
