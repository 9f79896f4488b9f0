//! An action's parameters on their way to FairCom, with what has been found wrong in them.

use bulkhead_ipc::json::text;
use bulkhead_ipc::{Error, MASK, Object, suggest};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Draft {
    pub params: Object,
    pub problems: Vec<Value>,
    pub warnings: Vec<String>,
    pub danger: Option<&'static str>,
    /// A connector service that has to exist.
    pub service: Option<String>,
    /// The profile that the settings were checked against.
    pub profile: Option<&'static str>,
}

impl Draft {
    pub fn new(params: Object) -> Self {
        Self { params, ..Self::default() }
    }

    /// `path` is dotted. Returns the entry, for more keys.
    pub fn problem(&mut self, path: &str, reason: &str, message: &str) -> &mut Value {
        let pointer = format!("/{}", path.replace('.', "/"));
        self.problems.push(
            json!({ "path": path, "json_pointer": pointer, "reason": reason, "message": message }),
        );
        let last = self.problems.len() - 1;
        &mut self.problems[last]
    }

    pub fn require(&mut self, key: &str) {
        let value = self.params.get(key).unwrap_or(&Value::Null);
        let is_blank = |value: &Value| {
            value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
        };
        let wants_list = key.ends_with('s');
        if is_blank(value)
            || value.as_array().is_some_and(|items| items.is_empty() || items.iter().any(is_blank))
        {
            self.problem(key, "required", "it is required, and must not be empty");
        } else if wants_list && !value.is_array() {
            self.problem(key, "invalid_type", "it must be a list");
        } else if !wants_list && key != "codeVersion" && !value.is_string() {
            self.problem(key, "invalid_type", "it must be a string");
        }
    }

    pub fn one_of(&mut self, key: &str, allowed: &[&str]) {
        if let Some(value) = self.params.get(key).cloned() {
            self.check_among(key, &value, allowed);
        }
    }

    pub fn check_among(&mut self, path: &str, value: &Value, allowed: &[&str]) {
        let text = value.as_str().unwrap_or_default();
        if !allowed.contains(&text) {
            let problem = self.problem(
                path,
                "invalid_enum",
                &format!("it must be one of {}", allowed.join(", ")),
            );
            (problem["allowed_values"], problem["received"]) = (json!(allowed), value.clone());
            problem["nearest_match"] =
                json!(suggest::nearest(text, allowed.iter().copied()).first());
        }
    }

    /// Moves a value to the name that FairCom knows, unless that is given too.
    pub fn rename(&mut self, from: &str, to: &str) {
        match (self.params.shift_remove(from), self.params.get(to)) {
            (Some(value), Some(other)) if value != *other => {
                _ = self.problem(
                    from,
                    "invalid_arguments",
                    &format!("it differs from {to}; give only that"),
                )
            }
            (Some(value), _) => _ = self.params.insert(to.to_owned(), value),
            (None, _) => {}
        }
    }

    /// FairCom's pages disagree on the default, so it is never relied on.
    pub fn preserve_data(&mut self) {
        if *self.params.entry("preserve").or_insert(json!("data")) != "data" {
            self.danger = Some("it does not preserve the data");
        }
    }

    /// Settings or code that were read through Bulkhead and sent back would overwrite the real secret.
    pub fn refuse_masked_secrets(&mut self) {
        if json!(self.params).to_string().contains(MASK) {
            self.problem(
                "settings",
                "invalid_format",
                "a masked secret cannot be sent back; give the real one, or leave its key out",
            );
        }
    }

    pub fn outcome(&self) -> &'static str {
        match (self.problems.is_empty(), self.profile) {
            (false, _) => "invalid",
            (true, Some(_)) => "schema_valid",
            (true, None) => "unvalidated",
        }
    }

    pub fn refusal(&self, example: &str) -> Option<Error> {
        let first = self.problems.first()?;
        let example: Value = serde_json::from_str(example).unwrap_or_default();
        let error = Error::invalid(
            format!("{}: {}", text(&first["path"]), text(&first["message"])),
            "Correct each entry of details.validation_errors.",
        );
        Some(
            error
                .with("reason_code", "invalid_arguments")
                .with("validation_errors", &self.problems)
                .with("example_payload", json!({ "payload": example })),
        )
    }
}
