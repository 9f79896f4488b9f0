//! The worker for one SQLite database. It can open no file and make no connection: the supervisor
//! opens the database and its sidecars for it.

mod database;
mod fault;
mod functions;
mod query;
mod sample;
mod schema;
mod session;
mod tools;
mod values;

use std::process::ExitCode;
use std::sync::Arc;

use bulkhead_ipc::{Bounds, Call, Channel, Error, Rejection, Setup, Tool};
use bulkhead_sandbox::{HeldFiles, Rights};
use bulkhead_worker::{Stop, Worker};
use serde::Deserialize;

use crate::database::Database;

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
struct Settings {}

struct Sqlite {
    database: Arc<Database>,
    bounds: Bounds,
}

impl Worker for Sqlite {
    fn new(setup: &Setup, supervisor: Arc<Channel>) -> Result<Self, Rejection> {
        let Settings {} = Rejection::parse(&setup.settings)?;
        let path = setup.path.clone().ok_or(Rejection::new("", "missing field `path`"))?;
        let database = Database::new(path, supervisor)
            .map_err(|cause| Rejection::new("", format!("cannot start SQLite: {cause}")))?;
        Ok(Self { database: Arc::new(database), bounds: setup.bounds })
    }

    fn rights(&self) -> Rights {
        rights()
    }

    fn tools(&self) -> Vec<Tool> {
        tools::all()
    }

    async fn probe(&self, stop: Stop) -> Result<(), Error> {
        self.database.read(stop, schema::probe).await
    }

    async fn call(&self, call: Call, stop: Stop) -> Result<String, Error> {
        let bounds = self.bounds;
        self.database.read(stop, move |session| tools::read(session, &call, bounds)).await
    }
}
