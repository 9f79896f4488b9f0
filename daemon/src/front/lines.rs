//! MCP as one message per line, for stdio and the Unix socket.
//!
//! rmcp's own transport drops what it cannot parse, knows no batches, reads without limit, and
//! gives up on running calls five seconds after the input ends. This one answers every request.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, JsonRpcMessage, ProtocolVersion,
    RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer, ServiceExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::codec::{AnyDelimiterCodec, Decoder};
use tokio_util::sync::CancellationToken;

use super::mcp::Handler;
use super::{Front, jsonrpc};
use crate::policy::Credential;

/// Requests read and not yet answered on the wire. Beyond this, reading waits.
const MAX_UNANSWERED: u32 = 300;
/// For the rest of a line once it has begun, and for a client to take an answer.
const SLOWEST_CLIENT: Duration = Duration::from_secs(30);
/// Enough to be told that it is not known.
const MAX_LINE_OF_A_STRANGER: usize = 16 << 10;
const HANGUP_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A line to write, and the places that become free once it is written.
type Outgoing = (Vec<u8>, Vec<OwnedSemaphorePermit>);

pub async fn serve(
    front: Arc<Front>,
    credential: Credential,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin,
) {
    let (outgoing, to_write) = mpsc::unbounded_channel();
    let is_known = front.current().settings.policy.identify(&credential).is_some();
    let max_line = if is_known {
        front.current().settings.limits.max_body_bytes
    } else {
        MAX_LINE_OF_A_STRANGER
    };
    // On stdio the client is our parent, and may take its time.
    let patience =
        if matches!(credential, Credential::Stdio) { Duration::MAX } else { SLOWEST_CLIENT };
    let lines = Lines {
        input,
        buffer: BytesMut::new(),
        splitter: AnyDelimiterCodec::new_with_max_length(vec![b'\n'], vec![], max_line),
        has_ended: false,
        patience,
        line_began: None,
        listening: Vec::new(),
        draining: front.draining.clone(),
        unread: VecDeque::new(),
        places: Arc::new(Semaphore::new(MAX_UNANSWERED as usize)),
        unanswered: HashMap::new(),
        outgoing,
    };
    let client_is_gone = CancellationToken::new();
    let _end_calls_if_dropped = client_is_gone.clone().drop_guard();
    let session = async {
        let handler = Handler { front: front.clone(), credential: Some(credential.clone()) };
        if let Ok(session) = handler.serve_with_ct(lines, client_is_gone.child_token()).await {
            let peer = session.peer().clone();
            let telling = async {
                // From 2026 on, a client that wants this subscribes to it.
                if peer
                    .peer_info()
                    .is_some_and(|client| client.protocol_version < ProtocolVersion::V_2026_07_28)
                {
                    Handler::watch_tools(&front, &credential, || peer.notify_tool_list_changed())
                        .await;
                }
                std::future::pending().await
            };
            tokio::select! {
                _ = session.waiting() => {}
                () = telling => {}
            }
        }
    };
    let writing = async {
        let _ = write_lines(to_write, output, patience).await;
        client_is_gone.cancel();
    };
    tokio::join!(session, writing);
}

async fn write_lines(
    mut lines: mpsc::UnboundedReceiver<Outgoing>,
    output: impl AsyncWrite + Unpin,
    patience: Duration,
) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    while let Some((mut line, _places)) = lines.recv().await {
        if line.is_empty() {
            // Fails on a socket whose client has closed it whole, not just its sending half.
            let _nothing = output.get_mut().write(&[]).await?;
        } else {
            line.push(b'\n');
            tokio::time::timeout(patience, output.write_all(&line)).await??;
        }
        if lines.is_empty() {
            tokio::time::timeout(patience, output.flush()).await??;
        }
    }
    Ok(())
}

struct Lines<R> {
    input: R,
    buffer: BytesMut,
    splitter: AnyDelimiterCodec,
    has_ended: bool,
    patience: Duration,
    line_began: Option<Instant>,
    /// Subscriptions, which are answered only when the session ends.
    listening: Vec<RequestId>,
    draining: CancellationToken,
    unread: VecDeque<(jsonrpc::Parsed, Option<Arc<Batch>>)>,
    places: Arc<Semaphore>,
    unanswered: HashMap<RequestId, Slot>,
    outgoing: mpsc::UnboundedSender<Outgoing>,
}

/// Where one answer goes.
struct Slot {
    place: OwnedSemaphorePermit,
    batch: Option<Arc<Batch>>,
}

/// Gathers a batch's answers, and sends them when the last of its requests lets go.
struct Batch {
    answers: Mutex<Vec<(Vec<u8>, OwnedSemaphorePermit)>>,
    outgoing: mpsc::UnboundedSender<Outgoing>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        let (answers, places): (Vec<_>, _) = self.answers.get_mut().drain(..).unzip();
        if !answers.is_empty() {
            let _ = self.outgoing.send((jsonrpc::join_batch(&answers), places));
        }
    }
}

