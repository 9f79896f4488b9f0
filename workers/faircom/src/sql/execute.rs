//! `sql_execute`.
//!
//! On a table without transaction control, FairCom's rollback does nothing. So a dry run executes
//! only where nothing could outlast it, and otherwise counts with a SELECT.

use std::ops::Range;
use std::time::Instant;

use bulkhead_ipc::{Code, Commit, Error, Object, Preview, Risk, object};
use bulkhead_sql::{Kind, Piece, Token};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::query::{Records, checked, select};
use super::statement::Statement;
use crate::api::{Status, found};
use crate::{Job, tables};

const ROWS_DIGESTED: usize = 1000;
const SAMPLE_ROWS: usize = 5;
const LONGEST_SAMPLE: usize = 2000;
/// What may stand before a bracket in a statement that a dry run executes. Anything else could be a
/// stored function.
const HARMLESS_BEFORE_BRACKET: &[&str] = &[
    "VALUES", "IN", "AND", "OR", "NOT", "WHERE", "EXISTS", "SET", "SELECT", "FROM", "ON", "WHEN",
    "THEN", "ELSE", "ABS", "AVG", "CAST", "COALESCE", "CONCAT", "COUNT", "LENGTH", "LOWER", "MAX",
    "MIN", "NOW", "NULLIF", "NVL", "ROUND", "SUBSTR", "SUM", "TRIM", "UPPER",
];
/// The catalogue's tables of triggers and of foreign keys, through which other tables could change.
const DEPENDANTS: [&str; 2] = [
    "SELECT tbl FROM admin.systrigger WHERE LOWER(tbl) = ?",
    "SELECT tblname FROM admin.sys_ref_constrs WHERE LOWER(ref_tblname) = ?",
];

struct Change<'a> {
    job: Job<'a>,
    statement: Statement,
    params: &'a [Value],
    /// The pieces that name the table of an INSERT, UPDATE or DELETE.
    table: Option<Range<usize>>,
    where_at: Option<usize>,
}

/// The rows that a statement is aimed at, as a SELECT finds them.
#[derive(Default)]
struct Aim {
    rows: Option<u64>,
    is_whole_table: bool,
    samples: Vec<Value>,
    fingerprint: Option<String>,
}

pub async fn preview(job: Job<'_>) -> Result<Preview, Error> {
    let (change, started) = (Change::of(job)?, Instant::now());
    let (aim, mut failure) = match change.aim().await {
        Err(error) if is_about_the_statement(&error) => (Aim::default(), Some(error)),
        aim => (aim?, None),
    };
    let obstacle = match failure {
        Some(_) => Some("it would fail"),
        None => change.why_not_to_execute().await?,
    };
    let mut rows = aim.rows;
    if obstacle.is_none() {
        match change.run("rollback").await {
            Ok((_, affected)) => rows = affected.or(rows),
            Err(error) if is_about_the_statement(&error) => failure = Some(error),
            Err(error) if error.code == Code::OutcomeUnknown => {
                return Err(Error::new(
                    Code::Unavailable,
                    "FairCom did not finish the dry run, which asked only for a rollback",
                    "Try again.",
                ));
            }
            Err(error) => return Err(error),
        }
    }
    let kind = change.statement.kind;
    let rows_if = |wanted| if kind == wanted { rows } else { Some(0) };
    let danger = change.danger(&aim);
    let mut report = object! {
        "status": if failure.is_none() { "success" } else { "invalid" },
        "execution_status": if obstacle.is_none() { "executed_and_rolled_back" } else { "not_executed" },
        "statement": change.statement.text, "statement_type": if kind.is_ddl() { "DDL".to_owned() } else { kind.to_string() },
        "params": change.params, "rows_affected": rows, "execution_time_ms": started.elapsed().as_millis() as u64,
        "changes": { "inserted_rows": rows_if(Kind::Insert), "updated_rows": rows_if(Kind::Update), "deleted_rows": rows_if(Kind::Delete) },
        "preview": rows.map_or(format!("{kind}, with an unknown effect"), |rows| format!("{kind} of {rows} rows")),
        "preview_details": {
            "target_table": change.table.clone().map(|table| change.statement.slice(table)), "operation": kind.to_string(),
            "scoped_by_where": change.where_at.is_some(), "row_estimate": rows,
        },
        "sample_results": { "before": aim.samples, "after": null },
        "warnings": Vec::from_iter(obstacle.map(|why| format!("Nothing was executed, because {why}. Constraints were not checked."))),
        "hint": "To apply it, send the same call with confirm_write and without dry_run.",
        "dry_run_applied": true, "confirm_write_required": true,
    };
    report.extend(danger.iter().map(|why| ("dangerous_because".to_owned(), json!(why))));
    let risk = if danger.is_some() { Risk::Dangerous } else { Risk::Write };
    Ok(Preview {
        risk,
        measured: obstacle.is_none(),
        failure,
        fingerprint: aim.fingerprint,
        report,
    })
}

