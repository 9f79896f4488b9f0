//! On a table without transaction control, FairCom's rollback does nothing. So a dry run executes
//! only where nothing could outlast it.

use bulkhead_ipc::Error;
use bulkhead_sql::Token;
use serde_json::json;

use super::execute::Change;
use super::query::select;
use super::records::Records;
use crate::tables;

/// What may stand before a bracket in a statement that a dry run executes. Anything else could be a
/// stored function.
const HARMLESS_BEFORE_BRACKET: &[&str] = &[
    "VALUES", "IN", "AND", "OR", "NOT", "WHERE", "EXISTS", "SET", "SELECT", "FROM", "ON", "WHEN",
    "THEN", "ELSE", "ABS", "AVG", "CAST", "COALESCE", "CONCAT", "COUNT", "LENGTH", "LOWER", "MAX",
    "MIN", "NOW", "NULLIF", "NVL", "ROUND", "SUBSTR", "SUM", "TRIM", "UPPER",
];
/// The catalogue's tables of triggers and of foreign keys, through which other tables could change.
const DEPENDANTS: [&str; 2] = [
    "SELECT tbl FROM admin.systrigger WHERE LOWER(tbl) = ?",
    "SELECT tblname FROM admin.sys_ref_constrs WHERE LOWER(ref_tblname) = ?",
];

impl Change<'_> {
    pub async fn why_not_to_execute(&self) -> Result<Option<&'static str>, Error> {
        let (Some(table), Some((owner, name))) = (&self.table, self.table_name()) else {
            return Ok(Some("only INSERT, UPDATE and DELETE are known to roll back"));
        };
        let may_call_code = self.statement.pieces()[table.end..].windows(2).any(|pair| {
            matches!(pair[0].token, Token::Word(_))
                && pair[1].token == Token::LParen
                && !HARMLESS_BEFORE_BRACKET.iter().any(|word| pair[0].is(word))
        });
        if may_call_code || self.statement.side_effect(table.end).is_some() {
            return Ok(Some("it uses a function or a sequence that might not roll back"));
        }
        let described = tables::plain(self.job, owner.as_deref(), &name)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        let is_it =
            described["tableName"].as_str().is_some_and(|found| found.eq_ignore_ascii_case(&name));
        if !is_it
            || !matches!(
                described["transactionModel"].as_str(),
                Some("logTransactions" | "ramTransactions")
            )
        {
            return Ok(Some("the table is not known to be transactional"));
        }
        for sql in DEPENDANTS {
            match select(self.job, sql, &[json!(name)], 0, 1).await {
                Ok(response) if Records::of(&response)?.data.is_empty() => {}
                // A catalogue that cannot be read proves nothing.
                _ => {
                    return Ok(Some(
                        "triggers or foreign keys could reach tables that do not roll back",
                    ));
                }
            }
        }
        Ok(None)
    }

    /// The owner, if one is given, and the name.
    fn table_name(&self) -> Option<(Option<String>, String)> {
        let name = |at: usize| match &self.statement.pieces()[at].token {
            Token::Word(word) => word.value.replace("\"\"", "\"").to_lowercase(),
            _ => String::new(),
        };
        self.table
            .as_ref()
            .map(|table| ((table.len() > 1).then(|| name(table.start)), name(table.end - 1)))
    }
}
