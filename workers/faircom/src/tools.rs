//! The tools that are not rows of the action table.

use bulkhead_ipc::{Argument, Group, Risk, Tool};
use serde::Deserialize;
use serde_json::json;

use crate::actions::{self, Action};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Read {
    SqlQuery,
    SqlQueryPage,
    ListTables,
    DescribeTable,
    ListTableColumns,
    ListTableIndexes,
    DescribeConnectorSchema,
    ValidateConnectorPayloads,
    #[serde(untagged, deserialize_with = "Action::that_reads")]
    Action(&'static Action),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    SqlExecute,
    #[serde(untagged, deserialize_with = "Action::that_writes")]
    Action(&'static Action),
}

pub fn all() -> Vec<Tool> {
    let list_tables =
        Tool::new("list_tables", Group::Metadata, Risk::Read, "List FairCom's tables.")
            .optional(
                Argument::string("name_like", "A LIKE pattern, such as demo_%.")
                    .alias("table_like"),
            )
            .optional(Argument::string("database", "Another database than the source's own."));
    let about_a_table = [
        (
            "describe_table",
            "Show a FairCom table's fields and properties. Integration tables work too.",
        ),
        ("list_table_columns", "List a FairCom table's columns."),
        ("list_table_indexes", "List a FairCom table's indexes."),
    ];
    let about_a_table = about_a_table.map(|(name, about)| {
        let table = Argument::string("table_name", "A name from list_tables.").alias("table");
        Tool::new(name, Group::Metadata, Risk::Read, about).required(table.example("customers"))
    });
    [list_tables].into_iter().chain(about_a_table).chain(sql()).chain(actions::tools()).collect()
}

fn sql() -> [Tool; 3] {
    let tool = |name, group, risk, about, example: &str| {
        let statement = Argument::string("statement", "One statement, with ? for each parameter.");
        Tool::new(name, group, risk, about)
            .required(statement.alias("sql").alias("query").example(example))
            .optional(
                Argument::array("params", "Values for the ? marks, in order.").example(json!([1])),
            )
    };
    let select = "SELECT TOP 25 * FROM assets WHERE site = ?";
    let query = "Run one SELECT on FairCom. Use SKIP and TOP, not LIMIT or OFFSET. `truncated` \
        says whether there are more rows.";
    let page =
        "Read one page of a SELECT on FairCom. Pages are separate reads, so order by a unique key.";
    let execute = "Change FairCom data or schema with one statement. A dry run gives the real \
        row count, and says whether it was executed and rolled back.";
    [
        tool("sql_query", Group::Query, Risk::Read, query, select),
        tool(
            "sql_query_page",
            Group::Query,
            Risk::Read,
            page,
            "SELECT * FROM assets WHERE site = ?",
        )
        .optional(Argument::integer("page", "From 1.").with("minimum", 1).with("maximum", u32::MAX))
        .optional(
            Argument::integer("page_size", "100 unless given, and at most the source's max_rows.")
                .with("minimum", 1),
        )
        .optional(Argument::string(
            "continuation_token",
            "From the page before, with the same statement and params.",
        ))
        .optional(
            Argument::string("order_by", "Columns, each with ASC or DESC if wanted.").example("id"),
        ),
        tool(
            "sql_execute",
            Group::Write,
            Risk::Write,
            execute,
            "DELETE FROM staging WHERE batch = ?",
        ),
    ]
}
