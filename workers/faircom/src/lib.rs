//! The worker for one FairCom server, through its JSON Action API.

#![forbid(unsafe_code)]

mod actions;
mod api;
mod sql;
mod tables;
mod tools;

use std::path::PathBuf;
use std::sync::Arc;

use bulkhead_ipc::{
    Bounds, Call, Channel, Commit, DryRun, Error, Object, Preview, Rejection, Secret, Setup, Tool,
    object,
};
use bulkhead_sandbox::Rights;
use bulkhead_sql::{KindList, StatementLists};
use bulkhead_upstream::{Tls, Upstream};
use bulkhead_worker::{Stop, Worker};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Api, Credentials};
use crate::sql::SqlRules;
use crate::tools::{Read, Write};

/// For the fuzz targets.
pub mod parsers {
    pub use crate::sql::{Statement, checked_order, refuse_limits};
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    base_url: String,
    username: Option<String>,
    password: Option<Secret>,
    token: Option<Secret>,
    database: Option<String>,
    ca_file: Option<PathBuf>,
    tls_verify: Option<bool>,
    allow_statements: Option<KindList>,
    #[serde(default)]
    deny_statements: KindList,
    #[serde(default)]
    sql_allowlist: Vec<String>,
    #[serde(default)]
    sql_denylist: Vec<String>,
}

pub struct FairCom {
    api: Api,
    rules: SqlRules,
    bounds: Bounds,
    database: Option<String>,
}

/// What one call has to hand.
#[derive(Clone, Copy)]
struct Job<'a> {
    source: &'a FairCom,
    call: &'a Call,
    stop: &'a Stop,
}

impl Worker for FairCom {
    fn new(setup: &Setup, _: Arc<Channel>) -> Result<Self, Rejection> {
        let settings: Settings = Rejection::parse(&setup.settings)?;
        let tls = Tls::new(setup.folder_of("ca_file"), settings.ca_file, settings.tls_verify);
        let credentials = match (settings.token, settings.username, settings.password) {
            (Some(token), ..) => Credentials::Token(token),
            (None, Some(username), Some(password)) => Credentials::Password(username, password),
            _ => return Err(Rejection::new("", "set `token`, or `username` and `password`")),
        };
        let kinds =
            StatementLists { allow: settings.allow_statements, deny: settings.deny_statements };
        Ok(Self {
            api: Api::new(Upstream::new(&settings.base_url, &tls, &[])?, credentials),
            rules: SqlRules::new(kinds, &settings.sql_allowlist, &settings.sql_denylist)?,
            bounds: setup.bounds,
            database: settings.database,
        })
    }

    fn rights(&self) -> Rights {
        self.api.upstream.rights(&[])
    }

    fn inputs(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.api.upstream.ca_file.clone())
    }

    fn tools(&self) -> Vec<Tool> {
        tools::all()
    }

    fn notes(&self) -> Object {
        object! {
            "row_limits": "Write SELECT SKIP 10 TOP 25 …. FIRST n becomes TOP n. There is no \
                LIMIT, OFFSET or FETCH.",
            "parameters": "Write ? for each value, and give the values in params.",
            "mqtt": "MQTT is not a connector service. Bind a topic to a table with \
                configure_topic.",
            "connector_input_profiles": ["modbus"],
            "connector_output_profiles": ["modbus"],
        }
    }

    async fn probe(&self, stop: Stop) -> Result<(), Error> {
        self.api.read("admin", "pingSession", &Object::new(), &stop).await.map(drop)
    }

    async fn call(self: &Arc<Self>, call: Call, stop: Stop) -> Result<String, Error> {
        let job = Job { source: self, call: &call, stop: &stop };
        self.api.scrubbed(stop.limit(job.answer()).await??).await
    }

    async fn preview(&self, DryRun { call, .. }: DryRun, stop: Stop) -> Result<Preview, Error> {
        let job = Job { source: self, call: &call, stop: &stop };
        let preview = match call.tool_among()? {
            Write::SqlExecute => sql::preview(job).await?,
            Write::Action(action) => action.preview(job).await?,
        };
        let report = self.api.scrubbed(Value::Object(preview.report).to_string()).await?;
        Ok(Preview { report: serde_json::from_str(&report).map_err(Error::internal)?, ..preview })
    }

    async fn commit(self: &Arc<Self>, commit: Commit, stop: Stop) -> Result<String, Error> {
        let job = Job { source: self, call: &commit.call, stop: &stop };
        let mut result = match commit.call.tool_among()? {
            Write::SqlExecute => sql::commit(job, &commit).await?,
            Write::Action(action) => action.commit(job, commit.max_risk).await?,
        };
        result.extend(object! {
            "dry_run_applied": false,
            "confirm_write_required": true,
            "mutation_applied": true,
        });
        self.api.scrubbed(job.finish(result)).await
    }

    async fn close(&self, stop: Stop) {
        self.api.log_out(&stop).await;
    }
}

impl Job<'_> {
    async fn answer(self) -> Result<String, Error> {
        let result = match self.call.tool_among()? {
            Read::SqlQuery => return sql::query(self).await,
            Read::SqlQueryPage => return sql::query_page(self).await,
            Read::ListTables => tables::list(self).await?,
            Read::DescribeTable => tables::describe(self).await?,
            Read::ListTableColumns => tables::columns(self).await?,
            Read::ListTableIndexes => tables::indexes(self).await?,
            Read::DescribeConnectorSchema => actions::describe_schema(self)?,
            Read::ValidateConnectorPayloads => actions::validate_payloads(self).await?,
            Read::Action(action) => action.read(self).await?,
        };
        Ok(self.finish(result))
    }

    async fn read(&self, api: &str, action: &str, params: &Object) -> Result<Object, Error> {
        self.source.api.read(api, action, params, self.stop).await
    }

    /// `params`, with the source's database unless they name another.
    fn in_database(&self, mut params: Object) -> Object {
        if let Some(database) = &self.source.database {
            params.entry("databaseName").or_insert(json!(database));
        }
        params
    }

    /// Tells a caller who used an alias what the argument is called.
    fn compatibility(&self) -> Object {
        let renamed =
            self.call.aliases_used.iter().map(|(from, to)| json!({ "from": from, "to": to }));
        match self.call.aliases_used.is_empty() {
            true => Object::new(),
            false => {
                object! {
                    "compatibility": {
                        "tool_name": self.call.tool,
                        "normalized_args": Value::from_iter(renamed),
                    },
                }
            }
        }
    }

    fn finish(&self, mut result: Object) -> String {
        result.extend(self.compatibility());
        Value::Object(result).to_string()
    }
}
