//! A statement without its spaces and comments, so that a word in a literal or a quoted name is
//! never taken for a keyword.

use std::ops::Range;

use bulkhead_ipc::Error;
use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer, Whitespace};

pub struct Piece {
    pub token: Token,
    /// How many brackets are around it. A bracket is outside itself.
    pub depth: usize,
    pub bytes: Range<usize>,
}

impl Piece {
    /// The text of a word that is not quoted.
    pub fn bare_word(&self) -> Option<&str> {
        match &self.token {
            Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
            _ => None,
        }
    }

    pub fn is(&self, keyword: &str) -> bool {
        self.bare_word().is_some_and(|word| word.eq_ignore_ascii_case(keyword))
    }
}

pub struct Tokens {
    pub pieces: Vec<Piece>,
    /// Where each comment is.
    pub comments: Vec<Range<usize>>,
}

impl Tokens {
    pub fn of(sql: &str, dialect: &dyn Dialect) -> Result<Self, Error> {
        let tokens = Tokenizer::new(dialect, sql).with_unescape(false).tokenize_with_location();
        let tokens =
            tokens.map_err(|cause| Error::invalid(cause.to_string(), "Correct the statement."))?;
        let mut offsets = Offsets { rest: sql, offset: 0, at: Location::new(1, 1) };
        let (mut pieces, mut comments, mut depth) = (Vec::new(), Vec::new(), 0_usize);
        for token in tokens {
            let bytes = offsets.seek(token.span.start)..offsets.seek(token.span.end);
            match token.token {
                Token::Whitespace(
                    Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_),
                ) => comments.push(bytes),
                Token::Whitespace(_) | Token::EOF => {}
                token => {
                    depth = depth.saturating_sub(usize::from(token == Token::RParen));
                    let opens = token == Token::LParen;
                    pieces.push(Piece { token, depth, bytes });
                    depth += usize::from(opens);
                }
            }
        }
        Ok(Self { pieces, comments })
    }

    /// The first place where these keywords follow each other outside all brackets.
    pub fn find_outermost(&self, keywords: &[&str]) -> Option<usize> {
        self.pieces.windows(keywords.len()).position(|run| {
            run.iter().zip(keywords).all(|(piece, keyword)| piece.depth == 0 && piece.is(keyword))
        })
    }

    pub fn has_outermost(&self, keywords: &[&str]) -> bool {
        self.find_outermost(keywords).is_some()
    }
}

/// Turns the tokenizer's rising lines and columns into byte offsets.
struct Offsets<'a> {
    rest: &'a str,
    offset: usize,
    at: Location,
}

impl Offsets<'_> {
    fn seek(&mut self, target: Location) -> usize {
        while self.at < target
            && let Some(c) = self.rest.chars().next()
        {
            self.rest = &self.rest[c.len_utf8()..];
            self.offset += c.len_utf8();
            self.at = match c {
                '\n' => Location::new(self.at.line + 1, 1),
                _ => Location::new(self.at.line, self.at.column + 1),
            };
        }
        self.offset
    }
}
