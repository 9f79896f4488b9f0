//! The parts of JSON-RPC that rmcp leaves to its transports: batches, and messages that are unfit.

use bulkhead_ipc::clipped;
use rmcp::ErrorData;
use rmcp::model::{
    CancelledNotification, CancelledNotificationParam, ClientJsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use serde::Deserialize;
use serde_json::value::RawValue;

const MAX_BATCH: usize = 100;

/// The messages of a batch, or `None` if `body` is not one. Revision 2025-03-26 requires batches.
pub fn split_batch(body: &[u8]) -> Result<Option<Vec<&[u8]>>, ErrorData> {
    if !body.trim_ascii_start().starts_with(b"[") {
        return Ok(None);
    }
    let items: Vec<&RawValue> = serde_json::from_slice(body).map_err(not_json)?;
    if !(1..=MAX_BATCH).contains(&items.len()) {
        return Err(ErrorData::invalid_request(
            format!("A batch has 1 to {MAX_BATCH} messages."),
            None,
        ));
    }
    Ok(Some(items.into_iter().map(|item| item.get().as_bytes()).collect()))
}

pub fn join_batch(answers: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let answers: Vec<&[u8]> = answers.iter().map(AsRef::as_ref).collect();
    [b"[", &answers.join(&b',')[..], b"]"].concat()
}

/// A message, or the answer to something that is not one.
pub type Parsed = Result<ClientJsonRpcMessage, Box<ServerJsonRpcMessage>>;

pub fn parse(line: &[u8]) -> Parsed {
    #[derive(Deserialize)]
    struct Envelope {
        id: Option<RequestId>,
    }
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    serde_json::from_slice(line).map_err(|cause| {
        let id = serde_json::from_slice::<Envelope>(line).ok().and_then(|envelope| envelope.id);
        match cause.is_data() {
            true => refusal(ErrorData::invalid_request("This is not an MCP message.", None), id),
            false => refusal(not_json(cause), id),
        }
    })
}

/// As a client would send it.
pub fn cancellation(id: RequestId) -> ClientJsonRpcMessage {
    let notice = CancelledNotification::new(CancelledNotificationParam::new(Some(id), None));
    ClientJsonRpcMessage::notification(notice.into())
}

pub fn refusal(error: ErrorData, id: Option<RequestId>) -> Box<ServerJsonRpcMessage> {
    Box::new(ServerJsonRpcMessage::error(error, id))
}

fn not_json(cause: serde_json::Error) -> ErrorData {
    ErrorData::parse_error(
        format!("Cannot read this as JSON: {}.", clipped(&cause.to_string(), 200)),
        None,
    )
}

pub fn too_large(limit: usize) -> ErrorData {
    let message = format!("The message is over max_body_bytes ({limit}). Send less at a time.");
    ErrorData::invalid_request(message, None)
}

pub fn to_bytes(message: &ServerJsonRpcMessage) -> Vec<u8> {
    serde_json::to_vec(message).expect("MCP messages have only string keys")
}
