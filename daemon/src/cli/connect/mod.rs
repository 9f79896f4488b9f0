//! `bulkhead connect`: a bridge from stdio to the socket, which hides a restart of the daemon from
//! its client as far as that can be done truthfully.

mod ledger;

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use self::ledger::Ledger;
use super::client;
use super::target::Socket;

/// How long a request waits for the daemon to come back.
const RESTART_TIME: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct Connect {
    #[command(flatten)]
    socket: Socket,
}

enum Event {
    /// With the means to ask for the next, so that the client is read no faster than the daemon.
    Line(Vec<u8>, Sender<()>),
    InputEnded,
    DaemonLeft,
}

impl Connect {
    pub fn run(self) -> Result<()> {
        let (sender, events) = mpsc::channel();
        let mut bridge = Bridge {
            path: self.socket.path,
            ledger: Arc::default(),
            events: sender.clone(),
            daemon: None,
        };
        bridge.adopt(client::connect(&bridge.path)?)?;
        std::thread::spawn(move || read_client(&sender));

        let mut input_has_ended = false;
        for event in events {
            match event {
                Event::Line(line, _next) => bridge.forward(&line)?,
                Event::InputEnded => input_has_ended = true,
                Event::DaemonLeft => bridge.recover()?,
            }
            match &bridge.daemon {
                None if input_has_ended => break,
                // The daemon answers what it has read, and then closes.
                Some(daemon) if input_has_ended => drop(daemon.shutdown(Shutdown::Write)),
                _ => {}
            }
        }
        Ok(())
    }
}

fn read_client(events: &Sender<Event>) {
    for line in io::stdin().lock().split(b'\n').map_while(Result::ok) {
        let (next, handled) = mpsc::channel();
        let _ = events.send(Event::Line(line, next));
        let _ = handled.recv();
    }
    let _ = events.send(Event::InputEnded);
}

struct Bridge {
    path: PathBuf,
    ledger: Arc<Mutex<Ledger>>,
    events: Sender<Event>,
    daemon: Option<UnixStream>,
}

impl Bridge {
    fn adopt(&mut self, daemon: UnixStream) -> Result<()> {
        let mut answers = BufReader::new(daemon.try_clone()?);
        let (ledger, events) = (self.ledger.clone(), self.events.clone());
        std::thread::spawn(move || {
            let mut line = Vec::new();
            // A line that the daemon's death cut short is dropped.
            while answers.read_until(b'\n', &mut line).is_ok() && line.pop() == Some(b'\n') {
                let is_for_client = ledger.lock().note_answer(&line);
                if is_for_client && write_line(io::stdout().lock(), &line).is_err() {
                    std::process::exit(0);
                }
                line.clear();
            }
            let _ = events.send(Event::DaemonLeft);
        });
        self.daemon = Some(daemon);
        Ok(())
    }

    fn forward(&mut self, line: &[u8]) -> Result<()> {
        let connected = self.reconnect();
        let ids = self.ledger.lock().note_request(line);
        if !self.send(connected, line)? {
            self.ledger.lock().note_unsent(&ids);
        }
        Ok(())
    }

    /// Returns whether the line went out. With no daemon, answers all that wait for one.
    fn send(&self, connected: Result<()>, line: &[u8]) -> Result<bool> {
        if let Err(why) = connected {
            let answers = self.ledger.lock().give_up(&format!("{why:#}"));
            tell_client(&answers)?;
        }
        Ok(self.daemon.as_ref().is_some_and(|daemon| write_line(daemon, line).is_ok()))
    }

    fn reconnect(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.daemon.is_none() {
            match client::connect(&self.path) {
                Ok(daemon) => {
                    let greeting = self.ledger.lock().greeting();
                    // A failure shows as the daemon leaving again.
                    let _ = greeting.map(|line| write_line(&daemon, &line));
                    self.adopt(daemon)?;
                }
                Err(why) if started.elapsed() > RESTART_TIME => return Err(why),
                Err(_) => std::thread::sleep(RETRY_PAUSE),
            }
        }
        Ok(())
    }

    /// Settles the requests that were in flight when the daemon left.
    fn recover(&mut self) -> Result<()> {
        self.daemon = None;
        let (answers, repeats) = self.ledger.lock().settle();
        tell_client(&answers)?;
        if !repeats.is_empty() {
            let connected = self.reconnect();
            self.send(connected, &repeats.join(&b'\n'))?;
        }
        Ok(())
    }
}

fn tell_client(lines: &[Vec<u8>]) -> io::Result<()> {
    lines.iter().try_for_each(|line| write_line(io::stdout().lock(), line))
}

fn write_line(mut sink: impl Write, line: &[u8]) -> io::Result<()> {
    sink.write_all(&[line, b"\n"].concat())
}
