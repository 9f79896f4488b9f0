//! Drives the real executables. Tests in a module named `outside`, `data`, `root` or `farm` need
//! more than a compiler, and run through the make target of that name.

#[path = "../support/mod.rs"]
mod support;

mod analytics;
mod commands;
mod configuration;
mod docs;
mod faircom;
mod faults;
mod gate;
mod lab;
mod manual;
mod mcp;
mod plugin;
mod processes;
mod rest;
mod service;
mod sqlite;

/// A table with a few rows.
const SMALL: &str = "CREATE TABLE t (x); INSERT INTO t VALUES (1), (2), (3);";
const ENDLESS: &str =
    "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM t, n";
