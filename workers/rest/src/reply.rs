//! From the upstream's response to a result or an error, without secrets and within the cap.

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_ipc::{Code, Error, Object, Secrets};
use bulkhead_openapi::Body;
use bulkhead_upstream::Response;
use bulkhead_worker::{fitted, object_of, sifted};
use serde_json::json;
use serde_json::value::RawValue;

/// A header is passed on if its name has one of these.
const OF_USE: &[&str] =
    &["link", "page", "next", "cursor", "total", "range", "etag", "location", "retry-after"];
/// For `truncated`, and the keys that the front adds to a commit's result.
const SPARE_BYTES: usize = 200;

pub struct Reading {
    pub host: String,
    pub is_write: bool,
    pub fields: Option<Vec<String>>,
    pub secrets: Secrets,
    pub max_bytes: usize,
}

impl Reading {
    pub fn result(&self, response: &Response) -> Result<String, Error> {
        let (status, headers) = (response.status.as_u16(), self.headers(response));
        if !response.status.is_success() && status != 304 && !(self.is_write && status == 303) {
            return Err(self.error(response).with("status", status).with("headers", headers));
        }
        let result = [
            Some((r#""status""#, status.to_string())),
            (!headers.is_empty()).then(|| (r#""headers""#, json!(headers).to_string())),
            Some((r#""body""#, self.body(response, self.fields.as_deref()))),
        ];
        Ok(fitted(object_of(result.into_iter().flatten()), self.max_bytes - SPARE_BYTES))
    }

    fn headers(&self, response: &Response) -> Object {
        let of_use = response.headers.keys().filter_map(|name| {
            OF_USE.iter().find(|word| name.as_str().contains(*word))?;
            let values = response.headers.get_all(name).into_iter();
            let value = Vec::from_iter(values.map(|value| value.as_bytes())).join(&b", "[..]);
            Some((name.to_string(), json!(self.secrets.scrub(&String::from_utf8_lossy(&value)))))
        });
        of_use.collect()
    }

    /// As JSON, whatever it was.
    fn body(&self, response: &Response, fields: Option<&[String]>) -> String {
        let is_json = response.header("content-type").is_none_or(Body::is_json);
        let json = serde_json::from_slice::<&RawValue>(&response.body).ok().filter(|_| is_json);
        json.map_or_else(|| self.other_body(response), |json| self.json_body(json.get(), fields))
    }

    fn json_body(&self, json: &str, fields: Option<&[String]>) -> String {
        let surely_fits = json.len() < self.max_bytes / 2;
        if fields.is_none() && surely_fits && !self.secrets.may_be_in_json(json) {
            return json.to_owned();
        }
        let paths = fields.map(|fields| Vec::from_iter(fields.iter().map(String::as_str)));
        sifted(json, paths.as_deref(), &self.secrets)
            .unwrap_or_else(|| json!({ "nested_too_deep": true, "bytes": json.len() }).to_string())
    }

    fn other_body(&self, response: &Response) -> String {
        let bytes = &response.body;
        let body = match str::from_utf8(bytes) {
            Ok("") => json!(null),
            Ok(text) if !text.contains('\0') => json!(self.secrets.scrub(text)),
            _ => {
                let is_harmless = |text: &str| self.secrets.scrub(text) == text;
                let is_shown = bytes.len() < self.max_bytes / 2
                    && is_harmless(&String::from_utf8_lossy(bytes));
                json!({
                    "binary": true,
                    "content_type": response.header("content-type").map(|kind| self.secrets.scrub(kind)),
                    "bytes": bytes.len(),
                    "base64": is_shown.then(|| BASE64_STANDARD.encode(bytes)),
                })
            }
        };
        body.to_string()
    }

    fn error(&self, response: &Response) -> Error {
        let body = self.body(response, None);
        let said = match serde_json::from_str(&body).unwrap_or(body) {
            nothing if nothing == "null" => String::new(),
            words => format!(": {words:.1500}"),
        };
        let message = format!("{} answered {}{said}", self.host, response.status);
        let (code, hint) = match response.status.as_u16() {
            301 | 302 | 500.. if self.is_write => return Error::outcome_unknown(&message),
            300..400 => (
                Code::UpstreamError,
                "This redirect is not followed. Have the administrator check base_url.",
            ),
            401 | 403 => (
                Code::UpstreamError,
                "The API refuses this source's credential for that. Check the names, or ask the \
                 administrator.",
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
