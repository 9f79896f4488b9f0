//! Keeps a result within its cap.

use crate::Error;

/// Takes `bytes` from `room`, if they fit.
pub fn spend(room: &mut usize, bytes: usize) -> bool {
    room.checked_sub(bytes).map(|left| *room = left).is_some()
}

/// At most `limit` bytes of `text`, with a mark if that is not all.
pub fn clipped(text: &str, limit: usize) -> String {
    match (0..=limit).rev().find_map(|end| text.get(..end)) {
        Some(start) if start.len() < text.len() => format!("{start}…"),
        _ => text.to_owned(),
    }
}

/// A result that is too long becomes an error, and an error that is too long is shortened.
pub fn within_cap(outcome: Result<String, Error>, cap: usize) -> Result<String, Error> {
    match outcome {
        Ok(text) if text.len() > cap => Err(Error::too_large(
            format!("the result has {} bytes, and max_result_bytes is {cap}", text.len()),
            "Ask for less, or have the administrator raise max_result_bytes.",
        )),
        outcome => outcome.map_err(|error| shortened(error, cap)),
    }
}

/// The change was made however long the account of it is, so that is only left out.
pub fn commit_within_cap(outcome: Result<String, Error>, cap: usize) -> Result<String, Error> {
    within_cap(outcome.map(|text| if text.len() > cap { String::new() } else { text }), cap)
}

fn shortened(mut error: Error, cap: usize) -> Error {
    error.message = clipped(&error.message, cap / 4);
    error.hint = clipped(&error.hint, cap / 4);
    if error.to_result().to_string().len() > cap {
        error
            .details
            .retain(|key, value| key == "mutation_applied" && value.to_string().len() < 16);
    }
    error
}
