//! Which operations are offered, under which names, and at what risk.

use std::collections::{BTreeMap, HashMap};

use bulkhead_ipc::json::{entries, text};
use bulkhead_ipc::{Error, Keyword, Rejection, Risk, suggest};
use bulkhead_openapi::{Document, Operation, Parameter};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

use crate::auth::Auth;
use crate::tools;

/// Leaves room for the source's prefix, and a client's own.
const LONGEST_NAME: usize = 40;
const FORBIDDEN_HEADERS: &[&str] = &[
    "authorization",
    "connection",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "accept-encoding",
    "content-*",
    "proxy-*",
    "x-forwarded-*",
    "x-*method*",
    "x-original-*",
    "x-rewrite-*",
    "*api*key*",
    "*auth*",
];

/// `[operations.NAME]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The document's operationId, or `METHOD /path`.
    from: Option<String>,
    /// `METHOD /path`, where no document has it.
    route: Option<String>,
    #[serde(default)]
    parameters: Vec<Value>,
    body: Option<Value>,
    description: Option<String>,
    risk: Option<Keyword<Risk>>,
}

#[derive(Default)]
pub struct Selection {
    pub select: Vec<String>,
    pub exclude: Vec<String>,
    pub operations: BTreeMap<String, Settings>,
}

#[derive(Default)]
pub struct Api {
    pub document: Document,
    pub base_path: String,
    pub endpoints: BTreeMap<String, Endpoint>,
}

pub struct Endpoint {
    pub operation: Operation,
    pub risk: Risk,
    pub description: String,
    /// The parameters that a caller may give, each with its argument's name.
    pub arguments: Vec<(String, Parameter)>,
    /// The query parameter that carries the source's key.
    key_name: Option<String>,
}

impl Api {
    pub fn new(
        mut document: Document,
        selection: &Selection,
        auth: &Auth,
    ) -> Result<Self, Rejection> {
        let mut operations = std::mem::take(&mut document.operations);
        let mut endpoints = BTreeMap::new();
        for (name, settings) in &selection.operations {
            let endpoint = settings
                .operation(&document, &operations)
                .and_then(|operation| Endpoint::new(operation, &document, auth));
            let mut endpoint = endpoint.map_err(|why| {
                Rejection::new(&format!("operations.{name}"), format!("{name}: {why}"))
            })?;
            endpoint.risk = settings.risk.map_or(endpoint.risk, |risk| risk.0);
            endpoint.description = settings.description.clone().unwrap_or(endpoint.description);
            endpoints.insert(name.clone(), endpoint);
        }
        let matches = |pattern: &String, operation: &Operation| {
            let pattern = WildMatch::new_case_insensitive(pattern.trim());
            operation.id.iter().chain([&operation.route()]).any(|name| pattern.matches(name))
        };
        // A misspelt exclusion would expose what it was meant to hide.
        for (key, patterns) in [("select", &selection.select), ("exclude", &selection.exclude)] {
            if let Some(pattern) = patterns
                .iter()
                .find(|pattern| !operations.iter().any(|operation| matches(pattern, operation)))
            {
                return Err(Rejection::new(
                    key,
                    format!("{pattern:?} matches no operationId and no `METHOD /path`"),
                ));
            }
        }
        operations.retain(|operation| {
            let is_among =
                |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, operation));
            let is_named =
                endpoints.values().any(|named| named.operation.route() == operation.route());
            !is_named
                && !is_among(&selection.exclude)
                && (selection.select.is_empty() || is_among(&selection.select))
        });
        let plain = |operation: &Operation| {
            portable(&operation.id.clone().unwrap_or_else(|| operation.route().to_lowercase()))
        };
        let mut uses = HashMap::<String, usize>::new();
        let taken = endpoints.keys().cloned().chain(tools::OWN.map(String::from));
        taken
            .chain(operations.iter().map(plain))
            .for_each(|name| *uses.entry(name).or_default() += 1);
        for operation in operations {
            let (mut name, route) = (plain(&operation), operation.route());
            if name.len() > LONGEST_NAME || uses[&name] > 1 {
                name = format!(
                    "{name:.0$}_{1:.6}",
                    LONGEST_NAME - 7,
                    hex::encode(Sha256::digest(&route))
                );
            }
            match Endpoint::new(operation, &document, auth) {
                Ok(endpoint) => drop(endpoints.insert(name, endpoint)),
                Err(why) => document.problems.push(format!("{route}: {why}")),
            }
        }
        Ok(Self { base_path: document.base_path(), document, endpoints })
    }

    pub fn read(&self, name: &str) -> Result<&Endpoint, Error> {
        let endpoint = Some(self.find(name)?).filter(|endpoint| endpoint.risk == Risk::Read);
        endpoint
            .ok_or_else(|| Error::denied(format!("{name} is a write"), "Use the tool for writes."))
    }

    pub fn write(&self, name: &str) -> Result<&Endpoint, Error> {
        let endpoint = Some(self.find(name)?).filter(|endpoint| endpoint.risk > Risk::Read);
        endpoint
            .ok_or_else(|| Error::denied(format!("{name} is a read"), "Use the tool for reads."))
    }

    pub fn find(&self, name: &str) -> Result<&Endpoint, Error> {
        self.endpoints.get(name).ok_or_else(|| {
            let hint = suggest::hint(
                name,
                self.endpoints.keys().map(String::as_str),
                "Search for its name.",
            );
            Error::not_found(format!("there is no operation {name}"), hint)
        })
    }
}

