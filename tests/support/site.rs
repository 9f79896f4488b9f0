//! A folder with databases and a configuration, and the commands that run in it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rusqlite::Connection;
use tempfile::TempDir;

use super::{Daemon, Session, executable, repository, token_caller};

pub const AUDIT_LOG: &str = "state/bulkhead/audit.jsonl";

pub struct Site {
    folder: TempDir,
}

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap_or(-1);
        Self { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The standard output of a command that has to succeed.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

impl Site {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        Self { folder }
    }

    /// A site with `data/app.db`, served with bare tool names and `settings`.
    pub fn with_database(sql: &str, settings: &str) -> Self {
        let site = Self::new();
        fs::create_dir(site.path("data")).unwrap();
        site.owner().execute_batch(sql).unwrap();
        site.configure(&format!(
            "[sources.app]\nkind = 'sqlite'\npath = 'data/app.db'\nprefix = ''\n{settings}\n"
        ));
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn configure(&self, text: &str) {
        self.write("bulkhead.toml", text);
    }

    pub fn add_source(&self, name: &str, kind: &str, settings: &str) {
        let earlier = self.read("bulkhead.toml");
        self.configure(&format!("{earlier}\n[sources.{name}]\nkind = '{kind}'\n{settings}\n"));
    }

    /// The plugin in `tests/outside`, which needs Python.
    pub fn add_plugin(&self, name: &str, settings: &str) {
        let script = repository("tests/outside/fixture_plugin.py");
        let launch =
            format!("command = ['/usr/bin/python3', {script:?}]\nread_paths = [{script:?}]");
        self.add_source(name, "plugin", &format!("{launch}\n{settings}"));
    }

    /// The names in a folder, sorted.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// The database as the program that owns it has it.
    pub fn owner(&self) -> Connection {
        Connection::open(self.path("data/app.db")).unwrap()
    }

    /// `rows` is what follows FROM.
    pub fn count(&self, rows: &str) -> i64 {
        self.owner()
            .query_one(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0))
            .unwrap()
    }

    /// The audit records of one kind.
    pub fn audit(&self, event: &str) -> Vec<serde_json::Value> {
        let log = self.read(AUDIT_LOG);
        let records = log.lines().flat_map(serde_json::from_str::<serde_json::Value>);
        records.filter(|record| record["event"] == event).collect()
    }

    pub fn verify(&self) -> Output {
        self.run(&["audit", "verify", "--config", "bulkhead.toml"])
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(executable("bulkhead"));
        command.args(arguments).current_dir(&self.folder).env_clear();
        command
            .env("XDG_STATE_HOME", self.path("state"))
            .env("BULKHEAD_SOCKET", self.path("mcp.sock"));
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.command(arguments))
    }

    pub fn serve_command(&self) -> Command {
        self.command(&["serve", "--config", "bulkhead.toml"])
    }

    pub fn stdio(&self) -> Session {
        Session::spawn(self.serve_command().args(["--transport", "stdio"])).initialized()
    }

    /// Adds a socket, HTTP on a free port and a caller with the test token, and starts serving.
    pub fn daemon(&self) -> Daemon {
        self.daemon_of(&mut self.serve_command())
    }

    pub fn daemon_of(&self, command: &mut Command) -> Daemon {
        let listen = "[listen]\nsocket = '../mcp.sock'\nhttp = '127.0.0.1:0'\n";
        self.write("conf.d/listen.toml", format!("{listen}{}", token_caller("admin")));
        Daemon::start(command)
    }

    pub fn socket(&self) -> Session {
        Session::connect(&self.path("mcp.sock")).initialized()
    }
}
