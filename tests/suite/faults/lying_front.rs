//! A front that lies gets from a worker only what that worker's own settings allow. The test stands
//! in for the supervisor and the front.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use bulkhead_ipc::{
    Bounds, Call, Channel, Code, Commit, Description, DryRun, Object, Reply, Request, Risk, Setup,
    Tool, Verdict, WorkerRole, frame,
};
use bytes::BytesMut;
use serde_json::{Value, json};

use crate::support::faircom::{FairCom, PASSWORD};
use crate::support::*;

struct Link(UnixStream, BytesMut);

impl Link {
    fn send(&mut self, request: &Request) {
        let mut wire = Vec::new();
        frame::encode(1, request, &mut wire).unwrap();
        self.0.write_all(&wire).unwrap();
    }

    fn receive<B: frame::Body>(&mut self) -> B {
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
        loop {
            if let Some((_, body)) = frame::decode(&mut self.1, frame::MAX_BODY_BYTES).unwrap() {
                return body;
            }
            let mut chunk = [0; 4096];
            let length = self.0.read(&mut chunk).unwrap();
            assert!(length > 0, "the link has closed");
            self.1.extend_from_slice(&chunk[..length]);
        }
    }

    fn ask(&mut self, request: &Request) -> Reply {
        self.send(request);
        self.receive()
    }

    fn is_refused(&mut self, request: &Request) -> bool {
        matches!(self.ask(request), Reply::Error(error) if error.code == Code::Denied)
    }
}

fn start(
    site: &Site,
    kind: &str,
    settings: &Value,
    role: WorkerRole,
    max_risk: Risk,
) -> (Running, Link, Vec<Tool>) {
    let (supervisor, childs_end) = Channel::pair().unwrap();
    let worker =
        Running::start(Command::new(executable(&format!("bulkhead-{kind}"))).stdin(childs_end));
    let setup = Setup {
        settings: settings.as_object().unwrap().clone(),
        folder: site.path(""),
        folders_of_keys: Default::default(),
        path: (kind == "sqlite").then(|| site.path("app.db")),
        bounds: Bounds { max_rows: 200, max_result_bytes: 1 << 20 },
        max_risk,
        role,
        allow_no_landlock: false,
    };
    let (ours, theirs) = UnixStream::pair().unwrap();
    supervisor.send(&setup, &[theirs.as_fd()]).unwrap();
    let (verdict, _) = supervisor.receive().unwrap();
    assert!(matches!(verdict, Verdict::Confined { .. }), "{verdict:?}");
    let mut link = Link(ours, BytesMut::new());
    let Reply::Result(text) = link.ask(&Request::Describe) else { panic!("no description") };
    (worker, link, serde_json::from_str::<Description>(&text).unwrap().tools)
}

fn call(tool: &str, arguments: &Object) -> Call {
    let (tool, caller) = (tool.to_owned(), "uid:1".to_owned());
    Call {
        tool,
        arguments: arguments.clone(),
        aliases_used: Vec::new(),
        fixed: Vec::new(),
        export: None,
        caller,
        timeout_ms: 5000,
    }
}

fn commit(call: Call) -> Request {
    Request::Commit(Commit { call, max_risk: Risk::Dangerous, fingerprint: None })
}

/// Asks for each tool in each wrong way, with the arguments of a write.
fn tell_lies(link: &mut Link, tools: &[Tool], role: WorkerRole, allowed: Risk, arguments: &Value) {
    let names = tools.iter().map(|tool| (tool.name.as_str(), Some(tool.risk)));
    for (name, risk) in names.chain([("", None), ("no_such_tool", None)]) {
        let call = call(name, arguments.as_object().unwrap());
        let may_write = risk.is_some_and(|risk| risk > Risk::Read && risk <= allowed);
        for (is_honest, request) in [
            (
                risk == Some(Risk::Read) && role != WorkerRole::Committer,
                Request::Call(call.clone()),
            ),
            (
                may_write && role != WorkerRole::Committer,
                Request::Preview(DryRun { call: call.clone(), earlier: None }),
            ),
            (may_write && role != WorkerRole::Reader, commit(call)),
        ] {
            assert!(is_honest || link.is_refused(&request), "{request:?}");
        }
    }
}

