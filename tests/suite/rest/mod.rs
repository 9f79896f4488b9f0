//! The REST worker, against a stub that records what it is sent.

mod outside;
mod replies;
mod requests;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::*;

const KEY: &str = "k3y/s3cret";

struct Bridge {
    site: Site,
    agent: Session,
    asked: Arc<Mutex<Vec<Asked>>>,
    _stub: Stub,
}

impl Bridge {
    /// `URL` in `settings` is the stub's. The file `key` has [`KEY`].
    fn start(
        document: &str,
        settings: &str,
        answer: impl Fn(&Asked) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let asked = Arc::<Mutex<Vec<Asked>>>::default();
        let record = asked.clone();
        let stub = Stub::start(move |request| {
            if request.method == "HEAD" {
                return Answer::json(200, "");
            }
            record.lock().unwrap().push(request.clone());
            answer(&request)
        });
        let site = Site::new();
        site.write("api/main.yaml", document);
        site.write(
            "api/parts.json",
            r##"{"Size": {"$ref": "#/Count"}, "Count": {"type": "integer", "maximum": 7}}"##,
        );
        site.write("outside.json", "{}");
        site.write("key", KEY);
        let source = format!(
            "[sources.api]\nkind = 'rest'\nprefix = ''\nbase_url = 'URL'\n\
             openapi = 'api/main.yaml'\nwrites = 'confirm'\n{settings}"
        );
        site.configure(&source.replace("URL", &stub.url()));
        Self { agent: site.stdio(), site, asked, _stub: stub }
    }

    fn sent(&mut self, tool: &str, arguments: Value) -> Asked {
        self.agent.call(tool, arguments);
        self.asked.lock().unwrap().pop().unwrap()
    }

    fn take_count(&self) -> usize {
        std::mem::take(&mut *self.asked.lock().unwrap()).len()
    }
}

fn ok(_: &Asked) -> Answer {
    Answer::json(200, "{}")
}

#[test]
fn a_large_api_has_few_tools_and_each_operation_is_judged() {
    let operations = |n| {
        (
            format!("/things{n}"),
            json!({
                "get": { "operationId": format!("get{n}") },
                "post": { "operationId": format!("make{n}") },
                "delete": { "operationId": format!("drop{n}") },
            }),
        )
    };
    let document =
        json!({ "openapi": "3.0.0", "paths": Value::from_iter((0..400).map(operations)) });
    let role = "[roles.most]\npreset = 'operator'\ndeny_tools = ['get7']\n[callers.me]\n\
        stdio = true\nrole = 'most'";
    let mut bridge = Bridge::start(&document.to_string(), role, ok);
    assert!(json!(bridge.agent.tools()).to_string().len() < 16_000);
    assert_eq!(
        bridge.agent.call("search_operations", json!({ "query": "GET things399" }))["operations"]
            [0]["operation"],
        "get399"
    );
    assert_eq!(bridge.sent("read_operation", json!({ "operation": "get8" })).target, "/things8");
    for (tool, arguments, code) in [
        ("read_operation", json!({ "operation": "get7" }), "denied"),
        (
            "read_operation",
            json!({ "operation": "make1", "arguments": { "confirm_write": true } }),
            "invalid_arguments",
        ),
        ("read_operation", json!({ "operation": "runtime_status" }), "not_found"),
        ("write_operation", json!({ "operation": "make1" }), "confirmation_required"),
        ("write_operation", json!({ "operation": "drop1", "confirm_write": true }), "denied"),
    ] {
        bridge.agent.refusal(tool, arguments, code);
    }
    assert_eq!(bridge.take_count(), 0);
    assert_eq!(
        bridge
            .sent("write_operation", json!({ "operation": "make1", "confirm_write": true }))
            .method,
        "POST"
    );
    assert_eq!(bridge.site.audit("intent")[0]["tool"], "make1");
}

#[test]
fn the_starters_variables_and_the_sample_upstream_work() {
    let mut sample = std::process::Command::new(executable("bulkhead-rest"));
    let mut sample = sample
        .arg("--sample-upstream")
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let url = std::io::BufRead::lines(std::io::BufReader::new(sample.stdout.take().unwrap()))
        .next()
        .unwrap()
        .unwrap();
    let site = Site::new();
    let mut agent = Session::spawn(
        site.command(&["serve"]).env("UPSTREAM_BASE_URL", url).env("ALLOW_WRITES", "true"),
    )
    .initialized();
    agent.call("create_record", json!({ "body": { "name": "A & B" }, "confirm": true }));
    assert_eq!(
        agent.call("list_records", json!({ "query": "A &" }))["body"]["records"],
        json!([{ "id": 2, "name": "A & B" }])
    );
    assert!(sample.wait().unwrap().success());
}
