//! The worker's only way to a file.

use std::fs::File;
use std::sync::Arc;

use bulkhead_ipc::{Channel, FileRefusal, FileReply, FileRequest};
use parking_lot::Mutex;

/// Static, because SQLite gives its callbacks no context.
static CHANNEL: Mutex<Option<Arc<Channel>>> = Mutex::new(None);

pub fn connect(channel: Arc<Channel>) {
    *CHANNEL.lock() = Some(channel);
}

pub fn open(request: FileRequest) -> Result<File, FileRefusal> {
    // The kernel drops a descriptor for which the process has no room.
    ask(request)?.ok_or(FileRefusal::Errno(libc::EMFILE))
}

pub fn ask(request: FileRequest) -> Result<Option<File>, FileRefusal> {
    let channel = CHANNEL.lock();
    let channel = channel.as_ref().ok_or(FileRefusal::Errno(libc::EIO))?;
    channel.send(&request, &[])?;
    let (reply, mut fds) = channel.receive::<FileReply>()?;
    reply.map(|()| fds.pop().map(File::from))
}
