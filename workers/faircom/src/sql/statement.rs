//! One statement, in a form that FairCom cannot read otherwise than we do.
//!
//! How FairCom treats block comments, backslashes and other quoting is not documented. Comments are
//! removed before a statement is sent, and the rest is refused.

use std::ops::Range;

use bulkhead_ipc::Error;
use bulkhead_sql::dialect::Dialect;
use bulkhead_sql::{Kind, Piece, Token, Tokens};

/// Each of these starts a statement, takes a lock or advances a sequence.
const ACTING_WORDS: &[&str] = &[
    "ALTER", "CALL", "COMMIT", "CREATE", "DELETE", "DROP", "EXEC", "EXECUTE", "GRANT", "INSERT",
    "INTO", "LOCK", "NEXTVAL", "REVOKE", "ROLLBACK", "TRUNCATE", "UPDATE",
];
const ENDS_FROM: &[&str] =
    &["WHERE", "GROUP", "HAVING", "ORDER", "UNION", "INTERSECT", "MINUS", "EXCEPT"];

#[derive(Debug)]
struct FairComSql;

impl Dialect for FairComSql {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '"'
    }
}

pub fn tokens(sql: &str) -> Result<Tokens, Error> {
    Tokens::of(sql, &FairComSql)
}

pub struct Statement {
    /// What is sent: no comments, no final semicolon, and TOP for FIRST.
    pub text: String,
    pub tokens: Tokens,
    pub kind: Kind,
}

impl Statement {
    pub fn parse(sql: &str) -> Result<Self, Error> {
        let sql = sql.trim_start_matches('\u{feff}');
        let pieces = tokens(sql)?.pieces;
        let end = pieces
            .iter()
            .rposition(|piece| piece.token != Token::SemiColon)
            .map_or(0, |last| last + 1);
        let mut text = String::new();
        for (at, piece) in pieces[..end].iter().enumerate() {
            let original = &sql[piece.bytes.clone()];
            check_plain(piece, original)?;
            if at > 0 && pieces[at - 1].bytes.end < piece.bytes.start {
                text.push(' ');
            }
            let follows_select =
                at > 0 && ["SELECT", "DISTINCT", "ALL"].iter().any(|word| pieces[at - 1].is(word));
            let follows_skip = at > 1 && pieces[at - 2].is("SKIP");
            let is_first = piece.is("FIRST")
                && (follows_select || follows_skip)
                && matches!(pieces.get(at + 1), Some(Piece { token: Token::Number(..), .. }));
            text.push_str(if is_first { "TOP" } else { original });
        }
        let tokens = tokens(&text)?;
        let first = tokens
            .pieces
            .iter()
            .find(|piece| piece.token != Token::LParen)
            .and_then(Piece::bare_word);
        let kind = match first.unwrap_or_default() {
            "" => return Err(Error::invalid("this is not a statement", "Send one SQL statement.")),
            word if word.eq_ignore_ascii_case("WITH") => Kind::Select,
            word => Kind::named(word).map_err(|_| {
                let hint = "Send SELECT, INSERT, UPDATE, DELETE, CALL or DDL. Each call is a \
                    transaction of its own.";
                Error::denied(format!("{} statements are never allowed", word.to_uppercase()), hint)
            })?,
        };
        Ok(Self { text, tokens, kind })
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.tokens.pieces
    }

    /// The text of these pieces.
    pub fn slice(&self, pieces: Range<usize>) -> &str {
        match self.pieces().get(pieces) {
            Some([first, .., last]) => &self.text[first.bytes.start..last.bytes.end],
            Some([only]) => &self.text[only.bytes.clone()],
            _ => "",
        }
    }

    pub fn marks_before(&self, piece: usize) -> usize {
        self.pieces()[..piece]
            .iter()
            .filter(|piece| matches!(piece.token, Token::Placeholder(_)))
            .count()
    }

    /// What, from the piece `start` on, could do more than read.
    pub fn side_effect(&self, start: usize) -> Option<String> {
        let pieces = &self.pieces()[start..];
        let acts = |(at, piece): &(usize, &Piece)| {
            let is_function = piece.is("TRUNCATE")
                && pieces.get(at + 1).is_some_and(|next| next.token == Token::LParen);
            !is_function && ACTING_WORDS.iter().any(|word| piece.is(word))
        };
        let word = pieces.iter().enumerate().find(acts).and_then(|(_, piece)| piece.bare_word());
        word.map(str::to_uppercase).or_else(|| {
            procedure_in_from(pieces).map(|name| format!("a call of the procedure {name}"))
        })
    }
}

fn check_plain(piece: &Piece, original: &str) -> Result<(), Error> {
    use Token::*;
    let is_plain = match &piece.token {
        SemiColon => {
            return Err(Error::invalid(
                "there is more than one statement",
                "Send each statement by itself.",
            ));
        }
        SingleQuotedString(_) | NationalStringLiteral(_) | HexStringLiteral(_) | Word(_) => {
            !["\\'", "\\\"", "\0"].iter().any(|ambiguous| original.contains(ambiguous))
        }
        Placeholder(mark) => mark == "?",
        Number(..) | Comma | Period | LParen | RParen | Eq | Neq | Lt | Gt | LtEq | GtEq | Plus
        | Minus | Mul | Div | Mod | StringConcat | Ampersand | Pipe | Caret => true,
        _ => false,
    };
    if is_plain {
        return Ok(());
    }
    let hint = "Pass text in params with ? marks, and quote names as \"name\".";
    Err(Error::invalid(format!("FairCom might read {original:.60} in more than one way"), hint))
}

/// `FROM name(…)` runs a stored procedure.
fn procedure_in_from(pieces: &[Piece]) -> Option<&str> {
    #[derive(Clone, Copy, PartialEq)]
    enum Place {
        /// Where FROM belongs to a function, such as EXTRACT.
        Expression,
        Select,
        BeforeTable,
        AfterTable,
    }
    let (mut place, mut outer) = (Place::Expression, Vec::new());
    for (at, piece) in pieces.iter().enumerate() {
        let next = pieces.get(at + 1).map(|next| &next.token);
        place = match (place, &piece.token) {
            (Place::BeforeTable, Token::LParen) => {
                outer.push(Place::AfterTable);
                Place::BeforeTable
            }
            (_, Token::LParen) => {
                outer.push(place);
                Place::Expression
            }
            (_, Token::RParen) => outer.pop().unwrap_or(Place::Select),
            _ if piece.is("SELECT") => Place::Select,
            (Place::BeforeTable, Token::Word(name)) if next == Some(&Token::LParen) => {
                return Some(&name.value);
            }
            (Place::BeforeTable, _)
                if next == Some(&Token::Period)
                    || piece.token == Token::Period
                    || piece.is("LATERAL") =>
            {
                place
            }
            (Place::BeforeTable, _) => Place::AfterTable,
            (Place::Select, _) if piece.is("FROM") => Place::BeforeTable,
            (Place::AfterTable, token)
                if *token == Token::Comma || piece.is("JOIN") || piece.is("APPLY") =>
            {
                Place::BeforeTable
            }
            (Place::AfterTable, _) if ENDS_FROM.iter().any(|word| piece.is(word)) => Place::Select,
            _ => place,
        };
    }
    None
}
