//! The tools, as agents see them.

use bulkhead_ipc::{Argument, Group, Risk, Tool};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Read {
    SearchGuide,
    ListPages,
    GetPage,
    ListEndpoints,
    GetEndpoint,
    GetSchema,
    GetExample,
    GetStatusLifecycle,
}

fn tool(name: &str, about: &str) -> Tool {
    Tool::new(name, Group::Metadata, Risk::Read, about)
}

fn offset(about: &str) -> Argument {
    Argument::integer("offset", about).with("minimum", 0)
}

pub fn for_guide() -> Vec<Tool> {
    vec![
        tool("search_guide", "Find the guide's best sections for a question or a name.")
            .required(Argument::string("query", "Any text.").example("rotate a key"))
            .optional(
                Argument::integer("limit", "The most sections; 8 if left out.")
                    .with("minimum", 1)
                    .with("maximum", 50),
            ),
        tool("list_pages", "List the guide's pages, and say which edition it is.")
            .optional(offset("How many pages to skip.")),
        tool("get_page", "Read a page as Markdown.")
            .required(Argument::string("path", "From a search or the list.").alias("page"))
            .optional(offset("The next_offset of a page that was cut.")),
    ]
}

pub fn for_reference() -> Vec<Tool> {
    let name = |about| Argument::string("name", about);
    vec![
        tool("list_endpoints", "List the API's endpoints and webhooks, with their authentication.")
            .optional(Argument::string("tag", "Only those with this tag."))
            .optional(offset("How many endpoints to skip.")),
        tool("get_endpoint", "Show an endpoint's parameters, request, responses and examples.")
            .required(
                name("Its operationId, or METHOD /path.").alias("operationId").alias("endpoint"),
            ),
        tool("get_schema", "Show one of the API's schemas.").required(name("The schema's name.")),
        tool("get_example", "Show sample payloads.")
            .required(name("An example, a schema or an endpoint.")),
        tool(
            "get_status_lifecycle",
            "Show the API's statuses, their meanings and their transitions.",
        ),
    ]
}
