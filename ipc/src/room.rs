//! Keeps a result within its cap.

/// Takes `bytes` from `room`, if they fit.
pub fn spend(room: &mut usize, bytes: usize) -> bool {
    room.checked_sub(bytes).map(|left| *room = left).is_some()
}
