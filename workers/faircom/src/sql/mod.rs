//! FairCom's SQL: what a statement is, then reads and writes.

mod aim;
mod execute;
mod limit;
mod query;
mod records;
mod rollback;
mod rules;
mod sources;
mod statement;

pub use execute::{commit, preview};
pub use limit::refuse_limits;
pub use query::{checked_order, query, query_page};
pub use rules::SqlRules;
pub use statement::Statement;
