//! `bulkhead export`. The worker writes every row to a file of its own, from one state of the data,
//! and the command then fetches that in parts. So a slow reader holds nothing open in the database.

use serde::{Deserialize, Serialize};

use crate::Object;

pub const EXPORT_PART_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    Csv,
    Jsonl,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportStep {
    /// Answered with an [`Export`].
    Begin(ExportFormat),
    /// Answered with the text from that byte on.
    Fetch { id: u64, offset: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Export {
    pub id: u64,
    pub rows: u64,
    pub bytes: u64,
    /// By column, how many values did not fit its kind.
    pub invalid: Object,
}
