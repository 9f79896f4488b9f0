//! SQLite reads, beside Google's MCP Toolbox and DBHub.

use std::process::Command;

use serde_json::json;

use crate::load::{self, Exchange};
use crate::support::*;
use crate::{header, row};

const PARTS: u64 = 35_000;

fn site() -> Site {
    let data = format!(
        "PRAGMA foreign_keys = off;
         CREATE TABLE makers (id INTEGER PRIMARY KEY, name TEXT);
         CREATE TABLE parts (id INTEGER PRIMARY KEY, sku TEXT, name TEXT, maker_id INTEGER \
         REFERENCES makers,
             shelf INTEGER, supplier TEXT, weight_grams INTEGER, stock INTEGER, unit_price REAL);
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {PARTS})
         INSERT INTO parts SELECT i, printf('SKU-%06d', i), 'Flange bolt M' || (i % 24), 1 + i % \
         25, i % 347,
             iif(i % 4, 'Northern Fasteners ' || (i % 90), NULL), i * 7919 % 400000, i * 31 % \
         9000, (i % 900) / 100.0 + 0.99 FROM n;
         INSERT INTO makers SELECT id, printf('Maker-%02d', id) FROM parts LIMIT 25;"
    );
    Site::with_database(&data, "max_rows = 100000\nmax_result_bytes = 16000000")
}

#[derive(Clone, Copy, PartialEq)]
enum Server {
    Bulkhead,
    Toolbox,
    DbHub,
}

const SERVERS: [Server; 3] = [Server::Bulkhead, Server::Toolbox, Server::DbHub];

impl Server {
    fn command(self, site: &Site) -> Command {
        let database = site.path("data/app.db");
        let mut command = match self {
            Self::Bulkhead => return site.serve_command(),
            Self::Toolbox => {
                // The program itself, so that its Python launcher is not counted against it.
                let find = "import toolbox_server as t; print(t.__path__[0], end='/bin/toolbox')";
                let mut toolbox = Command::new(
                    Output::of(Command::new(tool("toolbox/bin/python")).args(["-c", find])).ok(),
                );
                toolbox.args([
                    "--prebuilt",
                    "sqlite",
                    "--disable-version-check",
                    "--log-level",
                    "error",
                ]);
                toolbox.env("SQLITE_DATABASE", database);
                toolbox
            }
            Self::DbHub => {
                let mut dbhub = Command::new(tool("bin/node"));
                dbhub
                    .arg(tool("node_modules/.bin/dbhub"))
                    .arg(format!("--dsn=sqlite://{}", database.display()));
                dbhub
            }
        };
        command.current_dir(site.path(""));
        command
    }

    fn start_http(self, site: &Site) -> (Running, u16) {
        site.write("conf.d/caller.toml", token_caller("read_only"));
        let (mut command, port) = (self.command(site), free_port());
        match self {
            Self::Toolbox => command.args(["--address", "127.0.0.1"]),
            Self::Bulkhead | Self::DbHub => {
                command.args(["--transport", "http", "--host", "127.0.0.1"])
            }
        };
        (Running::listening(command.args(["--port", &port.to_string()]), port), port)
    }

    /// The nth call of a job. No two have the same SQL.
    fn exchange(self, job: Job, n: u64) -> Exchange {
        let span = match job {
            Job::Rows(rows) | Job::Group(rows) => rows,
        };
        let first = 1 + n * 7919 % (PARTS - span);
        let last = first + span - 1;
        let (sql, expected) = match job {
            Job::Rows(rows) => (
                format!("SELECT * FROM parts WHERE id BETWEEN {first} AND {last} AND {n} = {n}"),
                vec![
                    ("SKU-".to_owned(), rows as usize),
                    (format!("SKU-{first:06}"), 1),
                    (format!("SKU-{last:06}"), 1),
                ],
            ),
            Job::Group(rows) => (
                format!(
                    "SELECT m.name, 'n=' || count(*) AS parts, avg(unit_price) AS price FROM \
                     parts p JOIN makers m ON m.id = maker_id \
                     WHERE p.id BETWEEN {first} AND {last} AND {n} = {n} GROUP BY m.name"
                ),
                vec![("Maker-".to_owned(), 25), (format!("n={}", rows / 25), 25)],
            ),
        };
        let tool = if self == Self::Bulkhead { "run_sql" } else { "execute_sql" };
        Exchange::call(n, tool, json!({ "sql": sql }), expected)
    }
}

#[derive(Clone, Copy)]
enum Job {
    Rows(u64),
    Group(u64),
}

pub fn over_http() {
    let site = site();
    let running = SERVERS.map(|server| server.start_http(&site));
    let memory = || running.each_ref().map(|(server, _)| proportional_megabytes(server.process()));
    let idle = memory();
    header(&["Calls a second", "Connections", "Bulkhead", "Toolbox", "DBHub", "Lead"]);
    for (name, job, connections) in [
        ("One row", Job::Rows(1), 16),
        ("One row", Job::Rows(1), 1),
        ("One row", Job::Rows(1), 256),
        ("200 rows", Job::Rows(200), 16),
        ("3,000 rows", Job::Rows(3000), 16),
        ("Join and group, 3,500 rows", Job::Group(3500), 16),
    ] {
        let mut runs = [0, 1, 2].map(|at| {
            let (server, port) = (SERVERS[at], running[at].1);
            move |time| {
                load::over_http(port, "/mcp", connections, time, &|n| server.exchange(job, n))
            }
        });
        let [a, b, c] = &mut runs;
        let figures = load::compare(&mut [a, b, c]);
        let lead = figures[0].per_second / figures[1].per_second.max(figures[2].per_second);
        let cell = |at: usize| {
            let load::Figures { per_second, median_ms, p99_ms, bytes } = figures[at];
            format!("{per_second:.0} ({median_ms:.1} / {p99_ms:.1} ms, {bytes} B)")
        };
        row(&[&name, &connections, &cell(0), &cell(1), &cell(2), &format!("{lead:.1}x")]);
    }
    println!("\nPSS in MB, in that order: idle {idle:.1?}, and after the load {:.1?}", memory());
}

fn proportional_megabytes(server: Process) -> f64 {
    let kilobytes = |process: Process| process.field("smaps_rollup", "Pss").parse::<f64>().unwrap();
    server.family().into_iter().map(kilobytes).sum::<f64>() / 1024.0
}

pub fn over_stdio() {
    let site = site();
    let start = |server: Server| {
        let (mut command, started) = (server.command(&site), std::time::Instant::now());
        command.args(if server == Server::Toolbox {
            &["--stdio"][..]
        } else {
            &["--transport", "stdio"]
        });
        let mut session = Session::spawn(&mut command).initialized();
        session.send(server.exchange(Job::Rows(1), 1).body);
        assert_has(session.receive(), "SKU-");
        (started.elapsed(), session)
    };
    let starts = SERVERS.map(|server| {
        let mut times = [(); 3].map(|()| start(server).0);
        times.sort();
        times[1]
    });
    println!("Bulkhead, Toolbox and DBHub, from start to first answer: {starts:.0?}");
    let [a, b, c] = &mut SERVERS.map(|server| {
        let mut session = start(server).1;
        move |time| load::over_stream(&mut session, time, &|n| server.exchange(Job::Rows(1), n))
    });
    println!(
        "The median call in ms: {:.3?}",
        Vec::from_iter(load::compare(&mut [a, b, c]).iter().map(|figures| figures.median_ms))
    );
}
