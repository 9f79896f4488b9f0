//! Something that a caller can name: a column, a label, the end of a path, or a product.

use super::kinds::Declaration;

#[derive(Clone)]
pub struct Field {
    pub name: String,
    /// SQL for what is stored, which for a label is its key.
    pub stored: String,
    pub origin: Origin,
    /// Keys behind labels, and configured columns, have to be asked for.
    pub is_default: bool,
}

#[derive(Clone)]
pub enum Origin {
    Column(Home),
    Label(Lookup),
    Product { has_few_decimals: bool },
}

/// Where a column's values are, however it was reached.
#[derive(Clone)]
pub struct Home {
    pub table: String,
    /// With the alias `t`.
    pub sql: String,
    pub declared: Declaration,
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

impl Field {
    pub fn shown(&self) -> String {
        self.lookup().map_or(self.stored.clone(), |lookup| lookup.label_of(&self.stored))
    }

    pub fn lookup(&self) -> Option<&Lookup> {
        if let Origin::Label(lookup) = &self.origin { Some(lookup) } else { None }
    }

    pub fn home(&self) -> Option<&Home> {
        if let Origin::Column(home) = &self.origin { Some(home) } else { None }
    }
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
