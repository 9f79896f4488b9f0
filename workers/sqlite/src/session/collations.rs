//! Collations that only the owner's program has, such as Android's `LOCALIZED`.
//!
//! SQLite will not even count the rows of a table whose index needs one. So reads get a stand-in,
//! which knows only that a text equals itself. If it is asked anything else, the read is refused:
//! its answer could have made an index miss a row.

use std::cell::RefCell;
use std::sync::LazyLock;

use bulkhead_ipc::Error;
use regex_lite::Regex;

use super::Session;
use crate::fault::Fault;
use crate::schema;

const BUILT_IN: [&str; 3] = ["binary", "nocase", "rtrim"];

static COLLATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)\bcollate\s*(?:["'`\[]([^"'`\]]+)|(\w+))"#).expect("it is valid")
});

thread_local! {
    /// The first stand-in that has had to guess.
    static GUESSED: RefCell<Option<String>> = const { RefCell::new(None) };
}

impl Session {
    /// Only for a connection that cannot write.
    pub fn with_stand_in_collations<T>(
        &self,
        work: impl Fn() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if !self.has_stand_ins.get() {
            self.add_stand_ins()?;
        }
        GUESSED.take();
        let outcome = match work() {
            // The schema has changed.
            Err(Fault::Final(error)) if error.message.contains("no such collation sequence") => {
                self.add_stand_ins().and_then(|()| work())
            }
            outcome => outcome,
        };
        match (GUESSED.take(), outcome) {
            (Some(name), Ok(_) | Err(Fault::Final(_))) => Err(refusal(&name).into()),
            (_, outcome) => outcome,
        }
    }

    fn add_stand_ins(&self) -> Result<(), Fault> {
        let sql = "SELECT sql FROM sqlite_schema WHERE sql LIKE '%collate%'";
        for definition in self.inspect(sql, [], |row| schema::text(row, 0))? {
            let names = COLLATE
                .captures_iter(&definition)
                .filter_map(|found| found.get(1).or(found.get(2)));
            for name in names
                .map(|name| name.as_str())
                .filter(|name| !BUILT_IN.contains(&&*name.to_lowercase()))
            {
                let own_name = name.to_owned();
                self.connection.create_collation(name, move |one: &str, other: &str| {
                    // Bytes that are not UTF-8 arrive as U+FFFD, and so may only seem equal.
                    if one != other || one.contains(char::REPLACEMENT_CHARACTER) {
                        GUESSED.with_borrow_mut(|first| {
                            first.get_or_insert_with(|| own_name.clone());
                        });
                    }
                    one.cmp(other)
                })?;
            }
        }
        self.has_stand_ins.set(true);
        Ok(())
    }
}

fn refusal(name: &str) -> Error {
    Error::invalid(
        format!(
            "this compares text by the collation {name}, which only the database's own program has"
        ),
        "Match that column with LIKE or `_like`, and group or sort by another. In SQL, add COLLATE \
         BINARY or COLLATE NOCASE to it.",
    )
    .or_use("run_sql")
}
