//! Bulkhead's own manual, for `bulkhead demo`.

use std::path::Path;
use std::process::ExitCode;

static MANUAL: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/../../docs");

pub fn main(folder: &Path) -> ExitCode {
    match std::fs::create_dir(folder).and_then(|()| MANUAL.extract(folder)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("cannot write {}: {cause}", folder.display());
            ExitCode::FAILURE
        }
    }
}
