//! The table of one call, with all that the call's paths reach from it.

use std::cell::RefCell;

use bulkhead_ipc::{Error, Object};
use rusqlite::Statement;
use serde_json::Value;

use super::field::{Field, Origin};
use super::paths::Joins;
use super::reading::Readings;
use super::shape::Shape;
use super::{relations, settings_of};
use crate::fault::Fault;
use crate::schema::{self, Table, quoted};
use crate::session::Session;
use crate::values::{self, Cell};

const MOST_TABLES_IN_A_STAR: usize = 50;
const MOST_FACTORS: usize = 4;

pub struct View<'a> {
    pub session: &'a Session,
    pub shape: Shape,
    pub readings: Readings<'a>,
    /// If an offer holds the caller to one table, the only paths that may leave it.
    pub only_paths: Option<Vec<String>>,
    tables: Vec<Table>,
    joins: RefCell<Joins>,
}

impl<'a> View<'a> {
    pub fn of(session: &'a Session, name: Option<&str>) -> Result<Self, Fault> {
        let tables = schema::tables(session, "%")?;
        let table = match name.or(session.rules.main_table.as_deref()) {
            Some(name) => schema::find(&tables, name)?,
            None => obvious_table(session, &tables)?,
        };
        let shape = Shape::of(session, table, &tables)?;
        let readings = Readings::new(session);
        Ok(Self { session, shape, readings, only_paths: None, tables, joins: RefCell::default() })
    }

    /// A column or label, a path to one, or a product of those.
    pub fn field(&self, name: &str) -> Result<Field, Fault> {
        if let Some(field) = self.shape.find(name) {
            return Ok(field.clone());
        }
        if name.contains('*') {
            return self.product(name);
        }
        let name = name.trim();
        if name.contains('.')
            && self.only_paths.as_ref().is_some_and(|paths| !paths.iter().any(|path| path == name))
        {
            let message = format!("this tool is held to {}, so it takes no path", self.shape.table);
            return Err(Error::denied(message, "Use that table's own columns and labels.").into());
        }
        self.joins.borrow_mut().follow(self.session, &self.tables, &self.shape, name)
    }

    fn product(&self, name: &str) -> Result<Field, Fault> {
        let names = Vec::from_iter(name.split('*').map(str::trim));
        if names.len() > MOST_FACTORS || names.contains(&"") {
            let message = format!("a product has 2 to {MOST_FACTORS} columns");
            return Err(Error::invalid(message, "Write it as price * quantity.").into());
        }
        let (mut own_names, mut factors, mut has_few_decimals) = (Vec::new(), Vec::new(), true);
        for name in &names {
            let field = self.field(name)?;
            factors.push(self.readings.numbers(&field)?);
            has_few_decimals &= self.readings.verdict(&field)?.has_few_decimals;
            own_names.push(field.name);
        }
        Ok(Field {
            name: own_names.join("*"),
            stored: format!("({})", factors.join(" * ")),
            origin: Origin::Product { has_few_decimals },
            is_default: false,
        })
    }

    /// Ask for it after the last field.
    pub fn source(&self) -> String {
        format!("FROM {} AS t{}", quoted(&self.shape.table), self.joins.borrow().sql())
    }

    pub fn check(&self) -> Result<(), Fault> {
        let settings = settings_of(self.session, &self.shape.table);
        for column in settings
            .iter()
            .flat_map(|settings| settings.relations.keys().chain(settings.kinds.keys()))
        {
            self.shape.exactly(column.trim()).ok_or_else(|| self.shape.lacks_column(column))?;
        }
        let all = Vec::from_iter(self.shape.fields.iter().map(Field::shown)).join(", ");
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
