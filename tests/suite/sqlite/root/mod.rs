//! An owner with another uid, which is the `sqlite3` shell.

mod permissions;
mod twice;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::support::*;

const OWNER: u32 = 4242;

fn as_owner(site: &Site, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).uid(OWNER).gid(OWNER).current_dir(site.path("data"));
    command
}

fn as_root(site: &Site, script: &str) -> String {
    Output::of(Command::new("sh").args(["-ec", script]).current_dir(site.path(""))).ok()
}

/// Runs the command that an error ends with.
fn follow_hint(site: &Site, error: &serde_json::Value) {
    let (_, command) = error["hint"].as_str().unwrap().split_once("as root: ").expect("a command");
    as_root(site, command);
}

/// The owner while it has the database open.
struct Shell {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    fn open(site: &Site) -> Self {
        let mut command = as_owner(site, "exec sqlite3 -batch -cmd '.timeout 3000' app.db 2>&1");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Returns what it printed, errors included.
    fn run(&mut self, lines: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{lines}\n.print END").unwrap();
        let lines = (&mut self.output).lines().map(Result::unwrap);
        Vec::from_iter(lines.take_while(|line| line != "END")).join("\n")
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
