//! From files to one tree. Nothing is fetched, and nothing outside the document's folder is read.

use std::error::Error;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// Where the other files go, in the order in which they were found.
const FILES: &str = "x-bulkhead-files";

pub fn parse(bytes: &[u8]) -> Result<Value, String> {
    let text = str::from_utf8(bytes)
        .map_err(|_| "it is not UTF-8; save it as that")?
        .trim_start_matches('\u{feff}');
    match text.trim_start().starts_with('{') {
        true => serde_json::from_str(text).map_err(|cause| cause.to_string()),
        false => from_yaml(text).map_err(|cause| cause.to_string()),
    }
}

/// Through YAML's own tree, because status codes are keys that are numbers.
fn from_yaml(text: &str) -> Result<Value, Box<dyn Error>> {
    let mut tree: yaml_serde::Value = yaml_serde::from_str(text)?;
    tree.apply_merge()?;
    Ok(serde_json::to_value(tree)?)
}

/// Returns also the files that it is made of.
pub fn bundle(path: &Path) -> Result<(Value, Vec<PathBuf>), Box<dyn Error>> {
    let (mut files, mut trees) = (vec![path.canonicalize()?], Vec::new());
    while let Some(file) = files.get(trees.len()).cloned() {
        let mut tree = match parse(&std::fs::read(&file)?) {
            Err(why) if !trees.is_empty() => {
                return Err(format!("{}: {why}", file.display()).into());
            }
            tree => tree?,
        };
        localise(&mut tree, &file, &mut files);
        trees.push(tree);
    }
    let mut root = trees[0].take();
    if let Some(root) = root.as_object_mut() {
        root.insert(FILES.to_owned(), trees.into());
    }
    // By its own name, which may be a link that is later moved.
    files[0] = path.to_owned();
    Ok((root, files))
}

/// Points references into the bundle. One that leads elsewhere is left, to fail where it is used.
fn localise(value: &mut Value, file: &Path, files: &mut Vec<PathBuf>) {
    if let Some(Value::String(reference)) = value.get_mut("$ref") {
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let target = if name.is_empty() {
            Ok(file.to_owned())
        } else {
            file.with_file_name(name).canonicalize()
        };
        if let Some(target) = target.ok().filter(|target| {
            name.is_empty() || (target.starts_with(files[0].with_file_name("")) && target.is_file())
        }) {
            let number = files.iter().position(|known| *known == target).unwrap_or(files.len());
            files.extend((number == files.len()).then_some(target));
            *reference = if number == 0 {
                format!("#{pointer}")
            } else {
                format!("#/{FILES}/{number}{pointer}")
            };
        }
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| localise(item, file, files)),
        Value::Object(fields) => fields.values_mut().for_each(|field| localise(field, file, files)),
        _ => {}
    }
}
