//! Streamable HTTP, stateless and answering JSON. rmcp does the protocol.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::Sender;
use super::reply::{JSON, Refusal, Response, respond};
use crate::front::admission::Flight;
use crate::front::mcp::Handler;
use crate::front::{Front, jsonrpc};

pub struct Service(StreamableHttpService<Handler, NeverSessionManager>);

impl Service {
    pub fn new(front: Arc<Front>) -> Self {
        // Hosts, origins and sizes have been checked, against the settings of the moment.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(usize::MAX)
            .disable_allowed_hosts();
        let handler = Handler { front, credential: None };
        Self(StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config))
    }

    /// `admit` is asked for each message of a batch after the first.
    pub async fn answer(
        &self,
        mut parts: Parts,
        body: Bytes,
        mut sender: Sender,
        admit: impl Fn() -> Result<Flight, Refusal>,
    ) -> Result<Response, Refusal> {
        let batch = jsonrpc::split_batch(&body)
            .map_err(|error| Refusal::of(StatusCode::BAD_REQUEST, error))?;
        sender.takes_events = !widen_accept(&mut parts) && batch.is_none();
        parts.extensions.insert(sender);
        let Some(items) = batch else {
            return Ok(self.0.handle(Request::from_parts(parts, Full::new(body))).await);
        };

        let _flights = items[1..].iter().map(|_| admit()).collect::<Result<Vec<_>, _>>()?;
        let answers = items.iter().map(|item| {
            self.0.handle(Request::from_parts(parts.clone(), Full::new(body.slice_ref(item))))
        });
        let mut bodies = Vec::new();
        for response in join_all(answers)
            .await
            .into_iter()
            .filter(|response| response.status() != StatusCode::ACCEPTED)
        {
            // A fault in the headers, which all of the messages share.
            if response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != JSON) {
                return Ok(response);
            }
            let Ok(body) = response.into_body().collect().await;
            bodies.push(body.to_bytes());
        }
        Ok(match bodies.is_empty() {
            true => respond(StatusCode::ACCEPTED, JSON, Bytes::new()),
            false => respond(StatusCode::OK, JSON, jsonrpc::join_batch(&bodies)),
        })
    }
}

/// rmcp insists that a client accept event streams too. Returns whether that had to be pretended.
fn widen_accept(parts: &mut Parts) -> bool {
    let accept = parts
        .headers
        .get(header::ACCEPT)
        .map_or("*/*", |accept| accept.to_str().unwrap_or_default())
        .to_lowercase();
    let takes_json = [JSON, "application/*", "*/*"].iter().any(|kind| accept.contains(kind));
    let is_narrow = takes_json && !(accept.contains("text/event-stream") && accept.contains(JSON));
    if is_narrow {
        parts.headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
    }
    is_narrow
}
