//! The `db` actions.

use regex_lite::Regex;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Statement};
use serde_json::{Value, json};

use super::{Outcome, Refusal, names, page};

pub const CATALOGUE: &str = "ATTACH ':memory:' AS admin; CREATE TABLE admin.systrigger (tbl);
    CREATE TABLE admin.sys_ref_constrs (tblname, ref_tblname);";

pub fn act(database: &Connection, action: &str, params: &Value) -> Outcome {
    let all = |sql: &str, name: &str| -> Vec<Value> {
        let mut statement = database.prepare(sql).unwrap();
        let rows = statement.query_map([name], |row| row.get::<_, String>(0)).unwrap();
        rows.map(|row| serde_json::from_str(&row.unwrap()).unwrap()).collect()
    };
    let result = match action {
        "getRecordsUsingSQL" => return records(database, params),
        "runSqlStatements" | "runSQLStatements" => run(database, params),
        "listTables" if params["databaseName"].as_str().is_some_and(|name| name != "faircom") => {
            return Err((4094, "no such database".to_owned()));
        }
        "listTables" => page(
            all(
                "SELECT json_object('tableName', name, 'ownerName', ?1) FROM \
            sqlite_schema WHERE type = 'table'",
                "admin",
            )
            .into_iter(),
            params,
        ),
        "listIndexes" => page(
            all(
                "SELECT json_object('indexName', name, 'unique', \"unique\") \
            FROM pragma_index_list(?1)",
                params["tableName"].as_str().unwrap(),
            )
            .into_iter(),
            params,
        ),
        "describeTables" => {
            let name = names(&params["tableNames"])
                .next()
                .ok_or((12025, "tableNames is missing".to_owned()))?;
            let fields = all(
                "SELECT json_object('name', name, 'type', type, 'primaryKey', pk) \
                FROM pragma_table_info(?1)",
                &name,
            );
            if fields.is_empty() {
                return Err((4023, format!("no table {name}")));
            }
            let model = if name.starts_with("raw_") { "noTransactions" } else { "logTransactions" };
            json!({ "data": [{ "tableName": name, "fields": fields, "transactionModel": model }] })
        }
        _ => return Err((14701, format!("unknown action {action}"))),
    };
    Ok(result.to_string())
}

fn refusal(cause: rusqlite::Error) -> Refusal {
    let message = cause.to_string();
    let codes = [
        ("no such table", -20005),
        ("no such column", -20006),
        ("UNIQUE", -17002),
        ("constraint", -20116),
    ];
    (
        codes.iter().find(|(words, _)| message.contains(words)).map_or(-20003, |(_, code)| *code),
        message,
    )
}

/// SKIP and TOP become LIMIT, which FairCom itself does not know.
fn prepare<'a>(database: &'a Connection, sql: &str) -> Result<Statement<'a>, Refusal> {
    static PATTERNS: std::sync::LazyLock<[Regex; 2]> = std::sync::LazyLock::new(|| {
        [
            r"(?i)\sLIMIT\s+\d",
            r"(?is)^(SELECT\s+(?:DISTINCT\s+)?)(?:SKIP (\d+) )?(?:TOP (\d+) )?(?:SKIP (\d+) )?(.*)",
        ]
        .map(|pattern| Regex::new(pattern).unwrap())
    });
    let [limit, top] = &*PATTERNS;
    if sql.contains("LIMIT") && limit.is_match(sql) {
        return Err((-20003, "syntax error at LIMIT".to_owned()));
    }
    let has_counts = sql.contains("TOP ") || sql.contains("SKIP ");
    let translated = has_counts.then(|| top.captures(sql)).flatten().map(|parts| {
        let number = |at, default| parts.get(at).map_or(default, |part| part.as_str());
        format!(
            "{}{} LIMIT {} OFFSET {}",
            &parts[1],
            &parts[5],
            number(3, "-1"),
            number(2, number(4, "0"))
        )
    });
    database.prepare(translated.as_deref().unwrap_or(sql)).map_err(refusal)
}

