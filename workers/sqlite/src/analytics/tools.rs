//! The analytics tools, resources and prompts, as agents see them.

use bulkhead_ipc::{Argument, Form, Group, Risk, Tool};
use serde::Deserialize;
use serde_json::json;

use super::figures::METRICS;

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
    let groups = |name| {
        let about = "A column, or a JSON list of them. age:10 makes buckets, and date:month (or day, \
            week, quarter, year) periods.";
        Argument::string(name, about).or_type("array")
    };
    let order_by = |about| Argument::string("order_by", about).or_type("array");
    let by_figure = || order_by("A figure or group; -name sorts downwards.");
    let having = || Argument::object("having", "Filters on figures, as in {\"count_min\":42}.");
    let metrics = METRICS.map(|(name, _)| name).join(", ");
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
        .optional(order_by("A column, or a JSON list of them. -column sorts downwards.")),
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
        filtered(
            "aggregate_stats",
            "Compute statistics for each group of rows, highest first; periods stay in order unless \
            there is a limit. Any column may be a path of relations: invoice.customer.country.",
        )
        .required(
            Argument::string("metric", &format!("{metrics} (% of the total). Or a JSON list: [\"sum:total\",\"count\"]."))
                .or_type("array")
                .example("avg"),
        )
        .optional(Argument::string("column", "A column, or a product: price*quantity.").or_type("array"))
        .optional(groups("group_by"))
        .optional(by_figure())
        .optional(having()),
        filtered(
            "rate_analysis",
            "Compute the share of rows with a yes for each group, \
            highest first.",
        )
        .required(outcome())
        .optional(groups("dimension"))
        .optional(by_figure())
        .optional(having())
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
    let filters = "All must hold. column: a value or label, a list, null, or {\"column\":other}. Also \
        column_min, _max, _gt, _lt, _not, and _like with % for any text.";
    reading(name, about)
        .exportable()
        .optional(
            Argument::object("filters", filters)
                .example(json!({ "status": ["paid", "sent"], "total_min": 10 })),
        )
        .optional(Argument::integer("limit", "The most results.").with("minimum", 1))
        .optional(Argument::integer("offset", "How many to skip.").with("minimum", 0))
}
