//! `list_tables` and `describe_table`.

use bulkhead_ipc::{Bounds, Error, spend, suggest};
use rusqlite::Row;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::analytics::outline::{Finding, Outline, computed_columns};
use crate::fault::Fault;
use crate::query::{ENVELOPE_BYTES, RowFormat};
use crate::session::Session;

pub struct Table {
    pub name: String,
    /// `table`, `view` or `virtual`.
    pub kind: String,
    pub definition: String,
}

#[derive(Serialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub declared_type: String,
    pub nullable: bool,
    pub primary_key: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
}

/// Larger tables are listed without a count, which would take a scan.
const LARGEST_COUNTED: u32 = 10_000;

impl Column {
    pub fn may_be_text(&self) -> bool {
        let numeric = ["INT", "REAL", "FLOA", "DOUB", "NUM", "DEC", "BOOL"];
        !numeric.iter().any(|word| self.declared_type.to_uppercase().contains(word))
    }

    pub fn is_date(&self) -> bool {
        ["DATE", "TIMESTAMP"].iter().any(|word| self.declared_type.to_uppercase().contains(word))
    }
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn probe(session: &Session) -> Result<(), Fault> {
    session.inspect("SELECT 1 FROM sqlite_schema LIMIT 1", [], |_| Ok(())).map(drop)
}

/// The tables and views that an agent may see and whose names match a LIKE pattern, by name.
pub fn tables(session: &Session, pattern: &str) -> Result<Vec<Table>, Fault> {
    let mut tables = all_tables(session, pattern)?;
    if let Some(hidden) = session.hidden() {
        tables.retain(|table| !hidden.has_table(&table.name));
    }
    Ok(tables)
}

pub fn all_tables(session: &Session, pattern: &str) -> Result<Vec<Table>, Fault> {
    let sql = r"SELECT name, iif(type = 'table' AND rootpage = 0, 'virtual', type), sql
        FROM sqlite_schema
        WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
            AND (name LIKE ?1 ESCAPE '\' OR name = ?1)
        ORDER BY name COLLATE NOCASE";
    session.inspect(sql, [pattern], |row| {
        Ok(Table { name: text(row, 0)?, kind: row.get(1)?, definition: text(row, 2)? })
    })
}

/// Old programs wrote comments and defaults in other encodings, which should spoil no listing.
pub fn text(row: &Row<'_>, column: usize) -> rusqlite::Result<String> {
    let bytes = row.get_ref(column)?.as_bytes_or_null()?;
    Ok(String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned())
}

pub fn find<'a>(tables: &'a [Table], name: &str) -> Result<&'a Table, Error> {
    let found = tables.iter().find(|table| table.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| no_such_table(name, tables))
}

pub fn no_such_table(name: &str, known: &[Table]) -> Error {
    let names = known.iter().map(|table| table.name.as_str());
    let hint = suggest::hint(name, names, "Call list_tables for the names.");
    Error::not_found(format!("no such table: {name}"), hint)
}

/// The columns that an agent may see.
pub fn columns(session: &Session, table: &str) -> Result<Vec<Column>, Fault> {
    let mut columns = all_columns(session, table)?;
    columns.retain(|column| session.shows(table, &column.name));
    Ok(columns)
}

pub fn all_columns(session: &Session, table: &str) -> Result<Vec<Column>, Fault> {
    let sql = r#"SELECT name, type, pk > 0, dflt_value, hidden > 1, NOT "notnull"
        FROM pragma_table_xinfo(?1) WHERE hidden <> 1"#;
    let mut columns = session.inspect(sql, [table], |row| {
        Ok(Column {
            name: text(row, 0)?,
            declared_type: text(row, 1)?,
            primary_key: row.get(2)?,
            default: Some(text(row, 3)?).filter(|default| !default.is_empty()),
            generated: row.get(4)?,
            nullable: row.get(5)?,
        })
    })?;
    // An INTEGER PRIMARY KEY is the rowid, which is never null although it is not declared so.
    if let [key] = &mut Vec::from_iter(columns.iter_mut().filter(|column| column.primary_key))[..] {
        key.nullable &= !key.declared_type.eq_ignore_ascii_case("integer");
    }
    Ok(columns)
}

#[derive(Default, Deserialize)]
pub struct ListTables {
    name_like: Option<String>,
    #[serde(default)]
    offset: usize,
}

