//! Follows one chain through its files, to the first record that is not as it was written.

use super::Record;
use super::record::{TORN_MARK, VERSION};

#[derive(Default)]
pub struct Verifier {
    pub first_seq: u64,
    pub last: Option<Record>,
    /// What failed writes have left since the last record.
    pub torn_bytes: usize,
    /// A record that came too early, and the one that was due.
    gap: Option<(String, u64)>,
}

impl Verifier {
    /// `place` names the line, for the error.
    pub fn check(&mut self, line: &[u8], place: impl Fn() -> String) -> Result<(), String> {
        let record = Record::parse(line);
        if let Some((gap_place, due)) = &self.gap {
            return match record {
                Some(record) if record.seq == *due => {
                    Err(format!("{gap_place}: record {due} is out of order; it is at {}", place()))
                }
                _ => Ok(()),
            };
        }
        let due = self.last.as_ref().map(|last| last.seq + 1);
        let Some(record) = record else {
            if line.ends_with(TORN_MARK) || !line.ends_with(b"\n") {
                self.torn_bytes += line.len();
                return Ok(());
            }
            let which = due.map_or("the first record".to_owned(), |due| format!("record {due}"));
            return Err(format!(
                "{}: {which} was changed, or a line was put in its place",
                place()
            ));
        };
        if record.v > VERSION {
            return Err(format!("{}: format {} needs a newer Bulkhead", place(), record.v));
        }
        let seq = record.seq;
        match (&self.last, due) {
            (Some(_), Some(due)) if seq > due => self.gap = Some((place(), due)),
            (Some(_), Some(due)) if seq < due => {
                return Err(format!("{}: record {seq} is repeated or out of order", place()));
            }
            (Some(last), _) if record.prev != last.hash || record.chain != last.chain => {
                return Err(format!(
                    "{}: record {} was changed: record {seq} does not follow from it",
                    place(),
                    last.seq
                ));
            }
            (Some(_), _) if record.torn_bytes != self.torn_bytes => {
                return Err(format!("{}: text before record {seq} was added or removed", place()));
            }
            (None, _) if !record.first_in_file => self.gap = Some((place(), seq.saturating_sub(1))),
            (None, _) => self.first_seq = seq,
            (Some(_), _) => {}
        }
        (self.last, self.torn_bytes) = (Some(record), 0);
        Ok(())
    }

    pub fn finish(&self) -> Result<(), String> {
        match &self.gap {
            Some((place, due)) => Err(format!("{place}: record {due} is missing")),
            None => Ok(()),
        }
    }
}
