//! Runs a script inside the open transaction, and keeps account of what it does.

use bulkhead_ipc::{Bounds, Code, Error, Object, Preview, Risk, object, spend};
use bulkhead_sql::Kind;
use serde_json::{Value, json};

use super::changes::{Changes, Sample};
use super::ddl::SchemaChange;
use super::fingerprint::Fingerprint;
use super::new_values::NewValues;
use super::random::Seed;
use super::sequences::Sequences;
use super::statement::Write;
use super::timeless::Timeless;
use super::{Job, ddl, foreign_keys, preupdate};
use crate::clock::Time;
use crate::fault::Fault;
use crate::query::{Page, RowFormat};
use crate::schema::{self, quoted};
use crate::session::Session;
use crate::values;
use crate::watch::Watch;

pub struct Run<'a> {
    session: &'a Session,
    job: &'a Job,
    danger: Option<String>,
    statements_done: usize,
    rows_affected: u64,
    changes: Changes,
    schema_changes: Vec<SchemaChange>,
    returned: Vec<Object>,
    /// What is left of the result's size for RETURNING.
    room: usize,
}

impl<'a> Run<'a> {
    pub fn new(
        session: &'a Session,
        job: &'a Job,
        new_values: Option<NewValues>,
    ) -> Result<Self, Fault> {
        let sql = "SELECT name FROM pragma_table_list WHERE type = 'shadow' \
            AND name REGEXP '_(data|idx|segdir|segments|stat)$'";
        let word_lists = session.inspect(sql, [], |row| schema::text(row, 0))?;
        Ok(Self {
            session,
            job,
            danger: None,
            statements_done: 0,
            rows_affected: 0,
            changes: Changes::new(new_values, word_lists.into_iter().collect()),
            schema_changes: Vec::new(),
            returned: Vec::new(),
            room: job.bounds.max_result_bytes / 2,
        })
    }

    pub fn all(&mut self, watch: &Watch) -> Result<(), Fault> {
        let (session, script) = (self.session, &self.job.script);
        // A write of this size or less then touches no file before its COMMIT.
        session.run_own("PRAGMA cache_size = -65536")?;
        let drops_of_a_rebuild = foreign_keys::drops_of_a_rebuild(script);
        let rebuilds = drops_of_a_rebuild.contains(&true);
        let sequences = if rebuilds { Sequences::of(session)? } else { Sequences::default() };
        for ((sql, params), is_drop_of_a_rebuild) in script.0.iter().zip(&drops_of_a_rebuild) {
            if watch.is_due() {
                return Err(Fault::Interrupted);
            }
            let outcome = match is_drop_of_a_rebuild {
                true => foreign_keys::suspended(session, || self.one(sql, params)),
                false => self.one(sql, params),
            };
            outcome.map_err(|fault| match fault {
                Fault::Final(error) if script.0.len() > 1 => {
                    error.with("statement_index", self.statements_done).into()
                }
                other => other,
            })?;
            sequences.restore(session)?;
            self.statements_done += 1;
        }
        if rebuilds && !session.rules.ignores_foreign_keys {
            let tables = self.schema_changes.iter().filter(|change| change.kind == "table");
            let tables = tables.map(|change| &change.name).chain(self.changes.tables.keys());
            foreign_keys::check_to_and_from(session, &Vec::from_iter(tables))?;
        }
        if preupdate::has_deferred_violation(&session.connection) {
            let hint = "Nothing was changed. Add or keep the rows that the key refers to.";
            return Err(Error::new(
                Code::Conflict,
                format!("deferred {}", foreign_keys::FAILED),
                hint,
            )
            .into());
        }
        Ok(())
    }

    fn one(&mut self, sql: &str, params: &Value) -> Result<(), Fault> {
        let session = self.session;
        // Prepared while observed, or SQLite would empty a table without visiting its rows.
        let mut write =
            preupdate::observe(&session.connection, &mut |_| {}, || Write::prepare(session, sql))?;
        write.danger.take().map_or(Ok(()), |why| self.find_dangerous(why))?;
        values::bind(&mut write.statement, params)?;
        let before = write
            .kind
            .is_ddl()
            .then(|| ddl::Before::take(session, &write, &mut self.changes.digest))
            .transpose()?;

        let sql = "SELECT type FROM pragma_table_list(?1) WHERE schema = 'main'";
        let object_type: String =
            session.inspect(sql, [&write.object], |row| row.get(0))?.pop().unwrap_or_default();
        // A view's own rows are those of its INSTEAD OF trigger.
        let is_view = object_type == "view";
        let aimed_depth =
            (!write.kind.is_ddl() && object_type != "virtual").then_some(i32::from(is_view));
        let (changed_before, bounds) =
            (self.changes.total(), Bounds { max_result_bytes: self.room, ..self.job.bounds });
        let rows_before = (object_type == "virtual" && write.says_replace)
            .then(|| ddl::count(session, &write.object))
            .transpose()?;
        let mut has_deleted = false;
        let note = &mut |change: preupdate::RowChange<'_>| {
            has_deleted |=
                change.depth == 0 && change.new.is_none() && change.table == write.object;
            self.changes.note(&change, aimed_depth)
        };
        let page = preupdate::observe(&session.connection, note, || {
            Page::of(&mut write.statement, bounds, RowFormat::Arrays)
        })?;

