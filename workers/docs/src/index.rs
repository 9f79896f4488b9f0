//! Full-text search over sections, on FTS5 in memory.

use bulkhead_ipc::Error;
use heck::ToTitleCase;
use parking_lot::Mutex;
use rusqlite::{Connection, params};
use serde_json::{Value, json};

use crate::pages::Guide;

const MOST_WORDS: usize = 24;
const FILLERS: &[&str] = &[
    "a", "an", "and", "are", "can", "do", "does", "for", "how", "i", "in", "is", "it", "my", "of",
    "on", "the", "to", "what", "with",
];

pub struct Index(Mutex<Connection>);

impl Index {
    pub fn new() -> Result<Self, Error> {
        let connection = Connection::open_in_memory().map_err(Error::internal)?;
        // random() reads /dev/urandom once, which the sandbox will not allow.
        let schema = "SELECT random(); PRAGMA temp_store = memory;
            CREATE VIRTUAL TABLE sections USING fts5 (path UNINDEXED, title, heading, body, \
            split_names, tokenize = 'porter unicode61');
            INSERT INTO sections (sections, rank) VALUES ('rank', 'bm25(0, 2, 6, 1, 1)');";
        connection.execute_batch(schema).map_err(Error::internal)?;
        Ok(Self(Mutex::new(connection)))
    }

    pub fn fill(&self, guide: &Guide) -> Result<(), Error> {
        let connection = self.0.lock();
        let fill = || {
            connection.execute_batch("BEGIN")?;
            let mut insert = connection.prepare("INSERT INTO sections VALUES (?, ?, ?, ?, ?)")?;
            for (path, page) in &guide.pages {
                for (heading, range) in &page.sections {
                    let body = page.text.get(range.clone()).unwrap_or_default().trim();
                    let split =
                        Vec::from_iter(words(heading).chain(words(body)).filter_map(split_name))
                            .join(" ");
                    if !(heading.is_empty() && body.is_empty()) {
                        insert.execute([path, &page.title, heading, body, &split])?;
                    }
                }
            }
            connection.execute_batch("INSERT INTO sections (sections) VALUES ('optimize'); COMMIT")
        };
        fill().map_err(Error::internal)
    }

    /// Sections with all the words, or if there are none, with any.
    pub fn search(&self, query: &str, limit: i64) -> Result<Vec<Value>, Error> {
        let mut words = Vec::from_iter(words(query).take(4 * MOST_WORDS));
        let is_filler = |word: &&str| FILLERS.contains(&word.to_lowercase().as_str());
        if !words.iter().all(is_filler) {
            words.retain(|word| !is_filler(word));
        }
        // Each is quoted and holds no quote, so none is FTS5 syntax.
        let term = |word: &&str| {
            split_name(word).map_or(format!("\"{word:.100}\""), |split| {
                format!("(\"{word:.100}\" OR \"{split:.100}\")")
            })
        };
        let terms = Vec::from_iter(words.iter().take(MOST_WORDS).map(term));
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let connection = self.0.lock();
        let find = |operator| -> rusqlite::Result<Vec<Value>> {
            let sql = "SELECT path, title, heading, snippet(sections, 3, '', '', '…', 40) FROM \
                sections(?) ORDER BY rank LIMIT ?";
            let hit = |row: &rusqlite::Row<'_>| {
                let [path, title, heading, snippet] =
                    [0, 1, 2, 3].map(|column| row.get::<_, String>(column));
                Ok(json!({
                    "page": path?,
                    "title": title?,
                    "heading": heading?,
                    "snippet": snippet?,
                }))
            };
            connection
                .prepare_cached(sql)?
                .query_map(params![terms.join(operator), limit], hit)?
                .collect()
        };
        find(" AND ")
            .and_then(|found| if found.is_empty() { find(" OR ") } else { Ok(found) })
            .map_err(Error::internal)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.contains(char::is_alphanumeric))
}

/// `orderStatus` gives `Order Status`. FTS5 splits `order_status` by itself.
fn split_name(word: &str) -> Option<String> {
    let has_hump =
        word.contains(char::is_lowercase) && word.chars().skip(1).any(char::is_uppercase);
    has_hump.then(|| word.to_title_case())
}
