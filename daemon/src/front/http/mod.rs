//! HTTP: the checks that every request passes, and the routes behind them.

mod guard;
mod guesses;
mod operations;
mod page;
mod reply;
mod sse;
mod streamable;
pub mod tls;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use self::guesses::Guesses;
use self::reply::{Refusal, Response};
use super::admission::{Connection, host_of};
use super::{Current, Front};
use crate::policy::{Caller, Credential, TokenDigest};

/// For the TLS handshake, for the head of a request, and again for its body.
const READ_TIME: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 32 << 10;

/// Travels with a request through rmcp.
#[derive(Clone)]
pub struct Sender {
    pub credential: Credential,
    pub address: IpAddr,
    /// Whether its answer may be an event stream, and so carry progress.
    pub takes_events: bool,
}

pub struct Server {
    front: Arc<Front>,
    mcp: streamable::Service,
    sse: sse::Sessions,
    guesses: Guesses,
}

/// One connection's other end.
struct Client {
    peer: IpAddr,
    connection: Connection,
    /// The last valid token that it has sent, and for which address if it is a proxy.
    proven: Mutex<Option<(TokenDigest, IpAddr)>>,
}

impl Server {
    pub fn new(front: Arc<Front>) -> Self {
        Self {
            mcp: streamable::Service::new(front.clone()),
            sse: sse::Sessions::default(),
            guesses: Guesses::default(),
            front,
        }
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream, peer: IpAddr, connection: Connection) {
        let client = Client { peer, connection, proven: Mutex::new(None) };
        let tls = self.front.current().tls.clone();
        let served = async {
            let Some(tls) = tls else { return self.converse(stream, &client).await };
            if let Some(Ok(Ok(stream))) = self
                .front
                .draining
                .run_until_cancelled(tokio::time::timeout(READ_TIME, tls.accept(stream)))
                .await
            {
                Box::pin(self.converse(stream, &client)).await;
            }
        };
        client.connection.evicted.run_until_cancelled(served).await;
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin, client: &Client) {
        // Boxed, so that an idle connection holds no room for a request.
        let service = service_fn(|request| {
            Box::pin(async {
                let response = self.route(request, client).await;
                Ok::<_, Infallible>(response.unwrap_or_else(Refusal::into_response))
            })
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIME)
            .max_buf_size(MAX_HEAD_BYTES);
        let mut conversation =
            std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if self.front.draining.run_until_cancelled(&mut conversation).await.is_none() {
            conversation.as_mut().graceful_shutdown();
            let _ = conversation.await;
        }
    }

    /// The only place where a token is tried.
    async fn authenticate<'a>(
        &self,
        current: &'a Current,
        credential: Option<Credential>,
        (client, address): (&Client, IpAddr),
        is_page: bool,
    ) -> Result<(Caller<'a>, Credential), Refusal> {
        let token = match credential {
            Some(Credential::Token(digest)) => Some((digest, address)),
            _ => None,
        };
        let must_wait =
            token.is_some() && token != *client.proven.lock() && self.guesses.is_suspect(address);
        let caller = credential.and_then(|credential| {
            Some((current.settings.policy.identify(&credential)?, credential))
        });
        // Both are done before the wait, during which a guesser may hang up or crowd a caller out.
        let verdict = match caller {
            Some((caller, credential)) => {
                client.connection.belongs_to(&caller.identity);
                Ok((caller, credential))
            }
            None => Err(match guard::note_stranger(&self.front, current, address) {
                Ok(()) => guard::unauthorized(is_page),
                Err(flood) => {
                    token.inspect(|_| self.guesses.suspect(address));
                    flood.into()
                }
            }),
        };
        if must_wait {
            Box::pin(self.guesses.delay()).await;
        }
        if verdict.is_ok() {
            *client.proven.lock() = token;
        }
        verdict
    }

    async fn route(
        &self,
        request: Request<Incoming>,
        client: &Client,
    ) -> Result<Response, Refusal> {
        let (front, current) = (&self.front, self.front.current());
        let settings = &current.settings;
        let (parts, body) = request.into_parts();
        let address = guard::client_address(&parts.headers, client.peer, &settings.http)?;
        let (path, is_get) = (
            parts.uri.path().trim_end_matches('/'),
            matches!(parts.method, Method::GET | Method::HEAD),
        );
        // Load balancers ask for these by address, and with no token.
        match path {
            "/health" | "/healthz" if is_get => return Ok(operations::health()),
            "/ready" | "/readyz" if is_get => {
                // A wrong token is a guess like any other, but costs only the details.
                let caller = match guard::credential(&parts.headers, true) {
                    None => None,
                    token => self.authenticate(&current, token, (client, address), true).await.ok(),
                };
                return Ok(operations::readiness(
                    front,
                    &current,
                    caller.map(|(caller, _)| caller),
                )
                .await);
            }
            _ => guard::check_host_and_origin(&parts.headers, &settings.http)?,
        }

        let is_page = is_get && ["/metrics", "/diagnostics", "/diagnostics/json"].contains(&path);
        let credential = guard::credential(&parts.headers, is_page);
        let (caller, credential) =
            self.authenticate(&current, credential, (client, address), is_page).await?;
        // Anonymous callers are told apart only by their address.
        let account = if matches!(credential, Credential::Anonymous) {
            host_of(address)
        } else {
            caller.identity.clone()
        };
        let admit = || front.admit(&current, &account).map_err(Refusal::from);
        let max_body = settings.limits.max_body_bytes;
        match path {
            _ if path == settings.http.path.trim_end_matches('/')
                && !(is_get && settings.http.sse) =>
            {
                let _flight = admit()?;
                let body = reply::read_body(body, max_body).await?;
                self.mcp
                    .answer(parts, body, Sender { credential, address, takes_events: true }, admit)
                    .await
            }
            _ if is_page => {
                let _flight = admit()?;
                operations::page(front, &current, &caller, path).await
            }
            "/messages" if settings.http.sse && parts.method == Method::POST => {
                let _flight =
                    front.in_flight.begin(&account, settings.limits.max_calls_per_caller)?;
                self.sse
                    .deliver(&parts, &caller.identity, reply::read_body(body, max_body).await?)
                    .await
            }
            _ if settings.http.sse && is_get && (path == "/sse" || path == settings.http.path) => {
                admit().and_then(|_| self.sse.open(front, &caller.identity, credential))
            }
            _ => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                format!("There is nothing here. MCP is at {}.", settings.http.path),
            )),
        }
    }
}
