//! SQL that reads a field as its kind. Every tool asks here, so all take a column for the same thing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bulkhead_ipc::Error;
use rusqlite::types::Value;

use super::field::{Field, Home, Origin};
use super::kinds::functions::{INFINITY, take_misfit_mark};
use super::kinds::periods::Period;
use super::kinds::{Declaration, Doubt, Encoding, Kind, PLACEHOLDERS, Verdict, is_placeholder};
use crate::fault::Fault;
use crate::schema::quoted;
use crate::session::Session;

/// A sample has this many rows from each end of a table, since its writers change over time.
const ROWS_FROM_EACH_END: u32 = 200;
const ROWS_TO_SETTLE_A_DOUBT: u32 = 20_000;
/// No longer value is a number or a date.
const LONGEST_SAMPLED: u32 = 100;

/// A connection's verdicts by table and SQL, for as long as the data stays the same.
#[derive(Default)]
pub struct KnownVerdicts {
    data_version: Option<i64>,
    by_column: HashMap<(String, String), Option<Verdict>>,
}

pub struct Readings<'a> {
    session: &'a Session,
    /// By the field's SQL.
    verdicts: RefCell<Vec<(String, Verdict)>>,
    /// The name of each field that has been read as a kind, and SQL for whether its value misfits.
    misfit_tests: RefCell<Vec<(String, String)>>,
}

impl<'a> Readings<'a> {
    pub fn new(session: &'a Session) -> Self {
        take_misfit_mark();
        Self { session, verdicts: RefCell::default(), misfit_tests: RefCell::default() }
    }

    pub fn verdict(&self, field: &Field) -> Result<Verdict, Fault> {
        let fixed = |kind| {
            let declared =
                Declaration { configured: Some(kind), is_number: true, ..Declaration::default() };
            Verdict::of(&declared, &[])
        };
        let home = match &field.origin {
            Origin::Label(_) => return Ok(fixed(Kind::Text)),
            &Origin::Product { has_few_decimals } => {
                return Ok(Verdict { has_few_decimals, ..fixed(Kind::NUMBER) });
            }
            Origin::Column(home) => home,
        };
        if let Some((_, known)) =
            self.verdicts.borrow().iter().find(|(sql, _)| *sql == field.stored)
        {
            return Ok(*known);
        }
        let verdict = match self.quick_verdict(home)? {
            Some(verdict) => verdict,
            None => {
                let Home { table, sql, declared } = home;
                let placeholders = PLACEHOLDERS.join("', '");
                let has_value = format!(
                    "{sql} NOTNULL AND lower(trim({sql})) COLLATE BINARY NOT IN ('{placeholders}')"
                );
                let rows =
                    format!("{} AS t WHERE {has_value} LIMIT {ROWS_FROM_EACH_END}", quoted(table));
                Verdict::of(declared, &self.sample(home, &rows)?)
            }
        };
        self.verdicts.borrow_mut().push((field.stored.clone(), verdict));
        Ok(verdict)
    }

