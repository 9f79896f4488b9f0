//! From the upstream's response to a result or an error, without secrets and within the cap.

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_ipc::{Code, Error, Object, scrub};
use bulkhead_openapi::{Body, items, text};
use bulkhead_upstream::Response;
use bulkhead_worker::fitted;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// A header is passed on if its name has one of these.
const OF_USE: &[&str] =
    &["link", "page", "next", "cursor", "total", "range", "etag", "location", "retry-after"];
/// For the keys that the front adds to a commit's result.
const SPARE_BYTES: usize = 200;

pub struct Reading<'a> {
    pub host: String,
    pub is_write: bool,
    pub fields: Option<&'a Value>,
    pub secrets: &'a [String],
    pub max_bytes: usize,
}

impl Reading<'_> {
    pub fn result(&self, response: &Response) -> Result<String, Error> {
        let (status, room) = (response.status.as_u16(), self.max_bytes - SPARE_BYTES);
        let headers = response
            .headers
            .iter()
            .filter(|(name, _)| OF_USE.iter().any(|word| name.as_str().contains(word)));
        let headers = Object::from_iter(headers.map(|(name, value)| {
            (name.to_string(), json!(self.scrubbed(&String::from_utf8_lossy(value.as_bytes()))))
        }));
        if !response.status.is_success() && status != 304 && !(self.is_write && status == 303) {
            return Err(self.error(response).with("status", status).with("headers", headers));
        }
        let mut result = json!({ "status": status });
        if !headers.is_empty() {
            result["headers"] = headers.into();
        }
        // Passed on as it came, which also keeps every digit of its numbers.
        if let Some(raw) = self.harmless_json(response) {
            let head = result.to_string();
            let whole =
                [&head[..head.len() - 1], ",\"body\":", raw, ",\"truncated\":false}"].concat();
            if whole.len() <= room {
                return Ok(whole);
            }
        }
        result["body"] = self.body(response);
        if let Some(fields) = self.fields {
            pick(&mut result["body"], &Vec::from_iter(items(fields).map(text)));
        }
        Ok(fitted(result, room))
    }

    fn harmless_json<'r>(&self, response: &'r Response) -> Option<&'r str> {
        let raw = serde_json::from_slice::<&RawValue>(&response.body).ok()?.get();
        let may_hold_secret =
            self.secrets.iter().any(|secret| raw.contains(secret) || raw.contains('\\'));
        (is_json(response) && self.fields.is_none() && !may_hold_secret).then_some(raw)
    }

    fn body(&self, response: &Response) -> Value {
        let lossy = String::from_utf8_lossy(&response.body);
        let mut body = match serde_json::from_slice(&response.body)
            .ok()
            .filter(|_| is_json(response))
        {
            Some(parsed) => parsed,
            None if response.body.is_empty() => Value::Null,
            None if str::from_utf8(&response.body).is_ok() && !lossy.contains('\0') => json!(lossy),
            None => {
                let is_shown =
                    response.body.len() < self.max_bytes / 2 && self.scrubbed(&lossy) == lossy;
                let base64 = is_shown.then(|| BASE64_STANDARD.encode(&response.body));
                json!({ "binary": true, "content_type": response.header("content-type"), "bytes": response.body.len(), "base64": base64 })
            }
        };
        self.scrub_all(&mut body);
        body
    }

    fn scrubbed(&self, text: &str) -> String {
        scrub(text, self.secrets.iter().map(String::as_str))
    }

    fn scrub_all(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.scrubbed(text),
            Value::Number(number) if self.secrets.contains(&number.to_string()) => {
                *value = json!(bulkhead_ipc::MASK)
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_all(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.scrub_all(field));
                *fields = std::mem::take(fields)
                    .into_iter()
                    .map(|(key, field)| (self.scrubbed(&key), field))
                    .collect();
            }
            _ => {}
        }
    }

    fn error(&self, response: &Response) -> Error {
        let said = Some(self.body(response))
            .filter(|body| !body.is_null())
            .map(|body| format!(": {:.1500}", crate::styles::plain(&body)));
        let message =
            format!("{} answered {}{}", self.host, response.status, said.unwrap_or_default());
        let (code, hint) = match response.status.as_u16() {
            301 | 302 | 500.. if self.is_write => return Error::outcome_unknown(&message),
            300..400 => (
                Code::UpstreamError,
                "This redirect is not followed. Have the administrator check base_url.",
            ),
            401 | 403 => (
                Code::UpstreamError,
                "The API refuses this source's credential for that. Check the names, or ask the administrator.",
            ),
            404 | 410 => (Code::NotFound, "Check the names in the arguments."),
            409 | 412 => (Code::Conflict, "Read its present state first."),
            429 => (Code::RateLimited, "Wait, and try again."),
            408 | 425 | 502..=504 => (Code::Unavailable, "Try again."),
            400..500 => (Code::InvalidArguments, "Correct the arguments as the API says."),
            _ => (Code::UpstreamError, "If it lasts, tell the API's administrator."),
        };
        Error::new(code, message, hint)
    }
}

fn is_json(response: &Response) -> bool {
    response.header("content-type").is_none_or(Body::is_json)
}

/// Keeps the dotted paths, looking through arrays.
fn pick(value: &mut Value, paths: &[&str]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| pick(item, paths)),
        Value::Object(fields) => fields.retain(|key, field| {
            if paths.contains(&key.as_str()) {
                return true;
            }
            let deeper = Vec::from_iter(
                paths.iter().filter_map(|path| path.strip_prefix(key.as_str())?.strip_prefix('.')),
            );
            pick(field, &deeper);
            !deeper.is_empty()
        }),
        _ => {}
    }
}
