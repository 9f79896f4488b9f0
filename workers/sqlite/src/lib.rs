//! The worker for one SQLite database. It can open no file and make no connection: the supervisor
//! opens the database and its sidecars for it.

mod analytics;
mod database;
mod defined;
mod fault;
mod functions;
mod query;
mod sample;
mod schema;
mod session;
mod tools;
mod values;
mod write;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{
    Bounds, Call, Channel, Commit, Error, Keyword, Preview, Rejection, Risk, Setup, Tool,
};
use bulkhead_sandbox::{HeldFiles, Rights};
use bulkhead_sql::{KindList, StatementLists};
use bulkhead_worker::{Stop, Worker};
use serde::Deserialize;

use crate::database::Database;
use crate::defined::Defined;
use crate::query::RowFormat;
use crate::session::Rules;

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
    preview_seconds: Option<f64>,
    #[serde(default)]
    row_format: Keyword<RowFormat>,
    main_table: Option<String>,
    #[serde(default)]
    tables: BTreeMap<String, analytics::TableSettings>,
    #[serde(default)]
    tools: BTreeMap<String, Defined>,
}

struct Sqlite {
    database: Arc<Database>,
    bounds: Bounds,
    /// How long a preview may hold the write lock.
    preview_time: Duration,
    defined: Arc<BTreeMap<String, Defined>>,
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
        let preview_time = Duration::try_from_secs_f64(settings.preview_seconds.unwrap_or(2.0))
            .map_err(|cause| Rejection::new("preview_seconds", cause.to_string()))?;
        let statements =
            StatementLists { allow: settings.allow_statements, deny: settings.deny_statements };
        let rules = Rules {
            hide: settings.hide,
            statements,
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
        let database = Database::new(path, rules, setup.max_risk > Risk::Read, supervisor)
            .map_err(|cause| Rejection::new("", format!("cannot start SQLite: {cause}")))?;
        Ok(Self {
            database: Arc::new(database),
            bounds: setup.bounds,
            preview_time,
            defined: Arc::new(settings.tools),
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

    async fn probe(&self, stop: Stop) -> Result<(), Error> {
        let defined = self.defined.clone();
        self.database
            .read("", stop, move |session| {
                schema::probe(session)?;
                analytics::check_settings(session)?;
                defined.iter().try_for_each(|(name, defined)| defined.check(name, session))
            })
            .await
    }

    async fn call(self: &Arc<Self>, call: Call, stop: Stop) -> Result<String, Error> {
        let (bounds, caller, call) = (self.bounds, call.caller.clone(), self.in_own_terms(call));
        self.database.read(&caller, stop, move |session| tools::read(session, &call, bounds)).await
    }

    async fn preview(&self, call: Call, stop: Stop) -> Result<Preview, Error> {
        let call = self.in_own_terms(call);
        let (script, bounds, time) = (write::Script::of(&call)?, self.bounds, self.preview_time);
        self.database
            .write(&call.caller, stop, move |session, watch| {
                write::preview(session, watch, &script, bounds, time)
            })
            .await
    }

    async fn commit(self: &Arc<Self>, commit: Commit, stop: Stop) -> Result<String, Error> {
        let caller = commit.call.caller.clone();
        let (script, bounds) =
            (write::Script::of(&self.in_own_terms(commit.call.clone()))?, self.bounds);
        self.database
            .write(&caller, stop, move |session, watch| {
                write::commit(session, watch, &script, bounds, &commit)
            })
            .await
    }
}
