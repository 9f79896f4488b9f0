//! The source's own lists of what SQL it allows.

use bulkhead_ipc::{Error, Rejection};
use bulkhead_sql::{Piece, StatementLists, Token};

use super::statement::{Statement, tokens};

/// Words in lower case, however they were quoted or spaced.
type Phrase = Vec<String>;

pub struct SqlRules {
    kinds: StatementLists,
    /// A statement has to start with one of these, if there are any.
    allowed_starts: Vec<Phrase>,
    denied_phrases: Vec<Phrase>,
}

impl SqlRules {
    pub fn new(
        kinds: StatementLists,
        allow: &[String],
        deny: &[String],
    ) -> Result<Self, Rejection> {
        let phrases = |key, list: &[String]| -> Result<Vec<Phrase>, Rejection> {
            let phrase = |text: &String| {
                let phrase = tokens(text)
                    .ok()
                    .map(|tokens| phrase_of(&tokens.pieces))
                    .filter(|words| !words.is_empty());
                phrase.ok_or_else(|| {
                    Rejection::new(key, format!("{text:?} is not a run of SQL words"))
                })
            };
            list.iter().map(phrase).collect()
        };
        Ok(Self {
            kinds,
            allowed_starts: phrases("sql_allowlist", allow)?,
            denied_phrases: phrases("sql_denylist", deny)?,
        })
    }

    pub fn check(&self, statement: &Statement) -> Result<(), Error> {
        self.kinds.check(statement.kind)?;
        if self.allowed_starts.is_empty() && self.denied_phrases.is_empty() {
            return Ok(());
        }
        let words = phrase_of(statement.pieces());
        let refusal =
            |why| Err(Error::denied(why, "Do the work another way, or ask the administrator."));
        if let Some(phrase) = self
            .denied_phrases
            .iter()
            .find(|phrase| words.windows(phrase.len()).any(|run| run == *phrase))
        {
            return refusal(format!("this source's sql_denylist has {:?}", phrase.join(" ")));
        }
        if !self.allowed_starts.is_empty()
            && !self.allowed_starts.iter().any(|start| words.starts_with(start))
        {
            return refusal(
                "the statement starts with nothing in this source's sql_allowlist".to_owned(),
            );
        }
        Ok(())
    }
}

fn phrase_of(pieces: &[Piece]) -> Phrase {
    let word = |piece: &Piece| match &piece.token {
        Token::Word(word) => word.value.to_lowercase(),
        other => other.to_string(),
    };
    pieces.iter().map(word).collect()
}
