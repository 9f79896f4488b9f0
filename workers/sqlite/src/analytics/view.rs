//! A table as an agent sees it: its fields, each with the SQL that gives it from the alias `t`.

use bulkhead_ipc::{Error, Object, suggest};
use rusqlite::Statement;
use serde_json::Value;

use super::relations::{self, Relation};
use super::settings_of;
use crate::fault::Fault;
use crate::schema::{self, Table, quoted};
use crate::session::Session;
use crate::values::{self, Cell};

/// Every number is at most this, and all text is above it.
pub const INFINITY: &str = "9e999";
const MOST_TABLES_IN_A_STAR: usize = 50;
const MOST_NAMES_IN_A_HINT: usize = 40;

pub struct View<'a> {
    pub session: &'a Session,
    pub table: String,
    pub fields: Vec<Field>,
    /// The fields that name one row. A view has none.
    pub key: Vec<Field>,
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    /// SQL for what is stored, which for a label is its key.
    pub stored: String,
    pub lookup: Option<Lookup>,
    /// `None` if the declaration leaves it to the values.
    kind: Option<Kind>,
    /// Keys behind labels, and configured columns, have to be asked for.
    pub is_default: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Number,
    Date,
    Category,
}

#[derive(Clone)]
pub struct Lookup {
    /// The field that has the key itself.
    pub key_field: String,
    /// With the alias `l`.
    pub table: String,
    pub key: String,
    pub label: String,
    pub has_integer_key: bool,
}

impl Lookup {
    /// A subquery can neither drop nor multiply rows, as a join could. An orphan shows its key.
    pub fn label_of(&self, key: &str) -> String {
        let Self { table, key: own, label, .. } = self;
        let row = format!("FROM {table} WHERE {own} = {key}");
        format!(
            "coalesce((SELECT {label} {row}), iif(EXISTS (SELECT 1 {row}), NULL, '#' || {key}))"
        )
    }
}

impl Field {
    fn new(name: &str, stored: String, kind: Option<Kind>, is_default: bool) -> Self {
        Self { name: name.to_owned(), stored, lookup: None, kind, is_default }
    }

    pub fn shown(&self) -> String {
        self.lookup.as_ref().map_or(self.stored.clone(), |lookup| lookup.label_of(&self.stored))
    }
}

impl<'a> View<'a> {
    pub fn of(session: &'a Session, name: Option<&str>) -> Result<Self, Fault> {
        let tables = schema::tables(session, "%")?;
        let Table { name: table, kind, .. } = match name.or(session.rules.main_table.as_deref()) {
            Some(name) => schema::find(&tables, name)?,
            None => obvious_table(session, &tables)?,
        };
        let columns = schema::all_columns(session, table)?;
        let mut view = Self { session, table: table.clone(), fields: Vec::new(), key: Vec::new() };
        for column in columns.iter().filter(|column| session.shows(table, &column.name)) {
            let kind = if column.is_date() {
                Some(Kind::Date)
            } else {
                (!column.may_be_text()).then_some(Kind::Number)
            };
            let field = Field::new(&column.name, format!("t.{}", quoted(&column.name)), kind, true);
            view.key.extend(column.primary_key.then(|| field.clone()));
            view.fields.push(field);
        }
        let key_length = columns.iter().filter(|column| column.primary_key).count();
        if key_length == 0 && kind != "view" {
            let row_number = Field::new(
                &view.free_name("row_number"),
                "t._rowid_".to_owned(),
                Some(Kind::Number),
                true,
            );
            view.key.push(row_number.clone());
            view.fields.insert(0, row_number);
        } else if view.key.len() < key_length {
            view.key.clear();
        }
        for relation in relations::of(session, table, &tables)? {
            view.add_label(relation, columns.iter());
        }
        for (name, sql) in settings_of(session, table).iter().flat_map(|settings| &settings.columns)
        {
            view.fields.push(Field::new(&view.free_name(name), format!("({sql})"), None, false));
        }
        Ok(view)
    }