pub async fn commit(job: Job<'_>, commit: &Commit) -> Result<Object, Error> {
    let change = Change::of(job)?;
    let check = |aim: &Aim| {
        change.danger(aim).map_or(Ok(()), |why| Risk::Dangerous.check(commit.max_risk, &why))
    };
    check(&Aim::default())?;
    if change.statement.kind != Kind::Insert
        && (commit.fingerprint.is_some() || commit.max_risk < Risk::Dangerous)
    {
        let aim = change.aim().await?;
        check(&aim)?;
        if commit.fingerprint.is_some() && aim.fingerprint != commit.fingerprint {
            let message =
                "the data has changed since the preview, so this would touch other rows or values";
            return Err(Error::new(
                Code::Conflict,
                message,
                "Nothing was changed. Run it with dry_run again.",
            ));
        }
    }
    let (mut envelope, affected) = change.run("rollbackOnError").await?;
    envelope.insert("rows_affected".to_owned(), json!(affected));
    Ok(envelope)
}

fn is_about_the_statement(error: &Error) -> bool {
    matches!(error.code, Code::NotFound | Code::UpstreamError)
}

impl<'a> Change<'a> {
    fn of(job: Job<'a>) -> Result<Self, Error> {
        let (statement, params) = checked(job)?;
        let pieces = statement.pieces();
        let start = match statement.kind {
            Kind::Select => {
                return Err(Error::new(
                    Code::Denied,
                    "this tool is for changes",
                    "Run a SELECT with sql_query.",
                ));
            }
            Kind::Update => Some(1),
            Kind::Insert | Kind::Delete => Some(
                1 + usize::from(
                    pieces.get(1).is_some_and(|piece| piece.is("INTO") || piece.is("FROM")),
                ),
            ),
            _ => None,
        };
        let table = start.map(|start| {
            let is_word =
                |at: usize| matches!(pieces.get(at), Some(Piece { token: Token::Word(_), .. }));
            let has_owner = pieces.get(start + 1).is_some_and(|piece| piece.token == Token::Period);
            let end = start + if has_owner { 3 } else { 1 };
            (is_word(start) && is_word(end - 1))
                .then_some(start..end)
                .ok_or_else(|| Error::invalid("the statement names no table", "Correct it."))
        });
        let table = table.transpose()?;
        if let Some(what) = table
            .as_ref()
            .and_then(|table| statement.side_effect(table.end))
            .filter(|what| what != "NEXTVAL")
        {
            return Err(Error::new(
                Code::Denied,
                format!("the statement also has {what}"),
                "Send one plain statement. If that word is a column's name, put it in double quotes.",
            ));
        }
        Ok(Self {
            job,
            where_at: statement.tokens.find_outermost(&["WHERE"]),
            statement,
            params,
            table,
        })
    }

    fn danger(&self, aim: &Aim) -> Option<String> {
        let kind = self.statement.kind;
        let holds_code = || {
            ["PROCEDURE", "FUNCTION", "TRIGGER", "DROP", "ALTER", "DELETE"]
                .iter()
                .any(|word| self.statement.tokens.has_outermost(&[word]))
        };
        match kind {
            Kind::Update | Kind::Delete if self.where_at.is_none() => {
                Some(format!("the {kind} has no WHERE"))
            }
            Kind::Update | Kind::Delete => {
                aim.is_whole_table.then(|| "it hits every row of the table".to_owned())
            }
            Kind::Insert => None,
            Kind::Create if !holds_code() => None,
            _ => Some(format!("it is {kind}")),
        }
    }

