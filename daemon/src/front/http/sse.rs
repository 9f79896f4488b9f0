//! The HTTP+SSE transport of 2024, as an adapter: POSTs are written into a line session, and its
//! lines go out as events.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::READ_TIME;
use super::reply::{Refusal, Response, respond};
use crate::front::{Front, lines};
use crate::policy::Credential;
use crate::text::random_hex;

const PIPE_BYTES: usize = 16 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// By session id and caller. There is at most one for each connection.
#[derive(Clone, Default)]
pub struct Sessions(Arc<Mutex<HashMap<(String, String), Input>>>);

type Input = Arc<tokio::sync::Mutex<DuplexStream>>;

struct Open(Sessions, (String, String));

impl Drop for Open {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Sessions {
    pub fn open(
        &self,
        front: &Arc<Front>,
        identity: &str,
        credential: Credential,
    ) -> Result<Response, Refusal> {
        let id = random_hex::<16>()
            .map_err(|cause| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))?;
        let ((input, its_input), (its_output, output)) =
            (tokio::io::duplex(PIPE_BYTES), tokio::io::duplex(PIPE_BYTES));
        front.work.spawn(lines::serve(front.clone(), credential, its_input, its_output));
        let endpoint = format!("event: endpoint\ndata: /messages/?session_id={id}\n\n");
        let open = Open(self.clone(), (id, identity.to_owned()));
        self.0.lock().insert(open.1.clone(), Arc::new(input.into()));

        let messages =
            stream::unfold((BufReader::new(output).lines(), open), |(mut lines, open)| async {
                let event = match tokio::time::timeout(KEEP_ALIVE, lines.next_line()).await {
                    Ok(line) => format!("event: message\ndata: {}\n\n", line.ok()??),
                    Err(_) => ": still here\n\n".to_owned(),
                };
                Some((event, (lines, open)))
            });
        let events = stream::iter([endpoint])
            .chain(messages)
            .map(|event| Ok::<_, Infallible>(Frame::data(Bytes::from(event))));
        let mut response = respond(StatusCode::OK, "text/event-stream", "")
            .map(|_| BodyExt::boxed(StreamBody::new(events)));
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }

    pub async fn deliver(
        &self,
        parts: &Parts,
        identity: &str,
        body: Bytes,
    ) -> Result<Response, Refusal> {
        let unknown = || {
            Refusal::new(StatusCode::NOT_FOUND, "You have no such session. GET /sse for a new one.")
        };
        let id = parts
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .find_map(|pair| pair.strip_prefix("session_id="));
        let key = (id.unwrap_or_default().to_owned(), identity.to_owned());
        let input = self.0.lock().get(&key).cloned().ok_or_else(unknown)?;
        // Outside a string, which cannot hold one, a line break is only a space.
        let line = Vec::from_iter(
            body.iter().map(|byte| if *byte == b'\n' { b' ' } else { *byte }).chain(*b"\n"),
        );
        // A task of its own, so that a client who hangs up leaves no half of a line.
        let written = tokio::spawn(tokio::time::timeout(READ_TIME, async move {
            input.lock().await.write_all(&line).await
        }));
        if !matches!(written.await, Ok(Ok(Ok(())))) {
            self.0.lock().remove(&key);
            return Err(unknown());
        }
        Ok(respond(StatusCode::ACCEPTED, "text/plain", "Accepted"))
    }
}
