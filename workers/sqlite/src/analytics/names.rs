//! Arguments that name columns or figures.

use serde::{Deserialize, Serialize};

/// One name, or a list of them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(untagged, expecting = "a name, or a list of names")]
pub enum Names {
    #[default]
    None,
    One(String),
    Many(Vec<String>),
}

impl Names {
    /// An empty name counts as absent.
    pub fn all(&self) -> Vec<&str> {
        let names = match self {
            Self::None => &[],
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names.as_slice(),
        };
        names.iter().map(String::as_str).filter(|name| !name.trim().is_empty()).collect()
    }
}

/// One entry of `order_by`.
pub struct Sorting<'a> {
    pub name: &'a str,
    pub is_downwards: bool,
}

impl<'a> Sorting<'a> {
    /// `-age` or `age desc`, unless something is really named so.
    pub fn parse(text: &'a str, exists: impl Fn(&str) -> bool) -> Self {
        let (name, is_downwards) = match (text.strip_prefix('-'), text.trim().rsplit_once(' ')) {
            _ if exists(text) => (text, false),
            (Some(name), _) => (name, true),
            (_, Some((name, word))) if word.eq_ignore_ascii_case("desc") => (name, true),
            (_, Some((name, word))) if word.eq_ignore_ascii_case("asc") => (name, false),
            _ => (text, false),
        };
        Self { name, is_downwards }
    }
}

/// An ORDER BY, and the same as a result states it.
#[derive(Default)]
pub struct Order {
    terms: Vec<String>,
    pub stated: Vec<String>,
}

impl Order {
    pub fn then_by(&mut self, name: &str, sql: &str, is_downwards: bool) {
        let (sign, direction) = if is_downwards { ("-", " DESC") } else { ("", "") };
        self.terms.push(format!("{sql}{direction}"));
        if self.stated.iter().all(|known| known.trim_start_matches('-') != name) {
            self.stated.push(format!("{sign}{name}"));
        }
    }

    pub fn sql(&self) -> String {
        format!("ORDER BY {}", self.terms.join(", "))
    }
}
