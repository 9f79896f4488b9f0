//! Swagger 2.0 and OpenAPI 3, read leniently into one model. A fault spoils only its operation.

#![forbid(unsafe_code)]

mod files;
mod operation;
mod schema;

use std::path::{Path, PathBuf};

use bulkhead_ipc::json::{entries, text};
pub use operation::{Body, Operation, Parameter};
use serde_json::Value;

const METHODS: [&str; 7] = ["get", "head", "post", "put", "patch", "delete", "options"];
const LONGEST_CHAIN: usize = 32;

#[derive(Default)]
pub struct Document {
    pub root: Value,
    pub files: Vec<PathBuf>,
    pub operations: Vec<Operation>,
    pub webhooks: Vec<Operation>,
    /// Each operation that was left out, and why.
    pub problems: Vec<String>,
}

impl Document {
    /// With the files in its folder that it refers to.
    pub fn load(path: &Path) -> Result<Self, String> {
        let (root, files) =
            files::bundle(path).map_err(|why| format!("{}: {why}", path.display()))?;
        Ok(Self { files, ..Self::new(root)? })
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        Self::new(files::parse(bytes)?)
    }

    fn new(root: Value) -> Result<Self, String> {
        if root.get("openapi").or(root.get("swagger")).is_none() {
            return Err(
                "this is not an OpenAPI document: it has no `openapi` or `swagger` key".to_owned()
            );
        }
        let (mut document, mut problems) = (Self { root, ..Self::default() }, Vec::new());
        document.operations = document.operations_in("paths", &mut problems);
        document.webhooks = ["webhooks", "x-webhooks"]
            .map(|key| document.operations_in(key, &mut problems))
            .concat();
        Ok(Self { problems, ..document })
    }

    fn operations_in(&self, key: &str, problems: &mut Vec<String>) -> Vec<Operation> {
        let mut operations = Vec::new();
        for (path, item) in entries(&self.root[key]).filter(|(path, _)| !path.starts_with("x-")) {
            let Ok(item) =
                self.resolve(item).map_err(|why| problems.push(format!("{path}: {why}")))
            else {
                continue;
            };
            for method in METHODS.iter().filter(|method| item[method].is_object()) {
                match Operation::new(self, method, path, &item[method], &item["parameters"]) {
                    Ok(operation) => operations.push(operation),
                    Err(why) => problems.push(format!("{} {path}: {why}", method.to_uppercase())),
                }
            }
        }
        operations
    }

    /// Follows `$ref`.
    pub fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..LONGEST_CHAIN {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            let pointer = reference
                .strip_prefix('#')
                .map(|pointer| percent_encoding::percent_decode_str(pointer).decode_utf8_lossy());
            let target = pointer.and_then(|pointer| self.root.pointer(&pointer));
            value = target.ok_or_else(|| {
                format!("{reference} is not in the document, nor in a readable file in its folder")
            })?;
        }
        Err("its references go round in a circle".to_owned())
    }

    /// The path of its first server. The host is never taken from a document.
    pub fn base_path(&self) -> String {
        let server = &self.root["servers"][0];
        let url = entries(&server["variables"])
            .fold(text(&server["url"]).to_owned(), |url, (name, variable)| {
                url.replace(&format!("{{{name}}}"), text(&variable["default"]))
            });
        let path = url
            .split_once("//")
            .map_or(url.as_str(), |(_, rest)| rest.split_once('/').unwrap_or_default().1);
        self.root["basePath"].as_str().unwrap_or(path).to_owned()
    }

    /// `schemas`, `examples` or `securitySchemes`.
    pub fn components(&self, kind: &str) -> &Value {
        let in_swagger = if kind == "schemas" {
            "definitions"
        } else if kind == "securitySchemes" {
            "securityDefinitions"
        } else {
            kind
        };
        self.root["components"].get(kind).unwrap_or(&self.root[in_swagger])
    }
}
