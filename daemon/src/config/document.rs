//! The configuration as one tree, merged from its files, and where each key was written.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bulkhead_ipc::{Object, Rejection, suggest};
use serde_json::Value;
use toml::de::DeTable;

use super::{ConfigError, Overrides, Transport, variables};

#[derive(Clone, Default)]
pub struct Document {
    pub tree: Object,
    files: Vec<File>,
    /// From variables, for the options that the command line leaves out.
    defaults: Overrides,
}

#[derive(Clone)]
struct File {
    path: PathBuf,
    text: String,
    tree: Object,
}

impl Document {
    /// Reads `path`, then `conf.d/*.toml` beside it in the order of their names.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let unreadable = |path: &Path, cause: std::io::Error| {
            let is_denied = cause.kind() == ErrorKind::PermissionDenied;
            let step = if is_denied { ". Run this as a user who may read it." } else { "" };
            ConfigError(format!("cannot read {}: {cause}{step}", path.display()))
        };
        let main = std::path::absolute(path).map_err(|cause| unreadable(path, cause))?;
        let folder = main.with_file_name("conf.d");
        let listing = fs::read_dir(&folder).and_then(|entries| {
            entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>()
        });
        let mut paths = match listing {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            listing => listing.map_err(|cause| unreadable(&folder, cause))?,
        };
        paths.retain(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            name.ends_with(".toml") && !name.starts_with('.')
        });
        paths.sort();

        let mut document = Self::default();
        for path in [main].into_iter().chain(paths) {
            let text = fs::read_to_string(&path).map_err(|cause| match cause.kind() {
                ErrorKind::InvalidData => {
                    ConfigError(format!("{} is not UTF-8. Save it as UTF-8.", path.display()))
                }
                _ => unreadable(&path, cause),
            })?;
            document.add(File { path, text, tree: Object::new() })?;
        }
        Ok(document)
    }

    /// A configuration that comes from the command line or the environment.
    pub fn from_tree(tree: Value) -> Self {
        Self { tree: tree.as_object().cloned().unwrap_or_default(), ..Self::default() }
    }

    /// The configuration that the variables of a replaced server give, if any are set.
    pub fn from_environment() -> Result<Option<Self>, ConfigError> {
        let Some(mut document) = variables::tree()?.map(Self::from_tree) else { return Ok(None) };
        let options = document.tree.shift_remove("serve").unwrap_or_default();
        document.defaults = Overrides::from_variables(&options).map_err(ConfigError)?;
        Ok(Some(document))
    }

    /// An address that is merely set does not ask for HTTP.
    pub fn with_defaults(&self, given: &Overrides) -> Overrides {
        let transport = given
            .transport
            .or(given.asks_for_http().then_some(Transport::Http))
            .or(self.defaults.transport);
        let defaults =
            if transport.is_some() { self.defaults.clone() } else { Overrides::default() };
        let Overrides { host, port, path, .. } = given.clone();
        Overrides {
            transport,
            host: host.or(defaults.host),
            port: port.or(defaults.port),
            path: path.or(defaults.path),
        }
    }

    pub fn is_from_file(&self) -> bool {
        !self.files.is_empty()
    }

    fn add(&mut self, mut file: File) -> Result<(), ConfigError> {
        // Not toml's own display, which quotes the line, and so perhaps a secret.
        file.tree = toml::from_str(&file.text).map_err(|fault| {
            let place = file.place(fault.span().map_or(0, |span| span.start));
            ConfigError(format!("{place}: not valid TOML: {}", fault.message()))
        })?;
        if let Err(key) = merge(&mut self.tree, file.tree.clone()) {
            let earlier = self.origin(&key).map(|file| file.place_of(&key));
            return Err(ConfigError(format!(
                "{}: {} is already set at {}. Remove one of the two.",
                file.place_of(&key),
                key.join("."),
                earlier.unwrap_or_default()
            )));
        }
        self.files.push(file);
        Ok(())
    }

    /// The first of the files that have most of `key`.
    fn origin(&self, key: &[impl AsRef<str>]) -> Option<&File> {
        self.files.iter().rev().max_by_key(|file| file.parts_of(key))
    }

    /// The folder against which a relative path at `key` is resolved.
    pub fn folder_of(&self, key: &[&str]) -> PathBuf {
        match self.origin(key).and_then(|file| file.path.parent()) {
            Some(folder) => folder.to_owned(),
            None => std::env::current_dir().unwrap_or_default(),
        }
    }

    /// Adds the file, the line and the nearest valid name, which may be one of `also_valid`.
    pub fn explain(&self, fault: Rejection, also_valid: &[&str]) -> ConfigError {
        let place = self.origin(&fault.key).map(|file| file.place_of(&fault.key) + ": ");
        // Serde lists the wrong name and then the right ones, each in backquotes.
        let mut names = fault.message.split('`').skip(1).step_by(2);
        let problem = match (fault.message.split(" `").next(), names.next()) {
            (Some(start @ ("unknown field" | "unknown variant")), Some(wrong)) => {
                let is_key = start == "unknown field";
                let valid: Vec<_> =
                    names.chain(also_valid.iter().copied().filter(|_| is_key)).collect();
                let hint = suggest::hint(
                    wrong,
                    valid.clone(),
                    &format!("Use one of: {}.", valid.join(", ")),
                );
                format!("unknown {} `{wrong}`. {hint}", if is_key { "key" } else { "value" })
            }
            _ => fault.message.replace("missing field", "missing key"),
        };
        ConfigError(format!("{}{}: {problem}", place.unwrap_or_default(), fault.key.join(".")))
    }
}

impl File {
    /// How many parts of `key` the file has.
    fn parts_of(&self, key: &[impl AsRef<str>]) -> usize {
        let mut table = Some(&self.tree);
        let found = key.iter().map_while(|part| {
            table = table?.get(part.as_ref())?.as_object();
            Some(())
        });
        found.count()
    }

    /// That of the last part of `key` that the file has. It parses the file again, for the spans.
    fn place_of(&self, key: &[impl AsRef<str>]) -> String {
        let (root, _) = DeTable::parse_recoverable(&self.text);
        let (mut table, mut offset) = (Some(root.get_ref()), 0);
        for part in key {
            let Some((name, value)) = table.and_then(|table| table.get_key_value(part.as_ref()))
            else {
                break;
            };
            offset = name.span().start;
            table = value.get_ref().as_table();
        }
        self.place(offset)
    }

    fn place(&self, offset: usize) -> String {
        let line = 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        format!("{}:{line}", self.path.display())
    }
}

/// Tables merge. Any other key that is set twice is returned as the error.
fn merge(tree: &mut Object, addition: Object) -> Result<(), Vec<String>> {
    for (key, value) in addition {
        match (tree.get_mut(&key), value) {
            (None, value) => drop(tree.insert(key, value)),
            (Some(Value::Object(table)), Value::Object(more)) => {
                merge(table, more).map_err(|rest| [vec![key], rest].concat())?;
            }
            (Some(_), _) => return Err(vec![key]),
        }
    }
    Ok(())
}
