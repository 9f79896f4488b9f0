//! Which of a tool's arguments are secret. The tool says, so that no name of a caller's choosing
//! keeps a value from an approver.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{entries, items, text};
use crate::secret::{ends_in_secret_word, is_secret_name};
use crate::{MASK, Object};

/// These bound the search of one schema, which may refer to itself.
const DEEPEST: usize = 6;
const MOST_NODES: usize = 500;

/// Keys, from the arguments inwards. It goes through every item of an array on its way.
type Path = Vec<String>;

/// In a path, each key of a map.
const ANY_KEY: &str = "*";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Masking {
    /// Shown to nobody.
    pub secret: Vec<Path>,
    /// Objects whose keys are an upstream's, which the tool does not know. In the audit log, though
    /// not for an approver, a string in them is masked if its key ends in a word such as `password`.
    pub opaque: Vec<Path>,
}

impl Masking {
    /// Adds what a JSON Schema says about one argument. `resolve` follows its references.
    pub fn learn<'a>(
        &mut self,
        argument: &str,
        schema: &'a Value,
        resolve: &dyn Fn(&'a Value) -> &'a Value,
    ) {
        Search { found: self, resolve, nodes_left: MOST_NODES }
            .visit(&mut vec![argument.to_owned()], schema);
    }

    pub fn for_approver(&self, arguments: &Object) -> Object {
        let mut arguments = arguments.clone();
        for path in &self.secret {
            at_path(&mut arguments, path, &mut |value| *value = MASK.into());
        }
        arguments
    }

    pub fn for_log(&self, arguments: &Object) -> Object {
        let mut arguments = self.for_approver(arguments);
        for path in &self.opaque {
            at_path(&mut arguments, path, &mut mask_likely_secrets);
        }
        arguments
    }
}

struct Search<'s, 'a> {
    found: &'s mut Masking,
    resolve: &'s dyn Fn(&'a Value) -> &'a Value,
    nodes_left: usize,
}

impl<'a> Search<'_, 'a> {
    fn visit(&mut self, path: &mut Path, schema: &'a Value) {
        let schema = (self.resolve)(schema);
        let kind = text(&schema["type"]);
        if ["integer", "number", "boolean", "null"].contains(&kind) {
            return;
        }
        if schema["format"] == "password" || path.last().is_some_and(|name| is_secret_name(name)) {
            return add(&mut self.found.secret, path);
        }
        if kind == "string" {
            return;
        }
        if path.len() > DEEPEST || self.nodes_left == 0 {
            return add(&mut self.found.opaque, path);
        }
        self.nodes_left -= 1;
        let parts = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|key| items(&schema[key]));
        let parts = Vec::from_iter(parts.chain(schema.get("items")));
        // With a schema for each value, its keys are data.
        let is_map = entries(&schema["additionalProperties"]).next().is_some();
        if parts.is_empty() && !is_map && entries(&schema["properties"]).next().is_none() {
            return add(&mut self.found.opaque, path);
        }
        parts.into_iter().for_each(|part| self.visit(path, part));
        let named =
            entries(&schema["properties"]).map(|(name, property)| (name.as_str(), property));
        for (name, property) in
            named.chain(is_map.then(|| (ANY_KEY, &schema["additionalProperties"])))
        {
            path.push(name.to_owned());
            self.visit(path, property);
            path.pop();
        }
    }
}

fn add(paths: &mut Vec<Path>, path: &Path) {
    if !paths.contains(path) {
        paths.push(path.clone());
    }
}

fn at_path(object: &mut Object, path: &[String], change: &mut dyn FnMut(&mut Value)) {
    let Some((key, rest)) = path.split_first() else { return };
    for (_, value) in object.iter_mut().filter(|(name, _)| key == ANY_KEY || key == *name) {
        match value {
            Value::Null => {}
            value if rest.is_empty() => change(value),
            value => each_object(value, &mut |inner| at_path(inner, rest, change)),
        }
    }
}

fn each_object(value: &mut Value, visit: &mut dyn FnMut(&mut Object)) {
    match value {
        Value::Object(object) => visit(object),
        Value::Array(items) => items.iter_mut().for_each(|item| each_object(item, visit)),
        _ => {}
    }
}

fn mask_likely_secrets(value: &mut Value) {
    each_object(value, &mut |object| {
        for (key, field) in object {
            match field.is_string() && ends_in_secret_word(key) {
                true => *field = MASK.into(),
                false => mask_likely_secrets(field),
            }
        }
    });
}
