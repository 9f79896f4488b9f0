//! Counts, samples and digests the rows that a transaction changes.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, Hasher, RandomState};

use rusqlite::types::ValueRef;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::new_values::NewValues;
use super::preupdate::{Image, RowChange};
use super::timeless::Timeless;
use crate::values::Cell;

const SAMPLES_PER_TABLE: usize = 5;
const LONGEST_SAMPLE_VALUE: usize = 200;

#[derive(Default)]
pub struct Changes {
    pub tables: BTreeMap<String, Tally>,
    /// Of the table, operation, key and old values of each row that was there before.
    pub digest: Sha256,
    /// `None` if they are not compared.
    pub new_values: Option<NewValues>,
    /// `None` unless this run is to be compared with one at another time.
    pub timeless: Option<Timeless>,
    /// Where full-text indexes keep their words. What happens there follows from the text, but
    /// differs with each row that anyone adds, so it is not compared.
    word_lists: HashSet<String>,
    /// The rows that this transaction has written. Their values may come from the clock, so a
    /// second change to one stays out of the digest.
    written: HashSet<u64>,
    hasher: RandomState,
}

#[derive(Default)]
pub struct Tally {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    /// How many of those came from triggers and cascades.
    pub indirect: u64,
    /// Distinct rows, there before, that a statement itself updated, deleted or replaced.
    pub hit: u64,
    pub samples: Vec<Sample>,
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.inserted + self.updated + self.deleted
    }
}

pub struct Sample {
    pub before: Option<Vec<Option<Value>>>,
    pub after: Option<Vec<Option<Value>>>,
}

impl Changes {
    pub fn new(new_values: Option<NewValues>, word_lists: HashSet<String>) -> Self {
        Self { new_values, word_lists, ..Self::default() }
    }

    /// Changes down to `aimed_depth` are what the statement was aimed at.
    pub fn note(&mut self, change: &RowChange<'_>, aimed_depth: Option<i32>) {
        let RowChange { table, depth, old, new } = change;
        let untouched =
            old.as_ref().filter(|old| !self.written.remove(&key(&self.hasher, table, old)));
        self.written.extend(new.as_ref().map(|new| key(&self.hasher, table, new)));
        let is_compared = !self.word_lists.contains(*table);
        if is_compared && let (Some(new_values), Some(new)) = (&mut self.new_values, new) {
            new_values.note(table, new, old.is_none());
        }
        if is_compared && let (Some(timeless), Some(new)) = (&mut self.timeless, new) {
            new.values.iter().flatten().for_each(|value| timeless.note(*value));
        }
        if is_compared && let Some(Image { rowid, values }) = untouched {
            feed(ValueRef::Text(table.as_bytes()), |bytes| self.digest.update(bytes));
            self.digest.update([u8::from(new.is_some())]);
            self.digest.update(rowid.to_be_bytes());
            values
                .iter()
                .flatten()
                .for_each(|value| feed(*value, |bytes| self.digest.update(bytes)));
        }

        let tally = self.tables.entry((*table).to_owned()).or_default();
        *match (old, new) {
            (None, _) => &mut tally.inserted,
            (_, None) => &mut tally.deleted,
            _ => &mut tally.updated,
        } += 1;
        tally.indirect += u64::from(*depth > 0);
        tally.hit += u64::from(untouched.is_some() && Some(*depth) <= aimed_depth);
        if tally.samples.len() < SAMPLES_PER_TABLE {
            let shown =
                |image: &Image<'_>| image.values.iter().map(|value| value.map(sample)).collect();
            tally
                .samples
                .push(Sample { before: old.as_ref().map(shown), after: new.as_ref().map(shown) });
        }
    }

    pub fn rows_digest(&self) -> String {
        let mut digest = self.digest.clone();
        for (table, tally) in
            self.tables.iter().filter(|(table, _)| !self.word_lists.contains(*table))
        {
            digest.update(format!(
                "{table:?} {} {} {}",
                tally.inserted, tally.updated, tally.deleted
            ));
        }
        hex::encode(digest.finalize())
    }

    pub fn total(&self) -> u64 {
        self.tables.values().map(Tally::total).sum()
    }
}

fn key(hasher: &RandomState, table: &str, row: &Image<'_>) -> u64 {
    let mut key = hasher.build_hasher();
    feed(ValueRef::Text(table.as_bytes()), |bytes| key.write(bytes));
    key.write_i64(row.rowid);
    if row.rowid == 0 {
        row.values.iter().flatten().for_each(|value| feed(*value, |bytes| key.write(bytes)));
    }
    key.finish()
}

/// Gives `sink` bytes that tell this value from every other.
pub fn feed(value: ValueRef<'_>, mut sink: impl FnMut(&[u8])) {
    let (tag, number, bytes): (u8, i64, &[u8]) = match value {
        ValueRef::Null => (0, 0, &[]),
        ValueRef::Integer(n) => (1, n, &[]),
        // SQLite stores a whole real as an integer, and may show it as either.
        ValueRef::Real(x) if x == (x as i64) as f64 => (1, x as i64, &[]),
        ValueRef::Real(x) => (2, x.to_bits() as i64, &[]),
        ValueRef::Text(bytes) => (3, bytes.len() as i64, bytes),
        ValueRef::Blob(bytes) => (4, bytes.len() as i64, bytes),
    };
    sink(&[tag]);
    sink(&number.to_be_bytes());
    sink(bytes);
}

fn sample(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Text(bytes) if bytes.len() > LONGEST_SAMPLE_VALUE => {
            json!({
                "starts": String::from_utf8_lossy(&bytes[..LONGEST_SAMPLE_VALUE]),
                "bytes": bytes.len(),
            })
        }
        ValueRef::Blob(bytes) if bytes.len() > LONGEST_SAMPLE_VALUE => {
            json!({ "blob_bytes": bytes.len() })
        }
        value => json!(Cell(value)),
    }
}
