//! An HTTP client that sends exactly the headers that it is given.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{PATIENCE, TOKEN, request, unwrap_result};

#[derive(Clone)]
pub struct Http {
    port: u16,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct HttpReply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl HttpReply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

impl Http {
    pub fn new(port: u16) -> Self {
        Self { port, headers: Vec::new() }
            .with("Host", &format!("127.0.0.1:{port}"))
            .with("Content-Type", "application/json")
            .with("Accept", "application/json, text/event-stream")
            .with("Connection", "close")
            .with_token(TOKEN)
    }

    /// An empty value removes the header.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.headers.retain(|(known, _)| known != name);
        changed.headers.extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
        changed
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with("Authorization", &format!("Bearer {token}"))
    }

    pub fn to_wire(&self, method: &str, path: &str, body: &str) -> String {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{method} {path} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
    }

    pub fn begin(&self, method: &str, path: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // A server may refuse a request before it has read it all.
        let _ = stream.write_all(self.to_wire(method, path, body).as_bytes());
        stream
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &str) -> HttpReply {
        let mut wire = Vec::new();
        let _ = self.begin(method, path, body).read_to_end(&mut wire);
        let wire = String::from_utf8(wire).unwrap();
        let (head, body) = wire.split_once("\r\n\r\n").expect("an HTTP reply");
        HttpReply {
            status: head[9..12].parse().unwrap(),
            head: head.to_lowercase(),
            body: body.to_owned(),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> HttpReply {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn ask(&self, method: &str, params: Value) -> HttpReply {
        self.send("POST", "/mcp", &request(1, method, params).to_string())
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Result<Value, Value> {
        unwrap_result(
            &self.ask("tools/call", json!({ "name": tool, "arguments": arguments })).json(),
        )
    }
}