pub fn list_tables(session: &Session, asked: &ListTables, bounds: Bounds) -> Result<Value, Fault> {
    let all = tables(session, "%")?;
    let matched = tables(session, asked.name_like.as_deref().unwrap_or("%"))?;
    let mut room = bounds.max_result_bytes.saturating_sub(ENVELOPE_BYTES);
    let mut listed = Vec::new();
    for table in matched.iter().skip(asked.offset) {
        let mut entry = json!({ "table": table.name, "type": table.kind });
        if let Err(fault) = outline(session, table, &all, &mut entry) {
            entry["error"] = fault.into_schema_problem()?.into();
        }
        if listed.is_empty() && entry.to_string().len() >= room {
            entry = json!({ "table": table.name, "type": table.kind });
        }
        if !spend(&mut room, entry.to_string().len() + 1) {
            break;
        }
        listed.push(entry);
    }
    let next_offset = asked.offset + listed.len();
    let truncated = next_offset < matched.len();
    let mut result = json!({ "truncated": truncated, "count": listed.len() });
    if truncated {
        result["total"] = matched.len().into();
        result["next_offset"] = next_offset.into();
        result["hint"] = format!("Call again with offset {next_offset}, or give name_like.").into();
    }
    result["tables"] = listed.into();
    Ok(result)
}

fn outline(
    session: &Session,
    table: &Table,
    all: &[Table],
    entry: &mut Value,
) -> Result<(), Fault> {
    let columns = columns(session, &table.name)?;
    match session.rules.row_format {
        RowFormat::Arrays => {
            entry["column_names"] = columns.into_iter().map(|column| column.name).collect()
        }
        RowFormat::Objects => entry["columns"] = json!(columns),
    }
    if table.kind == "table" {
        let sql = format!(
            "SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {LARGEST_COUNTED} + 1)",
            quoted(&table.name)
        );
        match session.inspect(&sql, [], |row| row.get::<_, u32>(0))?[0] {
            count @ ..=LARGEST_COUNTED => entry["row_count"] = count.into(),
            _ => entry["more_rows_than"] = LARGEST_COUNTED.into(),
        }
    }
    let (outline, computed) =
        (Outline::of(session, table, all)?, computed_columns(session, &table.name));
    if !outline.relations().is_empty() {
        entry["relations"] = json!(outline.relations());
    }
    if !computed.is_empty() {
        entry["computed_columns"] = json!(computed);
    }
    Ok(())
}

#[derive(Deserialize)]
pub struct Search {
    pattern: String,
}

pub fn search(session: &Session, asked: &Search, bounds: Bounds) -> Result<String, Fault> {
    let pattern = asked.pattern.trim().to_lowercase();
    let matches = |name: &str| {
        let name = name.to_lowercase();
        pattern
            .split(['%', '*'])
            .try_fold(name.as_str(), |rest, part| Some(rest.split_once(part)?.1))
            .is_some()
    };
    let (mut found, mut total) = (Vec::new(), 0);
    let mut room = bounds.max_result_bytes.checked_sub(ENVELOPE_BYTES);
    for table in tables(session, "%")? {
        let columns = columns(session, &table.name)
            .or_else(|fault| fault.into_schema_problem().map(|_| Vec::new()))?;
        let names = columns
            .iter()
            .map(|column| column.name.as_str())
            .chain(computed_columns(session, &table.name));
        let names = Vec::from_iter(names.filter(|name| matches(name)));
        if matches(&table.name) || !names.is_empty() {
            let entry = json!({ "table": table.name, "column_names": names });
            room = room.and_then(|room| room.checked_sub(entry.to_string().len() + 1));
            found.extend(room.map(|_| entry));
            total += 1;
        }
    }
    Ok(json!({
        "truncated": found.len() < total,
        "count": found.len(),
        "total": total,
        "tables": found,
    })
    .to_string())
}

#[derive(Deserialize)]
pub struct DescribeTable {
    table_name: String,
    #[serde(default)]
    offset: usize,
}

