//! The thread that appends to the log, and takes its chain up again after a crash or a rotation.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use bulkhead_ipc::{Code, Object, object};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use tracing::{error, info};

use super::record::TORN_MARK;
use super::{Record, SHORT_ARGUMENT_BYTES, arguments_within, files};
use crate::text::random_hex;

const RECENT_RECORDS: usize = 100;
/// Doubled until it holds a whole record.
const TAIL_BYTES: i64 = 256 << 10;
/// How soon the chain's head reaches the operator's log, and an outcome the disk.
const SETTLING_TIME: Duration = Duration::from_secs(1);

pub struct LogFiles {
    /// Open to append only.
    pub log: File,
    /// The same file to read, then the newest rotated one.
    pub history: Vec<File>,
}

type Written = Result<u64, String>;

pub enum Order {
    Use(Result<LogFiles, String>),
    Append(Entry, oneshot::Sender<Written>),
    Void(u64, &'static str),
    Settle(oneshot::Sender<Written>),
}

pub struct Entry {
    pub event: Object,
    pub part: Part,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Note,
    /// Has to be on disk before anything follows from it.
    Decision,
    Intent,
    /// Of the intent with this number. Tried again until it is written.
    Outcome(u64),
    /// Says that the decision with this number has had no effect. Also tried again.
    Void(u64),
}

pub struct Writer {
    log: Result<File, String>,
    last: Option<Record>,
    torn_bytes: usize,
    is_mid_line: bool,
    is_file_new: bool,
    /// Outcomes that the disk has refused so far.
    unwritten: VecDeque<Entry>,
    unsettled_since: Option<Instant>,
    recent: Arc<Mutex<VecDeque<Value>>>,
}

impl Writer {
    pub fn new(recent: Arc<Mutex<VecDeque<Value>>>) -> Self {
        Self {
            log: Err("it is not open".to_owned()),
            last: None,
            torn_bytes: 0,
            is_mid_line: false,
            is_file_new: false,
            unwritten: VecDeque::new(),
            unsettled_since: None,
            recent,
        }
    }

