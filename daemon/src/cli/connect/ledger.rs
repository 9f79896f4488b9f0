//! What the bridge remembers of a session, so that it can go on with a new daemon.

use std::collections::{HashMap, HashSet};

use bulkhead_ipc::json::items;
use bulkhead_ipc::{Code, Error};
use serde::Deserialize;
use serde_json::{Value, json};

const GREETING_ID: &str = "bulkhead-connect";

#[derive(Default)]
pub struct Ledger {
    /// The parameters of the client's `initialize`.
    hello: Option<Value>,
    /// The tools that the daemon has listed as read-only.
    readers: HashSet<String>,
    in_flight: HashMap<Value, Request>,
}

struct Request {
    message: Value,
    /// Whether the daemon cannot have changed anything because of it.
    is_harmless: bool,
    was_repeated: bool,
}

#[derive(Deserialize)]
struct Answer {
    id: Option<Value>,
}

impl Ledger {
    /// Returns the ids of the line's requests.
    pub fn note_request(&mut self, line: &[u8]) -> Vec<Value> {
        let mut ids = Vec::new();
        for message in messages::<Value>(line) {
            let params = &message["params"];
            match (message["method"].as_str(), message.get("id").cloned()) {
                (Some("notifications/cancelled"), _) => {
                    drop(self.in_flight.remove(&params["requestId"]))
                }
                (Some(method), Some(id)) => {
                    let reads =
                        params["name"].as_str().is_some_and(|name| self.readers.contains(name));
                    let is_harmless = method != "tools/call" || reads;
                    ids.push(id.clone());
                    self.in_flight
                        .insert(id, Request { message, is_harmless, was_repeated: false });
                }
                _ => {}
            }
        }
        ids
    }

    pub fn note_unsent(&mut self, ids: &[Value]) {
        for id in ids {
            self.in_flight.entry(id.clone()).and_modify(|request| request.is_harmless = true);
        }
    }

    /// Returns whether the client should get the line.
    pub fn note_answer(&mut self, line: &[u8]) -> bool {
        for id in messages::<Answer>(line).into_iter().filter_map(|answer| answer.id) {
            let Some(Request { message, .. }) = self.in_flight.remove(&id) else {
                return id != GREETING_ID;
            };
            match message["method"].as_str() {
                Some("initialize") => self.hello = Some(message["params"].clone()),
                Some("tools/list") => self.note_tools(line),
                _ => {}
            }
        }
        true
    }

    fn note_tools(&mut self, line: &[u8]) {
        let answer: Value = serde_json::from_slice(line).unwrap_or_default();
        let tools = items(&answer["result"]["tools"]);
        let readers = tools.filter(|tool| tool["annotations"]["readOnlyHint"] == true);
        self.readers = readers.filter_map(|tool| tool["name"].as_str().map(String::from)).collect();
    }

    /// What brings a new daemon to where the client believes it is.
    pub fn greeting(&self) -> Option<Vec<u8>> {
        let hello = json!({
            "jsonrpc": "2.0",
            "id": GREETING_ID,
            "method": "initialize",
            "params": self.hello.as_ref()?,
        });
        Some(hello.to_string().into())
    }

    /// After the daemon has left: answers for the client, and requests that are safe to send again.
    pub fn settle(&mut self) -> (Vec<Vec<u8>>, Vec<Vec<u8>>) {
        let (mut answers, mut repeats) = (Vec::new(), Vec::new());
        self.in_flight.retain(|_, request| {
            let is_repeated =
                request.is_harmless && !std::mem::replace(&mut request.was_repeated, true);
            let why = "Bulkhead stopped before it answered";
            match (is_repeated, request.is_harmless) {
                (true, _) => repeats.push(request.message.to_string().into()),
                (false, true) => answers.push(request.fail(unavailable(why))),
                (false, false) => answers.push(request.fail(Error::new(
                    Code::OutcomeUnknown,
                    why,
                    "If the call could change something, read the data before you send it again.",
                ))),
            }
            is_repeated
        });
        (answers, repeats)
    }

    /// Answers for the requests that no daemon is there to take.
    pub fn give_up(&mut self, why: &str) -> Vec<Vec<u8>> {
        self.in_flight.drain().map(|(_, request)| request.fail(unavailable(why))).collect()
    }
}

impl Request {
    fn fail(&self, error: Error) -> Vec<u8> {
        let mut answer = json!({ "jsonrpc": "2.0", "id": self.message["id"] });
        if self.message["method"] == "tools/call" {
            let content = json!([{ "type": "text", "text": error.to_result().to_string() }]);
            answer["result"] =
                json!({ "resultType": "complete", "content": content, "isError": true });
        } else {
            answer["error"] = json!({ "code": -32603, "message": error.to_string() });
        }
        answer.to_string().into()
    }
}

fn unavailable(why: &str) -> Error {
    Error::unavailable(why, "Try again when the service is running.")
}

/// One message or a batch. What cannot be read is the daemon's to refuse.
fn messages<T: serde::de::DeserializeOwned>(line: &[u8]) -> Vec<T> {
    match line.trim_ascii_start().starts_with(b"[") {
        true => serde_json::from_slice(line).unwrap_or_default(),
        false => serde_json::from_slice(line).into_iter().collect(),
    }
}
