//! Replaces each `KEY.file`, `KEY.env` and `KEY.credential` in a source's table with its secret.

use std::path::{Path, PathBuf};

use bulkhead_ipc::{Object, Secret};
use serde_json::{Value, json};

use super::Document;

/// As in `sources.NAME.auth.token`. Further down, `file` may well be the name of a column.
const DEEPEST_KEY: usize = 4;

/// Returns the secrets in the table at `place`. One that cannot be had is no error here: its source
/// starts, and says what to set.
pub fn resolve(table: &mut Object, place: &[&str], document: &Document) -> Vec<String> {
    let mut secrets = Vec::new();
    for (key, value) in table {
        let Value::Object(inner) = value else { continue };
        let place = [place, &[key]].concat();
        let reference = inner.iter().next().filter(|_| inner.len() == 1);
        let folder = || document.folder_of(&place);
        match reference.and_then(|(from, name)| fetch(from, name.as_str()?, &folder())) {
            Some(Ok(secret)) => {
                secrets.push(secret.clone());
                *value = json!(Secret::Value(secret));
            }
            Some(Err(why)) => *value = json!(Secret::Missing(format!("{key}: {why}"))),
            None if place.len() < DEEPEST_KEY => secrets.extend(resolve(inner, &place, document)),
            None => {}
        }
    }
    secrets
}

pub fn fetch(from: &str, name: &str, folder: &Path) -> Option<Result<String, String>> {
    let read = |path: PathBuf| {
        std::fs::read_to_string(&path)
            .map_err(|cause| format!("cannot read {}: {cause}", path.display()))
    };
    let found = match from {
        "file" => read(folder.join(name)),
        "env" => std::env::var(name)
            .map_err(|_| format!("the variable {name} is not set in this process")),
        "credential" => match std::env::var_os("CREDENTIALS_DIRECTORY") {
            Some(credentials) => read(Path::new(&credentials).join(name)),
            None => Err(format!(
                "this process has no systemd credentials. The service needs \
                 LoadCredential={name}:FILE in its unit, and `bulkhead status` asks the service"
            )),
        },
        _ => return None,
    };
    // Editors add these. Spaces may be part of a password.
    let secret = found
        .map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned());
    Some(secret.and_then(|secret| {
        if secret.is_empty() { Err(format!("{name} is empty")) } else { Ok(secret) }
    }))
}
