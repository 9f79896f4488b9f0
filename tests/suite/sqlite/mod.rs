mod data;
mod disguises;
mod files;
mod hide;
mod owner;
mod plans;
mod reads;
mod root;
mod schema;
mod schema_changes;
mod writes;

use crate::support::Site;

const MODES: [&str; 2] = ["delete", "wal"];
/// SQLite cannot interrupt this, and it takes many minutes.
const ONE_LONG_STEP: &str =
    "SELECT instr(printf('%.*c', 20000000 + x, 'a'), printf('%.*c', 1000000, 'a') || 'b') FROM t";

fn site_in(mode: &str, sql: &str, settings: &str) -> Site {
    Site::with_database(&format!("PRAGMA journal_mode = {mode}; {sql}"), settings)
}