    /// The owner, if one is given, and the name.
    fn table_name(&self) -> Option<(Option<String>, String)> {
        let name = |at: usize| match &self.statement.pieces()[at].token {
            Token::Word(word) => word.value.replace("\"\"", "\"").to_lowercase(),
            _ => String::new(),
        };
        self.table
            .as_ref()
            .map(|table| ((table.len() > 1).then(|| name(table.start)), name(table.end - 1)))
    }

    async fn count(&self, rows: &str, params: &[Value]) -> Result<u64, Error> {
        let response =
            select(self.job, &format!("SELECT COUNT(*) AS n FROM {rows}"), params, 0, 1).await?;
        let row: Option<Object> = Records::of(&response)?
            .data
            .first()
            .and_then(|row| serde_json::from_str(row.get()).ok());
        let count = row.and_then(|row| {
            row.values().next().and_then(|n| n.as_u64().or_else(|| n.as_str()?.parse().ok()))
        });
        count.ok_or_else(|| {
            Error::new(Code::UpstreamError, "FairCom gave no count", "Tell the administrator.")
        })
    }

    async fn aim(&self) -> Result<Aim, Error> {
        let (statement, end) = (&self.statement, self.statement.pieces().len());
        let Some(table) = self.table.clone() else { return Ok(Aim::default()) };
        let outermost = |word| statement.tokens.find_outermost(&[word]);
        // Counting must not advance a sequence.
        let counted_from =
            if statement.kind == Kind::Insert { outermost("SELECT") } else { self.where_at };
        if counted_from.is_some_and(|start| statement.side_effect(start).is_some()) {
            return Err(Error::invalid(
                "NEXTVAL cannot be used to choose rows",
                "Use it only in VALUES or SET.",
            ));
        }
        let params = &self.params[statement.marks_before(counted_from.unwrap_or(end))..];
        if statement.kind == Kind::Insert {
            self.count(&format!("{} WHERE 1 = 0", statement.slice(table)), &[]).await?;
            let rows = match (counted_from, outermost("VALUES")) {
                (Some(query), _) => Some(
                    self.count(&format!("({}) AS source", statement.slice(query..end)), params)
                        .await?,
                ),
                (None, values) => values.map(|at| {
                    statement.pieces()[at..]
                        .iter()
                        .filter(|piece| piece.depth == 0 && piece.token == Token::LParen)
                        .count() as u64
                }),
            };
            return Ok(Aim { rows, ..Aim::default() });
        }

        let with_alias =
            statement.slice(table.start..outermost("SET").or(self.where_at).unwrap_or(end));
        let aimed_at =
            format!("{with_alias} {}", statement.slice(self.where_at.unwrap_or(end)..end));
        let rows = self.count(&aimed_at, params).await?;
        let is_whole_table = rows > 1 && {
            let beyond = select(
                self.job,
                &format!("SELECT 1 AS n FROM {with_alias}"),
                &[],
                rows as usize,
                1,
            )
            .await?;
            Records::of(&beyond)?.data.is_empty()
        };
        let response =
            select(self.job, &format!("SELECT * FROM {aimed_at}"), params, 0, ROWS_DIGESTED)
                .await?;
        let mut texts = Vec::from_iter(Records::of(&response)?.data.iter().map(|row| row.get()));
        let samples = texts
            .iter()
            .filter(|row| row.len() <= LONGEST_SAMPLE)
            .take(SAMPLE_ROWS)
            .map(|row| sample(row))
            .collect();
        texts.sort_unstable();
        let fingerprint = Some(format!("{rows}:{}", hex::encode(Sha256::digest(texts.concat()))));
        Ok(Aim { rows: Some(rows), is_whole_table, samples, fingerprint })
    }

