//! Request bodies, in the declared media type.

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_ipc::{Error, Object};
use bulkhead_openapi::{Body, Parameter};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::styles;

/// Returns the Content-Type too.
pub fn encode(declared: &Body, value: &Value) -> Result<(String, Vec<u8>), Error> {
    let media_type = declared.media_type.clone();
    let fields = || {
        value.as_object().ok_or_else(|| {
            Error::invalid("the body must be an object", "Send the form's fields by name.")
        })
    };
    let bytes = if Body::is_json(&media_type) {
        value.to_string().into()
    } else if media_type.starts_with("multipart/form-data") {
        return multipart(fields()?);
    } else if media_type.starts_with("application/x-www-form-urlencoded") {
        let pairs =
            fields()?.iter().filter(|(_, field)| !field.is_null()).flat_map(|(name, field)| {
                styles::pairs(
                    declared
                        .fields
                        .iter()
                        .find(|style| style.name == *name)
                        .unwrap_or(&Parameter::form_field(name)),
                    field,
                )
            });
        Vec::from_iter(pairs).join("&").into()
    } else {
        contents(value)?
    };
    Ok((media_type, bytes))
}

fn contents(file: &Value) -> Result<Vec<u8>, Error> {
    let decoded = || BASE64_STANDARD.decode(file["base64"].as_str()?).ok();
    let text = file.as_str().or(file["text"].as_str());
    text.map(Vec::from).or_else(decoded).ok_or_else(|| {
        Error::invalid("a file or raw body has no contents", "Give `text`, or valid `base64`.")
    })
}

fn multipart(fields: &Object) -> Result<(String, Vec<u8>), Error> {
    // A digest of the contents cannot be in them, and is the same in the preview.
    let boundary =
        hex::encode(Sha256::digest(serde_json::to_vec(fields).map_err(Error::internal)?));
    let quotable = |text: &str| {
        text.replace('"', "%22").replace('\\', "%5C").replace('\r', "%0D").replace('\n', "%0A")
    };
    let mut body = Vec::new();
    for (name, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
        for part in field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice) {
            let (more, bytes) = match part["filename"].as_str() {
                Some(file) => {
                    let media_type = quotable(
                        part["content_type"].as_str().unwrap_or("application/octet-stream"),
                    );
                    (
                        format!("; filename=\"{}\"\r\nContent-Type: {media_type}", quotable(file)),
                        contents(part)?,
                    )
                }
                None if part.is_object() => {
                    ("\r\nContent-Type: application/json".to_owned(), part.to_string().into())
                }
                None => (String::new(), styles::plain(part).into()),
            };
            let head = format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"{}\"{more}\r\n\r\n",
                quotable(name)
            );
            body.extend([head.as_bytes(), &bytes, b"\r\n"].concat());
        }
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    Ok((format!("multipart/form-data; boundary={boundary}"), body))
}
