//! What the SQL workers share: a statement as tokens, and the lists of kinds that a source allows.

#![forbid(unsafe_code)]

mod kinds;
mod tokens;

pub use kinds::{Kind, KindList, StatementLists};
pub use sqlparser::dialect;
pub use sqlparser::tokenizer::Token;
pub use tokens::{Piece, Tokens};
