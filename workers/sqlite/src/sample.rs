//! Writes the database that `bulkhead demo` serves: a small shop for bicycle parts, all invented.

use std::path::Path;
use std::process::ExitCode;

use rusqlite::Connection;

pub fn main(path: &Path) -> ExitCode {
    match Connection::open(path).and_then(|file| file.execute_batch(include_str!("sample.sql"))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("cannot write the sample database {}: {cause}", path.display());
            ExitCode::FAILURE
        }
    }
}
