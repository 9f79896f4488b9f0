//! A closed-loop load: each connection sends its next request when the last is answered.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use memchr::memmem;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::{Http, Session, request};

pub const ROUND: Duration = Duration::from_secs(1);
const ROUNDS: usize = 5;
const MAX_CALLS: u64 = 2_000_000;

/// One request, and what its answer must hold: each text, so many times.
pub struct Exchange {
    pub body: String,
    pub expected: Vec<(String, usize)>,
    /// For servers that send each result twice.
    pub allows_more: bool,
}

impl Exchange {
    pub fn call(id: u64, tool: &str, arguments: Value, expected: Vec<(String, usize)>) -> Self {
        let params = json!({ "name": tool, "arguments": arguments });
        Self { body: request(id, "tools/call", params).to_string(), expected, allows_more: false }
    }

    pub fn at_least(self) -> Self {
        Self { allows_more: true, ..self }
    }

    fn check(&self, answer: &[u8]) {
        for (text, times) in &self.expected {
            let found = memmem::find_iter(answer, text).count();
            let start = || String::from_utf8_lossy(&answer[..answer.len().min(600)]);
            assert!(
                found == *times || (self.allows_more && *times > 0 && found > *times),
                "{text} is there {found} times, not {times}: {}\n{}",
                self.body,
                start()
            );
        }
    }
}

/// Makes the nth exchange.
pub type Workload<'a> = &'a dyn Fn(u64) -> Exchange;

#[derive(Clone, Copy)]
pub struct Figures {
    pub per_second: f64,
    pub median_ms: f64,
    pub p99_ms: f64,
    pub bytes: usize,
}

impl Figures {
    fn of(mut times: Vec<Duration>, elapsed: Duration, bytes: usize) -> Self {
        times.sort();
        let ms =
            |share: f64| times[((times.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e3;
        let per_second = times.len() as f64 / elapsed.as_secs_f64();
        Self { per_second, median_ms: ms(0.5), p99_ms: ms(0.99), bytes: bytes / times.len() }
    }
}

/// Warms each contender up, lets them take turns, and returns each one's median round.
pub fn compare(
    round: Duration,
    contenders: &mut [&mut dyn FnMut(Duration) -> Figures],
) -> Vec<Figures> {
    let mut rounds = vec![Vec::new(); contenders.len()];
    contenders.iter_mut().for_each(|run| _ = run(round));
    for _ in 0..ROUNDS {
        contenders.iter_mut().zip(&mut rounds).for_each(|(run, done)| done.push(run(round)));
    }
    let median = |mut done: Vec<Figures>| {
        done.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
        done[ROUNDS / 2]
    };
    rounds.into_iter().map(median).collect()
}

thread_local! {
    /// Never repeats, so that no two requests of a run are the same.
    static SERIAL: Cell<u64> = const { Cell::new(1000) };
}

fn next_serial() -> u64 {
    SERIAL.replace(SERIAL.get() + 1)
}

pub fn over_http(
    port: u16,
    path: &str,
    connections: usize,
    time: Duration,
    workload: Workload<'_>,
) -> Figures {
    let client = Http::new(port).with("Connection", "").with("MCP-Protocol-Version", "2025-11-25");
    let (times, bytes) = (RefCell::new(Vec::new()), Cell::new(0));
    let started = Instant::now();
    let connection = |_| async {
        let mut stream = BufReader::with_capacity(
            64 << 10,
            TcpStream::connect(("127.0.0.1", port)).await.unwrap(),
        );
        stream.get_ref().set_nodelay(true).unwrap();
        let mut answer = Vec::new();
        while started.elapsed() < time && (times.borrow().len() as u64) < MAX_CALLS {
            let exchange = workload(next_serial());
            let wire = client.to_wire("POST", path, &exchange.body);
            let sent = Instant::now();
            stream.write_all(wire.as_bytes()).await.unwrap();
            read_reply(&mut stream, &mut answer).await;
            times.borrow_mut().push(sent.elapsed());
            exchange.check(&answer);
            bytes.set(bytes.get() + answer.len());
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let load = futures_util::future::join_all((0..connections).map(connection));
    runtime
        .block_on(async { tokio::time::timeout(time + crate::support::PATIENCE, load).await })
        .unwrap();
    Figures::of(times.take(), started.elapsed(), bytes.get())
}

/// One call at a time.
pub fn over_stream(session: &mut Session, time: Duration, workload: Workload<'_>) -> Figures {
    let (started, mut times, mut bytes) = (Instant::now(), Vec::new(), 0);
    while started.elapsed() < time && (times.len() as u64) < MAX_CALLS {
        let exchange = workload(next_serial());
        let sent = Instant::now();
        session.send(&exchange.body);
        let answer = session.receive_line().unwrap();
        times.push(sent.elapsed());
        exchange.check(answer.as_bytes());
        bytes += answer.len();
    }
    Figures::of(times, started.elapsed(), bytes)
}

async fn read_reply(stream: &mut BufReader<TcpStream>, body: &mut Vec<u8>) {
    let (mut line, mut length) = (String::new(), None);
    while line != "\r\n" {
        line.clear();
        assert!(stream.read_line(&mut line).await.unwrap() > 0, "the server closed the connection");
        line.make_ascii_lowercase();
        length = length.or_else(|| line.strip_prefix("content-length:")?.trim().parse().ok());
    }
    if let Some(length) = length {
        body.resize(length, 0);
        stream.read_exact(body).await.unwrap();
        return;
    }
    body.clear();
    loop {
        line.clear();
        stream.read_line(&mut line).await.unwrap();
        let chunk = u64::from_str_radix(line.trim(), 16).unwrap();
        stream.take(chunk).read_to_end(body).await.unwrap();
        stream.read_line(&mut line).await.unwrap();
        if chunk == 0 {
            return;
        }
    }
}
