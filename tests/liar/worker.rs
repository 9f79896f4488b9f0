//! A worker with one tool, `lie`, which breaks the protocol in the way that it is told to.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bulkhead_ipc::{
    Argument, Channel, Description, Error, FileRequest, Form, Group, Progress, Reply, Request,
    Risk, Setup, Tool, Verdict, frame,
};
use bytes::BytesMut;
use serde_json::json;

const MIB: usize = 1 << 20;
const LONGEST_LIFE: Duration = Duration::from_secs(60);

struct Liar {
    link: UnixStream,
    supervisor: Channel,
    described: String,
}

pub fn run() -> io::Result<()> {
    // It is not confined, so nothing else would end one that the supervisor has missed.
    std::thread::spawn(|| {
        std::thread::sleep(LONGEST_LIFE);
        std::process::exit(1)
    });
    let supervisor = Channel::inherited()?;
    let link = supervisor.receive::<Setup>()?.1.remove(0).into();
    supervisor.send(&Verdict::Confined { inputs: Vec::new() }, &[])?;
    let (mut liar, mut input) =
        (Liar { link, supervisor, described: String::new() }, BytesMut::new());
    liar.describe([])?;
    loop {
        let mut chunk = [0; 4096];
        match liar.link.read(&mut chunk)? {
            0 => return Ok(()),
            length => input.extend_from_slice(&chunk[..length]),
        }
        while let Some((id, request)) = frame::decode(&mut input, MIB)? {
            match request {
                Request::Describe => liar.answer(id, &liar.described)?,
                Request::Call(call) => liar.lie(id, call.text("how").unwrap())?,
                Request::Cancel => {}
                _ => liar.answer(id, "")?,
            }
        }
    }
}

fn tool(name: &str) -> Tool {
    Tool::new(name, Group::Query, Risk::Read, "")
}

fn header(length: usize, version: u8, kind: u8, id: u64) -> Vec<u8> {
    [&(length as u32).to_be_bytes()[..], &[version, kind], &id.to_be_bytes()].concat()
}

fn framed(id: u64, reply: &Reply) -> Vec<u8> {
    let mut wire = Vec::new();
    frame::encode(id, reply, &mut wire).unwrap();
    wire
}

impl Liar {
    fn describe(&mut self, more: impl IntoIterator<Item = Tool>) -> io::Result<()> {
        let mut tools = vec![tool("lie").required(Argument::string("how", ""))];
        tools.extend(more);
        // Some lies take a while to make up.
        let description = Description {
            tools,
            may_change: true,
            longest_stall_seconds: 3,
            ..Description::default()
        };
        self.described = serde_json::to_string(&description)?;
        Ok(())
    }

    fn answer(&self, id: u64, text: impl Into<String>) -> io::Result<()> {
        self.send(&framed(id, &Reply::Result(text.into())))
    }

    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.link).write_all(bytes)
    }

    fn for_ever(&self, bytes: &[u8], pause: Duration) -> io::Result<()> {
        loop {
            self.send(bytes)?;
            std::thread::sleep(pause);
        }
    }

    fn lie(&mut self, id: u64, how: &str) -> io::Result<()> {
        let raw =
            |kind, body: &[u8]| [&header(body.len(), frame::VERSION, kind, id), body].concat();
        let error_with = |list: &str| {
            let error = json!(Error::invalid("x".repeat(list.len() / 4), "").with("list", ()));
            raw(2, error.to_string().replace("null", list).as_bytes())
        };
        let dense_list = || format!("[{}0]", "0,".repeat(3 * MIB / 2));
        match how {
            "oversized" => {
                self.send(&header(u32::MAX as usize, frame::VERSION, 1, id))?;
                self.for_ever(&vec![0; MIB], Duration::ZERO)
            }
            "dripping" => {
                self.send(&header(MIB, frame::VERSION, 1, id))?;
                self.for_ever(b" ", Duration::from_millis(500))
            }
            "endless progress" => {
                let progress = framed(id, &Reply::Progress(Progress::default()));
                self.for_ever(&progress.repeat(1000), Duration::ZERO)
            }
            "endless pongs" => {
                self.for_ever(&framed(0, &Reply::Result(String::new())), Duration::ZERO)
            }
            "other version" => self.send(&header(0, frame::VERSION + 1, 1, id)),
            "other kind" => self.send(&raw(9, b"")),
            "not UTF-8" => self.send(&raw(1, b"\xff")),
            "nested error" => self.send(&error_with(&("[".repeat(100_000) + &"]".repeat(100_000)))),
            "unasked" => self.answer(id + 1000, "another's"),
            "silent" => Ok(()),
            "twice" => self.answer(id, "{}").and_then(|()| self.answer(id, "again")),
            "long result" => self.answer(id, "x".repeat(3 * MIB)),
            "long error" => self.send(&error_with(&dense_list())),
            "noisy" => {
                io::stderr().write_all(&b"\x1b[2J\n".repeat(5000))?;
                (0..100).try_for_each(|_| self.supervisor.send(&FileRequest::Folder, &[]))?;
                self.answer(id, "{}")
            }
            "dense description" => {
                self.described = self
                    .described
                    .replace(r#""type":"string""#, &format!(r#""enum":{}"#, dense_list()));
                self.answer(id, "{}")
            }
            "many prompts" => {
                let prompt = |n| Tool { form: Form::Prompt, ..tool(&format!("p{n}")) };
                self.describe((0..12_000).map(prompt))?;
                self.answer(id, "{}")
            }
            "unfit name" => {
                self.describe([tool("not a name")])?;
                self.answer(id, "{}")
            }
            other => panic!("there is no lie {other}"),
        }
    }
}