    pub fn run(mut self, orders: &Receiver<Order>) {
        loop {
            let first = match self.unsettled_since {
                Some(_) => orders.recv_timeout(SETTLING_TIME),
                None => orders.recv().map_err(RecvTimeoutError::from),
            };
            match first {
                Ok(first) => self.obey([first].into_iter().chain(orders.try_iter().take(255))),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if self.unsettled_since.is_some_and(|since| since.elapsed() >= SETTLING_TIME) {
                self.settle();
            }
        }
    }

    /// Orders that came together share one sync.
    fn obey(&mut self, orders: impl Iterator<Item = Order>) {
        let mut awaiting_sync = Vec::new();
        for order in orders {
            match order {
                Order::Use(files) => {
                    self.confirm(&mut awaiting_sync);
                    self.use_files(files);
                }
                Order::Void(decision, why) => self.void(decision, why),
                Order::Settle(done) => {
                    self.settle();
                    drop(done);
                }
                Order::Append(entry, done) => {
                    match (self.catch_up().and_then(|()| self.append(&entry)), entry.part) {
                        (Ok(seq), part @ (Part::Intent | Part::Decision)) => {
                            awaiting_sync.push((seq, part, done))
                        }
                        (written, part) => {
                            if written.is_err() && matches!(part, Part::Outcome(_)) {
                                self.unwritten.push_back(entry);
                            }
                            let _ = done.send(written);
                        }
                    }
                }
            }
        }
        self.confirm(&mut awaiting_sync);
    }

    fn confirm(&mut self, awaiting_sync: &mut Vec<(u64, Part, oneshot::Sender<Written>)>) {
        let synced = if awaiting_sync.is_empty() { Ok(()) } else { self.sync() };
        for (seq, part, done) in awaiting_sync.drain(..) {
            match (&synced, part) {
                (Ok(()), _) => {}
                (Err(_), Part::Intent) => {
                    let why = "the intent could not be synced, so the write was not sent";
                    self.close_intent(seq, Code::Unavailable, why);
                }
                (Err(_), _) => {
                    self.void(seq, "the decision could not be synced, so it was not applied")
                }
            }
            let _ = done.send(synced.clone().map(|()| seq));
        }
    }

    fn close_intent(&mut self, intent: u64, outcome: Code, why: &str) {
        let mut event = object! { "event": "outcome" };
        event
            .extend(self.facts_of(intent, &["request_id", "caller", "identity", "source", "tool"]));
        event.extend(object! { "outcome": outcome, "message": why });
        self.unwritten.push_back(Entry { event, part: Part::Outcome(intent) });
    }

    /// A record cannot be taken back, so another says that it does not count.
    fn void(&mut self, decision: u64, why: &str) {
        let mut event = object! { "event": "void" };
        event.extend(self.facts_of(decision, &["caller", "identity", "source", "tool", "plan_id"]));
        event.extend(object! { "message": why });
        self.unwritten.push_back(Entry { event, part: Part::Void(decision) });
        self.unsettled_since.get_or_insert_with(Instant::now);
        // If this fails, it is tried again before each later record, and every second.
        let _ = self.catch_up();
    }

    /// Nothing, if that record is no longer among the recent ones.
    fn facts_of(&self, seq: u64, keys: &[&str]) -> Object {
        let recent = self.recent.lock();
        let record = recent.iter().find(|record| record["seq"] == seq);
        let facts = record
            .into_iter()
            .flat_map(|record| keys.iter().map(|key| ((*key).to_owned(), record[key].clone())));
        facts.collect()
    }

    fn catch_up(&mut self) -> Result<(), String> {
        while let Some(entry) = self.unwritten.pop_front() {
            if let Err(why) = self.append(&entry) {
                self.unwritten.push_front(entry);
                return Err(why);
            }
        }
        Ok(())
    }

    fn append(&mut self, Entry { event, part }: &Entry) -> Written {
        self.unsettled_since.get_or_insert_with(Instant::now);
        if self.is_mid_line {
            self.write(TORN_MARK)?;
        }
        let last = match self.last.clone() {
            Some(last) => last,
            None => Record {
                chain: random_hex::<8>().map_err(|cause| cause.to_string())?,
                ..Record::default()
            },
        };
        let (torn_bytes, first_in_file) = (self.torn_bytes, self.is_file_new);
        let mut record = Record {
            seq: last.seq + 1,
            prev: last.hash.clone(),
            torn_bytes,
            first_in_file,
            ..last
        };
        let mut event = event.clone();
        match part {
            Part::Intent => _ = record.open.insert(record.seq),
            Part::Outcome(intent) => {
                record.open.remove(intent);
                event.insert("intent".to_owned(), (*intent).into());
            }
            Part::Void(decision) => _ = event.insert("voids".to_owned(), (*decision).into()),
            Part::Note | Part::Decision => {}
        }
        let line = record.seal(&event);
        self.write(line.as_bytes())?;
        self.remember(line.as_bytes());
        (self.torn_bytes, self.is_file_new) = (0, false);
        Ok(self.last.insert(record).seq)
    }

    /// Counts whatever reaches the file as torn, until the caller says otherwise.
    fn write(&mut self, mut bytes: &[u8]) -> Result<(), String> {
        let log = self.log.as_mut().map_err(|why| why.clone())?;
        while !bytes.is_empty() {
            let length = log.write(bytes).map_err(|cause| cause.to_string())?;
            bytes = &bytes[length..];
            self.torn_bytes += length;
            self.is_mid_line = !bytes.is_empty();
        }
        Ok(())
    }

    fn remember(&self, line: &[u8]) {
        let mut recent = self.recent.lock();
        if recent.len() == RECENT_RECORDS {
            recent.pop_front();
        }
        if let Ok(mut record) = serde_json::from_slice::<Object>(line) {
            if let Some(arguments) = record.shift_remove("arguments") {
                record.extend(arguments_within(&arguments, SHORT_ARGUMENT_BYTES));
            }
            recent.push_back(record.into());
        }
    }

    fn sync(&self) -> Result<(), String> {
        self.log.as_ref().map_err(Clone::clone)?.sync_data().map_err(|cause| cause.to_string())
    }

    fn settle(&mut self) {
        if self.unsettled_since.take().is_none() {
            return;
        }
        match (self.catch_up().and_then(|()| self.sync()), &self.last) {
            (Err(why), _) => error!("the audit log cannot be written: {why}"),
            (Ok(()), Some(last)) => {
                info!("audit chain head: {} record {} {}", last.chain, last.seq, last.hash)
            }
            (Ok(()), None) => {}
        }
        if !self.unwritten.is_empty() {
            self.unsettled_since = Some(Instant::now());
        }
    }

    fn use_files(&mut self, files: Result<LogFiles, String>) {
        self.settle();
        self.log = files.and_then(|LogFiles { mut log, history }| {
            let is_empty = log.seek(SeekFrom::End(0)).map_err(|cause| cause.to_string())? == 0;
            match &self.last {
                Some(_) => self.is_file_new |= is_empty,
                None => self
                    .recover(history)
                    .map_err(|cause| format!("its end cannot be read: {cause}"))?,
            }
            Ok(log)
        });
        if self.catch_up().is_ok() && self.is_file_new && self.last.is_some() {
            // So that the chain can go on from this file, wherever the last one is moved to.
            let _ =
                self.append(&Entry { event: object! { "event": "rotation" }, part: Part::Note });
        }
    }

    /// Takes up the chain where an earlier front left it.
    fn recover(&mut self, history: Vec<File>) -> io::Result<()> {
        (self.torn_bytes, self.is_mid_line, self.is_file_new) = (0, false, true);
        for (age, file) in history.into_iter().enumerate() {
            let tail = tail_of(file)?;
            let end = tail
                .iter()
                .rposition(|line| Record::parse(line).is_some())
                .map_or(0, |last| last + 1);
            if self.torn_bytes == 0 {
                self.is_mid_line = tail.back().is_some_and(|line| !line.ends_with(b"\n"));
            }
            self.torn_bytes += tail.range(end..).map(Vec::len).sum::<usize>();
            if end > 0 {
                tail.range(..end).for_each(|line| self.remember(line));
                (self.last, self.is_file_new) = (Record::parse(&tail[end - 1]), age > 0);
                break;
            }
        }
        for intent in self.last.clone().map(|last| last.open).unwrap_or_default() {
            self.close_intent(
                intent,
                Code::OutcomeUnknown,
                "Bulkhead stopped before it learnt the outcome",
            );
        }
        Ok(())
    }
}

/// The last lines, with a whole record among them if the file has one. The first may be cut.
fn tail_of(mut file: File) -> io::Result<VecDeque<Vec<u8>>> {
    let is_compressed = files::is_compressed(&mut BufReader::new(&file))?;
    let mut bytes = TAIL_BYTES;
    loop {
        let is_whole_file = is_compressed || file.seek(SeekFrom::End(-bytes)).is_err();
        if is_whole_file {
            file.rewind()?;
        }
        let mut tail = VecDeque::new();
        for line in files::lines(files::reader(&file)?) {
            if tail.len() == RECENT_RECORDS {
                tail.pop_front();
            }
            tail.push_back(line?);
        }
        if is_whole_file || tail.iter().rev().any(|line| Record::parse(line).is_some()) {
            return Ok(tail);
        }
        bytes *= 2;
    }
}
