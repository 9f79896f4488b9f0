//! The format of one line. What is released here has to stay readable in every later version.

use std::collections::BTreeSet;

use bulkhead_ipc::{Object, object};
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

pub const VERSION: u64 = 1;
/// Ends what a failed write left behind, so that it can never pass for a record.
pub const TORN_MARK: &[u8] = b"~\n";

const HASH_KEY: &str = r#","hash":""#;
const SEAL_BYTES: usize = HASH_KEY.len() + 64 + "\"}\n".len();

/// The fields that make records a chain.
#[derive(Clone, Default, Deserialize)]
pub struct Record {
    pub v: u64,
    pub chain: String,
    pub seq: u64,
    pub prev: String,
    pub hash: String,
    /// The intents that have no outcome yet, so that the last record alone tells what a crash cut
    /// short.
    #[serde(default)]
    pub open: BTreeSet<u64>,
    /// How much a failed write left between the record before and this one.
    #[serde(default)]
    pub torn_bytes: usize,
    #[serde(default)]
    pub first_in_file: bool,
}

impl Record {
    /// `None` unless the line, with its newline, is a record whose hash is right.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let (body, seal) = line.split_at_checked(line.len().checked_sub(SEAL_BYTES)?)?;
        (seal == seal_of(&hash_of(body)).as_bytes()).then(|| serde_json::from_slice(line).ok())?
    }

    /// Sets the hash, and returns the line.
    pub(super) fn seal(&mut self, event: &Object) -> String {
        let time = format!("{:.6}", jiff::Timestamp::now());
        let mut fields =
            object! { "v": VERSION, "chain": self.chain, "seq": self.seq, "time": time };
        fields.extend(event.clone());
        let optional = [
            ("open", (!self.open.is_empty()).then(|| json!(self.open))),
            ("torn_bytes", (self.torn_bytes > 0).then(|| json!(self.torn_bytes))),
            ("first_in_file", self.first_in_file.then_some(json!(true))),
            ("prev", Some(json!(self.prev))),
        ];
        fields
            .extend(optional.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        let mut body = json!(fields).to_string();
        body.pop();
        self.hash = hash_of(body.as_bytes());
        body + &seal_of(&self.hash)
    }
}

fn hash_of(body: &[u8]) -> String {
    hex::encode(Sha256::digest(body))
}

fn seal_of(hash: &str) -> String {
    format!("{HASH_KEY}{hash}\"}}\n")
}
