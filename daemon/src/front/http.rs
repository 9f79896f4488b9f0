//! Streamable HTTP: stateless, answering JSON. Checks who asks, then hands over to rmcp.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::object;
use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::ErrorData;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::TcpStream;

use super::mcp::Handler;
use super::{Front, jsonrpc};
use crate::config::HttpSettings;
use crate::policy::{Credential, Policy, digest_of};

/// For the head of a request, and again for its body.
const READ_TIME: Duration = Duration::from_secs(30);

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

/// Marks a request whose answer cannot be an event stream, and so has no progress.
#[derive(Clone)]
pub struct JsonOnly;

struct Refusal(StatusCode, ErrorData);

impl Refusal {
    fn new(status: StatusCode, message: &'static str) -> Self {
        Self(status, ErrorData::invalid_request(message, None))
    }

    fn into_response(self) -> Response {
        let mut response =
            json_response(self.0, jsonrpc::to_bytes(&jsonrpc::refusal(self.1, None)));
        if self.0 == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Bearer realm=\"bulkhead\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

fn json_response(status: StatusCode, body: Vec<u8>) -> Response {
    let mut response = Response::new(Full::from(body).boxed());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub struct Server {
    front: Arc<Front>,
    mcp: StreamableHttpService<Handler, NeverSessionManager>,
}

impl Server {
    pub fn new(front: Arc<Front>) -> Self {
        // Hosts, origins and sizes are checked here, against the settings of the moment.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(usize::MAX)
            .disable_allowed_hosts();
        let handler = Handler { front: front.clone(), credential: None };
        let mcp = StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config);
        Self { front, mcp }
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.route(request).await.unwrap_or_else(Refusal::into_response))
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(READ_TIME);
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if self.front.draining.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let current = self.front.current();
        let settings = &current.settings;
        let (mut parts, body) = request.into_parts();
        check_host_and_origin(&parts.headers, &settings.http)?;
        if parts.uri.path().trim_end_matches('/') != settings.http.path.trim_end_matches('/') {
            let message = format!("There is nothing here. MCP is at {}.", settings.http.path);
            return Err(Refusal(StatusCode::NOT_FOUND, ErrorData::invalid_request(message, None)));
        }
        let credential = authenticate(&parts.headers, &settings.policy).inspect_err(|_| {
            let record = object! { "event": "denial", "caller": null, "outcome": "denied", "message": "no valid token" };
            self.front.denials.record(&self.front.audit, record);
        })?;
        parts.extensions.insert(credential);
        widen_accept(&mut parts);

        let body = read_body(body, settings.limits.max_body_bytes).await?;
        match jsonrpc::split_batch(&body)
            .map_err(|error| Refusal(StatusCode::BAD_REQUEST, error))?
        {
            None => Ok(self.mcp.handle(Request::from_parts(parts, Full::new(body))).await),
            Some(items) => {
                Ok(self.batch(parts, items.into_iter().map(|item| body.slice_ref(item))).await)
            }
        }
    }

    async fn batch(&self, mut parts: Parts, items: impl Iterator<Item = Bytes>) -> Response {
        parts.extensions.insert(JsonOnly);
        let answers = items.map(|item| async {
            let response =
                self.mcp.handle(Request::from_parts(parts.clone(), Full::new(item))).await;
            let (head, body) = response.into_parts();
            let Ok(body) = body.collect().await;
            (head, body.to_bytes())
        });
        let mut bodies = Vec::new();
        for (head, body) in join_all(answers).await {
            match head.headers.get(header::CONTENT_TYPE) {
                _ if head.status == StatusCode::ACCEPTED => {}
                Some(kind) if kind == "application/json" => bodies.push(body),
                // A fault in the headers, which all of the messages share.
                _ => return Response::from_parts(head, Full::new(body).boxed()),
            }
        }
        match bodies.is_empty() {
            true => json_response(StatusCode::ACCEPTED, Vec::new()),
            false => json_response(StatusCode::OK, jsonrpc::join_batch(&bodies)),
        }
    }
}

/// Keeps web pages out, also those whose name has been pointed at this address.
fn check_host_and_origin(headers: &HeaderMap, settings: &HttpSettings) -> Result<(), Refusal> {
    let is_among =
        |name: &str, known: &[String]| known.iter().any(|known| known.eq_ignore_ascii_case(name));
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = host.filter(|host| {
        is_among(host.host(), &settings.allowed_hosts)
            || is_among(host.as_str(), &settings.allowed_hosts)
    });
    let host = host.ok_or_else(|| {
        let message = "This Host is not allowed. Add it to allowed_hosts under [listen].";
        Refusal::new(StatusCode::FORBIDDEN, message)
    })?;
    let is_allowed = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, authority)| host == authority)
            || is_among(origin, &settings.allowed_origins)
    };
    if headers.get_all(header::ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_allowed)) {
        return Ok(());
    }
    let message = "This Origin is not allowed. Add it to allowed_origins under [listen].";
    Err(Refusal::new(StatusCode::FORBIDDEN, message))
}

fn authenticate(headers: &HeaderMap, policy: &Policy) -> Result<Credential, Refusal> {
    let credential = match headers.get(header::AUTHORIZATION) {
        None => Some(Credential::Anonymous),
        Some(value) => (value.to_str().ok().and_then(|value| value.split_once(' ')))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| Credential::Token(digest_of(token.trim()))),
    };
    credential.filter(|credential| policy.identify(credential).is_some()).ok_or_else(|| {
        let message =
            "Send a valid token as `Authorization: Bearer TOKEN`. `bulkhead token` makes one.";
        Refusal::new(StatusCode::UNAUTHORIZED, message)
    })
}

/// rmcp insists that a client accept event streams too, although the answer is JSON.
fn widen_accept(parts: &mut Parts) {
    let accept = parts
        .headers
        .get(header::ACCEPT)
        .map_or("*/*", |accept| accept.to_str().unwrap_or_default())
        .to_lowercase();
    let takes_json =
        ["application/json", "application/*", "*/*"].iter().any(|kind| accept.contains(kind));
    if takes_json && !(accept.contains("text/event-stream") && accept.contains("application/json"))
    {
        parts.headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        parts.extensions.insert(JsonOnly);
    }
}

async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, Refusal> {
    let too_large = || Refusal(StatusCode::PAYLOAD_TOO_LARGE, jsonrpc::too_large(limit));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(READ_TIME, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(cause)) if cause.is::<http_body_util::LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => {
            Err(Refusal::new(StatusCode::BAD_REQUEST, "The body broke off. Send it again."))
        }
        Err(_) => Err(Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            "The body came too slowly. Send it again.",
        )),
    }
}
