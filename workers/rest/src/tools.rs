//! A tool for each operation of a small API. A large one has tools to find and call its operations,
//! which are then unlisted tools, so that the front judges each by itself.

use bulkhead_ipc::json::text;
use bulkhead_ipc::{Argument, Call, Error, Form, Group, Masking, Risk, Tool};
use bulkhead_openapi::Body;
use bulkhead_worker::fitted;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::endpoints::{Api, Endpoint};

pub const BODY: &str = "body";
pub const FIELDS: &str = "response_fields";
pub const OWN: [&str; 4] =
    ["search_operations", "describe_operation", "read_operation", "write_operation"];

const MOST_LISTED: usize = 30;
const LISTED_SCHEMA_BYTES: usize = 4000;
/// Enough for the front to check an argument's type.
const UNLISTED_SCHEMA_BYTES: usize = 60;
const FOUND: usize = 20;

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Read {
    Own(Own),
    /// A name to look up in the API.
    Operation(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Own {
    SearchOperations,
    DescribeOperation,
}

pub fn all(api: &Api) -> Vec<Tool> {
    let each = |bytes| {
        api.endpoints.iter().map(move |(name, endpoint)| declare(api, name, endpoint, bytes))
    };
    if api.endpoints.len() <= MOST_LISTED {
        return each(LISTED_SCHEMA_BYTES).collect();
    }
    let [search, describe, read, write] = OWN;
    let operation = || Argument::string("operation", "A name from the search.");
    let caller = |name, risk, about| {
        let tool = Tool::new(name, group(risk), risk, about).required(operation());
        Tool {
            form: Form::Dispatcher,
            ..tool.optional(Argument::object("arguments", "As its description has them."))
        }
    };
    let about = format!(
        "Find among the {} operations of {:.80}.",
        api.endpoints.len(),
        text(&api.document.root["info"]["title"])
    );
    let own = [
        Tool::new(search, Group::Metadata, Risk::Read, &about)
            .optional(Argument::string("query", "Words from its name, path or summary."))
            .optional(Argument::integer("offset", "How many to skip.").with("minimum", 0)),
        Tool::new(describe, Group::Metadata, Risk::Read, "Show an operation's arguments and risk.")
            .required(operation()),
        caller(read, Risk::Read, "Call an operation whose risk is read."),
        caller(
            write,
            Risk::Write,
            "Call an operation that changes something. A dry run shows the request.",
        ),
    ];
    own.into_iter()
        .chain(each(UNLISTED_SCHEMA_BYTES).map(|tool| Tool { form: Form::Unlisted, ..tool }))
        .collect()
}

fn group(risk: Risk) -> Group {
    if risk == Risk::Read { Group::Query } else { Group::Write }
}

fn declare(api: &Api, name: &str, endpoint: &Endpoint, schema_bytes: usize) -> Tool {
    let add = |tool: Tool, argument, is_required| {
        if is_required { tool.required(argument) } else { tool.optional(argument) }
    };
    let mut tool = Tool::new(name, group(endpoint.risk), endpoint.risk, &endpoint.description);
    for (name, parameter) in &endpoint.arguments {
        let mut schema = api.document.portable(&parameter.schema, schema_bytes);
        if !parameter.description.is_empty() && schema_bytes > UNLISTED_SCHEMA_BYTES {
            schema["description"] = json!(format!("{:.300}", parameter.description));
        }
        tool = add(tool, Argument::new(name, schema), parameter.required);
    }
    if let Some(body) = &endpoint.operation.body {
        let schema = match Body::is_json(&body.media_type) || body.media_type.contains("form") {
            true => api.document.portable(&body.schema, schema_bytes),
            false => {
                json!({
                    "description": format!("{}, as a string or as {{\"base64\":…}}.", body.media_type),
                })
            }
        };
        tool = add(tool, Argument::new(BODY, schema), body.required);
    }
    if endpoint.risk > Risk::Read {
        tool.masking = masking(api, endpoint);
    }
    tool.optional(Argument::strings(
        FIELDS,
        "Keep only these fields of the reply, such as items.id.",
    ))
}

/// From the whole document, of which a tool's schema may show only the top.
pub fn masking(api: &Api, endpoint: &Endpoint) -> Masking {
    let parameters =
        endpoint.arguments.iter().map(|(name, parameter)| (name.as_str(), &parameter.schema));
    let body = endpoint.operation.body.iter().map(|body| (BODY, &body.schema));
    let mut masking = Masking::default();
    for (name, schema) in parameters.chain(body) {
        masking.learn(name, schema, &|schema| api.document.resolve(schema).unwrap_or(schema));
    }
    masking
}

pub fn answer(api: &Api, own: Own, call: &Call, max_bytes: usize) -> Result<String, Error> {
    let text = |name| call.text(name).unwrap_or_default();
    let result = match own {
        Own::SearchOperations => {
            search(api, text("query"), call.number("offset").unwrap_or(0) as usize)
        }
        Own::DescribeOperation => describe(api, api.find(text("operation"))?, max_bytes),
    };
    Ok(fitted(result, max_bytes))
}

fn describe(api: &Api, endpoint: &Endpoint, max_bytes: usize) -> Value {
    let at_length = endpoint.operation.source["description"].as_str();
    json!({
        "route": endpoint.operation.route(),
        "risk": endpoint.risk,
        "description": at_length.unwrap_or(&endpoint.description),
        "arguments": declare(api, "", endpoint, max_bytes / 4).schema,
    })
}

fn search(api: &Api, query: &str, offset: usize) -> Value {
    let query = query.to_lowercase();
    let words = Vec::from_iter(
        query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(32),
    );
    let score = |name: &str, endpoint: &Endpoint| {
        let texts = [name, &endpoint.description, &endpoint.operation.source["tags"].to_string()]
            .map(str::to_lowercase);
        words
            .iter()
            .map(|word| texts.iter().filter(|text| text.contains(word)).count())
            .map(|hits| hits + 3 * hits.min(1))
            .sum::<usize>()
    };
    let mut found = Vec::from_iter(
        api.endpoints.iter().map(|(name, endpoint)| (score(name, endpoint), name, endpoint)),
    );
    found.retain(|(score, ..)| *score > 0 || words.is_empty());
    found.sort_by_key(|(score, name, _)| (std::cmp::Reverse(*score), name.len()));
    let page = found.iter().skip(offset).take(FOUND).map(|(_, name, endpoint)| {
        json!({
            "operation": name,
            "risk": endpoint.risk,
            "summary": endpoint.description,
        })
    });
    json!({ "total": found.len(), "operations": Value::from_iter(page) })
}
