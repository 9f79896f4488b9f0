//! A query for rows in a stated order, of which a call gets a page and an export gets all.

use bulkhead_ipc::{Bounds, Object, object};
use rusqlite::Statement;
use serde::Deserialize;
use serde_json::{Value, json};

use super::filter::Filter;
use super::names::Order;
use super::view::View;
use crate::fault::Fault;

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Paging {
    pub limit: Option<usize>,
    #[serde(default)]
    pub offset: u32,
}

pub struct Listing<'a> {
    pub view: &'a View<'a>,
    pub filter: Filter<'a>,
    /// Without its order.
    pub sql: String,
    pub params: Vec<Value>,
    pub order: Order,
    pub paging: Paging,
}

impl<'a> Listing<'a> {
    pub fn prepare(&self, limit: usize) -> Result<Statement<'a>, Fault> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let sql = format!(
            "{} {} LIMIT {limit} OFFSET {}",
            self.sql,
            self.order.sql(),
            self.paging.offset
        );
        self.view.prepare(&sql, &self.params)
    }

    /// What a result says beside its rows. Ask for it after the query.
    pub fn notes(&self) -> Result<Object, Fault> {
        let (mut notes, misfits) = (object! { "order": self.order.stated }, self.filter.misfits()?);
        notes.extend((!misfits.is_empty()).then(|| ("invalid".to_owned(), json!(misfits))));
        Ok(notes)
    }

    /// For the notes, which name columns.
    pub fn leaving_room(&self, bounds: Bounds) -> Bounds {
        let misfits = self.view.readings.misfit_tests();
        let names = self.order.stated.iter().chain(misfits.iter().map(|(name, _)| name));
        let room: usize = names.map(|name| 2 * name.len() + 16).sum();
        Bounds { max_result_bytes: bounds.max_result_bytes.saturating_sub(room), ..bounds }
    }
}
