//! A worker with one tool, `lie`, which breaks the protocol in the way that it is told to.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bulkhead_ipc::{
    Argument, Channel, Description, Error, FileRequest, Form, Group, Progress, Reply, Request,
    Risk, Setup, Tool, Verdict, frame,
};
use bytes::BytesMut;

const MIB: usize = 1 << 20;
const LONGEST_LIFE: Duration = Duration::from_secs(60);

struct Liar {
    link: UnixStream,
    supervisor: Channel,
    description: Description,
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
    let tools = vec![tool("lie").required(Argument::string("how", ""))];
    let description = Description { tools, may_change: true, ..Description::default() };
    let (mut liar, mut input) = (Liar { link, supervisor, description }, BytesMut::new());
    loop {
        let mut chunk = [0; 4096];
        match liar.link.read(&mut chunk)? {
            0 => return Ok(()),
            length => input.extend_from_slice(&chunk[..length]),
        }
        while let Some((id, request)) = frame::decode(&mut input, MIB)? {
            match request {
                Request::Describe => liar.answer(id, serde_json::to_string(&liar.description)?)?,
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
        let zeroes = |count| vec![0; count];
        match how {
            "oversized" => {
                self.send(&header(u32::MAX as usize, frame::VERSION, 1, id))?;
                self.for_ever(&zeroes(MIB), Duration::ZERO)
            }
            "dripping" => {
                self.send(&header(MIB, frame::VERSION, 1, id))?;
                self.for_ever(b" ", Duration::from_millis(10))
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
            "nested error" => self.send(&raw(2, &b"[".repeat(MIB))),
            "unasked" => self.answer(id + 1000, "another's"),
            "silent" => Ok(()),
            "twice" => self.answer(id, "{}").and_then(|()| self.answer(id, "again")),
            "long result" => self.answer(id, "x".repeat(3 * MIB)),
            "long error" => {
                let error = Error::invalid("x".repeat(MIB), "").with("list", zeroes(3 * MIB / 2));
                self.send(&framed(id, &Reply::Error(error)))
            }
            "noisy" => {
                (0..200).try_for_each(|_| io::stderr().write_all(&b"\x1b[2J\n".repeat(10_000)))?;
                (0..100).try_for_each(|_| self.supervisor.send(&FileRequest::Folder, &[]))?;
                self.answer(id, "{}")
            }
            "dense description" => {
                self.description.tools[0]
                    .schema
                    .insert("enum".to_owned(), zeroes(3 * MIB / 2).into());
                self.answer(id, "{}")
            }
            "many prompts" => {
                let prompt = |n| Tool { form: Form::Prompt, ..tool(&format!("p{n}")) };
                self.description.tools.extend((0..12_000).map(prompt));
                self.answer(id, "{}")
            }
            "unfit name" => {
                self.description.tools.push(tool("not a name"));
                self.answer(id, "{}")
            }
            other => panic!("there is no lie {other}"),
        }
    }
}
