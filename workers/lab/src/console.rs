//! Serial consoles, on a tty or the farm's ser2net port. Output is kept by offset, so reading it
//! consumes nothing.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::{Code, Error};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::termios::{self, BaudRate, ControlFlags, SetArg};
use parking_lot::Mutex;
use regex_lite::Regex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::Lab;
use crate::farm::Place;

const KEPT_BYTES: usize = 256 << 10;

/// A board, and a console's name. The board's first console has none.
type Key = (String, Option<String>);

#[derive(Default)]
pub struct Consoles(Mutex<HashMap<Key, Arc<Console>>>);

impl Consoles {
    pub fn get(&self, board: &str, name: Option<&str>) -> Option<Arc<Console>> {
        self.0.lock().get(&(board.to_owned(), name.map(String::from))).cloned()
    }

    /// Also ends the waits of whoever still has one.
    pub fn close_all(&self, board: &str) {
        self.0
            .lock()
            .extract_if(|(owner, _), _| owner == board)
            .for_each(|(_, console)| console.reader.abort());
    }
}

#[derive(Default)]
struct Captured {
    bytes: VecDeque<u8>,
    /// The offset after the last byte.
    end: u64,
}

pub struct Console {
    captured: watch::Receiver<Captured>,
    input: tokio::sync::Mutex<pipe::Sender>,
    pace: Duration,
    reader: AbortHandle,
}

impl Drop for Console {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

pub struct Match {
    pub pattern: usize,
    pub groups: Vec<String>,
    /// The offset after it.
    pub end: u64,
}

/// The board's console, connected now if it is not yet.
pub async fn attach(
    lab: &Lab,
    board: &str,
    caller: &str,
    name: Option<&str>,
) -> Result<Arc<Console>, Error> {
    if let Some(console) = lab.consoles.get(board, name).filter(|console| console.is_connected()) {
        return Ok(console);
    }
    let settings = lab.settings.board(board);
    let none = || {
        Error::new(
            Code::NotFound,
            format!("{board} has no such console"),
            "Call get_console_names.",
        )
    };
    let (fd, is_telnet) =
        match settings.tty.as_ref().filter(|_| name.is_none_or(|name| name == "tty")) {
            Some(tty) => {
                let cannot = |cause| {
                    Error::new(
                        Code::Unavailable,
                        format!("cannot open {}: {cause}", tty.display()),
                        "Check the cable. After replugging it, restart the lab worker.",
                    )
                };
                (open_tty(tty, settings.baud).map_err(cannot)?, false)
            }
            None => {
                let ports = Place::find(lab, board, caller)
                    .await?
                    .ok_or_else(none)?
                    .confirm()
                    .await?
                    .serial_ports();
                let (host, port) = ports
                    .into_iter()
                    .find(|port| name.is_none_or(|name| name == port.name))
                    .and_then(|port| port.address)
                    .ok_or_else(none)?;
                (lab.helper.connect(host, port).await?, true)
            }
        };
    // Offsets go on from where a lost connection left them.
    let end = lab.consoles.get(board, name).map_or(0, |lost| lost.end());
    let console = Arc::new(
        Console::new(fd, is_telnet, end, Duration::from_millis(settings.pace_ms))
            .map_err(Error::internal)?,
    );
    lab.consoles.0.lock().insert((board.to_owned(), name.map(String::from)), console.clone());
    Ok(console)
}

fn open_tty(path: &Path, baud: u32) -> std::io::Result<OwnedFd> {
    use BaudRate::*;
    let rates = [
        (9600, B9600),
        (19_200, B19200),
        (38_400, B38400),
        (57_600, B57600),
        (115_200, B115200),
        (230_400, B230400),
        (460_800, B460800),
        (921_600, B921600),
        (1_500_000, B1500000),
    ];
    let (_, rate) = rates
        .into_iter()
        .find(|(known, _)| *known == baud)
        .ok_or(std::io::Error::other(format!("{baud} is not a baud rate")))?;
    let tty = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK)
        .open(path)?;
    let mut mode = termios::tcgetattr(&tty)?;
    termios::cfmakeraw(&mut mode);
    termios::cfsetspeed(&mut mode, rate)?;
    mode.control_flags |= ControlFlags::CLOCAL | ControlFlags::CREAD;
    termios::tcsetattr(&tty, SetArg::TCSANOW, &mode)?;
    // What came before is an earlier holder's.
    termios::tcflush(&tty, termios::FlushArg::TCIOFLUSH)?;
    Ok(tty.into())
}

