//! An HTTP server on loopback whose answers a test decides.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Asked {
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    /// With their names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Asked {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub enum Answer {
    /// A status, header lines that each end in CRLF, and a body.
    Reply(u16, String, Vec<u8>),
    Close,
    Hang,
}

impl Answer {
    pub fn json(status: u16, body: impl ToString) -> Self {
        Self::Reply(
            status,
            "Content-Type: application/json\r\n".to_owned(),
            body.to_string().into(),
        )
    }
}

pub struct Stub {
    pub port: u16,
    is_stopped: Arc<AtomicBool>,
}

impl Stub {
    pub fn start(handler: impl Fn(Asked) -> Answer + Send + Sync + 'static) -> Self {
        Self::on_port(0, handler)
    }

    pub fn on_port(port: u16, handler: impl Fn(Asked) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let stub = Self { port: listener.local_addr().unwrap().port(), is_stopped: Arc::default() };
        let (handler, is_stopped) = (Arc::new(handler), stub.is_stopped.clone());
        std::thread::spawn(move || {
            for stream in
                listener.incoming().flatten().take_while(|_| !is_stopped.load(Ordering::Relaxed))
            {
                stream.set_nodelay(true).unwrap();
                let handler = handler.clone();
                std::thread::spawn(move || serve(stream, &*handler));
            }
        });
        stub
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// Answers one connection, which may be wrapped in TLS.
pub fn serve(stream: impl Read + Write, handler: &dyn Fn(Asked) -> Answer) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head: Vec<String> = stream
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let mut start = head.first()?.split(' ').map(String::from);
        let headers = head[1..].iter().filter_map(|line| line.split_once(':'));
        let headers =
            headers.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
        let mut asked =
            Asked { method: start.next()?, target: start.next()?, headers, body: Vec::new() };
        let length = asked.header("content-length").map_or(0, |length| length.parse().unwrap());
        stream.by_ref().take(length).read_to_end(&mut asked.body).ok()?;
        match handler(asked) {
            Answer::Reply(status, headers, body) => {
                let head = format!(
                    "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n",
                    body.len()
                );
                stream.get_mut().write_all(&[head.as_bytes(), &body].concat()).ok()?;
            }
            Answer::Close => return None,
            Answer::Hang => return stream.read_to_end(&mut Vec::new()).ok().map(drop),
        }
    }
}
