//! One table as an agent sees it: its fields, each with the SQL that gives it from the alias `t`.

use bulkhead_ipc::{Error, suggest};

use super::field::{Field, Home, Lookup, Origin};
use super::kinds::Declaration;
use super::relations::{self, Relation, folded};
use super::{by_name, settings_of};
use crate::fault::Fault;
use crate::schema::{self, Column, Table, quoted};
use crate::session::Session;

const MOST_NAMES_IN_A_HINT: usize = 40;

pub struct Shape {
    pub table: String,
    pub fields: Vec<Field>,
    /// The fields that name one row. A view has none.
    pub key: Vec<Field>,
    pub relations: Vec<Relation>,
}

impl Shape {
    pub fn of(session: &Session, table: &Table, tables: &[Table]) -> Result<Self, Fault> {
        let Table { name, kind, .. } = table;
        let (columns, settings) = (schema::all_columns(session, name)?, settings_of(session, name));
        let field = |declared: Declaration, sql: String, is_default| {
            let configured = settings.and_then(|settings| by_name(&settings.kinds, &declared.name));
            let declared = Declaration { configured: configured.copied(), ..declared };
            Field {
                name: declared.name.clone(),
                stored: sql.clone(),
                origin: Origin::Column(Home { table: name.clone(), sql, declared }),
                is_default,
            }
        };
        let mut shape = Self {
            table: name.clone(),
            fields: Vec::new(),
            key: Vec::new(),
            relations: Vec::new(),
        };
        for column in columns.iter().filter(|column| session.shows(name, &column.name)) {
            let declared = Declaration {
                name: column.name.clone(),
                is_number: !column.may_be_text(),
                is_date: column.is_date(),
                configured: None,
            };
            let field = field(declared, format!("t.{}", quoted(&column.name)), true);
            shape.key.extend(column.primary_key.then(|| field.clone()));
            shape.fields.push(field);
        }
        let key_length = columns.iter().filter(|column| column.primary_key).count();
        if key_length == 0 && kind != "view" {
            let declared = Declaration {
                name: shape.free_name("row_number"),
                is_number: true,
                ..Declaration::default()
            };
            let row_number = field(declared, "t._rowid_".to_owned(), true);
            shape.key.push(row_number.clone());
            shape.fields.insert(0, row_number);
        } else if shape.key.len() < key_length {
            shape.key.clear();
        }
        for mut relation in relations::of(session, name, tables)? {
            relation.group_by = shape.add_label(&relation, &columns);
            shape.relations.push(relation);
        }
        for (name, sql) in settings.iter().flat_map(|settings| &settings.columns) {
            let declared = Declaration { name: shape.free_name(name), ..Declaration::default() };
            shape.fields.push(field(declared, format!("({sql})"), false));
        }
        Ok(shape)
    }

    /// Returns the label's name.
    fn add_label(&mut self, relation: &Relation, columns: &[Column]) -> Option<String> {
        let Relation { column, table, references, label, .. } = relation;
        let (label, place) =
            (label.clone()?, self.fields.iter().position(|field| field.name == *column)?);
        let has_integer_key = columns
            .iter()
            .any(|own| own.name == *column && own.declared_type.to_uppercase().contains("INT"));
        let mut key = self.fields[place].clone();
        key.is_default = self.key.iter().any(|part| part.name == *column);
        let name = match relations::stem(column) {
            Some(stem) => self.free_name(stem),
            None => std::mem::replace(&mut key.name, self.free_name(&format!("{column}_id"))),
        };
        let lookup = Lookup {
            key_field: key.name.clone(),
            table: format!("{} AS l", quoted(table)),
            key: format!("l.{}", quoted(references)),
            label,
            has_integer_key,
        };
        self.fields[place] = Field {
            name: name.clone(),
            stored: key.stored.clone(),
            origin: Origin::Label(lookup),
            is_default: true,
        };
        self.fields.push(key);
        Some(name)
    }

    fn free_name(&self, name: &str) -> String {
        match self.exactly(name) {
            Some(_) => self.free_name(&format!("{name}_")),
            None => name.to_owned(),
        }
    }

    pub fn exactly(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name.eq_ignore_ascii_case(name))
    }

    /// Also by a name that differs in spaces and underscores, or by that of a relation with no label.
    pub fn find(&self, name: &str) -> Option<&Field> {
        let loosely =
            || only(self.fields.iter().filter(|field| folded(&field.name) == folded(name)));
        let as_relation = || {
            let relation = self.relation(name)?;
            self.exactly(relation.group_by.as_ref().unwrap_or(&relation.column))
        };
        self.exactly(name).or_else(loosely).or_else(as_relation)
    }

    /// By its name in a path, by its column, or by its table if no other leads there.
    pub fn relation(&self, name: &str) -> Option<&Relation> {
        let name = folded(name);
        let by = |part: fn(&Relation) -> &str| {
            only(self.relations.iter().filter(|relation| folded(part(relation)) == name))
        };
        by(|relation| &relation.column)
            .or_else(|| by(|relation| &relation.path))
            .or_else(|| by(|relation| &relation.table))
    }

    pub fn default_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| field.is_default)
    }

    pub fn lacks_column(&self, name: &str) -> Error {
        let names = || self.fields.iter().map(|field| field.name.as_str());
        let hint = suggest::hint(name, names(), "Use one of details.columns.");
        let error = Error::not_found(format!("{} has no column {name}", self.table), hint)
            .with("columns", Vec::from_iter(names().take(MOST_NAMES_IN_A_HINT)));
        self.with_paths(error)
    }

    pub fn lacks_relation(&self, name: &str) -> Error {
        let paths = self.relations.iter().map(|relation| relation.path.as_str());
        let otherwise = "A path leads from a row to the one that it refers to. Start from the table that has the key.";
        let hint = suggest::hint(name, paths, otherwise);
        self.with_paths(Error::not_found(format!("{} has no relation {name}", self.table), hint))
    }

    fn with_paths(&self, error: Error) -> Error {
        let paths = self.relations.iter().take(MOST_NAMES_IN_A_HINT);
        let paths = Vec::from_iter(paths.map(|relation| format!("{}.COLUMN", relation.path)));
        let error = error.or_use("run_sql");
        if paths.is_empty() { error } else { error.with("paths", paths) }
    }
}

pub fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