impl Console {
    fn new(fd: OwnedFd, is_telnet: bool, end: u64, pace: Duration) -> std::io::Result<Self> {
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut output = pipe::Receiver::from_owned_fd_unchecked(fd.try_clone()?)?;
        let (keep, captured) = watch::channel(Captured { end, ..Captured::default() });
        let reader = tokio::spawn(async move {
            let (mut buffer, mut telnet) = ([0; 4096], Telnet::Data);
            while let Ok(length @ 1..) = output.read(&mut buffer).await {
                keep.send_modify(|Captured { bytes, end }| {
                    let before = bytes.len();
                    bytes.extend(
                        buffer[..length].iter().filter(|byte| !is_telnet || telnet.passes(**byte)),
                    );
                    *end += (bytes.len() - before) as u64;
                    bytes.drain(..bytes.len().saturating_sub(KEPT_BYTES));
                });
            }
        });
        Ok(Self {
            captured,
            input: pipe::Sender::from_owned_fd_unchecked(fd)?.into(),
            pace,
            reader: reader.abort_handle(),
        })
    }

    pub fn is_connected(&self) -> bool {
        self.captured.has_changed().is_ok()
    }

    pub fn end(&self) -> u64 {
        self.captured.borrow().end
    }

    /// Up to `most` bytes, and their offset, which is past `offset` if some have been dropped.
    pub fn read(&self, offset: u64, most: usize) -> (u64, Vec<u8>) {
        let Captured { bytes, end } = &*self.captured.borrow();
        let first = end - bytes.len() as u64;
        let start = offset.clamp(first, *end);
        (start, bytes.range((start - first) as usize..).take(most).copied().collect())
    }

    /// A byte at a time, because boot loaders poll their UART and drop what comes faster.
    pub async fn send(&self, text: &str) -> Result<(), Error> {
        let mut input = self.input.lock().await;
        for byte in text.as_bytes() {
            input.write_all(&[*byte]).await.map_err(|_| closed())?;
            tokio::time::sleep(self.pace).await;
        }
        Ok(())
    }

    /// Waits for the earliest match of any pattern from `offset` on. `None` is a timeout.
    pub async fn expect(
        &self,
        offset: u64,
        patterns: &[Regex],
        timeout: Duration,
    ) -> Result<Option<Match>, Error> {
        let mut captured = self.captured.clone();
        let search = async {
            loop {
                captured.mark_unchanged();
                let (start, bytes) = self.read(offset, usize::MAX);
                // One mark for each stray byte, so that places in the text are offsets.
                let text =
                    String::from_iter(bytes.utf8_chunks().map(|chunk| {
                        chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())
                    }));
                let found = patterns
                    .iter()
                    .enumerate()
                    .filter_map(|(at, pattern)| Some((pattern.captures(&text)?, at)));
                if let Some((found, pattern)) =
                    found.min_by_key(|(found, _)| found.get(0).map(|whole| whole.start()))
                {
                    let groups = found
                        .iter()
                        .map(|group| group.map_or("", |group| group.as_str()).to_owned())
                        .collect();
                    return Ok(Match {
                        pattern,
                        groups,
                        end: start + found.get(0).map_or(0, |whole| whole.end()) as u64,
                    });
                }
                captured.changed().await.map_err(|_| closed())?;
                // Searching again for every byte would leave no time for anything else.
                tokio::time::sleep(Duration::from_millis(5 + bytes.len() as u64 / 2048)).await;
            }
        };
        tokio::time::timeout(timeout, search).await.ok().transpose()
    }
}

fn closed() -> Error {
    Error::new(Code::Unavailable, "the console's connection has closed", "Call console_open again.")
}

/// ser2net's negotiation is dropped. It works without an answer.
#[derive(Clone, Copy)]
enum Telnet {
    Data,
    Command,
    Option,
    Subnegotiation { after_escape: bool },
}

impl Telnet {
    fn passes(&mut self, byte: u8) -> bool {
        const ESCAPE: u8 = 255;
        let (next, is_data) = match (*self, byte) {
            (Self::Data, ESCAPE) => (Self::Command, false),
            (Self::Data, _) | (Self::Command, ESCAPE) => (Self::Data, true),
            (Self::Command, 251..=254) => (Self::Option, false),
            (Self::Command, 250) => (Self::Subnegotiation { after_escape: false }, false),
            (Self::Command | Self::Option, _)
            | (Self::Subnegotiation { after_escape: true }, 240) => (Self::Data, false),
            (Self::Subnegotiation { after_escape }, _) => {
                (Self::Subnegotiation { after_escape: byte == ESCAPE && !after_escape }, false)
            }
        };
        *self = next;
        is_data
    }
}