/// The columns are paged. What else is known of the table comes with the first page, as far as it
/// fits in half of that.
pub fn describe_table(
    session: &Session,
    asked: &DescribeTable,
    bounds: Bounds,
) -> Result<String, Fault> {
    let all = tables(session, "%")?;
    let table @ Table { name, kind, definition } = find(&all, &asked.table_name)?;
    let mut result = json!({ "table": name, "type": kind });
    let sql = session.hidden().is_none().then(|| ("sql", json!(definition)));
    let columns = match columns(session, name) {
        Ok(columns) => columns,
        Err(fault) => {
            result["error"] = fault.into_schema_problem()?.into();
            sql.into_iter().for_each(|(key, sql)| result[key] = sql);
            return Ok(result.to_string());
        }
    };
    let (outline, computed) = (Outline::of(session, table, &all)?, computed_columns(session, name));
    let parts = [
        ("foreign_keys", json!(foreign_keys(session, name)?)),
        ("relations", json!(outline.relations())),
        ("indexes", json!(indexes(session, name)?)),
    ];
    let computed = (!computed.is_empty()).then(|| ("computed_columns", json!(computed)));
    let mut parts =
        Vec::from_iter(parts.into_iter().chain(computed).chain(sql).filter(|_| asked.offset == 0));
    let half = bounds.max_result_bytes.saturating_sub(ENVELOPE_BYTES + name.len()) / 2;
    let (mut room, mut left_out) = (half, Vec::new());
    parts.retain(|(key, part)| {
        let fits = spend(&mut room, key.len() + part.to_string().len() + 4);
        left_out.extend((!fits).then_some(*key));
        fits
    });
    room += half;

    let mut page = Vec::new();
    for column in columns.iter().skip(asked.offset) {
        let mut entry = json!(column);
        match outline.kind_of(&column.name)? {
            Some(Finding::Sure(kind)) => entry["kind"] = json!(kind),
            Some(Finding::InDoubt(cause)) => entry["kind_in_doubt"] = json!(cause),
            None => {}
        }
        if !spend(&mut room, entry.to_string().len() + 1) && !page.is_empty() {
            break;
        }
        page.push(entry);
    }
    let next_offset = asked.offset.saturating_add(page.len());
    result["columns"] = page.into();
    parts.into_iter().for_each(|(key, part)| result[key] = part);
    if next_offset < columns.len() {
        (result["truncated"], result["total"]) = (true.into(), columns.len().into());
        result["next_offset"] = next_offset.into();
    }
    if !left_out.is_empty() {
        result["too_long_to_show"] = json!(left_out);
    }
    Ok(result.to_string())
}

#[derive(Serialize, Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub table: String,
    pub references: Vec<Option<String>>,
    pub on_delete: String,
    pub on_update: String,
}

pub fn foreign_keys(session: &Session, table: &str) -> Result<Vec<ForeignKey>, Fault> {
    // A key that names no columns refers to the other table's primary key.
    let sql = r#"SELECT json_object(
            'columns', json_group_array("from" ORDER BY seq),
            'table', "table",
            'references', json_group_array(coalesce("to",
                (SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1)) ORDER BY seq),
            'on_delete', on_delete, 'on_update', on_update)
        FROM pragma_foreign_key_list(?1) AS k GROUP BY id ORDER BY id DESC"#;
    let mut keys: Vec<ForeignKey> = objects(session, sql, table)?;
    keys.retain(|key| {
        key.columns.iter().all(|column| session.shows(table, column))
            && key
                .references
                .iter()
                .all(|column| session.shows(&key.table, column.as_deref().unwrap_or("")))
    });
    Ok(keys)
}

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    /// `None` stands for an expression.
    pub columns: Vec<Option<String>>,
    pub unique: bool,
    pub partial: bool,
}

pub fn indexes(session: &Session, table: &str) -> Result<Vec<Index>, Fault> {
    let sql = r#"SELECT json_object(
            'name', name,
            'columns', json(
                (SELECT json_group_array(name ORDER BY seqno) FROM pragma_index_info(i.name))),
            'unique', json(iif("unique", 'true', 'false')),
            'partial', json(iif(partial, 'true', 'false')))
        FROM pragma_index_list(?1) AS i ORDER BY name"#;
    let mut indexes: Vec<Index> = objects(session, sql, table)?;
    if session.hidden().is_some_and(|hidden| hidden.has_any_of(table)) {
        let is_shown = |column: &Option<String>| {
            column.as_ref().is_some_and(|name| session.shows(table, name))
        };
        indexes.retain(|index| !index.partial && index.columns.iter().all(is_shown));
    }
    Ok(indexes)
}

fn objects<T: serde::de::DeserializeOwned>(
    session: &Session,
    sql: &str,
    table: &str,
) -> Result<Vec<T>, Fault> {
    let rows = session.inspect(sql, [table], |row| text(row, 0))?;
    rows.iter().map(|row| Ok(serde_json::from_str(row)?)).collect()
}
