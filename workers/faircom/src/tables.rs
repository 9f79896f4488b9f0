//! The four table tools, and the cap on any listing.

use bulkhead_ipc::{Bounds, Code, Error, Object, object, spend, suggest};
use serde_json::{Value, json};
use wildmatch::WildMatchPattern;

use crate::Job;
use crate::api::{data, found};

/// The most that FairCom accepts. Without `maxRecords` it would stop at 20, and not say so.
pub const MAX_RECORDS: usize = 65_535;
/// For a result's keys other than its rows.
pub const ENVELOPE_BYTES: usize = 900;

/// Cuts `result.data` to `limit` items and to the size of a result, and says whether it did.
pub fn capped(
    mut envelope: Object,
    limit: usize,
    bounds: Bounds,
    next_step: &str,
) -> Result<Object, Error> {
    let Some(items) = envelope["result"].get_mut("data").and_then(Value::as_array_mut) else {
        return Ok(envelope);
    };
    let mut room = bounds.max_result_bytes.saturating_sub(ENVELOPE_BYTES);
    let fits = |item: &&Value| spend(&mut room, item.to_string().len() + 1);
    let (kept, all) = (items.iter().take(limit).take_while(fits).count(), items.len());
    if kept == 0 && all.min(limit) > 0 {
        return Err(Error::too_large(
            format!("the first item alone is over max_result_bytes ({})", bounds.max_result_bytes),
            format!("{next_step} For that item, have the administrator raise the limit."),
        ));
    }
    items.truncate(kept);
    let mut result = object! { "truncated": kept < all, "count": kept };
    result.extend((kept < all).then(|| ("hint".to_owned(), json!(next_step))));
    result.extend(envelope);
    Ok(result)
}

async fn all_tables(job: Job<'_>) -> Result<Object, Error> {
    let mut params = object! { "maxRecords": MAX_RECORDS };
    params.extend(job.call.text("database").map(|name| ("databaseName".to_owned(), json!(name))));
    job.read("db", "listTables", &job.in_database(params)).await
}

fn name_of(table: &Value) -> Option<&str> {
    table["tableName"].as_str().or(table.as_str())
}

pub async fn list(job: Job<'_>) -> Result<Object, Error> {
    let mut envelope = all_tables(job).await?;
    if let Some(pattern) = job.call.text("name_like") {
        let like = WildMatchPattern::<'%', '_'>::new_case_insensitive(pattern);
        let all = data(&envelope);
        let matched = Vec::from_iter(
            all.iter()
                .filter(|table| name_of(table).is_some_and(|name| like.matches(name)))
                .cloned(),
        );
        let filter = json!({
            "name_like": pattern,
            "applied": true,
            "source_count": all.len(),
            "matched_count": matched.len(),
            "unknown_name_count": all.iter().filter(|table| name_of(table).is_none()).count(),
            "reason": null,
        });
        envelope.extend(object! { "result": { "data": matched }, "filter": filter });
    }
    let bounds = job.source.bounds;
    capped(envelope, bounds.max_rows, bounds, "Narrow the list with name_like.")
}

/// A table that SQL knows, if there is one of that name.
pub async fn plain(job: Job<'_>, owner: Option<&str>, name: &str) -> Result<Option<Value>, Error> {
    let mut params = object! { "tableNames": [name] };
    params.extend(owner.map(|owner| ("ownerName".to_owned(), json!(owner))));
    let described = found(job.read("db", "describeTables", &job.in_database(params)).await)?;
    Ok(described.and_then(|envelope| data(&envelope).first().cloned()))
}

pub async fn describe(job: Job<'_>) -> Result<Object, Error> {
    let name = job.call.text("table_name").unwrap_or_default();
    let table = match plain(job, None, name).await {
        Ok(Some(table)) => Some(table),
        Err(error) if error.code != Code::UpstreamError => return Err(error),
        // Servers other than Edge have no hub, and refuse the second question.
        first => {
            let params = object! { "tables": [job.in_database(object! { "tableName": name })] };
            match job.read("hub", "describeIntegrationTables", &params).await {
                Ok(envelope) => {
                    data(&envelope).first().cloned().map_or(first, |table| Ok(Some(table)))?
                }
                Err(error) if matches!(error.code, Code::NotFound | Code::UpstreamError) => first?,
                Err(error) => return Err(error),
            }
        }
    };
    let Some(Value::Object(mut table)) = table else { return Err(not_found(job, name).await) };
    table.insert("columns".to_owned(), table.get("fields").cloned().unwrap_or(json!([])));
    Ok(table)
}

pub async fn not_found(job: Job<'_>, name: &str) -> Error {
    let known = all_tables(job).await.ok();
    let names = known.iter().flat_map(data).filter_map(name_of);
    let hint = suggest::hint(name, names, "Call list_tables for the names.");
    Error::not_found(format!("FairCom has no table {name}"), hint)
        .with("reason_code", "table_not_found")
}

pub async fn columns(job: Job<'_>) -> Result<Object, Error> {
    let columns = describe(job).await?["columns"].take();
    let count = columns.as_array().map_or(0, Vec::len);
    Ok(object! {
        "table_name": job.call.text("table_name"),
        "columns": columns,
        "column_count": count,
    })
}

pub async fn indexes(job: Job<'_>) -> Result<Object, Error> {
    let table = describe(job).await?;
    let mut params =
        object! { "tableName": job.call.text("table_name"), "maxRecords": MAX_RECORDS };
    params.extend(
        table.into_iter().filter(|(key, _)| ["databaseName", "ownerName"].contains(&key.as_str())),
    );
    let listed = found(job.read("db", "listIndexes", &job.in_database(params)).await)?;
    let indexes = listed.as_ref().map(data).unwrap_or_default();
    Ok(object! {
        "table_name": job.call.text("table_name"),
        "indexes": indexes,
        "index_count": indexes.len(),
    })
}
