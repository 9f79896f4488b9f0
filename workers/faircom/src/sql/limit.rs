//! FairCom has no LIMIT, OFFSET or FETCH. A statement with them is refused, and shown rewritten.

use std::collections::BTreeSet;

use bulkhead_ipc::Error;
use bulkhead_sql::{Piece, Token};
use serde_json::json;

use super::statement::Statement;

const MAX_REWRITES: usize = 8;

pub fn refuse_limits(statement: &Statement) -> Result<(), Error> {
    let pieces = statement.pieces();
    let starts = (0..pieces.len()).filter(|at| starts_clause(pieces, *at));
    let features =
        BTreeSet::from_iter(starts.filter_map(|at| pieces[at].bare_word()).map(str::to_uppercase));
    if features.is_empty() {
        return Ok(());
    }
    let fix = rewritten(statement, MAX_REWRITES);
    let hint = match &fix {
        Some(fix) => format!("Send this instead: {fix}"),
        None => "Write SELECT SKIP m TOP n …, with the numbers in the text, or use sql_query_page."
            .to_owned(),
    };
    Err(Error::invalid(
        format!("FairCom's SQL has no {}", Vec::from_iter(features.clone()).join(" or ")),
        hint,
    )
    .with("reason_code", "unsupported_sql_feature")
    .with("unsupported_sql_feature", features)
    .with("example_payload", fix.as_ref().map(|fix| json!({ "statement": fix })))
    .with("suggested_fix", fix))
}

/// A column may be named `limit`, but no number follows a column.
fn starts_clause(pieces: &[Piece], at: usize) -> bool {
    let Some(next) = pieces.get(at + 1) else { return false };
    let is_count = matches!(next.token, Token::Number(..) | Token::Placeholder(_));
    ((pieces[at].is("LIMIT") || pieces[at].is("OFFSET")) && is_count)
        || (pieces[at].is("FETCH") && (next.is("FIRST") || next.is("NEXT")))
}

fn rewritten(statement: &Statement, rewrites_left: usize) -> Option<String> {
    let pieces = statement.pieces();
    let Some(start) = (0..pieces.len()).find(|at| starts_clause(pieces, *at)) else {
        return Some(statement.text.clone());
    };
    let depth = pieces[start].depth;
    let first = pieces[..start]
        .iter()
        .rposition(|piece| piece.depth < depth)
        .map_or(0, |bracket| bracket + 1);
    let end = (start..pieces.len()).find(|at| pieces[*at].depth < depth).unwrap_or(pieces.len());
    let counts = counts(&pieces[start..end])?;
    let find = |word| (first..start).find(|at| pieces[*at].depth == depth && pieces[*at].is(word));

    let query = if ["UNION", "INTERSECT", "MINUS", "EXCEPT"]
        .into_iter()
        .any(|word| find(word).is_some())
    {
        // TOP would limit only the first of the parts.
        let order = find("ORDER").unwrap_or(start);
        format!(
            "SELECT {counts} * FROM ({}) AS whole {}",
            statement.slice(first..order),
            statement.slice(order..start)
        )
    } else {
        let select = find("SELECT")?;
        let columns = select
            + 1
            + usize::from(pieces[select + 1].is("DISTINCT") || pieces[select + 1].is("ALL"));
        format!("{} {counts} {}", statement.slice(first..columns), statement.slice(columns..start))
    };
    let whole = format!(
        "{}{}{}",
        statement.slice(0..first),
        query.trim_end(),
        statement.slice(end..pieces.len())
    );
    rewritten(&Statement::parse(&whole).ok()?, rewrites_left.checked_sub(1)?)
}

/// `SKIP m TOP n` for a clause in any of its forms.
fn counts(clause: &[Piece]) -> Option<String> {
    let (mut skip, mut top, mut is_offset) = (None, None, false);
    for piece in clause {
        match (&piece.token, piece.bare_word().map(str::to_uppercase).as_deref()) {
            (Token::Number(count, _), _) => {
                *(if is_offset { &mut skip } else { &mut top }) = Some(count.as_str())
            }
            (Token::Comma, _) => skip = top.take(),
            (_, Some("OFFSET")) => is_offset = true,
            (_, Some("LIMIT" | "FETCH")) => (is_offset, top) = (false, Some("1")),
            (_, Some("FIRST" | "NEXT" | "ROW" | "ROWS" | "ONLY")) => {}
            _ => return None,
        }
    }
    let parts =
        [skip.map(|count| format!("SKIP {count}")), top.map(|count| format!("TOP {count}"))];
    Some(Vec::from_iter(parts.into_iter().flatten()).join(" "))
}
