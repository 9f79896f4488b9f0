//! The analytics tools, resources and prompts, as agents see them.

use bulkhead_ipc::{Argument, Form, Group, Risk, Tool};
use serde::Deserialize;
use serde_json::json;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Read {
    QueryRows,
    GetRow,
    AggregateStats,
    RateAnalysis,
    DescribeColumn,
    Info,
    Sample,
    Stats,
    ExploreDataset,
    AnalyseOutcome,
    DataQualityReport,
}

pub fn all() -> Vec<Tool> {
    let column = || Argument::string("column", "A column or label.");
    let metrics = ["count", "avg", "sum", "min", "max", "median", "distinct_count"];
    let groups = |name| {
        Argument::string(
            name,
            "A column, or a JSON list of them. age:10 makes buckets, as do \
            date:day, date:month and date:year.",
        )
        .or_type("array")
    };
    let outcome = || Argument::string("outcome", "A column of 0 and 1, or yes and no.");
    let resource = |name, path: &str, about| Tool {
        form: Form::Resource(path.to_owned()),
        ..reading(name, about)
    };
    let prompt = |name, about| Tool { form: Form::Prompt, ..reading(name, about) };
    vec![
        filtered(
            "query_rows",
            "Read a table's rows without SQL, with labels in place of ids. \
            `count` is this page, and `total` all that match.",
        )
        .optional(Argument::strings("columns", "Only these columns."))
        .optional(
            Argument::string(
                "order_by",
                "A column, or a JSON list of them. -column \
                sorts downwards.",
            )
            .or_type("array"),
        ),
        reading("get_row", "Read one row, with labels in place of ids.").required(
            Argument::string(
                "key",
                "Its primary key, as a JSON list if that has parts; or else \
                its row_number.",
            )
            .alias("row_number")
            .alias("id")
            .or_type("array"),
        ),
        filtered("aggregate_stats", "Compute a statistic for each group of rows, highest first.")
            .required(
                Argument::string("metric", "The statistic. Missing values are left out.")
                    .with("enum", metrics)
                    .example("avg"),
            )
            .optional(column())
            .optional(groups("group_by")),
        filtered(
            "rate_analysis",
            "Compute the share of rows with a yes for each group, \
            highest first.",
        )
        .required(outcome())
        .optional(groups("dimension"))
        .optional(Argument::string("rate_name", "The rate's key in the result.")),
        reading("describe_column", "Summarise a column of numbers, dates or categories.")
            .required(column()),
        resource("info", "info", "The tables, their relations, and the main table's gaps."),
        resource("sample", "sample/{table}", "A table's first five rows."),
        resource("stats", "stats/{table}/{column}", "A column's summary.").required(column()),
        prompt("explore_dataset", "Get to know a table."),
        prompt("analyse_outcome", "Find what goes with a yes or no.").required(outcome()),
        prompt("data_quality_report", "Judge a table's gaps and oddities."),
    ]
}

fn reading(name: &str, about: &str) -> Tool {
    Tool::new(name, Group::Query, Risk::Read, about).optional(
        Argument::string("table", "May be left out if there is a main table.").alias("table_name"),
    )
}

fn filtered(name: &str, about: &str) -> Tool {
    let filters = "All must hold. column: a value or label, a list, or null for missing. Also \
        column_min, \
        column_max, column_not, and column_like with % for any text.";
    reading(name, about)
        .optional(
            Argument::object("filters", filters)
                .example(json!({ "status": ["paid", "sent"], "total_min": 10 })),
        )
        .optional(Argument::integer("limit", "The most results.").with("minimum", 1))
        .optional(Argument::integer("offset", "How many to skip.").with("minimum", 0))
}
