//! `sql_query` and `sql_query_page`.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bulkhead_ipc::{Error, Object, object};
use bulkhead_sql::{Kind, Piece, Token};
use bulkhead_upstream::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::limit::refuse_limits;
use super::records;
use super::statement::{Statement, tokens};
use crate::Job;
use crate::tables::MAX_RECORDS;

const DEFAULT_PAGE_SIZE: usize = 100;

/// The call's statement and parameters, if the source allows them.
pub fn checked(job: Job<'_>) -> Result<(Statement, &[Value]), Error> {
    let statement = Statement::parse(job.call.text("statement").unwrap_or_default())?;
    job.source.rules.check(&statement)?;
    refuse_limits(&statement)?;
    let params =
        job.call.arguments.get("params").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let marks = statement.marks_before(statement.pieces().len());
    if marks != params.len() {
        let message =
            format!("the statement has {marks} ? marks, and params has {} values", params.len());
        return Err(Error::invalid(message, "Give one value for each mark."));
    }
    Ok((statement, params))
}

fn checked_select(job: Job<'_>) -> Result<(Statement, &[Value]), Error> {
    let (statement, params) = checked(job)?;
    match statement
        .side_effect(0)
        .or((statement.kind != Kind::Select).then(|| statement.kind.to_string()))
    {
        None => Ok((statement, params)),
        Some(what) => Err(Error::denied(
            format!("this tool runs one SELECT that only reads, and the statement has {what}"),
            "Use sql_execute for changes. If that word is a column's name, put it in \
             double quotes.",
        )),
    }
}

pub async fn select(
    job: Job<'_>,
    sql: &str,
    params: &[Value],
    skip: usize,
    most: usize,
) -> Result<Response, Error> {
    let mut request = object! { "sql": sql, "skipRecords": skip, "maxRecords": most };
    request.extend((!params.is_empty()).then(|| ("sqlParams".to_owned(), json!(params))));
    job.source.api.read_raw("getRecordsUsingSQL", &job.in_database(request), job.stop).await
}

pub async fn query(job: Job<'_>) -> Result<String, Error> {
    let (statement, params) = checked_select(job)?;
    let bounds = job.source.bounds;
    let most = bounds.max_rows.min(MAX_RECORDS - 1);
    let response = select(job, &statement.text, params, 0, most + 1).await?;
    let head = |count, has_more: bool| {
        let mut head = object! { "truncated": has_more, "count": count };
        let hint = "There are more rows. Narrow the query, or read them with sql_query_page.";
        head.extend(has_more.then(|| ("hint".to_owned(), json!(hint))));
        head
    };
    records::result(job, response, (most, bounds.max_result_bytes), head).await
}

/// Needs no signature: its order is checked like any other, and an offset grants nothing.
#[derive(Deserialize, Serialize)]
struct Continuation {
    offset: usize,
    page_size: usize,
    order_by: Option<String>,
    query: String,
}

pub async fn query_page(job: Job<'_>) -> Result<String, Error> {
    let (statement, params) = checked_select(job)?;
    let stale = || {
        Error::invalid(
            "the continuation_token is not from this statement, params and order",
            "Send them as for the first page, or leave the token out.",
        )
    };
    let earlier = job.call.text("continuation_token").map(|token| {
        let json = BASE64_URL_SAFE_NO_PAD.decode(token.trim()).map_err(|_| stale())?;
        serde_json::from_slice::<Continuation>(&json).map_err(|_| stale())
    });
    let earlier = earlier.transpose()?;
    let order_by = job
        .call
        .text("order_by")
        .or(earlier.as_ref().and_then(|earlier| earlier.order_by.as_deref()));
    let sql = ordered(&statement, order_by)?;
    job.source.rules.check(&Statement::parse(&sql)?)?;
    let query = hex::encode(&Sha256::digest(json!([sql, params]).to_string())[..12]);
    if earlier
        .as_ref()
        .is_some_and(|earlier| earlier.query != query || earlier.offset > u32::MAX as usize)
    {
        return Err(stale());
    }

    let bounds = job.source.bounds;
    let most = bounds.max_rows.min(MAX_RECORDS - 1);
    let number = |name| job.call.number(name).map(|number| number as usize);
    let asked = number("page_size").or(earlier.as_ref().map(|earlier| earlier.page_size));
    let page_size = asked.unwrap_or(DEFAULT_PAGE_SIZE).clamp(1, most);
    let offset = earlier
        .as_ref()
        .map_or((number("page").unwrap_or(1) - 1).saturating_mul(page_size), |earlier| {
            earlier.offset
        });
    let response = select(job, &sql, params, offset, page_size + 1).await?;
    let room = bounds.max_result_bytes.saturating_sub(2 * order_by.map_or(0, str::len));
    let this = Continuation { offset, page_size, order_by: order_by.map(String::from), query };
    let head = move |count, has_more| this.head(count, has_more, asked.unwrap_or(page_size));
    records::result(job, response, (page_size, room), head).await
}

