//! Cuts a JSON value to a size, and says where.

use bulkhead_ipc::spend;
use serde_json::{Value, json};

/// Room for the notice of the cuts.
const NOTICE_BYTES: usize = 500;
const MOST_CUTS_NAMED: usize = 3;

/// `result` is an object. It gets `truncated`, and `cuts` if any were needed.
pub fn fitted(mut result: Value, max_bytes: usize) -> String {
    result["truncated"] = false.into();
    let whole = result.to_string();
    if whole.len() <= max_bytes {
        return whole;
    }
    let mut cuts = Vec::new();
    cut(&mut result, max_bytes.saturating_sub(NOTICE_BYTES), "", &mut cuts);
    cuts.truncate(MOST_CUTS_NAMED);
    (result["truncated"], result["cuts"]) = (true.into(), cuts.into());
    result.to_string()
}

fn size(value: &Value) -> usize {
    value.to_string().len() + 1
}

fn cut(value: &mut Value, mut room: usize, path: &str, cuts: &mut Vec<Value>) {
    if size(value) <= room {
        return;
    }
    room = room.saturating_sub(3);
    let (of, kept) = match value {
        Value::String(text) => {
            let of = text.len();
            let escaped = |c: char| {
                if c < ' ' { 6 } else { c.len_utf8() + usize::from(c == '"' || c == '\\') }
            };
            let end = text.char_indices().find(|(_, c)| !spend(&mut room, escaped(*c)));
            text.truncate(end.map_or(of, |(at, _)| at));
            (of, text.len())
        }
        Value::Array(items) => {
            let of = items.len();
            let whole = items.iter().take_while(|item| spend(&mut room, size(item))).count();
            items.truncate(whole.max(1));
            if let Some(first) = items.first_mut().filter(|_| whole == 0) {
                cut(first, room, &format!("{path}/0"), cuts);
            }
            (of, items.len())
        }
        Value::Object(fields) => {
            // Small fields, such as a total or a cursor, go first and stay whole.
            let mut by_size =
                Vec::from_iter(fields.iter().map(|(key, field)| (size(field), key.clone())));
            by_size.sort();
            let (of, mut kept) = (fields.len(), std::collections::HashSet::new());
            for (bytes, key) in by_size {
                if !spend(&mut room, size(&json!(key)) + bytes.min(24)) {
                    break;
                }
                room += bytes.min(24);
                cut(&mut fields[&key], room, &format!("{path}/{key}"), cuts);
                room = room.saturating_sub(size(&fields[&key]));
                kept.insert(key);
            }
            fields.retain(|key, _| kept.contains(key));
            (of, fields.len())
        }
        _ => return,
    };
    if kept < of {
        cuts.insert(0, json!({ "path": format!("{path:.60}"), "kept": kept, "of": of }));
    }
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
