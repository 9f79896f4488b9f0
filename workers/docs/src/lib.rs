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

use bulkhead_ipc::{Call, Channel, Code, Error, Object, Rejection, Setup, Tool, object};
use bulkhead_openapi::{Document, text};
use bulkhead_sandbox::Rights;
use bulkhead_worker::{Stop, Worker, fitted};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::index::Index;
use crate::pages::Guide;
use crate::reference::Reference;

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
}

impl Worker for Docs {
    fn new(setup: &Setup, _: Arc<Channel>) -> Result<Self, Rejection> {
        let Settings { pages, openapi, edition, statuses } = Rejection::parse(&setup.settings)?;
        let folder = setup.folder.join(pages);
        folder.read_dir().map_err(|cause| {
            Rejection::new("pages", format!("cannot list {}: {cause}", folder.display()))
        })?;
        let document = openapi
            .map(|file| Document::load(&setup.folder.join(file)))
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
            true => Err(Error::new(
                Code::Unavailable,
                "the folder has no usable Markdown page",
                "Have the administrator check `pages`.",
            )),
            false => Ok(()),
        }
    }

    async fn call(self: &Arc<Self>, call: Call, _: Stop) -> Result<String, Error> {
        let given = |name| call.arguments.get(name).unwrap_or(&Value::Null);
        let (name, offset) = (text(given("name")), given("offset").as_u64().unwrap_or(0) as usize);
        let reference = || {
            self.reference.as_ref().ok_or_else(|| Error::internal("there is no OpenAPI document"))
        };
        let result = match call.tool.as_str() {
            "search_guide" => {
                let index = self.index.as_ref().map_err(Error::clone)?;
                json!({ "results": index.search(text(given("query")), given("limit").as_i64().unwrap_or(8))? })
            }
            "list_pages" => {
                json!({ "edition": self.edition(), "total": self.guide.pages.len(), "pages": self.guide.list(offset) })
            }
            "get_page" => self.guide.page(text(given("path")), offset, self.max_result_bytes)?,
            "list_endpoints" => reference()?.list(given("tag").as_str(), offset),
            "get_endpoint" => reference()?.endpoint(name, self.max_result_bytes)?,
            "get_schema" => reference()?.schema(name, self.max_result_bytes)?,
            "get_example" => reference()?.examples(name)?,
            _ => reference()?.lifecycle(),
        };
        Ok(fitted(result, self.max_result_bytes))
    }
}