impl Continuation {
    /// What a page that starts here says of itself, and of the next.
    fn head(self, count: usize, has_more: bool, asked_size: usize) -> Object {
        let (offset, size) = (self.offset, self.page_size);
        let next = Self { offset: offset.saturating_add(count), ..self };
        // After a page that the byte cap cut short, only the token leads on without a gap.
        let next_page =
            (has_more && next.offset.is_multiple_of(size)).then(|| next.offset / size + 1);
        object! {
            "truncated": has_more && count < asked_size,
            "page": { "offset": offset, "limit": size, "count": count, "has_more": has_more },
            "has_more": has_more,
            "next_page": next_page,
            "next_cursor": next_page,
            "continuation": {
                "token": has_more.then(|| BASE64_URL_SAFE_NO_PAD.encode(json!(next).to_string())),
                "hint": "Send it as continuation_token, with the same statement and params.",
            },
            "snapshot": {
                "consistent": false,
                "note": "Each page is a separate read. Order by a unique key.",
            },
        }
    }
}

fn ordered(statement: &Statement, order_by: Option<&str>) -> Result<String, Error> {
    let order_by = order_by.map(checked_order).transpose()?;
    let Some(own) = statement.tokens.find_outermost(&["ORDER", "BY"]) else {
        return Ok(format!("{} ORDER BY {}", statement.text, order_by.as_deref().unwrap_or("1")));
    };
    let own = statement.slice(own + 2..statement.pieces().len());
    match order_by {
        Some(other) if !other.replace(' ', "").eq_ignore_ascii_case(&own.replace(' ', "")) => {
            Err(Error::invalid(
                "the statement has an ORDER BY, and order_by is another",
                "Give only one of the two.",
            ))
        }
        _ => Ok(statement.text.clone()),
    }
}

/// Columns or positions, each with ASC or DESC if wanted, and nothing else.
pub fn checked_order(order_by: &str) -> Result<String, Error> {
    let refusal =
        || Error::invalid("order_by must be a list of columns", "Write it like: name DESC, id");
    let pieces = tokens(order_by).map_err(|_| refusal())?.pieces;
    let is_name = |part: &[Piece]| match part {
        [only] => matches!(only.token, Token::Word(_) | Token::Number(..)) && !only.is("NEXTVAL"),
        _ => false,
    };
    let terms = pieces.split(|piece| piece.token == Token::Comma).map(|term| {
        let direction = term.last().filter(|last| last.is("ASC") || last.is("DESC"));
        let column = &term[..term.len() - usize::from(direction.is_some())];
        let mut text = String::from_iter(column.iter().map(|piece| &order_by[piece.bytes.clone()]));
        text.extend(direction.map(|word| format!(" {}", word.token)));
        column.split(|piece| piece.token == Token::Period).all(is_name).then_some(text)
    });
    Ok(terms.collect::<Option<Vec<_>>>().ok_or_else(refusal)?.join(", "))
}
