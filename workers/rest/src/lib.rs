//! The worker for one REST API.

#![forbid(unsafe_code)]

mod auth;
mod body;
mod endpoints;
mod reply;
mod request;
mod sample;
mod styles;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{
    Call, Channel, Commit, DryRun, Error, Object, Preview, Rejection, Risk, Secrets, Setup, Tool,
    object,
};
use bulkhead_openapi::Document;
use bulkhead_sandbox::Rights;
use bulkhead_upstream::{Method, Request, StatusCode, Tls, Upstream, Url};
use bulkhead_worker::{Stop, Worker, lengthy};
use serde::Deserialize;

use crate::auth::Auth;
use crate::endpoints::{Api, Endpoint, Selection};
use crate::tools::Read;

const DOCUMENT_TIME: Duration = Duration::from_secs(10);

/// For the fuzz targets.
pub mod parsers {
    pub use crate::auth::Auth;
    pub use crate::endpoints::{Api, Selection};
    pub use crate::request::build;
    pub use crate::tools::all as tools;
}

pub fn main() -> ExitCode {
    match &Vec::from_iter(std::env::args_os())[..] {
        [_, flag] if flag == "--sample-upstream" => sample::main(),
        _ => bulkhead_worker::run::<Rest>(),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    base_url: String,
    openapi: Option<PathBuf>,
    openapi_url: Option<String>,
    ca_file: Option<PathBuf>,
    tls_verify: Option<bool>,
    #[serde(default)]
    auth: auth::Settings,
    #[serde(default)]
    select: Vec<String>,
    #[serde(default)]
    exclude: Vec<String>,
    #[serde(default)]
    operations: std::collections::BTreeMap<String, endpoints::Settings>,
}

struct Rest {
    upstream: Upstream,
    auth: Auth,
    selection: Selection,
    document_url: Option<Url>,
    /// The error is why the upstream's document could not be had.
    api: Result<Api, Error>,
    max_result_bytes: usize,
}

impl Rest {
    fn api(&self) -> Result<&Api, Error> {
        self.api.as_ref().map_err(Error::clone)
    }

    async fn fetch_api(&self, url: &Url) -> Result<Api, Error> {
        let (request, stop) = (Request::new(Method::GET, url.clone()), Stop::after(DOCUMENT_TIME));
        // Often it is public, and then the tools are listed even with a secret missing.
        let response = match self.auth.secrets(&self.upstream, &stop).await {
            Ok(_) => self.send(&request, Risk::Read, &stop).await?.0,
            Err(_) => self.upstream.read(request, &stop).await?,
        };
        let unusable = |why: String| {
            let hint = "Have the administrator check openapi_url and the operations' settings.";
            Error::unavailable(format!("cannot use {url} ({}): {why}", response.status), hint)
        };
        let document = Document::parse(&response.body).map_err(unusable)?;
        Api::new(document, &self.selection, &self.auth).map_err(|fault| unusable(fault.message))
    }

    /// Returns also the secrets that the reply must not show.
    async fn send(
        &self,
        request: &Request,
        risk: Risk,
        stop: &Stop,
    ) -> Result<(bulkhead_upstream::Response, Secrets), Error> {
        let mut may_renew = true;
        loop {
            let mut request = request
                .try_clone()
                .ok_or_else(|| Error::internal("a body cannot be sent twice"))?;
            let grant = self.auth.secrets(&self.upstream, stop).await?;
            self.auth.sign(&mut request, &grant.credential)?;
            let response = match risk {
                Risk::Read => self.upstream.read(request, stop).await?,
                _ => self.upstream.write(request, stop).await?,
            };
            // A 401 means that nothing was done, so that even a write can go again.
            if !(response.status == StatusCode::UNAUTHORIZED
                && std::mem::take(&mut may_renew)
                && self.auth.forget(&grant).await)
            {
                return Ok((response, grant.secrets));
            }
        }
    }

    async fn run(&self, endpoint: &Endpoint, call: &Call, stop: &Stop) -> Result<String, Error> {
        let request =
            request::build(&self.upstream.base_url, self.api()?, endpoint, &call.arguments)?;
        let (response, secrets) = self.send(&request, endpoint.risk, stop).await?;
        let fields = call.texts(tools::FIELDS);
        let reading = reply::Reading {
            host: self.upstream.host(),
            is_write: endpoint.risk != Risk::Read,
            fields: fields.map(|fields| fields.into_iter().map(String::from).collect()),
            secrets,
            max_bytes: self.max_result_bytes,
        };
        lengthy(response.body.len(), move || reading.result(&response)).await
    }
}

impl Worker for Rest {
    fn new(setup: &Setup, _: Arc<Channel>) -> Result<Self, Rejection> {
        let settings: Settings = Rejection::parse(&setup.settings)?;
        let auth = Auth::new(settings.auth).map_err(|fault| fault.under(&["auth"]))?;
        let tls = Tls::new(setup.folder_of("ca_file"), settings.ca_file, settings.tls_verify);
        let upstream = Upstream::new(&settings.base_url, &tls, auth.other_urls())?;
        let on_upstream = |path: &String| {
            let url = upstream
                .base_url
                .join(path.trim())
                .ok()
                .filter(|url| url.origin() == upstream.base_url.origin());
            url.ok_or(Rejection::new(
                "openapi_url",
                "this must be on base_url's server; download any other, and use `openapi`",
            ))
        };
        let document_url = settings.openapi_url.as_ref().map(on_upstream).transpose()?;
        let selection = Selection {
            select: settings.select,
            exclude: settings.exclude,
            operations: settings.operations,
        };
        let api = match (settings.openapi, &document_url) {
            (Some(_), Some(_)) => {
                return Err(Rejection::new("openapi", "set only one of openapi and openapi_url"));
            }
            (None, None) if selection.operations.is_empty() => {
                return Err(Rejection::new("", "set openapi, openapi_url or operations"));
            }
            (None, Some(_)) => Api::default(),
            (file, None) => {
                let document = file
                    .map(|file| Document::load(&setup.folder_of("openapi").join(file)))
                    .transpose();
                Api::new(
                    document.map_err(|why| Rejection::new("openapi", why))?.unwrap_or_default(),
                    &selection,
                    &auth,
                )?
            }
        };
        Ok(Self {
            upstream,
            auth,
            selection,
            document_url,
            api: Ok(api),
            max_result_bytes: setup.bounds.max_result_bytes,
        })
    }

    fn rights(&self) -> Rights {
        self.upstream.rights(self.auth.other_urls())
    }

    fn inputs(&self) -> Vec<PathBuf> {
        let documents = self.api.iter().flat_map(|api| &api.document.files);
        documents.chain(&self.upstream.ca_file).cloned().collect()
    }

    async fn prepare(&mut self) {
        if let Some(url) = &self.document_url {
            self.api = self.fetch_api(url).await;
        }
    }

    /// Tools are described once, so a document that arrives late needs a new worker.
    fn start(self: &Arc<Self>) {
        let (rest, Some(url), Err(_)) = (self.clone(), self.document_url.clone(), &self.api) else {
            return;
        };
        tokio::spawn(async move {
            while rest.fetch_api(&url).await.is_err() {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            eprintln!("the OpenAPI document has arrived; restarting to serve it");
            std::process::exit(0)
        });
    }

    fn tools(&self) -> Vec<Tool> {
        self.api.iter().flat_map(tools::all).collect()
    }

    fn why_no_tools(&self) -> Option<Error> {
        self.api().err()
    }

    fn problems(&self) -> Vec<String> {
        self.api.iter().flat_map(|api| api.document.problems.clone()).collect()
    }

    /// Any answer will do: an API need have nothing at its base.
    async fn probe(&self, stop: Stop) -> Result<(), Error> {
        self.api()?;
        self.auth.secrets(&self.upstream, &stop).await?;
        self.upstream
            .read(Request::new(Method::HEAD, self.upstream.base_url.clone()), &stop)
            .await
            .map(drop)
    }

    async fn call(self: &Arc<Self>, call: Call, stop: Stop) -> Result<String, Error> {
        let api = self.api()?;
        match call.tool_among()? {
            Read::Own(own) => tools::answer(api, own, &call, self.max_result_bytes),
            Read::Operation(name) => stop.limit(self.run(api.read(&name)?, &call, &stop)).await?,
        }
    }

    async fn preview(&self, DryRun { call, .. }: DryRun, _: Stop) -> Result<Preview, Error> {
        let api = self.api()?;
        let endpoint = api.write(&call.tool)?;
        let build = |arguments| request::build(&self.upstream.base_url, api, endpoint, arguments);
        let masked = tools::masking(api, endpoint).for_approver(&call.arguments);
        build(&call.arguments)?;
        // A mask may be no fit value, as for a file. The request is then shown without its body.
        let bare =
            Object::from_iter(masked.clone().into_iter().filter(|(name, _)| name != tools::BODY));
        let mut request = build(&masked).or_else(|_| build(&bare))?;
        self.auth.sign(&mut request, bulkhead_ipc::MASK)?;
        let mut report = object! {
            "validated": true,
            "executed": false,
            "request": request::shown(&request, self.max_result_bytes / 2),
        };
        if endpoint.risk == Risk::Dangerous {
            report.extend(object! { "dangerous_because": endpoint.operation.route() });
        }
        Ok(Preview::validated(endpoint.risk, report))
    }

    async fn commit(self: &Arc<Self>, commit: Commit, stop: Stop) -> Result<String, Error> {
        let endpoint = self.api()?.write(&commit.call.tool)?;
        let outcome = stop.limit(self.run(endpoint, &commit.call, &stop)).await;
        outcome.unwrap_or_else(|late| Err(Error::outcome_unknown(&late.message)))
    }
}
