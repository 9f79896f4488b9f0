//! The tools, as agents see them.

use bulkhead_ipc::{Argument, Bounds, Call, Group, Risk, Tool};
use serde::Deserialize;
use serde_json::json;

use crate::fault::Fault;
use crate::session::Session;
use crate::{analytics, query, schema};

pub fn all() -> Vec<Tool> {
    [
        vec![list_tables(), describe_table(), search_schema(), run_sql(), sql_execute()],
        analytics::tools::all(),
    ]
    .concat()
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Read {
    RunSql,
    ListTables,
    SearchSchema,
    DescribeTable,
    #[serde(untagged)]
    Analytics(analytics::tools::Read),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    SqlExecute,
}

pub fn read(session: &Session, call: &Call, bounds: Bounds) -> Result<String, Fault> {
    // All but the first run many statements, which then agree with each other.
    match call.tool_among()? {
        Read::RunSql => query::run_sql(session, &call.parse()?, bounds),
        Read::ListTables => session
            .in_snapshot(|| Ok(schema::list_tables(session, &call.parse()?, bounds)?.to_string())),
        Read::SearchSchema => {
            session.in_snapshot(|| schema::search(session, &call.parse()?, bounds))
        }
        Read::DescribeTable => {
            session.in_snapshot(|| schema::describe_table(session, &call.parse()?, bounds))
        }
        Read::Analytics(tool) => {
            session.in_snapshot(|| analytics::answer(session, tool, call, bounds))
        }
    }
}

fn list_tables() -> Tool {
    let about = "List the SQLite database's tables and views, with their columns and relations.";
    let pattern = "Only names that match this LIKE pattern, such as order%.";
    Tool::new("list_tables", Group::Metadata, Risk::Read, about)
        .optional(Argument::string("name_like", pattern))
        .optional(Argument::integer("offset", "How many tables to skip.").with("minimum", 0))
}

fn describe_table() -> Tool {
    let about = "Show a table's or view's columns, types, keys, indexes and definition.";
    let name = Argument::string("table_name", "A name from list_tables.").alias("table");
    Tool::new("describe_table", Group::Metadata, Risk::Read, about)
        .required(name.example("orders"))
        .optional(Argument::integer("offset", "How many columns to skip.").with("minimum", 0))
}

fn search_schema() -> Tool {
    let pattern = Argument::string("pattern", "Part of a name; % stands for any text.");
    Tool::new("search_schema", Group::Metadata, Risk::Read, "Find tables and columns by name.")
        .required(pattern.example("price"))
}

fn run_sql() -> Tool {
    let about = "Run one read-only SQLite statement: SELECT, WITH, VALUES, EXPLAIN, or a PRAGMA \
        that only reports. Returns columns and rows; `truncated` says whether there are more. \
        Values that JSON cannot hold are tagged: {\"int\":\"9007199254740993\"}, \
        {\"real\":\"Infinity\"}, {\"blob\":\"<base64>\"}, {\"text_bytes\":\"<base64>\"}.";
    let query = Argument::string("query", "The statement, with ? for each parameter.");
    let example = "SELECT * FROM orders WHERE id = ?";
    Tool::new("run_sql", Group::Query, Risk::Read, about)
        .exportable()
        .required(query.alias("sql").alias("statement").example(example))
        .optional(params().example(json!([1])))
}

fn sql_execute() -> Tool {
    let about = "Change the SQLite database with INSERT, UPDATE, DELETE, CREATE, ALTER or DROP. \
        A dry \
        run really executes and rolls back, and reports the rows that would change.";
    let statement = "One statement, with ? for each parameter. Or a JSON list of statements, which \
        apply together or not at all; params is then a list with one array for each.";
    let statement =
        Argument::string("statement", statement).alias("sql").alias("query").or_type("array");
    Tool::new("sql_execute", Group::Write, Risk::Write, about)
        .required(statement.example("UPDATE orders SET note = ? WHERE id = ?"))
        .optional(params().example(json!(["rush", 1])))
}

fn params() -> Argument {
    let about = "Values for the ? marks, in order. Tagged values are accepted.";
    Argument::array("params", about).or_type("object")
}
