//! One upstream HTTP origin: pooled connections, a deadline, a cap on replies, retries for reads
//! alone, no proxy, and no redirect to anywhere else.

#![forbid(unsafe_code)]

mod connect;

use std::error::Error as _;
use std::path::PathBuf;
use std::time::Duration;

use bulkhead_ipc::Error;
use bulkhead_worker::Stop;
use bytes::{Bytes, BytesMut};
pub use connect::Tls;
use reqwest::header::HeaderMap;
pub use reqwest::{Method, Request, StatusCode, Url, header};

pub const MAX_REPLY_BYTES: usize = 64 << 20;
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

pub struct Upstream {
    client: reqwest::Client,
    pub base_url: Url,
    pub ca_file: Option<PathBuf>,
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

enum Failure {
    /// The upstream cannot have seen the request.
    NotSent(String),
    Broken(String),
    TooLarge,
}

impl Upstream {
    /// The host and port, for messages.
    pub fn host(&self) -> String {
        host_of(&self.base_url)
    }

    /// For a request that changes nothing. It is repeated after faults that may pass.
    pub async fn read(&self, mut request: Request, stop: &Stop) -> Result<Response, Error> {
        let host = host_of(request.url());
        let (mut retries, mut redirects) = (0, 0);
        loop {
            let copy = request
                .try_clone()
                .ok_or_else(|| Error::internal("a body cannot be sent twice"))?;
            let outcome = stop.limit(self.exchange(copy)).await.map_err(|mut error| {
                error.message = format!("{host} did not answer: {}", error.message);
                error
            })?;
            if let Some(target) =
                outcome.as_ref().ok().and_then(|response| same_origin_redirect(&request, response))
                && redirects < MAX_REDIRECTS
            {
                (*request.url_mut(), redirects) = (target, redirects + 1);
                continue;
            }
            let pause = match &outcome {
                Ok(response)
                    if ![408, 425, 429, 502, 503, 504].contains(&response.status.as_u16()) =>
                {
                    None
                }
                Err(Failure::TooLarge) => None,
                outcome => outcome
                    .as_ref()
                    .ok()
                    .and_then(Response::retry_after)
                    .or(Some(FIRST_PAUSE * 2_u32.pow(retries))),
            };
            match pause
                .filter(|pause| retries < RETRIES && *pause < stop.remaining().min(LONGEST_PAUSE))
            {
                Some(pause) => stop.limit(tokio::time::sleep(pause)).await?,
                None => return outcome.map_err(|failure| failure.to_error(&host)),
            }
            retries += 1;
        }
    }

    /// For a request that may change something. It is sent at most once.
    pub async fn write(&self, request: Request, stop: &Stop) -> Result<Response, Error> {
        let host = host_of(request.url());
        if stop.has_fired() {
            return Err(stop.error());
        }
        let why = match stop.limit(self.exchange(request)).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(failure @ Failure::NotSent(_))) => return Err(failure.to_error(&host)),
            Ok(Err(failure)) => failure.to_error(&host).message,
            Err(late) => format!("{host} did not answer: {}", late.message),
        };
        Err(Error::outcome_unknown(&why))
    }

    async fn exchange(&self, request: Request) -> Result<Response, Failure> {
        let mut response = self.client.execute(request).await?;
        if response.content_length() > Some(MAX_REPLY_BYTES as u64) {
            return Err(Failure::TooLarge);
        }
        let mut body = BytesMut::with_capacity(response.content_length().unwrap_or(0) as usize);
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(Failure::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body: body.freeze(),
        })
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?.trim();
        let until = || {
            httpdate::parse_http_date(value).ok().map(|time| {
                time.elapsed().map_or_else(|ahead| ahead.duration(), |_| Duration::ZERO)
            })
        };
        value.parse().ok().map(Duration::from_secs).or_else(until)
    }
}

fn same_origin_redirect(request: &Request, response: &Response) -> Option<Url> {
    let keeps_method = matches!(response.status.as_u16(), 307 | 308) || request.method().is_safe();
    let target = request.url().join(response.header("location")?).ok()?;
    (response.status.is_redirection() && keeps_method && target.origin() == request.url().origin())
        .then_some(target)
}

fn host_of(url: &Url) -> String {
    format!(
        "{}:{}",
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or_default()
    )
}

impl From<reqwest::Error> for Failure {
    fn from(cause: reqwest::Error) -> Self {
        // The innermost cause says most, and holds no URL, whose query could hold a key.
        let why = std::iter::successors(cause.source(), |cause| (*cause).source()).last();
        let why = why.map_or_else(|| "the request failed".to_owned(), ToString::to_string);
        if cause.is_connect() || cause.is_builder() {
            Self::NotSent(why)
        } else {
            Self::Broken(why)
        }
    }
}

impl Failure {
    fn to_error(&self, host: &str) -> Error {
        let hint = "Try again. If it lasts, have the administrator check the server, and \
            base_url and ca_file for this source.";
        match self {
            Self::NotSent(why) => {
                Error::unavailable(format!("cannot connect to {host}: {why}"), hint)
            }
            Self::Broken(why) => {
                Error::unavailable(format!("the connection to {host} failed: {why}"), hint)
            }
            Self::TooLarge => Error::too_large(
                format!("the reply from {host} is over {} MiB", MAX_REPLY_BYTES >> 20),
                "Ask for less at a time.",
            ),
        }
    }
}
