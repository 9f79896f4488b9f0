//! Reads the values that a change would copy from other rows, so that its commit can tell whether
//! they are still those of its preview.

use std::ops::Range;

use bulkhead_ipc::Error;
use bulkhead_sql::{Kind, Piece, Token};
use serde_json::Value;

use super::execute::Change;
use super::statement::Statement;

/// Their values differ each time, so they are left out of what is compared.
const CLOCKS: &[&str] = &[
    "SYSDATE",
    "SYSTIME",
    "SYSTIMESTAMP",
    "CURDATE",
    "CURTIME",
    "NOW",
    "CURRENT_DATE",
    "CURRENT_TIME",
    "CURRENT_TIMESTAMP",
];

/// SQL with the values for its marks.
#[derive(Default)]
struct Query {
    sql: String,
    params: Vec<Value>,
}

impl Change<'_> {
    /// `aimed_at` is what follows FROM in a SELECT of the rows that an UPDATE touches.
    pub async fn digest_of_sources(&self, aimed_at: (&str, &[Value])) -> Result<String, Error> {
        let mut digests = String::new();
        for Query { sql, params } in self.source_queries(aimed_at) {
            if Statement::parse(&sql)?.side_effect(0).is_some() {
                let message = "NEXTVAL cannot be used in one value with a subquery";
                return Err(Error::invalid(message, "Use it in a value of its own."));
            }
            digests += &self.read_rows(&sql, &params).await?.digest;
        }
        Ok(digests)
    }

    fn source_queries(&self, (rows, params): (&str, &[Value])) -> Vec<Query> {
        let (tokens, pieces) = (&self.statement.tokens, self.statement.pieces());
        if let Some(select) = tokens.find_outermost(&["SELECT"]) {
            return vec![self.query_of(select..pieces.len())];
        }
        let Some(set) =
            tokens.find_outermost(&["SET"]).filter(|_| self.statement.kind == Kind::Update)
        else {
            let end = self.where_at.unwrap_or(pieces.len());
            return subqueries(pieces, 0..end)
                .into_iter()
                .map(|query| self.query_of(query))
                .collect();
        };
        // A subquery here may refer to the row that it sets, so it is asked for along with that.
        let mut columns = Vec::new();
        for assignment in split_at_commas(pieces, set + 1..self.where_at.unwrap_or(pieces.len())) {
            let is_equals = |at: &usize| pieces[*at].depth == 0 && pieces[*at].token == Token::Eq;
            let value = assignment.clone().find(is_equals).map_or(assignment.end, |at| at + 1)
                ..assignment.end;
            let is_tuple = pieces[assignment.start].token == Token::LParen;
            match &subqueries(pieces, value.clone())[..] {
                [] => {}
                [query] if is_tuple => columns.extend(self.each_column_of(query.clone())),
                queries if is_tuple => {
                    columns.extend(queries.iter().map(|query| self.query_of(query.clone())))
                }
                _ => columns.push(self.query_of(value)),
            }
        }
        if columns.is_empty() {
            return Vec::new();
        }
        let list = Vec::from_iter(
            columns.iter().zip(1..).map(|(column, n)| format!("({}) AS v{n}", column.sql)),
        );
        let params =
            columns.iter().flat_map(|column| &column.params).chain(params).cloned().collect();
        vec![Query { sql: format!("SELECT {} FROM {rows}", list.join(", ")), params }]
    }

    /// A query for each column of one that has several.
    fn each_column_of(&self, query: Range<usize>) -> Vec<Query> {
        let pieces = self.statement.pieces();
        let is_from =
            |at: &usize| pieces[*at].depth == pieces[query.start].depth && pieces[*at].is("FROM");
        let from = query.clone().find(is_from).unwrap_or(query.end);
        let of_column = |column| {
            let (column, rest) = (self.query_of(column), self.query_of(from..query.end));
            Query {
                sql: format!("SELECT {} {}", column.sql, rest.sql),
                params: [column.params, rest.params].concat(),
            }
        };
        split_at_commas(pieces, query.start + 1..from).into_iter().map(of_column).collect()
    }

    fn query_of(&self, range: Range<usize>) -> Query {
        let (statement, pieces) = (&self.statement, self.statement.pieces());
        let params = self.params
            [statement.marks_before(range.start)..statement.marks_before(range.end)]
            .to_vec();
        // The clock still chooses rows. Only as a value is it replaced.
        let (mut sql, mut copied, mut is_value) = (String::new(), range.start, vec![true]);
        for at in range.clone() {
            let piece = &pieces[at];
            match piece.token {
                Token::LParen => is_value.push(is_value.last() == Some(&true)),
                Token::RParen => _ = is_value.pop(),
                _ if piece.is("FROM") => {
                    is_value.last_mut().into_iter().for_each(|last| *last = false)
                }
                _ => {}
            }
            let is_called = pieces.get(at + 1).is_some_and(|next| next.token == Token::LParen);
            let stand_in = match piece.is("RAND") && is_called {
                true => Some("1"),
                false => CLOCKS
                    .iter()
                    .any(|word| piece.is(word) && (is_called || *word != "NOW"))
                    .then_some("NULL"),
            };
            if let Some(stand_in) =
                stand_in.filter(|_| at >= copied && is_value.last() == Some(&true))
            {
                let end = if is_called { closing(pieces, at + 1) + 1 } else { at + 1 };
                // One with a mark in it has to stay.
                if statement.marks_before(end) == statement.marks_before(at) {
                    sql += &format!("{} {stand_in} ", statement.slice(copied..at));
                    copied = end;
                }
            }
        }
        Query { sql: sql + statement.slice(copied..range.end), params }
    }
}

/// The bracket that closes the one at `open`.
fn closing(pieces: &[Piece], open: usize) -> usize {
    (open + 1..pieces.len())
        .find(|at| pieces[*at].depth <= pieces[open].depth)
        .unwrap_or(pieces.len() - 1)
}

/// The outermost ones, without their brackets.
fn subqueries(pieces: &[Piece], within: Range<usize>) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for at in within.skip(1) {
        let is_new = found.last().is_none_or(|last| at > last.end);
        if is_new && pieces[at].is("SELECT") && pieces[at - 1].token == Token::LParen {
            found.push(at..closing(pieces, at - 1));
        }
    }
    found
}

fn split_at_commas(pieces: &[Piece], list: Range<usize>) -> Vec<Range<usize>> {
    let Some(depth) = pieces.get(list.start).map(|first| first.depth) else { return Vec::new() };
    let commas =
        list.clone().filter(|at| pieces[*at].depth == depth && pieces[*at].token == Token::Comma);
    let mut start = list.start;
    let parts = commas.chain([list.end]).map(|end| std::mem::replace(&mut start, end + 1)..end);
    parts.filter(|part| !part.is_empty()).collect()
}