        if let Some(before) = before {
            let difference = before.difference(session, &mut self.changes.digest)?;
            let is_filled =
                write.kind == Kind::Create && difference.iter().any(|change| change.rows > Some(0));
            // Its rows are not searched for times, so no run at another time counts as like this.
            self.changes.timeless.take_if(|_| is_filled);
            if is_filled && let Some(values) = &mut self.changes.new_values {
                ddl::digest_rows(session, &write.object, -1, &mut values.created_rows)?;
            }
            self.schema_changes.extend(difference);
            return Ok(());
        }
        // A table's own ON CONFLICT REPLACE does not show in the statement.
        if has_deleted {
            session.rules.statements.check(Kind::Delete)?;
        }
        let rows = if is_view {
            self.changes.total() - changed_before
        } else {
            session.connection.changes()
        };
        self.rows_affected += rows;
        if object_type == "virtual" {
            self.tally_virtual(&write, rows, rows_before)?;
        }
        if write.statement.column_count() > 0 {
            self.keep_returned(&page)?;
        }
        self.check_whole_tables()
    }

    /// The hook sees only the tables in which a virtual one keeps its data. `rows_before` is known
    /// if the statement may replace some.
    fn tally_virtual(
        &mut self,
        write: &Write<'_>,
        rows: u64,
        rows_before: Option<i64>,
    ) -> Result<(), Fault> {
        let (inserted, updated, mut deleted) = match write.kind {
            Kind::Insert => (rows, 0, 0),
            Kind::Update => (0, rows, 0),
            _ => (0, 0, rows),
        };
        if let Some(before) = rows_before {
            deleted =
                inserted.saturating_add_signed(before - ddl::count(self.session, &write.object)?);
        }
        let tally = self.changes.tables.entry(write.object.clone()).or_default();
        tally.inserted += inserted;
        tally.updated += updated;
        tally.deleted += deleted;
        tally.hit += updated + deleted;
        Ok(())
    }

    fn keep_returned(&mut self, page: &Page) -> Result<(), Fault> {
        self.room = self.room.saturating_sub(page.columns.len() + page.rows.len() + 64);
        let columns: Value = serde_json::from_str(&page.columns)?;
        let rows: Value = serde_json::from_str(&format!("[{}]", page.rows))?;
        self.returned.push(object! {
            "truncated": page.cut_by.is_some(),
            "count": page.count,
            "columns": columns,
            "rows": rows,
        });
        Ok(())
    }

    fn check_whole_tables(&mut self) -> Result<(), Fault> {
        for (table, tally) in self.changes.tables.iter().filter(|(_, tally)| tally.hit > 1) {
            // If every old row was hit, these are all that the table can have now.
            let accounted_for = (tally.hit + tally.inserted).saturating_sub(tally.deleted);
            let sql = format!("SELECT 1 FROM {} LIMIT 1 OFFSET {accounted_for}", quoted(table));
            if self.danger.is_none() && self.session.inspect(&sql, [], |_| Ok(()))?.is_empty() {
                let name = if self.session.shows(table, "") { table } else { "a table" };
                return self.find_dangerous(format!("it hits every row of {name}"));
            }
        }
        Ok(())
    }

    fn find_dangerous(&mut self, why: String) -> Result<(), Fault> {
        Ok(Risk::Dangerous.check(self.job.max_risk, self.danger.get_or_insert(why))?)
    }

    /// Of a run that was given [`NewValues::for_preview`].
    pub fn fingerprint(&self, seed: Seed, clock: Option<Time>) -> Result<Fingerprint, Fault> {
        let values = self
            .changes
            .new_values
            .as_ref()
            .ok_or_else(|| Error::internal("no values were kept"))?;
        Ok(Fingerprint {
            rows: self.changes.rows_digest(),
            values: values.summary(self.session)?,
            seed,
            clock,
        })
    }

    pub fn matches(&self, previewed: &Fingerprint) -> Result<bool, Fault> {
        if self.changes.rows_digest() != previewed.rows {
            return Ok(false);
        }
        let values = self.changes.new_values.as_ref();
        values.map_or(Ok(true), |values| values.matches(self.session, &previewed.values))
    }

    /// Call this before the run, to ask [`Self::differs_only_in_times`] afterwards.
    pub fn note_times_around(&mut self, time: Time) {
        self.changes.timeless = Some(Timeless::around(time));
    }

    pub fn differs_only_in_times(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (&self.changes.timeless, &other.changes.timeless) else {
            return false;
        };
        own.is_like(others) && self.changes.rows_digest() == other.changes.rows_digest()
    }

    /// `outcome` has why a commit would fail.
    pub fn into_preview(self, outcome: Result<&Fingerprint, Error>) -> Result<Preview, Fault> {
        Ok(Preview {
            risk: if self.danger.is_some() { Risk::Dangerous } else { Risk::Write },
            measured: true,
            fingerprint: outcome.as_ref().ok().map(serde_json::to_string).transpose()?,
            report: self.report(outcome.is_ok()),
            failure: outcome.err(),
        })
    }

    /// SQLite does not say which key failed. It is found by letting the statement through.
    pub fn name_foreign_key(&self, error: Error) -> Error {
        let session = self.session;
        let find = || -> Result<Vec<String>, Fault> {
            if let Some((sql, params)) = self.job.script.0.get(self.statements_done) {
                session.run_own("PRAGMA defer_foreign_keys = on")?;
                let mut write = Write::prepare(session, sql)?;
                values::bind(&mut write.statement, params)?;
                Page::of(&mut write.statement, self.job.bounds, RowFormat::Arrays)?;
            }
            foreign_keys::violated(session)
        };
        // OR ROLLBACK ends the transaction, and undoes the statements before it.
        let may_look =
            error.message.ends_with(foreign_keys::FAILED) && !session.connection.is_autocommit();
        match (may_look && session.hidden().is_none()).then(find) {
            Some(Ok(keys)) if !keys.is_empty() => error.with("violated_keys", keys),
            _ => error,
        }
    }

    /// What was done, within the size of a result.
    pub fn report(mut self, is_complete: bool) -> Object {
        let mut report =
            object! { "rows_affected": if is_complete { self.rows_affected } else { 0 } };
        report.extend(self.danger.take().map(|why| ("dangerous_because".to_owned(), json!(why))));
        if !is_complete {
            return report;
        }
        let (mut changes, mut samples) = (Vec::new(), Vec::new());
        for (table, tally) in
            self.changes.tables.iter().filter(|(table, _)| self.session.shows(table, ""))
        {
            changes.push(json!({
                "table": table,
                "inserted": tally.inserted,
                "updated": tally.updated,
                "deleted": tally.deleted,
                "by_triggers_or_cascades": tally.indirect,
            }));
            samples.extend(self.named(table, &tally.samples));
        }
        if self.returned.len() == 1 {
            report.extend(self.returned.remove(0));
        }
        let returned = self.returned.into_iter().map(Value::Object).collect();
        // The front adds keys of its own.
        let mut room =
            self.job.bounds.max_result_bytes.saturating_sub(json!(report).to_string().len() + 500);
        for (key, mut items) in [
            ("changes", changes),
            ("returned", returned),
            ("schema_changes", self.schema_changes.iter().map(|change| json!(change)).collect()),
            ("samples", samples),
        ] {
            let count = items.len();
            items.retain(|item| spend(&mut room, item.to_string().len() + 1));
            if items.len() < count {
                report.insert(format!("{key}_left_out"), json!(count - items.len()));
            }
            if !items.is_empty() {
                report.insert(key.to_owned(), items.into());
            }
        }
        report
    }

    fn named(&self, table: &str, samples: &[Sample]) -> Vec<Value> {
        // After DDL the names might not be those that the values had.
        let is_unsure = self
            .schema_changes
            .iter()
            .any(|change| change.name == table && change.before.is_some());
        let columns = schema::all_columns(self.session, table).ok().filter(|_| !is_unsure);
        let Some(columns) = columns else { return Vec::new() };
        let row = |values: &Vec<Option<Value>>| -> Object {
            let shown = columns
                .iter()
                .zip(values)
                .filter(|(column, _)| self.session.shows(table, &column.name));
            shown
                .filter_map(|(column, value)| Some((column.name.clone(), value.clone()?)))
                .collect()
        };
        let named = |sample: &Sample| {
            json!({
                "table": table,
                "before": sample.before.as_ref().map(row),
                "after": sample.after.as_ref().map(row),
            })
        };
        samples.iter().map(named).collect()
    }
}
