//! SQLite reads, beside Google's MCP Toolbox and DBHub.

use std::process::Command;

use serde_json::json;

use crate::load::{self, Exchange};
use crate::support::*;
use crate::{chart, header, row};

pub const PARTS: u64 = 35_000;
const CONNECTIONS: usize = 16;

pub fn site(parts: u64) -> Site {
    let data = format!(
        "PRAGMA foreign_keys = off;
         CREATE TABLE makers (id INTEGER PRIMARY KEY, name TEXT);
         CREATE TABLE parts (id INTEGER PRIMARY KEY, sku TEXT, name TEXT, maker_id INTEGER \
         REFERENCES makers,
             shelf INTEGER, supplier TEXT, weight_grams INTEGER, stock INTEGER, unit_price REAL);
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {parts})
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
    fn exchange(self, job: Job, parts: u64, n: u64) -> Exchange {
        let span = match job {
            Job::Rows(rows) | Job::Group(rows) => rows,
        };
        let first = 1 + n * 7919 % (parts - span);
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

/// The three servers, on one database.
struct Field {
    running: [(Running, u16); 3],
    parts: u64,
    _site: Site,
}

impl Field {
    fn start(parts: u64) -> Self {
        let site = site(parts);
        let running = SERVERS.map(|server| server.start_http(&site));
        header(&[
            "Calls a second (p99 in ms)",
            "Connections",
            "Bulkhead",
            "Toolbox",
            "DBHub",
            "Lead",
            "Bytes",
        ]);
        Self { running, parts, _site: site }
    }

    fn megabytes(&self) -> [f64; 3] {
        self.running.each_ref().map(|(server, _)| proportional_megabytes(server.process()))
    }

    /// Prints a row, and returns the calls a second.
    fn race(&self, name: &str, job: Job, connections: usize) -> [f64; 3] {
        let [a, b, c] = &mut [0, 1, 2].map(|at| {
            let workload = move |n| SERVERS[at].exchange(job, self.parts, n);
            move |time| load::over_http(self.running[at].1, "/mcp", connections, time, &workload)
        });
        let figures = load::compare(load::ROUND, &mut [a, b, c]);
        let rates = [0, 1, 2].map(|at| figures[at].per_second);
        let [a, b, c] = [0, 1, 2].map(|at| format!("{:.0} ({:.1})", rates[at], figures[at].p99_ms));
        let lead = format!("{:.1}x", rates[0] / rates[1].max(rates[2]));
        let bytes = format!("{:?}", [0, 1, 2].map(|at| figures[at].bytes));
        row(&[&name, &connections, &a, &b, &c, &lead, &bytes]);
        rates
    }
}

pub fn over_http() {
    let field = Field::start(PARTS);
    let idle = field.megabytes();
    let jobs = [
        ("One row", Job::Rows(1)),
        ("200 rows", Job::Rows(200)),
        ("3,000 rows", Job::Rows(3000)),
        ("Join and group over 3,500 rows", Job::Group(3500)),
    ];
    let rates = jobs.map(|(name, job)| (name, field.race(name, job, CONNECTIONS)));
    let loaded = field.megabytes();
    for connections in [1, 4, 64, 256] {
        field.race("One row", Job::Rows(1), connections);
    }
    println!("\nPSS in MB, idle: {idle:.1?}\nAfter {CONNECTIONS} connections: {loaded:.1?}");
    println!("After 256: {:.1?}", field.megabytes());
    let file = repository("target/performance.svg");
    std::fs::write(&file, chart::bars(["Bulkhead", "Toolbox", "DBHub"], &rates)).unwrap();
    println!("The chart is {}", file.display());
}

pub fn at_ten_times_the_size() {
    let field = Field::start(10 * PARTS);
    field.race("One row", Job::Rows(1), CONNECTIONS);
    field.race("30,000 rows", Job::Rows(30_000), CONNECTIONS);
    field.race("Join and group over 35,000 rows", Job::Group(35_000), CONNECTIONS);
}

fn proportional_megabytes(server: Process) -> f64 {
    let kilobytes = |process: Process| process.field("smaps_rollup", "Pss").parse::<f64>().unwrap();
    server.family().into_iter().map(kilobytes).sum::<f64>() / 1024.0
}

pub fn over_stdio() {
    let site = site(PARTS);
    let start = |server: Server| {
        let (mut command, started) = (server.command(&site), std::time::Instant::now());
        command.args(if server == Server::Toolbox {
            &["--stdio"][..]
        } else {
            &["--transport", "stdio"]
        });
        let mut session = Session::spawn(&mut command).initialized();
        session.send(server.exchange(Job::Rows(1), PARTS, 1).body);
        assert_has(session.receive(), "SKU-");
        (started.elapsed(), session)
    };
    let starts = SERVERS.map(|server| {
        let mut times = [(); 5].map(|()| start(server).0);
        times.sort();
        times[2]
    });
    println!("Bulkhead, Toolbox and DBHub, from start to first answer: {starts:.0?}");
    let [a, b, c] = &mut SERVERS.map(|server| {
        let mut session = start(server).1;
        move |time| {
            load::over_stream(&mut session, time, &|n| server.exchange(Job::Rows(1), PARTS, n))
        }
    });
    println!(
        "The median call in ms: {:.3?}",
        Vec::from_iter(
            load::compare(load::ROUND, &mut [a, b, c]).iter().map(|figures| figures.median_ms)
        )
    );
}
