//! `sql_execute`.

use std::ops::Range;
use std::time::Instant;

use bulkhead_ipc::{Code, Commit, Error, Object, Preview, Risk, object};
use bulkhead_sql::{Kind, Piece, Token};
use serde::Deserialize;
use serde_json::{Value, json};

use super::aim::Aim;
use super::query::checked;
use super::statement::Statement;
use crate::Job;
use crate::api::Status;

pub struct Change<'a> {
    pub job: Job<'a>,
    pub statement: Statement,
    pub params: &'a [Value],
    /// The pieces that name the table of an INSERT, UPDATE or DELETE.
    pub table: Option<Range<usize>>,
    pub where_at: Option<usize>,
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
                return Err(Error::unavailable(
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
    let execution = if obstacle.is_none() { "executed_and_rolled_back" } else { "not_executed" };
    let summary = rows
        .map_or(format!("{kind}, with an unknown effect"), |rows| format!("{kind} of {rows} rows"));
    let mut report = object! {
        "status": if failure.is_none() { "success" } else { "invalid" },
        "execution_status": execution,
        "statement": change.statement.text,
        "statement_type": if kind.is_ddl() { "DDL".to_owned() } else { kind.to_string() },
        "params": change.params,
        "rows_affected": rows,
        "execution_time_ms": started.elapsed().as_millis() as u64,
        "changes": {
            "inserted_rows": rows_if(Kind::Insert),
            "updated_rows": rows_if(Kind::Update),
            "deleted_rows": rows_if(Kind::Delete),
        },
        "preview": summary,
        "preview_details": {
            "target_table": change.table.clone().map(|table| change.statement.slice(table)),
            "operation": kind.to_string(),
            "scoped_by_where": change.where_at.is_some(),
            "row_estimate": rows,
        },
        "sample_results": { "before": aim.samples, "after": null },
        "warnings": Vec::from_iter(obstacle.map(|why| format!("Nothing was executed, because \
            {why}. Constraints were not checked."))),
        "hint": "To apply it, send the same call with confirm_write and without dry_run.",
        "dry_run_applied": true,
        "confirm_write_required": true,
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
    let may_go_too_far = change.statement.kind != Kind::Insert && commit.max_risk < Risk::Dangerous;
    if commit.fingerprint.is_some() || may_go_too_far {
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
                return Err(Error::denied(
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
            return Err(Error::denied(
                format!("the statement also has {what}"),
                "Send one plain statement. If that word is a column's name, put it in \
                 double quotes.",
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
            error.hint += " It was rolled back, but a table without transaction control keeps \
                any rows that were changed first.";
            return Err(error);
        }
        if verdicts.is_empty() {
            return Err(Error::outcome_unknown("FairCom's reply says nothing about the statement"));
        }
        let affected = reactions[0]["affectedRows"].as_u64().or(result["affectedRows"].as_u64());
        Ok((envelope, affected))
    }
}