fn bind(
    statement: &mut Statement<'_>,
    position: Option<usize>,
    value: &Value,
) -> Result<(), Refusal> {
    let value = match value {
        Value::Number(number) => {
            number.as_i64().map_or(ValueRef::Real(number.as_f64().unwrap()), ValueRef::Integer)
        }
        Value::String(text) => ValueRef::Text(text.as_bytes()),
        Value::Null => ValueRef::Null,
        _ => return Err((-20127, "bad parameters".to_owned())),
    };
    statement
        .raw_bind_parameter(position.unwrap_or(0), value)
        .map_err(|_| (-20127, "bad parameters".to_owned()))
}

fn records(database: &Connection, params: &Value) -> Outcome {
    let mut statement = prepare(database, params["sql"].as_str().unwrap_or_default())?;
    if !statement.readonly() {
        return Err((-20039, "not a SELECT".to_owned()));
    }
    for (value, position) in params["sqlParams"].as_array().into_iter().flatten().zip(1..) {
        bind(&mut statement, Some(position), value)?;
    }
    let columns = Vec::from_iter(statement.column_names().map(|name| json!(name).to_string()));
    let (skip, most) = (
        params["skipRecords"].as_u64().unwrap_or(0) as usize,
        params["maxRecords"].as_i64().map_or(20, |most| most as usize),
    );
    let rows = statement.raw_query().mapped(|row| {
        let cells = columns.iter().enumerate().map(|(at, name)| match row.get_ref_unwrap(at) {
            ValueRef::Integer(number) => format!("{name}:{number}"),
            ValueRef::Real(number) => format!("{name}:{number}"),
            // A BLOB of digits stands for a NUMERIC that no float can hold.
            ValueRef::Blob(digits) => format!("{name}:{}", String::from_utf8_lossy(digits)),
            ValueRef::Text(text) => format!("{name}:{}", json!(String::from_utf8_lossy(text))),
            ValueRef::Null => format!("{name}:null"),
        });
        Ok(format!("{{{}}}", Vec::from_iter(cells).join(",")))
    });
    let rows = rows.skip(skip).take(most).collect::<Result<Vec<_>, _>>().map_err(refusal)?;
    let fields =
        Vec::from_iter(columns.iter().map(|name| format!(r#"{{"name":{name},"type":"varchar"}}"#)))
            .join(",");
    // As on the real server, this can be true although nothing follows.
    Ok(format!(
        r#"{{"dataFormat":"objects","fields":[{fields}],"data":[{}],"moreRecords":{}}}"#,
        rows.join(","),
        rows.len() == most
    ))
}

fn run(database: &Connection, params: &Value) -> Value {
    let total_before = database.total_changes();
    let statements = Vec::from_iter(
        params["sqlStatements"].as_array().unwrap().iter().map(|sql| sql.as_str().unwrap()),
    );
    let one = |sql: &&str| -> Result<usize, Refusal> {
        let mut statement = prepare(database, sql)?;
        for named in params["inParams"].as_array().into_iter().flatten() {
            let position = statement
                .parameter_index(&format!(":{}", named["name"].as_str().unwrap()))
                .unwrap();
            bind(&mut statement, position, &named["value"])?;
        }
        statement
            .raw_execute()
            .map(|rows| if database.total_changes() > total_before { rows } else { 0 })
            .map_err(refusal)
    };
    database.execute_batch("BEGIN").unwrap();
    let reactions = Vec::from_iter(statements.iter().map(one).map(|outcome| match outcome {
        Ok(rows) => json!({ "errorCode": 0, "errorMessage": "", "affectedRows": rows }),
        Err((code, message)) => json!({ "errorCode": code, "errorMessage": message }),
    }));
    let rolls_back = params["atEnd"] == "rollback"
        || (params["atEnd"] != "commit"
            && reactions.iter().any(|reaction| reaction["errorCode"] != 0));
    let ignores_rollback = statements.iter().any(|sql| sql.contains("raw_"));
    database
        .execute_batch(if rolls_back && !ignores_rollback { "ROLLBACK" } else { "COMMIT" })
        .unwrap();
    json!({ "reactions": reactions })
}
