mod connection;
mod edge;
mod outside;
mod portable;
mod sql;

const ASSETS: &str = "CREATE TABLE assets (id INTEGER PRIMARY KEY, name TEXT UNIQUE, dropped_at, \
    \"limit\");
    INSERT INTO assets (id, name) SELECT value, 'pump ' || value FROM generate_series(1, 250);
    CREATE TABLE raw_events (id, note); INSERT INTO raw_events VALUES (1, 'a'), (2, 'b'), \
    (3, 'c');";
