//! Bodies in and out.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use rmcp::ErrorData;

use super::READ_TIME;
use crate::front::jsonrpc;

pub const JSON: &str = "application/json";

pub type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Its body is a JSON-RPC error, which MCP clients show.
pub struct Refusal(Box<Response>);

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self::of(status, ErrorData::invalid_request(message.into(), None))
    }

    pub fn of(status: StatusCode, error: ErrorData) -> Self {
        Self(Box::new(respond(status, JSON, jsonrpc::to_bytes(&jsonrpc::refusal(error, None)))))
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers_mut().insert(name, value);
        self
    }

    pub fn into_response(self) -> Response {
        *self.0
    }
}

/// For `rate_limited` and `busy`.
impl From<bulkhead_ipc::Error> for Refusal {
    fn from(error: bulkhead_ipc::Error) -> Self {
        let seconds = error
            .details
            .get("retry_after_seconds")
            .and_then(|seconds| seconds.as_u64())
            .unwrap_or(1);
        let error = ErrorData::invalid_request(error.to_string(), Some(error.to_result()));
        Self::of(StatusCode::TOO_MANY_REQUESTS, error)
            .with_header(header::RETRY_AFTER, seconds.into())
    }
}

pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, Refusal> {
    let too_large = || Refusal::of(StatusCode::PAYLOAD_TOO_LARGE, jsonrpc::too_large(limit));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(READ_TIME, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => {
            Err(Refusal::new(StatusCode::BAD_REQUEST, "The body broke off. Send it again."))
        }
        Err(_) => Err(Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            "The body came too slowly. Send it again.",
        )),
    }
}
