//! `console_open`, `console_send`, `console_read`, `console_expect` and `console_close`.

use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{Error, Object, object};
use bulkhead_worker::Stop;
use regex_lite::RegexBuilder;

use crate::Request;
use crate::console::{self, Console};

const MAX_INPUT_BYTES: usize = 4096;
const MAX_PATTERNS: usize = 8;

fn opened(request: Request<'_>) -> Result<Arc<Console>, Error> {
    let console = request.lab.consoles.get(request.held_board()?, request.text("console"));
    console.ok_or_else(|| Error::not_found("that console is not open", "Call console_open first."))
}

pub async fn open(request: Request<'_>) -> Result<Object, Error> {
    let console = console::attach(
        request.lab,
        request.held_board()?,
        request.caller(),
        request.text("console"),
    )
    .await?;
    Ok(object! { "next_offset": console.end() })
}

pub fn close(request: Request<'_>) -> Result<Object, Error> {
    request.lab.consoles.close_all(request.free_board()?);
    Ok(Object::new())
}

pub async fn send(request: Request<'_>) -> Result<Object, Error> {
    let (text, console) = (
        request.text("text").unwrap_or_default(),
        request.free_board().and_then(|_| opened(request))?,
    );
    if text.len() > MAX_INPUT_BYTES {
        return Err(Error::too_large(
            format!("the text is over {MAX_INPUT_BYTES} bytes"),
            "Send it in parts.",
        ));
    }
    let offset = console.end();
    console
        .send(&format!(
            "{text}{}",
            if request.call.flag("newline") == Some(false) { "" } else { "\r" }
        ))
        .await?;
    Ok(object! { "offset": offset })
}

pub fn read(request: Request<'_>) -> Result<Object, Error> {
    Ok(excerpt(&*opened(request)?, request.call.number("offset").unwrap_or(0), request.room()))
}

fn excerpt(console: &Console, offset: u64, most: usize) -> Object {
    let (start, mut bytes) = console.read(offset, most);
    // A character that is cut comes whole with the next read.
    if let Some(cut) = str::from_utf8(&bytes).err().filter(|fault| fault.error_len().is_none()) {
        bytes.truncate(cut.valid_up_to());
    }
    let next_offset = start + bytes.len() as u64;
    object! {
        "offset": start,
        "next_offset": next_offset,
        "truncated": next_offset < console.end(),
        "gap_bytes": start.saturating_sub(offset),
        "connected": console.is_connected(),
        "text": String::from_utf8_lossy(&bytes),
    }
}

pub async fn expect(request: Request<'_>, stop: &Stop) -> Result<Object, Error> {
    let (console, offset, patterns) = (
        opened(request)?,
        request.call.number("offset").unwrap_or(0),
        request.call.texts("patterns").unwrap_or_default(),
    );
    let refusal =
        |why| Error::invalid(why, format!("Give 1 to {MAX_PATTERNS} short regular expressions."));
    if !(1..=MAX_PATTERNS).contains(&patterns.len()) {
        return Err(refusal("there are too few or too many patterns".to_owned()));
    }
    let patterns = patterns.iter().map(|pattern| {
        RegexBuilder::new(pattern)
            .size_limit(4 << 10)
            .build()
            .map_err(|cause| refusal(cause.to_string()))
    });
    let timeout = Duration::from_secs(request.call.number("timeout_seconds").unwrap_or(10))
        .min(stop.remaining().mul_f32(0.9));
    let found = console.expect(offset, &patterns.collect::<Result<Vec<_>, _>>()?, timeout).await?;
    // The end of what came, since that is where the match or the trouble is.
    let end = found.as_ref().map_or(console.end(), |found| found.end);
    let start = offset.max(end.saturating_sub(request.room() as u64)).min(end);
    let mut result =
        object! { "matched": found.is_some(), "pattern_index": found.map(|found| found.pattern) };
    result.extend(excerpt(&console, start, (end - start) as usize));
    Ok(result)
}
