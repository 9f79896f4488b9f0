//! What the listings of the schema say about analytics: relations, computed columns and kinds.

use super::field::Field;
use super::kinds::Kind;
use super::reading::Readings;
use super::relations::Relation;
use super::settings_of;
use super::shape::Shape;
use crate::fault::Fault;
use crate::schema::Table;
use crate::session::Session;

pub struct Outline<'a> {
    shape: Shape,
    readings: Readings<'a>,
    /// Even the first rows of a view may take any time.
    may_sample: bool,
}

pub enum Finding {
    Sure(Kind),
    /// With the cause.
    InDoubt(&'static str),
}

impl<'a> Outline<'a> {
    pub fn of(session: &'a Session, table: &Table, tables: &[Table]) -> Result<Self, Fault> {
        let shape = Shape::of(session, table, tables)?;
        Ok(Self { shape, readings: Readings::new(session), may_sample: table.kind == "table" })
    }

    pub fn relations(&self) -> &[Relation] {
        &self.shape.relations
    }

    /// `None` if it is not quickly known.
    pub fn kind_of(&self, column: &str) -> Result<Option<Finding>, Fault> {
        let mut homes = self.shape.fields.iter().filter_map(Field::home);
        let Some(home) = homes.find(|home| home.declared.name == column) else { return Ok(None) };
        if !self.may_sample {
            return Ok(home.declared.configured.map(Finding::Sure));
        }
        // A generated column may need a function of the owner's.
        let verdict = self
            .readings
            .quick_verdict(home)
            .or_else(|fault| fault.into_schema_problem().map(|_| None))?;
        Ok(verdict.map(|verdict| {
            verdict.doubt.map_or(Finding::Sure(verdict.kind), |doubt| Finding::InDoubt(doubt.cause))
        }))
    }
}

pub fn computed_columns<'a>(session: &'a Session, table: &str) -> Vec<&'a str> {
    let settings = settings_of(session, table);
    settings.iter().flat_map(|settings| settings.columns.keys()).map(String::as_str).collect()
}
