//! Serial consoles, on a tty or the farm's ser2net port. Output is kept by offset, so reading it
//! consumes nothing.

pub mod search;
pub mod telnet;
pub mod tools;
mod tty;

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::Error;
use bulkhead_worker::lengthy;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use parking_lot::Mutex;
use regex_lite::Regex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};

use self::search::{Match, earliest_match};
use self::telnet::Telnet;
use crate::Lab;
use crate::farm::Place;

const STEPS_PER_BYTE: usize = 256;
const KEPT_BYTES: usize = 256 << 10;

/// A board, and a console's name. The board's first console is also known by none.
type Key = (String, Option<String>);

#[derive(Default)]
pub struct Consoles(Mutex<HashMap<Key, Arc<Console>>>);

impl Consoles {
    pub fn get(&self, board: &str, name: Option<&str>) -> Option<Arc<Console>> {
        self.0.lock().get(&(board.to_owned(), name.map(String::from))).cloned()
    }

    fn connected(&self, board: &str, name: Option<&str>) -> Option<Arc<Console>> {
        self.get(board, name).filter(|console| console.is_connected())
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
    /// One search at a time, also after its caller has gone.
    searching: Arc<tokio::sync::Mutex<()>>,
    pace: Duration,
    reader: AbortHandle,
}

impl Drop for Console {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// The board's console, connected now if it is not yet.
pub async fn attach(
    lab: &Lab,
    board: &str,
    caller: &str,
    name: Option<&str>,
) -> Result<Arc<Console>, Error> {
    if let Some(console) = lab.consoles.connected(board, name) {
        return Ok(console);
    }
    let settings = lab.settings.board(board);
    let tty = settings.tty.as_ref().filter(|_| name.is_none_or(|name| name == "tty"));
    let (fd, own_name, is_first) = match tty {
        Some(path) => {
            let fd = tty::open(path, settings.baud).map_err(|cause| {
                let hint = "Check the cable. After replugging it, restart the lab worker.";
                Error::unavailable(format!("cannot open {}: {cause}", path.display()), hint)
            })?;
            (fd, "tty".to_owned(), true)
        }
        None => {
            let (fd, own_name, position) = connect_at_farm(lab, board, caller, name).await?;
            (fd, own_name, position == 0 && settings.tty.is_none())
        }
    };
    // Two readers of one line would each get a part of its output.
    if let Some(meanwhile) = lab.consoles.connected(board, name) {
        return Ok(meanwhile);
    }
    // Offsets go on from where a lost connection left them.
    let end = lab.consoles.get(board, name).map_or(0, |lost| lost.end());
    let pace = Duration::from_millis(settings.pace_ms);
    let console = Arc::new(Console::new(fd, tty.is_none(), end, pace).map_err(Error::internal)?);
    let names = [Some(own_name)].into_iter().chain(is_first.then_some(None));
    lab.consoles.0.lock().extend(names.map(|name| ((board.to_owned(), name), console.clone())));
    Ok(console)
}

/// Returns also the port's name, and its position among the board's.
async fn connect_at_farm(
    lab: &Lab,
    board: &str,
    caller: &str,
    name: Option<&str>,
) -> Result<(OwnedFd, String, usize), Error> {
    let none =
        || Error::not_found(format!("{board} has no such console"), "Call get_console_names.");
    let place = Place::find(lab, board, caller).await?.ok_or_else(none)?;
    let mut ports = place.confirm().await?.serial_ports().into_iter().enumerate();
    let (position, port) =
        ports.find(|(_, port)| name.is_none_or(|name| name == port.name)).ok_or_else(none)?;
    let (host, number) = port.address.ok_or_else(none)?;
    Ok((lab.helper.connect(host, number).await?, port.name, position))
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
            searching: Arc::default(),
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
        let (mut captured, deadline) = (self.captured.clone(), Instant::now() + timeout);
        loop {
            captured.mark_unchanged();
            let turn = self.searching.clone().lock_owned().await;
            let ((start, bytes), patterns) = (self.read(offset, usize::MAX), patterns.to_vec());
            let length = bytes.len();
            let search = move || {
                let _turn = turn;
                earliest_match(&patterns, start, &bytes)
            };
            // A caller's patterns can take many steps for each byte.
            if let found @ Some(_) = lengthy(length * STEPS_PER_BYTE, search).await {
                return Ok(found);
            }
            // Searching again for every byte would leave no time for anything else.
            let pause = Duration::from_millis(5 + length as u64 / 2048);
            match timeout_at(deadline, captured.changed()).await {
                Ok(Ok(())) if Instant::now() < deadline => tokio::time::sleep(pause).await,
                Ok(Err(_)) => return Err(closed()),
                _ => return Ok(None),
            }
        }
    }
}

fn closed() -> Error {
    Error::unavailable("the console's connection has closed", "Call console_open again.")
}
