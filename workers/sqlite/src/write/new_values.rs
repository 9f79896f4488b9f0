//! Digests the values that a write stores, so that a commit can tell whether they are its preview's.
//!
//! Others may add rows in between, and then the commit's new rows get higher rowids. Those may be
//! copied anywhere: to a child row, or by a trigger into a line of text. So each column that might
//! hold one has a digest of its own, and may match either as it is or with its rowids moved back.

use std::collections::HashMap;
use std::ops::Range;

use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::changes::feed;
use super::preupdate::Image;
use super::sequences::Sequences;
use crate::fault::Fault;
use crate::schema::quoted;
use crate::session::Session;

/// These bound a fingerprint. Past them, a moved rowid is a conflict.
const MOST_TABLES_WITH_NEW_ROWIDS: usize = 32;
const MOST_COLUMNS_WITH_ROWIDS: usize = 64;

/// A table, by the order in which the tables were first written, and a column of it.
type Place = (usize, usize);

/// A preview's values.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// For each table whose new rows SQLite numbered, its place and the first number.
    first_rowids: Vec<(usize, i64)>,
    /// The digest of each column that might hold one of those numbers.
    columns_with_rowids: Vec<(Place, String)>,
    other_columns: String,
}

pub struct NewValues {
    tables: Vec<Table>,
    /// As they were before the write.
    sequences: Sequences,
    /// Of the rows of CREATE TABLE AS, which the pre-update hook does not see.
    pub created_rows: Sha256,
    rows_added: u64,
    previewed_rowids: HashMap<usize, i64>,
    /// `None` in a preview.
    columns_to_move: Option<Vec<Place>>,
}

struct Table {
    name: String,
    /// Those of its first new row, and of all that follow on from it.
    new_rowids: Range<i64>,
    /// How far above the preview's they are.
    moved_by: i64,
    /// The value of `rows_added` when it last got a row.
    last_added: u64,
    columns: Vec<Column>,
}

#[derive(Default)]
struct Column {
    as_it_is: Sha256,
    may_hold_a_rowid: bool,
    /// With the rowids of one table moved back or, for `None`, those of any.
    moved_back: Vec<(Option<usize>, Sha256)>,
}

impl NewValues {
    pub fn for_preview(session: &Session) -> Result<Self, Fault> {
        Ok(Self {
            tables: Vec::new(),
            sequences: Sequences::of(session)?,
            created_rows: Sha256::new(),
            rows_added: 0,
            previewed_rowids: HashMap::new(),
            columns_to_move: None,
        })
    }

    pub fn to_compare(session: &Session, previewed: &Summary) -> Result<Self, Fault> {
        Ok(Self {
            previewed_rowids: previewed.first_rowids.iter().copied().collect(),
            columns_to_move: Some(
                previewed.columns_with_rowids.iter().map(|(place, _)| *place).collect(),
            ),
            ..Self::for_preview(session)?
        })
    }

    pub fn note(&mut self, table: &str, row: &Image<'_>, is_insert: bool) {
        let at = self.place_of(table, row.values.len());
        if is_insert {
            self.note_rowid(at, row.rowid);
        }
        let mut columns = std::mem::take(&mut self.tables[at].columns);
        for (column, value) in columns.iter_mut().zip(&row.values) {
            let Some(value) = *value else { continue };
            feed(value, |bytes| column.as_it_is.update(bytes));
            if self.columns_to_move.is_none() && !column.may_hold_a_rowid {
                column.may_hold_a_rowid =
                    numbers_in(value).any(|n| self.giver_of(n, None).is_some());
            }
            for (table, digest) in &mut column.moved_back {
                let move_back =
                    |n| self.giver_of(n, *table).map_or(n, |giver| n.wrapping_sub(giver.moved_by));
                feed_renumbered(value, move_back, digest);
            }
        }
        self.tables[at].columns = columns;
    }

    fn place_of(&mut self, name: &str, width: usize) -> usize {
        // After ALTER TABLE it counts as another.
        let is_it = |table: &Table| table.name == name && table.columns.len() == width;
        if let Some(at) = self.tables.iter().position(is_it) {
            return at;
        }
        let at = self.tables.len();
        let column = |number| {
            let mut column = Column::default();
            if self.columns_to_move.as_ref().is_some_and(|places| places.contains(&(at, number))) {
                let givers = self.previewed_rowids.keys().copied().map(Some).chain([None]);
                column.moved_back = givers.map(|giver| (giver, Sha256::new())).collect();
            }
            column
        };
        let columns = (0..width).map(column).collect();
        self.tables.push(Table {
            name: name.to_owned(),
            new_rowids: 0..0,
            moved_by: 0,
            last_added: 0,
            columns,
        });
        at
    }

    /// A WITHOUT ROWID table's is always 0.
    fn note_rowid(&mut self, at: usize, rowid: i64) {
        let table = &mut self.tables[at];
        if table.new_rowids.is_empty() && rowid > 0 {
            table.new_rowids = rowid..rowid;
            table.moved_by =
                self.previewed_rowids.get(&at).map_or(0, |first| rowid.wrapping_sub(*first));
        }
        if rowid > 0 && rowid == table.new_rowids.end {
            self.rows_added += 1;
            (table.new_rowids.end, table.last_added) = (rowid.saturating_add(1), self.rows_added);
        }
    }