    fn add_label<'c>(
        &mut self,
        relation: Relation,
        mut columns: impl Iterator<Item = &'c schema::Column>,
    ) {
        let Relation { column, table, references, label, .. } = relation;
        let (Some(label), Some(place)) =
            (label, self.fields.iter().position(|field| field.name == column))
        else {
            return;
        };
        let has_integer_key = columns
            .any(|own| own.name == column && own.declared_type.to_uppercase().contains("INT"));
        let mut key = self.fields[place].clone();
        key.is_default = self.key.iter().any(|part| part.name == column);
        let name = match relations::stem(&column) {
            Some(stem) => self.free_name(stem),
            None => std::mem::replace(&mut key.name, self.free_name(&format!("{column}_id"))),
        };
        let lookup = Lookup {
            key_field: key.name.clone(),
            table: format!("{} AS l", quoted(&table)),
            key: format!("l.{}", quoted(&references)),
            label,
            has_integer_key,
        };
        self.fields[place] = Field {
            lookup: Some(lookup),
            ..Field::new(&name, key.stored.clone(), Some(Kind::Category), true)
        };
        self.fields.push(key);
    }

    fn free_name(&self, name: &str) -> String {
        if self.find(name).is_some() {
            self.free_name(&format!("{name}_"))
        } else {
            name.to_owned()
        }
    }

    pub fn find(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name.eq_ignore_ascii_case(name))
    }

    pub fn field(&self, name: &str) -> Result<&Field, Error> {
        self.find(name).ok_or_else(|| {
            let names = || self.fields.iter().map(|field| field.name.as_str());
            let valid = Vec::from_iter(names().take(MOST_NAMES_IN_A_HINT));
            let hint = suggest::hint(name, names(), "Use one of details.columns.");
            Error::not_found(format!("{} has no column {name}", self.table), hint)
                .with("columns", valid)
        })
    }

    pub fn default_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| field.is_default)
    }

    pub fn kind(&self, field: &Field) -> Result<Kind, Fault> {
        if let Some(kind) = field.kind {
            return Ok(kind);
        }
        let stored = &field.stored;
        let sql = format!(
            "SELECT max(typeof(x) IN ('integer', 'real')) AS number, min(x GLOB \
             '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*' AND date(x) NOTNULL) AS date
             FROM (SELECT {stored} AS x {} WHERE {stored} <> '' LIMIT 1000)",
            self.source()
        );
        let sample = self.row(&sql)?;
        Ok(if sample["number"] == 1 {
            Kind::Number
        } else if sample["date"] == 1 {
            Kind::Date
        } else {
            Kind::Category
        })
    }

    pub fn source(&self) -> String {
        format!("FROM {} AS t", quoted(&self.table))
    }

    pub fn check(&self) -> Result<(), Fault> {
        let mut related = settings_of(self.session, &self.table)
            .into_iter()
            .flat_map(|settings| settings.relations.keys());
        related.try_for_each(|column| self.field(column).map(drop))?;
        let all = Vec::from_iter(self.fields.iter().map(Field::shown)).join(", ");
        self.prepare(&format!("SELECT {all} {}", self.source()), &[]).map(drop)
    }

    pub fn prepare(&self, sql: &str, params: &[Value]) -> Result<Statement<'a>, Fault> {
        let mut statement = self.session.prepare_read(sql)?;
        values::bind(&mut statement, &Value::from(params))?;
        Ok(statement)
    }

    /// For a query with few rows.
    pub fn objects(&self, sql: &str, params: &[Value]) -> Result<Vec<Object>, Fault> {
        self.first_objects(sql, params, usize::MAX)
    }

    /// Stops after the row that takes the text and BLOBs past `room`.
    pub fn first_objects(
        &self,
        sql: &str,
        params: &[Value],
        mut room: usize,
    ) -> Result<Vec<Object>, Fault> {
        let mut statement = self.prepare(sql, params)?;
        let names = Vec::from_iter(statement.column_names().map(String::from));
        let (mut rows, mut objects) = (statement.raw_query(), Vec::new());
        while room > 0
            && let Some(row) = rows.next()?
        {
            let cell = |(column, name): (usize, &String)| {
                let value = row.get_ref(column)?;
                room = room.saturating_sub(value.as_bytes().map_or(0, <[u8]>::len));
                Ok((name.clone(), serde_json::to_value(Cell(value))?))
            };
            objects.push(names.iter().enumerate().map(cell).collect::<Result<_, Fault>>()?);
        }
        Ok(objects)
    }

    /// For an aggregate, which always has one.
    pub fn row(&self, sql: &str) -> Result<Object, Fault> {
        Ok(self.objects(sql, &[])?.pop().unwrap_or_default())
    }
}

/// The table to which all others are lookups.
fn obvious_table<'a>(session: &Session, tables: &'a [Table]) -> Result<&'a Table, Fault> {
    let stored = Vec::from_iter(tables.iter().filter(|table| table.kind == "table"));
    for table in stored.iter().filter(|_| stored.len() <= MOST_TABLES_IN_A_STAR) {
        let relations = relations::of(session, &table.name, tables)?;
        let is_lookup = |other: &Table| {
            relations.iter().any(|relation| relation.table.eq_ignore_ascii_case(&other.name))
        };
        if stored.iter().all(|other| other.name == table.name || is_lookup(other)) {
            return Ok(table);
        }
    }
    Err(Error::invalid("this database has no main table", "Give `table`, from list_tables.").into())
}
