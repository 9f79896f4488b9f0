//! Shows any JSON result to a person: rows as tables, the rest as indented lines.

use comfy_table::{ContentArrangement, Table, presets};
use serde_json::Value;

use crate::text::printable;

pub fn readable(value: &Value) -> String {
    lines(value).join("\n")
}

/// Adds a column of bars to grouped results, for the figure that they name.
pub fn with_bars(mut result: Value) -> Value {
    const WIDTH: f64 = 20.0;
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let Some(figure) = result["figure"].as_str().map(String::from) else { return result };
    let Some(Value::Array(groups)) = result.get_mut("results") else { return result };
    let largest =
        groups.iter().filter_map(|group| group[&figure].as_f64()).map(f64::abs).fold(0.0, f64::max);
    for group in groups.iter_mut().filter_map(Value::as_object_mut).filter(|_| largest > 0.0) {
        let size = group.get(&figure).and_then(Value::as_f64).unwrap_or(0.0);
        let eighths = (size.abs() / largest * WIDTH * 8.0).round() as usize;
        let bar = match size < 0.0 {
            true => "░".repeat(eighths.div_ceil(8)),
            false => "█".repeat(eighths / 8) + EIGHTHS[eighths % 8],
        };
        group.entry("").or_insert(bar.into());
    }
    result
}

fn lines(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) if !items.is_empty() && items.iter().all(is_row_change) => {
            items.iter().map(row_change).collect()
        }
        Value::Array(items) if !items.is_empty() && items.iter().all(Value::is_object) => {
            let mut keys: Vec<&String> = Vec::new();
            for key in items.iter().filter_map(Value::as_object).flat_map(|item| item.keys()) {
                if !keys.contains(&key) {
                    keys.push(key);
                }
            }
            let rows = items.iter().map(|item| {
                keys.iter().map(|key| item.get(key).map(cell).unwrap_or_default()).collect()
            });
            table(keys.iter().map(|key| printable(key)).collect(), rows)
        }
        Value::Object(fields) => {
            let grid = value["columns"].as_array().zip(value["rows"].as_array());
            let grid = grid.filter(|(_, rows)| rows.iter().all(Value::is_array));
            let mut shown = grid.map_or_else(Vec::new, |(columns, rows)| {
                let rows = rows
                    .iter()
                    .filter_map(Value::as_array)
                    .map(|row| row.iter().map(cell).collect());
                table(columns.iter().map(cell).collect(), rows)
            });
            for (key, field) in fields {
                let is_in_grid = grid.is_some() && matches!(key.as_str(), "columns" | "rows");
                if !is_in_grid && (key != "truncated" || *field != false) {
                    shown.extend(labelled(&printable(key), field));
                }
            }
            shown
        }
        Value::String(text) if text.is_empty() => vec![value.to_string()],
        Value::String(text) => text.lines().map(printable).collect(),
        other => vec![cell(other)],
    }
}

fn is_row_change(item: &Value) -> bool {
    item["table"].is_string() && (item["before"].is_object() || item["after"].is_object())
}

/// `+` for an insert, `-` for a delete, and `~` for an update, whose changed values are marked.
fn row_change(change: &Value) -> String {
    let (before, after) = (change["before"].as_object(), change["after"].as_object());
    let columns = after.or(before).into_iter().flatten().map(|(name, value)| {
        match before.and_then(|row| row.get(name)) {
            Some(old) if old != value => format!("{name}: {old} → {value}"),
            _ => format!("{name}: {value}"),
        }
    });
    let sign = match (before, after) {
        (None, _) => '+',
        (_, None) => '-',
        _ => '~',
    };
    printable(&format!(
        "{sign} {} ({})",
        cell(&change["table"]),
        Vec::from_iter(columns).join(", ")
    ))
}

fn labelled(label: &str, value: &Value) -> Vec<String> {
    // It is there to be copied, and a list has to be typed as JSON.
    if label == "example_payload" {
        return vec![format!("{label}: {}", printable(&value.to_string()))];
    }
    match &lines(value)[..] {
        [] => Vec::new(),
        [line] if !value.is_object() => vec![format!("{label}: {line}")],
        block => [format!("{label}:")]
            .into_iter()
            .chain(block.iter().map(|line| format!("  {line}")))
            .collect(),
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Array(items) if !items.is_empty() && items.iter().all(Value::is_string) => {
            Vec::from_iter(items.iter().map(cell)).join(", ")
        }
        other => printable(&other.to_string()),
    }
}

fn table(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED).set_header(header).add_rows(rows);
    // Leaves room for the indentation of a table inside an object.
    if let Some(width) = table.width().filter(|width| *width > 20) {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width - 6);
    }
    table.lines().collect()
}
