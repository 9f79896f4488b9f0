//! Cuts a JSON value to a size, and says where.

use bulkhead_ipc::spend;
use serde_json::{Value, json};

use crate::raw::{array_of, fields, object_of, parts, quoted, unquoted};

const WHOLE: &str = r#"{"truncated":false}"#;
/// Room for the notice of the cuts.
const NOTICE_BYTES: usize = 500;
const MOST_CUTS_NAMED: usize = 3;
/// Each level reads its value again, so one that is too large this far down is left out whole.
const MAX_DEPTH: usize = 12;
const LONGEST_PATH: usize = 60;
/// A field with less room than this is left out, rather than cut to nothing.
const LEAST_FIELD_BYTES: usize = 24;

/// `result` is an object, or the text of one. It gets `truncated`, and `cuts` if any were needed.
pub fn fitted(result: impl ToString, max_bytes: usize) -> String {
    let (mut text, mut notice) = (result.to_string(), WHOLE.to_owned());
    if text.len() + WHOLE.len() > max_bytes {
        let mut cutter = Cutter::default();
        text = cutter.value(&text, max_bytes.saturating_sub(NOTICE_BYTES));
        let outermost = Vec::from_iter(cutter.cuts.iter().rev().take(MOST_CUTS_NAMED));
        notice = json!({ "truncated": true, "cuts": outermost }).to_string();
    }
    text.pop();
    text.extend([if text.len() > 1 { "," } else { "" }, &notice[1..]]);
    text
}

#[derive(Default)]
struct Cutter {
    path: Vec<String>,
    cuts: Vec<Value>,
}

/// The text that is left, and how much of how much that is.
type Cut = (String, usize, usize);

impl Cutter {
    fn value(&mut self, json: &str, room: usize) -> String {
        if json.len() < room {
            return json.to_owned();
        }
        let inside = room.saturating_sub(3);
        let (text, kept, of) = match json.as_bytes()[0] {
            b'"' => cut_string(&unquoted(json), inside),
            b'[' if self.path.len() < MAX_DEPTH => self.array(json, inside),
            b'{' if self.path.len() < MAX_DEPTH => self.object(json, inside),
            _ if json.len() < LEAST_FIELD_BYTES => return json.to_owned(),
            _ => ("null".to_owned(), 0, 1),
        };
        if kept < of {
            let path = unquoted(&cut_string(&self.path.concat(), LONGEST_PATH).0);
            self.cuts.push(json!({ "path": path, "kept": kept, "of": of }));
        }
        text
    }

    fn child(&mut self, name: &str, json: &str, room: usize) -> String {
        self.path.push(format!("/{name:.LONGEST_PATH$}"));
        let text = self.value(json, room);
        self.path.pop();
        text
    }

    fn array(&mut self, json: &str, mut room: usize) -> Cut {
        let (mut items, mut whole) = (parts(json).peekable(), Vec::new());
        whole.extend(std::iter::from_fn(|| items.next_if(|item| spend(&mut room, item.len() + 1))));
        let first = items.peek().copied().filter(|_| whole.is_empty() && room >= LEAST_FIELD_BYTES);
        let of = whole.len() + items.count();
        match first {
            Some(first) => (array_of([self.child("0", first, room)].iter()), 1, of),
            None => (array_of(whole.iter()), whole.len(), of),
        }
    }

    /// Small fields, such as a total or a cursor, go first and stay whole.
    fn object(&mut self, json: &str, mut room: usize) -> Cut {
        let mut by_size = Vec::from_iter(fields(json).enumerate());
        by_size.sort_by_key(|(_, (_, value))| value.len());
        let mut kept = Vec::new();
        for (place, (key, value)) in &by_size {
            if key.len() + 2 + value.len().min(LEAST_FIELD_BYTES) > room {
                break;
            }
            let value = self.child(&unquoted(key), value, room - key.len() - 1);
            room = room.saturating_sub(key.len() + value.len() + 2);
            kept.push((place, key, value));
        }
        kept.sort();
        (object_of(kept.iter().map(|(_, key, value)| (key, value))), kept.len(), by_size.len())
    }
}

fn cut_string(text: &str, mut room: usize) -> Cut {
    let escaped =
        |c: char| if c < ' ' { 6 } else { c.len_utf8() + usize::from(c == '"' || c == '\\') };
    let end = text.char_indices().find(|(_, c)| !spend(&mut room, escaped(*c)));
    let kept = end.map_or(text.len(), |(at, _)| at);
    (quoted(&text[..kept]), kept, text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        match random.u8(..if depth == 0 { 2 } else { 4 }) {
            0 => json!(random.i64(..)),
            1 => json!("é\"\n.".repeat(random.usize(..300))),
            2 => (0..random.u8(..9)).map(|_| any_value(random, depth - 1)).collect(),
            _ => (0..random.u8(..9))
                .map(|key| (key.to_string(), any_value(random, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn what_is_cut_fits_and_says_so() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (body, cap) = (any_value(&mut random, 3), random.usize(1024..5000));
            let text = fitted(json!({ "status": 200, "body": body }), cap);
            let result: Value = serde_json::from_str(&text).unwrap();
            assert!(text.len() <= cap, "{cap} {text}");
            assert_eq!(
                (&result["status"], &result["truncated"]),
                (&json!(200), &json!(result["body"] != body))
            );
        }
    }
}