impl Settings {
    fn operation(&self, document: &Document, known: &[Operation]) -> Result<Operation, String> {
        match (&self.from, self.route.as_ref().and_then(|route| route.trim().split_once(' '))) {
            (Some(from), None) => known
                .iter()
                .find(|known| known.is_called(from))
                .cloned()
                .ok_or(format!("the document has no usable {from}")),
            (None, Some((method, path))) => {
                let body = self.body.as_ref().map(|schema| {
                    json!({
                        "required": true,
                        "content": { "application/json": { "schema": schema } },
                    })
                });
                Operation::new(
                    document,
                    method,
                    path.trim(),
                    &json!({ "parameters": self.parameters, "requestBody": body }),
                    &Value::Null,
                )
            }
            _ => Err("set either `from`, or `route = \"METHOD /path\"`".to_owned()),
        }
    }
}

fn is_forbidden_header(name: &str) -> bool {
    let name = name.to_lowercase();
    // An author is no credential.
    let words =
        name.split('-').map(|word| if matches!(word, "author" | "authors") { "_" } else { word });
    let name = Vec::from_iter(words).join("-");
    FORBIDDEN_HEADERS.iter().any(|pattern| WildMatch::new(pattern).matches(&name))
}

impl Endpoint {
    fn new(operation: Operation, document: &Document, auth: &Auth) -> Result<Self, String> {
        if operation
            .path
            .split(['/', '\\'])
            .any(|segment| segment.to_lowercase().replace("%2e", ".") == "..")
            || operation.path.contains(['?', '#'])
        {
            return Err("its path has `..`, `?` or `#`".to_owned());
        }
        let is_credential = |Parameter { name, place, .. }: &Parameter| {
            let mut schemes = entries(document.components("securitySchemes"));
            auth.owns(name)
                || schemes.any(|(_, scheme)| {
                    scheme["in"] == **place && text(&scheme["name"]).eq_ignore_ascii_case(name)
                })
        };
        let mut arguments: Vec<(String, Parameter)> = Vec::new();
        for parameter in &operation.parameters {
            match parameter.place.as_str() {
                "path" => {}
                "query" | "header" if is_credential(parameter) => continue,
                "query" if parameter.name != "_method" => {}
                "header" if !is_forbidden_header(&parameter.name) => {}
                "query" | "header" => continue,
                place if parameter.required => {
                    return Err(format!("it needs a parameter in {place}, which is not supported"));
                }
                _ => continue,
            }
            let mut name = format!("{:.50}", portable(&parameter.name));
            while [tools::BODY, tools::FIELDS].contains(&name.as_str())
                || arguments.iter().any(|(known, _)| *known == name)
            {
                name = format!("{name}_{}", arguments.len() + 1);
            }
            arguments.push((name, parameter.clone()));
        }
        let risk = match operation.method.as_str() {
            "GET" | "HEAD" => Risk::Read,
            "DELETE" => Risk::Dangerous,
            _ => Risk::Write,
        };
        let description = format!("{}. {:.300}", operation.route(), operation.summary());
        let key_name = if let Auth::Query(name, _) = auth { Some(name.clone()) } else { None };
        Ok(Self { operation, risk, description, arguments, key_name })
    }

    /// Whether a query key would replace the credential or the method.
    pub fn reserves(&self, key: &str) -> bool {
        key == "_method"
            || self.key_name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(key))
    }
}

fn portable(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    Some(Vec::from_iter(words.filter(|word| !word.is_empty())).join("_"))
        .filter(|name| !name.is_empty())
        .unwrap_or("value".to_owned())
}
