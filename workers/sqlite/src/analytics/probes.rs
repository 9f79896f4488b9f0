//! Small questions about a field's values, for choosing a comparison or giving a hint.

use bulkhead_ipc::suggest;
use serde_json::{Value, json};

use super::field::{Field, Lookup, Origin};
use super::kinds::functions::INFINITY;
use super::view::View;
use crate::fault::Fault;
use crate::schema;

impl View<'_> {
    pub fn leads_an_index(&self, field: &Field) -> Result<bool, Fault> {
        let Some(home) = field.home() else { return Ok(false) };
        let is_key = self.shape.key.first().is_some_and(|key| key.stored == field.stored);
        let leads = |index: &schema::Index| {
            !index.partial
                && index.columns.first().and_then(Option::as_ref) == Some(&home.declared.name)
        };
        Ok(is_key || schema::indexes(self.session, &home.table)?.iter().any(leads))
    }

    pub fn has_any_text(&self, field: &Field) -> Result<bool, Fault> {
        let sql =
            format!("SELECT 1 FROM ({}) WHERE v > {INFINITY} LIMIT 1", self.all_values(field));
        Ok(!self.objects(&sql, &[])?.is_empty())
    }

    /// A query for the column `v`.
    fn all_values(&self, field: &Field) -> String {
        match &field.origin {
            Origin::Label(Lookup { table, label, .. }) => {
                format!("SELECT {label} AS v FROM {table}")
            }
            Origin::Column(home) => {
                format!("SELECT {} AS v FROM {} AS t", home.sql, schema::quoted(&home.table))
            }
            Origin::Product { .. } => {
                format!("SELECT {} AS v {}", field.stored, self.source())
            }
        }
    }

    pub fn holds(&self, field: &Field, value: &Value) -> Result<bool, Fault> {
        let sql = format!("SELECT 1 FROM ({}) WHERE v = ? LIMIT 1", self.all_values(field));
        Ok(!self.objects(&sql, std::slice::from_ref(value))?.is_empty())
    }

    pub fn nearest(&self, field: &Field, wanted: &str) -> Result<String, Fault> {
        let sql = format!(
            "SELECT DISTINCT v COLLATE BINARY AS v FROM ({} LIMIT 10000) WHERE length(v) < 100",
            self.all_values(field)
        );
        let rows = self.objects(&sql, &[])?;
        let known = || rows.iter().filter_map(|row| row["v"].as_str());
        Ok(suggest::hint(
            wanted,
            known(),
            &format!("Its values include {}.", json!(Vec::from_iter(known().take(20)))),
        ))
    }
}