fn lie_to(site: &Site, kind: &str, settings: Value, arguments: Value) {
    let roles: &[_] = if kind == "sqlite" {
        &[WorkerRole::Reader, WorkerRole::Committer]
    } else {
        &[WorkerRole::Sole]
    };
    for (role, max_risk) in
        roles.iter().flat_map(|role| [Risk::Read, Risk::Write].map(|risk| (*role, risk)))
    {
        let (_worker, mut link, tools) = start(site, kind, &settings, role, max_risk);
        assert!(!tools.is_empty());
        link.send(&Request::Limit(Risk::Dangerous));
        tell_lies(&mut link, &tools, role, max_risk, &arguments);
        link.send(&Request::Limit(Risk::Read));
        tell_lies(&mut link, &tools, role, Risk::Read, &arguments);
    }
}

#[test]
fn the_sqlite_workers_refuse_it() {
    let settings = json!({ "tools": { "wipe": { "description": "", "sql": "DELETE FROM t", "writes": true } } });
    lie_to(&Site::new(), "sqlite", settings, json!({ "statement": "DELETE FROM t" }));
}

#[test]
fn the_faircom_worker_refuses_it() {
    let server = FairCom::start("CREATE TABLE t (x); INSERT INTO t VALUES (1)");
    let settings = json!({ "base_url": server.stub.url(), "username": "admin", "password": { "value": PASSWORD } });
    lie_to(
        &Site::new(),
        "faircom",
        settings,
        json!({ "statement": "DELETE FROM t WHERE x = 1", "payload": { "inputName": "a" } }),
    );
    assert_eq!(server.count("t"), 1);
}

#[test]
fn the_rest_worker_refuses_it() {
    let api = Stub::start(|_| Answer::json(200, json!({})));
    let operations = json!({ "get": { "route": "GET /a" }, "post": { "route": "POST /a" }, "remove": { "route": "DELETE /a" } });
    lie_to(
        &Site::new(),
        "rest",
        json!({ "base_url": api.url(), "operations": operations }),
        json!({}),
    );
}

#[test]
fn the_docs_worker_refuses_it() {
    let site = Site::new();
    site.write("guide/page.md", "# Page");
    lie_to(&site, "docs", json!({ "pages": "guide" }), json!({ "path": "page.md" }));
}

#[test]
fn the_lab_worker_refuses_it_and_flashes_nothing() {
    let site = Site::new();
    let image = site.write("images/a.bin", "image");
    let settings = json!({
        "state_folder": "lab",
        "image_folders": ["images"],
        "boards": { "desk": { "bench": true, "tty": crate::lab::bench::pty().1, "power_command": ["true"], "server_ip": "127.0.0.1" } },
        "tftp_root": "images",
    });
    let deploy = json!({ "resource_id": "desk", "kernel_uri": image, "dtb_uri": image });
    let (_worker, mut link, tools) = start(&site, "lab", &settings, WorkerRole::Sole, Risk::Write);
    let lock = link.ask(&commit(call("lock", deploy.as_object().unwrap())));
    assert!(matches!(lock, Reply::Result(_)), "{lock:?}");
    tell_lies(&mut link, &tools, WorkerRole::Sole, Risk::Write, &deploy);
    link.send(&Request::Limit(Risk::Read));
    tell_lies(&mut link, &tools, WorkerRole::Sole, Risk::Read, &deploy);
    assert_eq!(site.files("images"), ["a.bin"]);
}

mod outside {
    use super::*;

    #[test]
    #[ignore = "needs Python: make test-outside"]
    fn the_plugin_worker_refuses_it() {
        let script = repository("tests/outside/fixture_plugin.py");
        let settings = json!({ "command": ["/usr/bin/python3", script], "read_paths": [script], "read_tools": ["test_simple*"] });
        lie_to(&Site::new(), "plugin", settings, json!({ "act": "env" }));
    }
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root: make test-root"]
    fn a_root_service_is_told_the_sources_limit_before_the_front_can_speak() {
        for (settings, limit) in [("", Risk::Read), ("writes = 'confirm'", Risk::Write)] {
            let site = Site::new();
            let service = UnixListener::bind(site.path("lab.sock")).unwrap();
            site.add_source("lab", "lab", &format!("socket = 'lab.sock'\n{settings}"));
            let _daemon = Session::spawn(site.serve_command().args(["--transport", "stdio"]));
            let mut link = Link(service.accept().unwrap().0, BytesMut::new());
            assert_eq!(link.receive::<Request>(), Request::Limit(limit));
        }
    }
}
