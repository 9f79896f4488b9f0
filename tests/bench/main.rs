//! Times Bulkhead beside its peers in one run, checking every answer. `docs/performance.md` has the
//! method. Arguments select the parts whose names contain them.

#[path = "../support/mod.rs"]
mod support;

mod analytics;
mod bridges;
mod chart;
mod faircom;
mod interfaces;
mod lab;
mod load;
mod sqlite;

type Part = (&'static str, fn());

const PARTS: &[Part] = &[
    ("sqlite-http", sqlite::over_http),
    ("sqlite-large", sqlite::at_ten_times_the_size),
    ("sqlite-stdio", sqlite::over_stdio),
    ("interfaces", interfaces::every_family),
    ("analytics", analytics::large_table),
    ("rest", bridges::rest),
    ("docs", bridges::docs),
    ("plugin", bridges::plugin),
    ("faircom", faircom::overhead),
    ("farm", lab::status),
];

fn main() {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    for (name, run) in PARTS {
        if (wanted.is_empty() && *name != "farm") || wanted.iter().any(|word| name.contains(word)) {
            println!("\n## {name}\n");
            run();
        }
    }
}

/// Prints a row of a Markdown table.
fn row(cells: &[&dyn std::fmt::Display]) {
    println!("| {} |", Vec::from_iter(cells.iter().map(ToString::to_string)).join(" | "));
}

fn header(names: &[&str]) {
    println!("| {} |\n|{}", names.join(" | "), "---|".repeat(names.len()));
}
