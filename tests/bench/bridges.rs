//! The REST, docs and plugin workers.

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::load::{self, Exchange};
use crate::support::*;

fn document(paths: usize) -> String {
    let fields = Value::from_iter((0..30).map(|n| {
        (format!("field_{n}"), json!({ "type": "string", "description": "A field. ".repeat(7) }))
    }));
    let path = |n| {
        let id = json!({
            "name": "id",
            "in": "path",
            "required": true,
            "schema": { "type": "integer" },
        });
        let body = json!({
            "content": {
                "application/json": { "schema": { "type": "object", "properties": fields } },
            },
        });
        let fine = json!({ "200": { "description": "Fine" } });
        let get = json!({ "operationId": format!("get{n}"), "responses": fine });
        (
            format!("/parts{n}/{{id}}"),
            json!({
                "parameters": [id],
                "get": get,
                "put": { "requestBody": body, "responses": fine },
            }),
        )
    };
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Parts", "version": "1" },
        "paths": Value::from_iter((0..paths).map(path)),
    })
    .to_string()
}

pub fn rest() {
    let upstream = Stub::start(|asked| {
        Answer::json(200, json!({ "path": asked.target, "name": "Flange bolt" }))
    });
    let (site, port) = (Site::new(), free_port());
    site.configure(&format!(
        "[sources.api]\nkind = 'rest'\nprefix = ''\nbase_url = '{}'\nopenapi = 'api.json'",
        upstream.url()
    ));
    let large = document(900);
    site.write("api.json", &large);
    let started = Instant::now();
    site.stdio().call("read_operation", json!({ "operation": "get899", "arguments": { "id": 1 } }));
    println!(
        "A document of {} bytes, from start to first answer to exit: {:.0?}",
        large.len(),
        started.elapsed()
    );

    let mut peer = Command::new(tool("fastmcp/bin/python"));
    peer.arg(repository("tests/outside/fastmcp_bridge.py"))
        .arg(site.write("api.json", document(1)));
    let (daemon, _peer) =
        (site.daemon(), Running::listening(peer.args([upstream.url(), port.to_string()]), port));
    let call = |n| {
        Exchange::call(n, "get0", json!({ "id": n }), vec![(format!("/parts0/{n}"), 1)]).at_least()
    };
    let [ours, theirs] = &mut [daemon.port, port]
        .map(|port| move |time| load::over_http(port, "/mcp", 16, time, &call));
    let figures = load::compare(load::ROUND, &mut [ours, theirs]);
    println!(
        "Calls a second at 16 connections: {:.0}, and FastMCP {:.0}",
        figures[0].per_second, figures[1].per_second
    );
}

pub fn docs() {
    let (site, mut random) = (Site::new(), fastrand::Rng::with_seed(1));
    // As in prose, a few words are everywhere and most are rare.
    let mut word = move || format!("w{} ", 20_000_f64.powf(random.f64()) as u32);
    for page in 0..5000 {
        let section =
            |_| format!("## {}\n\n{}\n\n", word(), String::from_iter((0..100).map(|_| word())));
        site.write(&format!("guide/{page}.md"), String::from_iter((0..4).map(section)));
    }
    site.configure("[sources.guide]\nkind = 'docs'\nprefix = ''\npages = 'guide'");
    let mut agent = site.stdio();
    let search = |n: u64| {
        let query = format!("w{} w{}", 1 + n % 50, 50 + n * 7919 % 5000);
        Exchange::call(
            n,
            "search_guide",
            json!({ "query": query }),
            vec![("snippet".to_owned(), 1)],
        )
        .at_least()
    };
    let figures =
        load::compare(load::ROUND, &mut [&mut |time| load::over_stream(&mut agent, time, &search)])
            [0];
    println!(
        "A search of 5,000 pages: median {:.2} ms, p99 {:.2} ms",
        figures.median_ms, figures.p99_ms
    );
}

pub fn plugin() {
    let (site, script) = (Site::new(), repository("tests/outside/fixture_plugin.py"));
    site.add_plugin("it", "prefix = ''\nread_tools = ['*']");
    let (mut through, mut direct) =
        (site.stdio(), Session::spawn(Command::new("/usr/bin/python3").arg("-u").arg(script)));
    let _banner = direct.receive_line();
    let call = |n| Exchange::call(n, "test_simple_text", json!({}), vec![("plain".to_owned(), 1)]);
    let figures = load::compare(
        load::ROUND,
        &mut [&mut |time| load::over_stream(&mut direct, time, &call), &mut |time| {
            load::over_stream(&mut through, time, &call)
        }],
    );
    println!(
        "The median call on stdio: {:.3} ms direct, {:.3} ms through Bulkhead",
        figures[0].median_ms, figures[1].median_ms
    );
}