    /// `None` if it would take a search of the whole table for values.
    pub fn quick_verdict(&self, home: &Home) -> Result<Option<Verdict>, Fault> {
        let data_version = self.session.inspect("PRAGMA data_version", [], |row| row.get(0))?.pop();
        let mut known = self.session.verdicts.borrow_mut();
        if known.data_version != data_version {
            *known = KnownVerdicts { data_version, by_column: HashMap::new() };
        }
        Ok(match known.by_column.entry((home.table.clone(), home.sql.clone())) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => *entry.insert(self.verdict_of_both_ends(home)?),
        })
    }

    fn verdict_of_both_ends(&self, home: &Home) -> Result<Option<Verdict>, Fault> {
        let (table, declared) = (format!("{} AS t", quoted(&home.table)), &home.declared);
        let has_rowids = "SELECT type = 'table' AND NOT wr FROM pragma_table_list(?1)";
        let ends: &[_] = match self.session.inspect(has_rowids, [&home.table], |row| row.get(0))?[..]
        {
            [true] => &["ORDER BY t._rowid_", "ORDER BY t._rowid_ DESC"],
            _ => &[""],
        };
        let mut values = Vec::new();
        for order in ends {
            values
                .extend(self.sample(home, &format!("{table} {order} LIMIT {ROWS_FROM_EACH_END}"))?);
        }
        if values.is_empty() && !declared.is_number && declared.configured.is_none() {
            let has_more = format!("SELECT 1 FROM {table} LIMIT 1 OFFSET {ROWS_FROM_EACH_END}");
            if !self.session.inspect(&has_more, [], |_| Ok(()))?.is_empty() {
                return Ok(None);
            }
        }
        let verdict = Verdict::of(declared, &values);
        if verdict.doubt.is_none() {
            return Ok(Some(verdict));
        }
        values.extend(self.sample(home, &format!("{table} LIMIT {ROWS_TO_SETTLE_A_DOUBT}"))?);
        Ok(Some(Verdict::of(declared, &values)))
    }

    fn sample(&self, Home { sql, .. }: &Home, rows: &str) -> Result<Vec<Value>, Fault> {
        let sql = format!(
            "SELECT iif(octet_length({sql}) > {LONGEST_SAMPLED}, 'long', {sql}) FROM {rows}"
        );
        // Text that is not UTF-8 is neither a number nor a date.
        let value = |row: &rusqlite::Row<'_>| Ok(row.get(0).unwrap_or(Value::Blob(Vec::new())));
        let mut values = self.session.inspect(&sql, [], value)?;
        values.retain(|value| {
            !matches!(value, Value::Null)
                && !matches!(value, Value::Text(text) if is_placeholder(text))
        });
        Ok(values)
    }

    /// For a use that depends on it. Numbers that only might be dates are numbers in any case.
    pub fn sure_verdict(&self, field: &Field) -> Result<Verdict, Fault> {
        let verdict = self.verdict(field)?;
        let is_date = field.home().is_some_and(|home| home.declared.is_date);
        match verdict.doubt.filter(|_| verdict.kind == Kind::Text || is_date) {
            Some(doubt) => Err(in_doubt(field, doubt).into()),
            None => Ok(verdict),
        }
    }

    /// Dates that are stored as numbers can be had as those, and yes and no as 1 and 0.
    pub fn numbers(&self, field: &Field) -> Result<String, Fault> {
        let (verdict, stored) = (self.verdict(field)?, &field.stored);
        let kind = match verdict.kind {
            _ if matches!(field.origin, Origin::Product { .. }) => return Ok(stored.clone()),
            Kind::Date(encoding) if encoding.is_numeric() => Kind::NUMBER,
            kind @ (Kind::Number(_) | Kind::YesNo) => kind,
            Kind::Text | Kind::Date(_) => return Err(self.is_not(field, "numbers")?.into()),
        };
        if !verdict.is_native {
            return Ok(self.read(field, kind));
        }
        // SQLite would take text for 0, and for more than any number.
        self.note(field, format!("{stored} > {INFINITY}"));
        Ok(format!("iif({stored} > {INFINITY}, misfit({stored}), {stored})"))
    }

    pub fn encoding(&self, field: &Field) -> Result<Encoding, Fault> {
        match self.verdict(field)? {
            Verdict { doubt: Some(doubt), .. } => Err(in_doubt(field, doubt).into()),
            Verdict { kind: Kind::Date(encoding), .. }
            | Verdict { as_dates: Some(encoding), .. } => Ok(encoding),
            _ => Err(self.is_not(field, "dates")?.into()),
        }
    }

    pub fn moments(&self, field: &Field) -> Result<String, Fault> {
        Ok(self.read(field, Kind::Date(self.encoding(field)?)))
    }

    /// NULL for a misfit.
    pub fn if_it_fits(&self, field: &Field) -> Result<String, Fault> {
        match self.verdict(field)?.kind {
            Kind::Number(_) => self.numbers(field),
            Kind::Date(_) => self.moments(field),
            Kind::Text | Kind::YesNo => Ok(field.shown()),
        }
    }

    /// What its rows are sorted by.
    pub fn sort_key(&self, field: &Field) -> Result<String, Fault> {
        let verdict = match self.verdict(field)? {
            Verdict { kind: Kind::Text, .. } => self.sure_verdict(field)?,
            verdict => verdict,
        };
        Ok(if verdict.is_native { field.shown() } else { self.read(field, verdict.kind) })
    }

    /// The same for all ways to write one value. A misfit stays as it is.
    pub fn identity(&self, field: &Field) -> Result<String, Fault> {
        let (verdict, stored) = (self.verdict(field)?, &field.stored);
        let read = match verdict.kind {
            _ if matches!(field.origin, Origin::Product { .. }) => {
                return Ok(format!("tidy({stored}, 0)"));
            }
            Kind::Date(encoding) if encoding.is_numeric() || !verdict.is_native => {
                Period::Millisecond.name_of(&verdict.kind.read(stored))
            }
            Kind::Number(_) if !verdict.is_native => verdict.kind.read(stored),
            _ => return Ok(stored.clone()),
        };
        Ok(format!("coalesce({read}, {stored})"))
    }

    fn read(&self, field: &Field, kind: Kind) -> String {
        let read = kind.read(&field.stored);
        self.note(field, format!("{} NOTNULL AND {read} ISNULL", field.stored));
        read
    }

    fn note(&self, field: &Field, test: String) {
        let mut tests = self.misfit_tests.borrow_mut();
        if tests.iter().all(|(name, _)| *name != field.name) {
            tests.push((field.name.clone(), test));
        }
    }

    pub fn misfit_tests(&self) -> Vec<(String, String)> {
        self.misfit_tests.borrow().clone()
    }

    fn is_not(&self, field: &Field, wanted: &str) -> Result<Error, Fault> {
        let kind: &str = self.sure_verdict(field)?.kind.into();
        let message = format!("{} does not hold {wanted}: its kind is {kind}", field.name);
        Ok(Error::invalid(
            message,
            match field.home() {
                Some(_) => format!(
                    "Use another column or, if it does, have the administrator set {}.",
                    setting(field)
                ),
                None => "Use another column.".to_owned(),
            },
        ))
    }
}

fn in_doubt(field: &Field, Doubt { cause, choices }: Doubt) -> Error {
    Error::invalid(
        format!("the kind of {} is in doubt: {cause}", field.name),
        format!("Have the administrator set {} to {choices}.", setting(field)),
    )
}

fn setting(field: &Field) -> String {
    let key = |name: &str| match name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        true => name.to_owned(),
        false => format!("{name:?}"),
    };
    let setting =
        |home: &Home| format!("`tables.{}.kinds.{}`", key(&home.table), key(&home.declared.name));
    field.home().map(setting).unwrap_or_default()
}