    /// Of the tables that have given a new row this number, the one at `wanted`, or else the latest.
    fn giver_of(&self, number: i64, wanted: Option<usize>) -> Option<&Table> {
        let tables = self.tables.iter().enumerate();
        let givers = tables.filter(|(at, table)| {
            wanted.is_none_or(|wanted| wanted == *at) && table.new_rowids.contains(&number)
        });
        givers.map(|(_, table)| table).max_by_key(|table| table.last_added)
    }

    /// Whether its new rowids are those that SQLite gives, and so are not data.
    fn is_numbered_by_sqlite(&self, session: &Session, table: &Table) -> Result<bool, Fault> {
        let Range { start, end } = table.new_rowids;
        if start == end {
            return Ok(false);
        }
        let name = quoted(&table.name);
        let sql = format!(
            "SELECT coalesce((SELECT max(_rowid_) FROM {name} WHERE _rowid_ < ?1), 0)
             WHERE NOT EXISTS (SELECT 1 FROM {name} WHERE _rowid_ >= ?2)"
        );
        match session.inspect(&sql, [start, end], |row| row.get::<_, i64>(0)) {
            Ok(highest) => {
                let given = self.sequences.last_id(&table.name);
                Ok(highest.first().is_some_and(|highest| given.max(*highest) == start - 1))
            }
            // The write has gone on to drop or rename it.
            Err(fault) => fault.into_schema_problem().map(|_| false),
        }
    }

    fn columns(&self) -> impl Iterator<Item = (Place, &Column)> {
        self.tables.iter().enumerate().flat_map(|(at, table)| {
            table.columns.iter().enumerate().map(move |(number, column)| ((at, number), column))
        })
    }

    fn digest_of_all_but(&self, left_out: &[(Place, String)]) -> String {
        let mut digest = self.created_rows.clone();
        for (place, column) in self.columns() {
            if left_out.iter().all(|(other, _)| *other != place) {
                digest.update(column.as_it_is.clone().finalize());
            }
        }
        in_hex(&digest)
    }

    pub fn summary(&self, session: &Session) -> Result<Summary, Fault> {
        let mut first_rowids = Vec::new();
        for (at, table) in self.tables.iter().enumerate() {
            if first_rowids.len() < MOST_TABLES_WITH_NEW_ROWIDS
                && self.is_numbered_by_sqlite(session, table)?
            {
                first_rowids.push((at, table.new_rowids.start));
            }
        }
        let with_rowids = self.columns().filter(|(_, column)| column.may_hold_a_rowid);
        let columns_with_rowids = Vec::from_iter(
            with_rowids
                .take(MOST_COLUMNS_WITH_ROWIDS)
                .map(|(place, column)| (place, in_hex(&column.as_it_is))),
        );
        let other_columns = self.digest_of_all_but(&columns_with_rowids);
        Ok(Summary { first_rowids, columns_with_rowids, other_columns })
    }

    pub fn matches(&self, session: &Session, previewed: &Summary) -> Result<bool, Fault> {
        for table in self.tables.iter().filter(|table| table.moved_by != 0) {
            if !self.is_numbered_by_sqlite(session, table)? {
                return Ok(false);
            }
        }
        let has_digest = |((at, number), wanted): &(Place, String)| {
            let column = self.tables.get(*at).and_then(|table| table.columns.get(*number));
            column.is_some_and(|column| {
                let moved_back = column.moved_back.iter().map(|(_, digest)| digest);
                moved_back.chain([&column.as_it_is]).any(|digest| in_hex(digest) == *wanted)
            })
        };
        Ok(previewed.columns_with_rowids.iter().all(has_digest)
            && self.digest_of_all_but(&previewed.columns_with_rowids) == previewed.other_columns)
    }
}

fn in_hex(digest: &Sha256) -> String {
    hex::encode(digest.clone().finalize())
}

/// Text in runs of digits and of other bytes, each run of digits with its number.
fn runs_in(text: &[u8]) -> impl Iterator<Item = (&[u8], Option<i64>)> {
    let number =
        |run: &[u8]| run[0].is_ascii_digit().then(|| str::from_utf8(run).ok()?.parse().ok())?;
    text.chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit())
        .map(move |run| (run, number(run)))
}

fn numbers_in(value: ValueRef<'_>) -> impl Iterator<Item = i64> {
    let text = if let ValueRef::Text(text) = value { text } else { &[] };
    value.as_i64().ok().into_iter().chain(runs_in(text).filter_map(|(_, number)| number))
}

fn feed_renumbered(value: ValueRef<'_>, renumber: impl Fn(i64) -> i64, digest: &mut Sha256) {
    let mut text = Vec::new();
    let renumbered = match value {
        ValueRef::Integer(number) => ValueRef::Integer(renumber(number)),
        ValueRef::Text(original) => {
            for (run, number) in runs_in(original) {
                match number.filter(|number| renumber(*number) != *number) {
                    Some(number) => {
                        let width = if run[0] == b'0' { run.len() } else { 0 };
                        text.extend(format!("{:0width$}", renumber(number)).bytes());
                    }
                    None => text.extend(run),
                }
            }
            ValueRef::Text(&text)
        }
        other => other,
    };
    feed(renumbered, |bytes| digest.update(bytes));
}
