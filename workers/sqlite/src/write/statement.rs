//! Decides what one statement of a write is, and whether it may run at all.

use bulkhead_ipc::Error;
use bulkhead_sql::dialect::SQLiteDialect;
use bulkhead_sql::{Kind, Piece, Token, Tokens};
use rusqlite::Statement;

use crate::fault::Fault;
use crate::session::{Hidden, Session, hidden_refusal};

const BOM: char = '\u{feff}';

pub struct Write<'a> {
    pub statement: Statement<'a>,
    pub kind: Kind,
    /// The table, view, index or trigger. Empty for a DROP IF EXISTS of nothing.
    pub object: String,
    /// Why it is dangerous, whatever the data.
    pub danger: Option<String>,
    /// Whether it throws data away without visiting the rows.
    pub discards_data: bool,
    pub says_replace: bool,
}

impl<'a> Write<'a> {
    pub fn prepare(session: &'a Session, sql: &str) -> Result<Self, Fault> {
        let (statement, change) = session.prepare_write(sql)?;
        let tokens = tokens_of(sql, &statement)?;
        let first_word =
            || Kind::named(tokens.pieces.first()?.bare_word()?).ok().filter(|kind| kind.is_ddl());
        let (kind, object) = match change.or_else(|| Some((first_word()?, String::new()))) {
            Some(change) if statement.is_explain() == 0 && !tokens.has_outermost(&["ANALYZE"]) => {
                change
            }
            _ => {
                let hint = "Send INSERT, UPDATE, DELETE, CREATE, ALTER or DROP, and leave \
                    the tables named sqlite_… to SQLite. Read with run_sql.";
                return Err(Error::denied(
                    "this tool runs only statements that change data or schema",
                    hint,
                )
                .into());
            }
        };
        let lists = &session.rules.statements;
        lists.check(kind)?;
        let says_replace =
            tokens.has_outermost(&["REPLACE", "INTO"]) || tokens.has_outermost(&["OR", "REPLACE"]);
        if says_replace {
            lists.check(Kind::Delete)?;
        }
        if tokens.has_outermost(&["DO", "UPDATE"]) {
            lists.check(Kind::Update)?;
        }
        let is_trigger = tokens.has_outermost(&["CREATE", "TRIGGER"]);
        if is_trigger {
            kinds_in_body(&tokens).try_for_each(|kind| lists.check(kind))?;
        }
        if let Some(hidden) = session.hidden() {
            check_hidden(&hidden, kind, &object, sql, &tokens)?;
        }
        let danger = match kind {
            Kind::Drop | Kind::Alter => Some(format!("it is {kind}")),
            Kind::Create if is_trigger => Some("a trigger runs with every later write".to_owned()),
            Kind::Update | Kind::Delete if !tokens.has_outermost(&["WHERE"]) => {
                Some(format!("the {kind} has no WHERE"))
            }
            _ => None,
        };
        let discards_data = kind.is_ddl() && tokens.has_outermost(&["DROP"]);
        Ok(Self { statement, kind, object, danger, discards_data, says_replace })
    }
}

/// The changes that a trigger would make, about which SQLite asks nothing until it fires.
fn kinds_in_body(tokens: &Tokens) -> impl Iterator<Item = Kind> {
    let starts = tokens
        .pieces
        .windows(2)
        .filter(|pair| pair[0].is("BEGIN") || pair[0].token == Token::SemiColon);
    let kinds = starts.filter_map(|pair| match pair[1].is("REPLACE") {
        true => Some(Kind::Insert),
        false => Kind::named(pair[1].bare_word()?).ok(),
    });
    kinds.filter(|kind| *kind != Kind::Select)
}

/// Refuses the two forms that SQLite reads otherwise than the tokenizer does.
fn tokens_of(sql: &str, statement: &Statement<'_>) -> Result<Tokens, Error> {
    let mut names = (1..=statement.parameter_count()).filter_map(|at| statement.parameter_name(at));
    // Within the brackets of `$name(…)`, a quote or a comment mark is none.
    if names.any(|name| name.contains('(')) {
        return Err(Error::invalid("a parameter's name has a bracket", "Write it as ? or :name."));
    }
    let tokens = Tokens::of(sql.trim_start_matches(BOM), &SQLiteDialect {})?;
    // To SQLite this is a space.
    if tokens.pieces.iter().filter_map(Piece::bare_word).any(|word| word.starts_with(BOM)) {
        return Err(Error::invalid("the statement has a byte order mark in it", "Remove U+FEFF."));
    }
    Ok(tokens)
}

fn check_hidden(
    hidden: &Hidden,
    kind: Kind,
    table: &str,
    sql: &str,
    tokens: &Tokens,
) -> Result<(), Error> {
    if kind.is_ddl() {
        let message = "a source that hides data allows no DDL, which could rename or copy it";
        return Err(Error::denied(message, "Ask the database's owner to change the schema."));
    }
    // SQLite does not say which columns an INSERT sets, and a UNIQUE one would confirm a guess.
    if kind == Kind::Insert && hidden.has_any_of(table) {
        let is_source = |word| tokens.find_outermost(&[word]);
        let source = ["VALUES", "SELECT", "WITH"]
            .into_iter()
            .filter_map(is_source)
            .filter(|at| *at > 0)
            .min();
        let lists_columns = source.is_some_and(|at| tokens.pieces[at - 1].token == Token::RParen);
        if !lists_columns || hidden.is_named_in(sql) {
            return Err(hidden_refusal());
        }
    }
    Ok(())
}
