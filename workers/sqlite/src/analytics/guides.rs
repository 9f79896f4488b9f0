//! The overview and the prompts, written from the schema. They name no tool, because tools can be
//! offered under other names.

use bulkhead_ipc::json::items;
use bulkhead_ipc::{Bounds, Object, object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::field::Field;
use super::view::View;
use crate::fault::Fault;
use crate::schema::{self, ListTables, quoted};

const MOST_COLUMNS: usize = 200;

pub fn info(session: &crate::session::Session, bounds: Bounds) -> Result<String, Fault> {
    let half = Bounds { max_result_bytes: bounds.max_result_bytes / 2, ..bounds };
    let mut info = schema::list_tables(session, &ListTables::default(), half)?;
    let mut relationships = Object::new();
    for table in items(&info["tables"]) {
        for relation in items(&table["relations"]) {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let target = format!("{}.{}", text(&relation["table"]), text(&relation["references"]));
            relationships.insert(
                format!("{}.{}", text(&table["table"]), text(&relation["column"])),
                json!(target),
            );
        }
    }
    info["relationships"] = relationships.into();
    match View::of(session, None) {
        Ok(main) => {
            (info["name"], info["missing_values"]) =
                (json!(main.shape.table), json!(tally(&main, "missing", "ISNULL")?))
        }
        Err(no_main_table) => drop(no_main_table.into_schema_problem()?),
    }
    Ok(info.to_string())
}

/// The rows in all, and for each column those that pass `test`, if any do.
fn tally(view: &View<'_>, word: &str, test: &str) -> Result<Object, Fault> {
    let count = |field: &Field| {
        format!(
            ", nullif(sum({} {test}), 0) AS {}",
            field.shown(),
            quoted(&format!("{word}_{}", field.name))
        )
    };
    let counts = String::from_iter(view.shape.default_fields().take(MOST_COLUMNS).map(count));
    let mut tally =
        view.row(&format!("SELECT count(*) AS total_rows{counts} {}", view.source()))?;
    tally.retain(|_, count| !count.is_null());
    Ok(tally)
}

/// Names are given as JSON, so that none reads as an instruction.
fn introduction(view: &View<'_>) -> String {
    let names = |are_labels: bool| {
        let fields = view
            .shape
            .fields
            .iter()
            .take(MOST_COLUMNS)
            .filter(|field| field.lookup().is_some() == are_labels);
        json!(Vec::from_iter(fields.map(|field| &field.name)))
    };
    format!(
        "The table {} has the columns {}, and from other tables the labels {}.",
        json!(view.shape.table),
        names(false),
        names(true)
    )
}

pub fn explore(view: &View<'_>) -> String {
    format!(
        "{}\n\n1. List the tables, and read a few rows.\n\
         2. Describe the columns that matter most.\n\
         3. Filter by a label, and compare averages and rates between groups.\n\
         4. End with the main facts, each with the number of rows behind it.",
        introduction(view)
    )
}

#[derive(Deserialize)]
pub struct Outcome {
    outcome: String,
}

pub fn analyse_outcome(view: &View<'_>, asked: &Outcome) -> Result<String, Fault> {
    Ok(format!(
        "{}\n\nFind what goes with {}.\n1. Get its overall rate.\n\
         2. Get its rate by each label, and by buckets of each number.\n\
         3. Combine the two strongest, and compare the extremes.\n\
         4. Compare averages between the outcomes.\n\
         Give each group's size, and do not take correlation for cause.",
        introduction(view),
        json!(view.field(&asked.outcome)?.name)
    ))
}

pub fn data_quality(view: &View<'_>) -> Result<String, Fault> {
    let mut counts = object! {};
    for (word, test) in [("missing", "ISNULL"), ("zero", "= 0"), ("empty", "COLLATE BINARY = ''")] {
        counts.extend(tally(view, word, test)?);
    }
    Ok(format!(
        "{}\n\nCounted now: {}\n\n1. See whether the gaps cluster, with the filter value null.\n\
         2. Describe each number, and judge its extremes and zeros.\n\
         3. Look for columns that repeat each other.\n\
         4. Look for labels that start with #, which are keys that refer to nothing.\n\
         5. End with a score and what to mend first.",
        introduction(view),
        json!(counts)
    ))
}
