//! What a worker or the front sends means the same however it is split, and when it is sent on.

use std::fmt::Debug;

use bulkhead_ipc::frame::{self, Body};
use bulkhead_ipc::{Description, Preview, Reply, Request};
use bytes::BytesMut;

const MAX_BODY_BYTES: usize = 4096;

pub fn check(input: &[u8]) {
    // Also as a body of each kind, since chance seldom gets a header right.
    let headed = |kind| {
        let length = (input.len() as u32).to_be_bytes();
        [&length[..], &[frame::VERSION, kind], &[0; 8], input].concat()
    };
    for wire in (0..4).map(headed).chain([input.to_vec()]) {
        check_wire::<Reply>(&wire);
        check_wire::<Request>(&wire);
    }
    let _ = serde_json::from_slice::<Description>(input);
    let _ = serde_json::from_slice::<Preview>(input);
}

fn check_wire<B: Body + Debug + PartialEq>(wire: &[u8]) {
    let frames = decode::<B>(wire, usize::MAX);
    assert_eq!(frames, decode(wire, 5));
    for (id, body) in frames {
        let mut again = Vec::new();
        frame::encode(id, &body, &mut again).unwrap();
        let decoded = frame::decode(&mut BytesMut::from(&again[..]), usize::MAX);
        assert_eq!(decoded.unwrap(), Some((id, body)));
    }
}

/// The frames up to the first fault.
fn decode<B: Body>(wire: &[u8], piece_bytes: usize) -> Vec<(u64, B)> {
    let (mut input, mut frames) = (BytesMut::new(), Vec::new());
    for piece in wire.chunks(piece_bytes) {
        input.extend_from_slice(piece);
        while let Some(frame) = frame::decode(&mut input, MAX_BODY_BYTES).transpose() {
            let Ok(frame) = frame else { return frames };
            frames.push(frame);
        }
        assert!(input.capacity() < 4 * (MAX_BODY_BYTES + wire.len()));
    }
    frames
}
