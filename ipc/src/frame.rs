//! Frames on the link between the front and a worker.
//!
//! ```text
//! u32 body length | u8 version | u8 kind | u64 request id | body        (big-endian)
//! ```
//!
//! Many requests are in flight on one link, and replies come in any order.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::Receiver;

use crate::{Error, Reply, Request};

pub const VERSION: u8 = 2;
/// No frame is longer, whatever the configuration says.
pub const MAX_BODY_BYTES: usize = 128 << 20;

const HEADER_BYTES: usize = 14;
const BUFFER_BYTES: usize = 64 << 10;

const REQUEST: u8 = 0;
const RESULT: u8 = 1;
const ERROR: u8 = 2;
const PROGRESS: u8 = 3;
const LEAVING: u8 = 4;

/// What can be the body of a frame.
pub trait Body: Sized {
    /// Appends the body and returns its kind.
    fn encode(&self, out: &mut Vec<u8>) -> io::Result<u8>;
    fn decode(kind: u8, body: &[u8]) -> io::Result<Self>;
}

impl Body for Request {
    fn encode(&self, out: &mut Vec<u8>) -> io::Result<u8> {
        serde_json::to_writer(out, self)?;
        Ok(REQUEST)
    }

    fn decode(kind: u8, body: &[u8]) -> io::Result<Self> {
        match kind {
            REQUEST => Ok(serde_json::from_slice(body)?),
            _ => Err(malformed(format!("a frame of kind {kind} is not a request"))),
        }
    }
}

/// The front keeps a request until it is answered, in case it has to go to another worker.
impl<B: Body> Body for Arc<B> {
    fn encode(&self, out: &mut Vec<u8>) -> io::Result<u8> {
        B::encode(self, out)
    }

    fn decode(kind: u8, body: &[u8]) -> io::Result<Self> {
        B::decode(kind, body).map(Self::new)
    }
}

impl Body for Reply {
    fn encode(&self, out: &mut Vec<u8>) -> io::Result<u8> {
        match self {
            Self::Result(text) => {
                out.extend_from_slice(text.as_bytes());
                Ok(RESULT)
            }
            Self::Error(error) => {
                serde_json::to_writer(out, error)?;
                Ok(ERROR)
            }
            Self::Progress(progress) => {
                serde_json::to_writer(out, progress)?;
                Ok(PROGRESS)
            }
            Self::Leaving => Ok(LEAVING),
        }
    }

    fn decode(kind: u8, body: &[u8]) -> io::Result<Self> {
        match kind {
            RESULT => Ok(Self::Result(str::from_utf8(body).map_err(malformed)?.to_owned())),
            PROGRESS => Ok(Self::Progress(serde_json::from_slice(body)?)),
            LEAVING => Ok(Self::Leaving),
            ERROR => Ok(Self::Error(Error::from_untrusted(body)?)),
            _ => Err(malformed(format!("a frame of kind {kind} is not a reply"))),
        }
    }
}

fn malformed(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Appends one frame to `out`, and returns its kind.
pub fn encode(id: u64, body: &impl Body, out: &mut Vec<u8>) -> io::Result<u8> {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    let kind = body.encode(out)?;
    let length = u32::try_from(out.len() - start - HEADER_BYTES).map_err(malformed)?;
    let header = &mut out[start..start + HEADER_BYTES];
    header[..4].copy_from_slice(&length.to_be_bytes());
    header[4..6].copy_from_slice(&[VERSION, kind]);
    header[6..].copy_from_slice(&id.to_be_bytes());
    Ok(kind)
}

/// Takes one frame from the start of `input`, if it is all there. The length is judged before the
/// body arrives.
pub fn decode<B: Body>(input: &mut BytesMut, max_body: usize) -> io::Result<Option<(u64, B)>> {
    let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(None) };
    let length = header.get_u32() as usize;
    let (version, kind, id) = (header.get_u8(), header.get_u8(), header.get_u64());
    if version != VERSION {
        return Err(malformed(format!(
            "the peer speaks link version {version}, not {VERSION}; restart both from one release"
        )));
    }
    if length > max_body {
        return Err(malformed(format!("a frame of {length} bytes is over the cap of {max_body}")));
    }
    let end = HEADER_BYTES + length;
    let Some(body) = input.get(HEADER_BYTES..end) else {
        input.reserve(end - input.len());
        return Ok(None);
    };
    let body = B::decode(kind, body)?;
    input.advance(end);
    Ok(Some((id, body)))
}

pub struct Reader<R> {
    source: R,
    input: BytesMut,
    max_body: usize,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R, max_body: usize) -> Self {
        Self { source, input: BytesMut::new(), max_body }
    }

    /// The next frame, or `None` once the peer has closed the link. Safe to cancel.
    pub async fn next<B: Body>(&mut self) -> io::Result<Option<(u64, B)>> {
        loop {
            if let Some(frame) = decode(&mut self.input, self.max_body)? {
                return Ok(Some(frame));
            }
            if self.input.is_empty() && self.input.try_reclaim(16 * BUFFER_BYTES) {
                // One large frame should not pin its memory for the life of the link.
                self.input = BytesMut::new();
            }
            self.input.reserve(BUFFER_BYTES / 2);
            if self.source.read_buf(&mut self.input).await? == 0 {
                return Ok(None);
            }
        }
    }
}

/// Writes frames until every sender is gone, or the last that a link can carry has been written.
/// Frames that are ready together share one write.
pub async fn write_all<B: Body>(
    mut frames: Receiver<(u64, B)>,
    mut sink: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut out, mut has_ended) = (Vec::new(), false);
    while !has_ended && let Some((id, body)) = frames.recv().await {
        has_ended = encode(id, &body, &mut out)? == LEAVING;
        while !has_ended
            && out.len() < BUFFER_BYTES
            && let Ok((id, body)) = frames.try_recv()
        {
            has_ended = encode(id, &body, &mut out)? == LEAVING;
        }
        sink.write_all(&out).await?;
        out.clear();
        out.shrink_to(16 * BUFFER_BYTES);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_being_split_anywhere() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let sent: Vec<(u64, Reply)> = (0..random.usize(1..8))
                .map(|_| {
                    let text: String = (0..random.usize(..40)).map(|_| random.char(..)).collect();
                    let reply = match random.bool() {
                        true => Reply::Result(text),
                        false => Reply::Error(Error::internal(text)),
                    };
                    (random.u64(..), reply)
                })
                .collect();
            let mut wire = Vec::new();
            sent.iter().for_each(|(id, reply)| _ = encode(*id, reply, &mut wire).unwrap());

            let (mut input, mut received) = (BytesMut::new(), Vec::new());
            for piece in wire.chunks(random.usize(1..50)) {
                input.extend_from_slice(piece);
                received.extend(std::iter::from_fn(|| decode(&mut input, 4096).unwrap()));
            }
            assert_eq!(received, sent);
            assert!(input.is_empty());
        }
    }

    #[test]
    fn a_bad_header_is_refused_before_its_body_arrives() {
        let mut wire = Vec::new();
        encode(7, &Reply::Result("x".repeat(100)), &mut wire).unwrap();
        let refusal = |header: &[u8], cap| {
            decode::<Reply>(&mut BytesMut::from(header), cap).unwrap_err().to_string()
        };
        assert!(refusal(&wire[..HEADER_BYTES], 99).contains("over the cap"));
        wire[4] = VERSION + 1;
        assert!(
            refusal(&wire[..HEADER_BYTES], 100).contains(&format!("link version {}", VERSION + 1))
        );
    }
}
