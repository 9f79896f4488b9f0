//! The worker for a folder of Markdown and an OpenAPI document. It has no network.

#![forbid(unsafe_code)]

mod index;
mod manual;
mod pages;
mod reference;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use bulkhead_ipc::{Call, Channel, Error, Object, Rejection, Setup, Tool, object};
use bulkhead_openapi::Document;
use bulkhead_sandbox::Rights;
use bulkhead_worker::{Stop, Worker, fitted, lengthy};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::index::Index;
use crate::pages::Guide;
use crate::reference::Reference;
use crate::tools::Read;

pub fn main() -> ExitCode {
    match &Vec::from_iter(std::env::args_os())[..] {
        [_, flag, folder] if flag == "--write-manual" => manual::main(folder.as_ref()),
        _ => bulkhead_worker::run::<Docs>(),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    pages: PathBuf,
    openapi: Option<PathBuf>,
    edition: Option<String>,
    #[serde(default)]
    statuses: std::collections::BTreeMap<String, reference::Status>,
}

struct Docs {
    folder: PathBuf,
    edition: Option<String>,
    guide: Guide,
    index: Result<Index, Error>,
    reference: Option<Reference>,
    max_result_bytes: usize,
}

impl Docs {
    fn edition(&self) -> Value {
        let api =
            self.reference.as_ref().map(|reference| &reference.document.root["info"]["version"]);
        json!({ "name": self.edition, "pages_digest": self.guide.digest, "api_version": api })
    }

    fn answer(&self, call: &Call) -> Result<Value, Error> {
        let text = |name| call.text(name).unwrap_or_default();
        let (offset, room) = (call.number("offset").unwrap_or(0) as usize, self.max_result_bytes);
        let reference = || {
            self.reference.as_ref().ok_or_else(|| Error::internal("there is no OpenAPI document"))
        };
        Ok(match call.tool_among()? {
            Read::SearchGuide => {
                let index = self.index.as_ref().map_err(Error::clone)?;
                let limit = call.number("limit").unwrap_or(8) as i64;
                json!({ "results": index.search(text("query"), limit)? })
            }
            Read::ListPages => json!({
                "edition": self.edition(),
                "total": self.guide.pages.len(),
                "pages": self.guide.list(offset),
            }),
            Read::GetPage => self.guide.page(text("path"), offset, room)?,
            Read::ListEndpoints => reference()?.list(call.text("tag"), offset),
            Read::GetEndpoint => reference()?.endpoint(text("name"), room)?,
            Read::GetSchema => reference()?.schema(text("name"), room)?,
            Read::GetExample => reference()?.examples(text("name"))?,
            Read::GetStatusLifecycle => reference()?.lifecycle(),
        })
    }
}

impl Worker for Docs {
    fn new(setup: &Setup, _: Arc<Channel>) -> Result<Self, Rejection> {
        let Settings { pages, openapi, edition, statuses } = Rejection::parse(&setup.settings)?;
        let folder = setup.folder_of("pages").join(pages);
        folder.read_dir().map_err(|cause| {
            Rejection::new("pages", format!("cannot list {}: {cause}", folder.display()))
        })?;
        let document = openapi
            .map(|file| Document::load(&setup.folder_of("openapi").join(file)))
            .transpose()
            .map_err(|why| Rejection::new("openapi", why))?;
        Ok(Self {
            folder,
            edition,
            guide: Guide::default(),
            index: Index::new(),
            reference: document.map(|document| Reference { document, statuses }),
            max_result_bytes: setup.bounds.max_result_bytes,
        })
    }

    fn rights(&self) -> Rights {
        Rights { read: vec![self.folder.clone()], ..Rights::default() }
    }

    fn inputs(&self) -> Vec<PathBuf> {
        let documents = self.reference.iter().flat_map(|reference| &reference.document.files);
        documents.chain([&self.folder]).cloned().collect()
    }

    async fn prepare(&mut self) {
        self.guide = Guide::read(&self.folder);
        if let Ok(Err(error)) = self.index.as_ref().map(|index| index.fill(&self.guide)) {
            self.index = Err(error);
        }
    }

    fn tools(&self) -> Vec<Tool> {
        tools::for_guide()
            .into_iter()
            .chain(self.reference.iter().flat_map(|_| tools::for_reference()))
            .collect()
    }

    fn notes(&self) -> Object {
        object! { "edition": self.edition() }
    }

    fn problems(&self) -> Vec<String> {
        self.guide
            .problems
            .iter()
            .chain(self.reference.iter().flat_map(|reference| &reference.document.problems))
            .cloned()
            .collect()
    }

    async fn probe(&self, _: Stop) -> Result<(), Error> {
        self.index.as_ref().map_err(Error::clone)?;
        match self.guide.pages.is_empty() && self.reference.is_none() {
            true => Err(Error::unavailable(
                "the folder has no usable Markdown page",
                "Have the administrator check `pages`.",
            )),
            false => Ok(()),
        }
    }

    async fn call(self: &Arc<Self>, call: Call, stop: Stop) -> Result<String, Error> {
        let docs = self.clone();
        let answer = move || Ok(fitted(docs.answer(&call)?, docs.max_result_bytes));
        stop.limit(lengthy(self.guide.bytes, answer)).await?
    }
}
