//! `sql_query` and `sql_query_page`. Rows pass through as the text that FairCom sent.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bulkhead_ipc::{Code, Error, Object, object, spend};
use bulkhead_sql::{Kind, Token};
use bulkhead_upstream::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::limit::refuse_limits;
use super::statement::{Statement, tokens};
use crate::Job;
use crate::tables::{ENVELOPE_BYTES, MAX_RECORDS};

const DEFAULT_PAGE_SIZE: usize = 100;

/// The call's statement and parameters, if the source allows them.
pub fn checked(job: Job<'_>) -> Result<(Statement, &[Value]), Error> {
    let statement = Statement::parse(job.text("statement").unwrap_or_default())?;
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
        Some(what) => Err(Error::new(
            Code::Denied,
            format!("this tool runs one SELECT that only reads, and the statement has {what}"),
            "Use sql_execute for changes. If that word is a column's name, put it in double quotes.",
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

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Records<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    data_format: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    number_format: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    binary_format: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    fields: Option<&'a RawValue>,
    #[serde(borrow)]
    pub data: Vec<&'a RawValue>,
    /// FairCom's own can be true when there are none, so one row more is asked for instead.
    #[serde(skip_deserializing)]
    more_records: bool,
    #[serde(skip_deserializing)]
    returned_record_count: usize,
}

impl<'a> Records<'a> {
    pub fn of(response: &'a Response) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            result: Records<'a>,
        }
        let envelope = serde_json::from_slice::<Envelope<'_>>(&response.body);
        envelope.map(|envelope| envelope.result).map_err(|cause| {
            Error::new(
                Code::UpstreamError,
                format!("FairCom's reply has no rows in it: {cause}"),
                "Tell the administrator.",
            )
        })
    }

    fn cut(&mut self, rows: usize, bytes: usize) -> Result<(), Error> {
        let mut room = bytes
            .saturating_sub(ENVELOPE_BYTES + self.fields.map_or(0, |fields| fields.get().len()));
        let fits = |row: &&&RawValue| spend(&mut room, row.get().len() + 1);
        self.returned_record_count = self.data.iter().take(rows).take_while(fits).count();
        self.more_records = self.returned_record_count < self.data.len();
        self.data.truncate(self.returned_record_count);
        if self.more_records && self.data.is_empty() {
            let message = format!("the first row alone is over max_result_bytes ({bytes})");
            return Err(Error::new(
                Code::TooLarge,
                message,
                "Select fewer columns, or parts of long values.",
            ));
        }
        Ok(())
    }

    fn into_result(self, mut head: Object, job: Job<'_>) -> Result<String, Error> {
        head.extend(object! { "errorCode": 0, "errorMessage": "" });
        head.extend(job.compatibility());
        let mut text = Vec::with_capacity(
            ENVELOPE_BYTES + self.data.iter().map(|row| row.get().len() + 1).sum::<usize>(),
        );
        #[derive(Serialize)]
        struct Result<'a> {
            #[serde(flatten)]
            head: Object,
            result: Records<'a>,
        }
        serde_json::to_writer(&mut text, &Result { head, result: self })
            .map_err(Error::internal)?;
        String::from_utf8(text).map_err(Error::internal)
    }
}

pub async fn query(job: Job<'_>) -> Result<String, Error> {
    let (statement, params) = checked_select(job)?;
    let bounds = job.source.bounds;
    let most = bounds.max_rows.min(MAX_RECORDS - 1);
    let response = select(job, &statement.text, params, 0, most + 1).await?;
    let mut records = Records::of(&response)?;
    records.cut(most, bounds.max_result_bytes)?;
    let mut head = object! { "truncated": records.more_records, "count": records.data.len() };
    let hint = "There are more rows. Narrow the query, or read them with sql_query_page.";
    head.extend(records.more_records.then(|| ("hint".to_owned(), json!(hint))));
    records.into_result(head, job)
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
    let earlier = job.text("continuation_token").map(|token| {
        let json = BASE64_URL_SAFE_NO_PAD.decode(token.trim()).map_err(|_| stale())?;
        serde_json::from_slice::<Continuation>(&json).map_err(|_| stale())
    });
    let earlier = earlier.transpose()?;
    let order_by =
        job.text("order_by").or(earlier.as_ref().and_then(|earlier| earlier.order_by.as_deref()));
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
    let asked = job.number("page_size").or(earlier.as_ref().map(|earlier| earlier.page_size));
    let page_size = asked.unwrap_or(DEFAULT_PAGE_SIZE).clamp(1, most);
    let offset = earlier
        .as_ref()
        .map_or((job.number("page").unwrap_or(1) - 1) * page_size, |earlier| earlier.offset);
    let response = select(job, &sql, params, offset, page_size + 1).await?;
    let mut records = Records::of(&response)?;
    records
        .cut(page_size, bounds.max_result_bytes.saturating_sub(2 * order_by.map_or(0, str::len)))?;

    let (count, has_more) = (records.data.len(), records.more_records);
    let next = Continuation {
        offset: offset + count,
        page_size,
        order_by: order_by.map(String::from),
        query,
    };
    // After a page that the byte cap cut short, only the token leads on without a gap.
    let next_page =
        (has_more && next.offset.is_multiple_of(page_size)).then_some(next.offset / page_size + 1);
    let token = has_more.then(|| BASE64_URL_SAFE_NO_PAD.encode(json!(next).to_string()));
    let head = object! {
        "truncated": has_more && count < asked.unwrap_or(page_size),
        "page": { "offset": offset, "limit": page_size, "count": count, "has_more": has_more },
        "has_more": has_more, "next_page": next_page, "next_cursor": next_page,
        "continuation": { "token": token, "hint": "Send it as continuation_token, with the same statement and params." },
        "snapshot": { "consistent": false, "note": "Each page is a separate read. Order by a unique key." },
    };
    records.into_result(head, job)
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
fn checked_order(order_by: &str) -> Result<String, Error> {
    let refusal =
        || Error::invalid("order_by must be a list of columns", "Write it like: name DESC, id");
    let pieces = tokens(order_by).map_err(|_| refusal())?.pieces;
    let terms = pieces.split(|piece| piece.token == Token::Comma).map(|term| {
        let (column, direction) = match term {
            [column @ .., last] if last.is("ASC") || last.is("DESC") => (column, format!(" {}", last.token)),
            column => (column, String::new()),
        };
        let is_name = |part: &[bulkhead_sql::Piece]| matches!(part, [only] if matches!(only.token, Token::Word(_) | Token::Number(..)) && !only.is("NEXTVAL"));
        let is_column = column.split(|piece| piece.token == Token::Period).all(is_name);
        is_column.then(|| String::from_iter(column.iter().map(|piece| &order_by[piece.bytes.clone()])) + &direction)
    });
    Ok(terms.collect::<Option<Vec<_>>>().ok_or_else(refusal)?.join(", "))
}
