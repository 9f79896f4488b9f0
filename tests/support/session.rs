//! An MCP client on a byte stream.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{PATIENCE, Process, Running};

pub fn request(id: u64, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

/// A tool's result, or its error object.
#[track_caller]
pub fn unwrap_result(answer: &Value) -> Result<Value, Value> {
    let text = answer["result"]["content"][0]["text"].as_str();
    let text = text.unwrap_or_else(|| panic!("not a tool's result: {answer}"));
    let mut value: Value = serde_json::from_str(text).unwrap_or_else(|_| json!(text));
    if answer["result"]["isError"] != true {
        return Ok(value);
    }
    Err(value.get_mut("error").map(Value::take).unwrap_or(value))
}

pub struct Session {
    stream: BufReader<UnixStream>,
    last_id: u64,
    pub notices: Vec<Value>,
    pub server: Option<Running>,
}

impl Session {
    pub fn spawn(command: &mut Command) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        command.stdin(OwnedFd::from(theirs.try_clone().unwrap())).stdout(OwnedFd::from(theirs));
        let server = Running::start(command);
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Self::new(ours, Some(server))
    }

    pub fn connect(socket: &Path) -> Self {
        Self::new(UnixStream::connect(socket).unwrap(), None)
    }

    fn new(stream: UnixStream, server: Option<Running>) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream: BufReader::new(stream), last_id: 0, notices: Vec::new(), server }
    }

    pub fn initialize(&mut self, revision: &str) -> Value {
        let client = json!({ "name": "test", "version": "1" });
        let hello =
            json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": client });
        let answer = self.ask("initialize", hello);
        self.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        answer
    }

    pub fn initialized(mut self) -> Self {
        assert!(self.initialize("2025-11-25").get("result").is_some());
        self
    }

    pub fn process(&self) -> Process {
        self.server.as_ref().unwrap().process()
    }

    pub fn log(&self) -> String {
        self.server.as_ref().unwrap().log()
    }

    pub fn send(&mut self, line: impl ToString) {
        self.stream.get_mut().write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    pub fn close_input(&self) {
        self.stream.get_ref().shutdown(Shutdown::Write).unwrap();
    }

    /// Ends a session on stdio, and returns the server's log.
    pub fn finish(mut self) -> String {
        self.close_input();
        assert_eq!(self.server.as_mut().unwrap().exit_status(), Some(0));
        self.log()
    }

    pub fn receive_line(&mut self) -> Option<String> {
        let mut line = String::new();
        match self.stream.read_line(&mut line) {
            Err(cause) if cause.kind() == std::io::ErrorKind::ConnectionReset => None,
            length => (length.expect("an answer") > 0).then_some(line),
        }
    }

    /// The next answer, or `None` if the server has closed the stream.
    pub fn try_receive(&mut self) -> Option<Value> {
        loop {
            let line = self.receive_line()?;
            // fc-mcp, a peer in the benchmark, prints this on standard output.
            if line.starts_with("Loaded ") {
                continue;
            }
            let message: Value = serde_json::from_str(&line).unwrap();
            if message.get("method").is_none() {
                return Some(message);
            }
            self.notices.push(message);
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        self.try_receive().expect("the stream is open")
    }

    pub fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(request(self.last_id, method, params));
        self.last_id
    }

    pub fn begin_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.begin("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    pub fn cancel(&mut self, id: u64) {
        self.send(json!({
            "jsonrpc": "2.0",
            "method": "notifications/cancelled",
            "params": { "requestId": id },
        }));
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        let answer = self.receive();
        assert_eq!(answer["id"], id, "{answer}");
        answer
    }

    pub fn tools(&mut self) -> Vec<Value> {
        self.ask("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone()
    }

    pub fn tool_names(&mut self) -> Vec<String> {
        self.tools().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn try_call(&mut self, tool: &str, arguments: Value) -> Result<Value, Value> {
        unwrap_result(&self.ask("tools/call", json!({ "name": tool, "arguments": arguments })))
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        match self.try_call(tool, arguments.clone()) {
            Ok(result) => result,
            Err(error) => panic!("{tool} {arguments}: {error}"),
        }
    }

    /// The error of a call that has to fail with `code`.
    #[track_caller]
    pub fn refusal(&mut self, tool: &str, arguments: Value, code: &str) -> Value {
        match self.try_call(tool, arguments.clone()) {
            Err(error) if error["code"] == code => error,
            other => panic!("{tool} {arguments} should fail with {code}: {other:?}"),
        }
    }

    #[track_caller]
    pub fn rows(&mut self, query: &str) -> Value {
        self.call("run_sql", json!({ "query": query }))["rows"].take()
    }

    #[track_caller]
    pub fn refused_sql(&mut self, query: &str, code: &str) -> Value {
        self.refusal("run_sql", json!({ "query": query }), code)
    }
}

/// The same arguments, with one flag set.
pub fn with(flag: &str, arguments: &Value) -> Value {
    let mut arguments = arguments.clone();
    arguments[flag] = json!(true);
    arguments
}

impl Session {
    #[track_caller]
    pub fn preview(&mut self, statement: impl Into<Value>) -> Value {
        self.call("sql_execute", json!({ "statement": statement.into(), "dry_run": true }))
    }

    #[track_caller]
    pub fn commit(&mut self, statement: impl Into<Value>) -> Value {
        self.call("sql_execute", json!({ "statement": statement.into(), "confirm_write": true }))
    }

    #[track_caller]
    pub fn refused_commit(&mut self, statement: impl Into<Value>, code: &str) -> Value {
        self.refusal(
            "sql_execute",
            json!({ "statement": statement.into(), "confirm_write": true }),
            code,
        )
    }
}