    async fn why_not_to_execute(&self) -> Result<Option<&'static str>, Error> {
        let (Some(table), Some((owner, name))) = (&self.table, self.table_name()) else {
            return Ok(Some("only INSERT, UPDATE and DELETE are known to roll back"));
        };
        let may_call_code = self.statement.pieces()[table.end..].windows(2).any(|pair| {
            matches!(pair[0].token, Token::Word(_))
                && pair[1].token == Token::LParen
                && !HARMLESS_BEFORE_BRACKET.iter().any(|word| pair[0].is(word))
        });
        if may_call_code || self.statement.side_effect(table.end).is_some() {
            return Ok(Some("it uses a function or a sequence that might not roll back"));
        }
        let described = tables::plain(self.job, owner.as_deref(), &name)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        let is_it =
            described["tableName"].as_str().is_some_and(|found| found.eq_ignore_ascii_case(&name));
        if !is_it
            || !matches!(
                described["transactionModel"].as_str(),
                Some("logTransactions" | "ramTransactions")
            )
        {
            return Ok(Some("the table is not known to be transactional"));
        }
        for sql in DEPENDANTS {
            match found(
                select(self.job, sql, &[json!(name)], 0, 1).await.map_err(no_catalogue_only),
            ) {
                Ok(None) => {}
                Ok(Some(response)) if Records::of(&response)?.data.is_empty() => {}
                _ => {
                    return Ok(Some(
                        "triggers or foreign keys could reach tables that do not roll back",
                    ));
                }
            }
        }
        Ok(None)
    }

    /// Returns the envelope and the rows affected, if FairCom says.
    async fn run(&self, at_end: &str) -> Result<(Object, Option<u64>), Error> {
        // runSqlStatements takes values only by name.
        let (mut sql, mut copied, mut values) = (String::new(), 0, Vec::new());
        let marks = self
            .statement
            .pieces()
            .iter()
            .filter(|piece| matches!(piece.token, Token::Placeholder(_)));
        for (mark, value) in marks.zip(self.params) {
            let name = format!("p{}", values.len() + 1);
            sql += &format!("{}:{name} ", &self.statement.text[copied..mark.bytes.start]);
            copied = mark.bytes.end;
            values.push(json!({ "name": name, "value": value }));
        }
        sql += &self.statement.text[copied..];
        let mut params =
            object! { "sqlStatements": [sql.trim_end()], "atEnd": at_end, "onError": "stop" };
        params.extend((!values.is_empty()).then(|| ("inParams".to_owned(), json!(values))));

        let api = &self.job.source.api;
        let envelope = api
            .write("db", "runSqlStatements", &self.job.in_database(params), self.job.stop)
            .await?;
        let result = &envelope["result"];
        let reactions = result["reactions"]
            .as_array()
            .or(result["data"].as_array())
            .map_or(&[][..], Vec::as_slice);
        let verdicts = Vec::from_iter(reactions.iter().flat_map(Status::deserialize));
        if let Some(failed) = verdicts.iter().find(|status| status.error_code != 0) {
            let mut error = api.failure(failed, "the statement", &[]);
            error.hint += " It was rolled back, but a table without transaction control keeps any rows that were changed first.";
            return Err(error);
        }
        if verdicts.is_empty() {
            return Err(Error::outcome_unknown("FairCom's reply says nothing about the statement"));
        }
        let affected = reactions[0]["affectedRows"].as_u64().or(result["affectedRows"].as_u64());
        Ok((envelope, affected))
    }
}

/// A server without such a catalogue has no such objects. A missing column proves nothing.
fn no_catalogue_only(mut error: Error) -> Error {
    if error.details.get("errorCode") != Some(&json!(-20005)) {
        error.code = Code::UpstreamError;
    }
    error
}

/// A number that JSON libraries would round is shown as its digits in a string.
fn sample(row: &str) -> Value {
    let cells: std::collections::BTreeMap<String, &serde_json::value::RawValue> =
        serde_json::from_str(row).unwrap_or_default();
    let cell = |text: &str| {
        let value: Value = serde_json::from_str(text).unwrap_or_else(|_| json!(text));
        if value.is_f64() && text.len() > 16 { json!(text) } else { value }
    };
    Value::Object(cells.into_iter().map(|(name, value)| (name, cell(value.get()))).collect())
}