impl<R: AsyncRead + Send + Unpin> Lines<R> {
    /// The next line, or `None` at the end. Safe to cancel.
    async fn next_line(&mut self) -> Option<Result<Bytes, ErrorData>> {
        loop {
            let line = match self.has_ended {
                true => self.splitter.decode_eof(&mut self.buffer),
                false => self.splitter.decode(&mut self.buffer),
            };
            match line {
                Ok(Some(line)) => {
                    self.line_began = None;
                    return Some(Ok(line));
                }
                Err(_) => return Some(Err(jsonrpc::too_large(self.splitter.max_length()))),
                Ok(None) if self.has_ended => return None,
                Ok(None) => {}
            }
            self.buffer.reserve(4096);
            self.line_began =
                (!self.buffer.is_empty()).then(|| self.line_began.unwrap_or_else(Instant::now));
            let time = self
                .line_began
                .map_or(Duration::MAX, |began| self.patience.saturating_sub(began.elapsed()));
            let read = tokio::time::timeout(time, self.input.read_buf(&mut self.buffer));
            match self.draining.run_until_cancelled(read).await?.ok()? {
                Ok(0) | Err(_) => self.has_ended = true,
                Ok(_) => {}
            }
        }
    }

    fn take_in(&mut self, line: Result<Bytes, ErrorData>) {
        let line = line.as_deref().map_err(Clone::clone);
        match line.and_then(|line| Ok((line, jsonrpc::split_batch(line)?))) {
            Err(error) => self.unread.push_back((Err(jsonrpc::refusal(error, None)), None)),
            Ok((line, None)) if line.trim_ascii().is_empty() => {}
            Ok((line, None)) => self.unread.push_back((jsonrpc::parse(line), None)),
            Ok((_, Some(items))) => {
                let batch =
                    Arc::new(Batch { answers: Mutex::default(), outgoing: self.outgoing.clone() });
                self.unread.extend(
                    items.into_iter().map(|item| (jsonrpc::parse(item), Some(batch.clone()))),
                );
            }
        }
    }

    /// Notes what `message` means for the answers that are owed. Returns it if it is for rmcp.
    fn admit(&mut self, message: ClientJsonRpcMessage, slot: Slot) -> Option<ClientJsonRpcMessage> {
        match &message {
            JsonRpcMessage::Request(request) if self.unanswered.contains_key(&request.id) => {
                let error = ErrorData::invalid_request("That id is in use. Take a new one.", None);
                self.answer(&jsonrpc::refusal(error, Some(request.id.clone())), slot);
                return None;
            }
            JsonRpcMessage::Request(request) => {
                if matches!(request.request, ClientRequest::SubscriptionsListenRequest(_)) {
                    self.listening.retain(|id| self.unanswered.contains_key(id));
                    self.listening.push(request.id.clone());
                }
                self.unanswered.insert(request.id.clone(), slot);
            }
            JsonRpcMessage::Notification(notice) => {
                if let ClientNotification::CancelledNotification(cancelled) = &notice.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    self.unanswered.remove(id);
                }
            }
            // Bulkhead asks clients nothing.
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => return None,
        }
        Some(message)
    }

    fn answer(&self, message: &ServerJsonRpcMessage, Slot { place, batch }: Slot) {
        let line = jsonrpc::to_bytes(message);
        match batch {
            Some(batch) => batch.answers.lock().push((line, place)),
            None => drop(self.outgoing.send((line, vec![place]))),
        }
    }

    async fn all_answered(&mut self) {
        for id in self.listening.drain(..) {
            self.unanswered.remove(&id);
            self.unread.push_back((Ok(jsonrpc::cancellation(id)), None));
        }
        if !self.unread.is_empty() {
            return;
        }
        while tokio::time::timeout(HANGUP_CHECK_INTERVAL, self.places.acquire_many(MAX_UNANSWERED))
            .await
            .is_err()
        {
            let _ = self.outgoing.send((Vec::new(), Vec::new()));
        }
    }
}

impl<R: AsyncRead + Send + Unpin> Transport<RoleServer> for Lines<R> {
    type Error = io::Error;

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            while self.unread.is_empty() {
                let Some(line) = self.next_line().await else {
                    self.all_answered().await;
                    if self.unread.is_empty() {
                        return None;
                    }
                    break;
                };
                self.take_in(line);
            }
            let place = self.places.clone().acquire_owned().await.ok()?;
            let (parsed, batch) = self.unread.pop_front()?;
            match parsed {
                Err(refusal) => self.answer(&refusal, Slot { place, batch }),
                Ok(message) => {
                    if let Some(message) = self.admit(message, Slot { place, batch }) {
                        return Some(message);
                    }
                }
            }
        }
    }

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let slot = match &message {
            JsonRpcMessage::Response(response) => self.unanswered.remove(&response.id),
            JsonRpcMessage::Error(error) => {
                error.id.as_ref().and_then(|id| self.unanswered.remove(id))
            }
            // A notice to a client that is this far behind is dropped.
            JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_) => self
                .places
                .clone()
                .try_acquire_owned()
                .ok()
                .map(|place| Slot { place, batch: None }),
        };
        if let Some(slot) = slot {
            self.answer(&message, slot);
        }
        std::future::ready(Ok(()))
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
