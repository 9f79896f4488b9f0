//! From arguments to a request. None can change the origin or leave its path segment.

use bulkhead_ipc::{Error, Object};
use bulkhead_upstream::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use bulkhead_upstream::{Request, Url};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::endpoints::{Api, Endpoint};
use crate::{body, styles, tools};

pub fn build(base: &Url, api: &Api, endpoint: &Endpoint, given: &Object) -> Result<Request, Error> {
    let operation = &endpoint.operation;
    let mut request =
        Request::new(operation.method.parse().map_err(Error::internal)?, base.clone());
    let (mut path, mut query) = (operation.path.clone(), Vec::new());
    for (name, parameter) in &endpoint.arguments {
        let refusal = |why| Error::invalid(format!("{name} {why}"), "Send the plain value.");
        match (given.get(name).filter(|value| !value.is_null()), parameter.place.as_str()) {
            (None, "path") => return Err(refusal("is required")),
            (None, _) => {}
            (Some(value), "path") => {
                let segment = styles::segment(parameter, value);
                // Some servers decode a path, or drop `;…` from it, before they route it.
                let decoded = percent_decode_str(&segment).decode_utf8_lossy();
                let is_move = |part: &str| {
                    part.is_empty()
                        || [".", ".."].contains(&part.split(';').next().unwrap_or_default())
                };
                if decoded.split(['/', '\\']).any(is_move) || decoded.contains(char::is_control) {
                    return Err(refusal("is empty, or has a part that would move it in the path"));
                }
                path = path.replace(&format!("{{{}}}", parameter.name), &segment);
            }
            (Some(value), "header") => {
                let header = HeaderName::try_from(&parameter.name)
                    .ok()
                    .zip(HeaderValue::try_from(styles::header(parameter, value)).ok());
                request
                    .headers_mut()
                    .extend([header.ok_or_else(|| refusal("cannot go in a header"))?]);
            }
            (Some(value), _) => {
                let pairs = styles::pairs(parameter, value);
                if value.is_object()
                    && pairs
                        .iter()
                        .any(|pair| endpoint.reserves(pair.split('=').next().unwrap_or_default()))
                {
                    return Err(refusal("has a key that is not a caller's to set"));
                }
                query.extend(pairs);
            }
        }
    }
    let prefix = if base.path() == "/" { &api.base_path } else { base.path() };
    request.url_mut().set_path(
        format!("{}/{}", prefix.trim_matches('/'), path.trim_start_matches('/'))
            .trim_start_matches('/'),
    );
    request.url_mut().set_query((!query.is_empty()).then(|| query.join("&")).as_deref());
    if let Some((declared, value)) = operation.body.as_ref().zip(given.get(tools::BODY)) {
        let (media_type, bytes) = body::encode(declared, value)?;
        request.headers_mut().insert(CONTENT_TYPE, media_type.parse().map_err(Error::internal)?);
        *request.body_mut() = Some(bytes.into());
    }
    Ok(request)
}

pub fn shown(request: &Request, max_bytes: usize) -> Value {
    let headers = request
        .headers()
        .iter()
        .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())));
    let bytes = request.body().and_then(|body| body.as_bytes());
    let body = json!(bytes.map(|bytes| {
        serde_json::from_slice(bytes).unwrap_or_else(|_| json!(String::from_utf8_lossy(bytes)))
    }));
    let shown = json!({
        "method": request.method().as_str(),
        "url": request.url().as_str(),
        "headers": Object::from_iter(headers.map(|(name, value)| (name.to_owned(), json!(value)))),
        "body": body,
    });
    serde_json::from_str(&bulkhead_worker::fitted(shown, max_bytes)).unwrap_or_default()
}
