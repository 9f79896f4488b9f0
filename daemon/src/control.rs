//! What passes between the supervisor and the front.

use bulkhead_ipc::WorkerRole;
use serde::{Deserialize, Serialize};

use crate::config::{HttpSettings, Limits, SourceSettings};
use crate::policy::Policy;

/// Names one configuration of one source for the life of the supervisor.
pub type SourceId = u64;

#[derive(Serialize, Deserialize)]
pub enum ToFront {
    /// The first message. One descriptor comes with it for each of `endpoints`.
    Start { endpoints: Vec<Endpoint>, allow_no_landlock: bool, log_level: String },
    /// Answered with `Ready` or `Refused` once the sources have described themselves.
    Configure(Box<Settings>),
    /// A worker has started, and the socket to it comes with this. `start` counts from 1.
    Link { id: SourceId, settings: SourceSettings, role: WorkerRole, start: u64 },
    /// A worker that is a service of its own cannot be reached.
    Down { id: SourceId, settings: SourceSettings, why: String },
    /// The audit log to append to comes with this, then the files to read its end from.
    Audit(Result<(), String>),
    /// Answered with `Pong` by the thread that answers clients.
    Ping,
    /// Answer the requests that have been read, then exit.
    Drain,
}

#[derive(Serialize, Deserialize)]
pub enum FromFront {
    Ready,
    Pong,
    Refused(String),
    /// This worker is hung or has broken the protocol.
    Restart {
        id: SourceId,
        role: WorkerRole,
        start: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Endpoint {
    Stdin,
    Stdout,
    Socket,
    Http,
    /// A pipe to the supervisor, for the usage log.
    Usage,
}

/// The part of the configuration that the front may know: no upstream's address or secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Whether this instance only answers `bulkhead check`.
    pub is_trial: bool,
    pub has_socket: bool,
    pub logs_usage: bool,
    pub http: HttpSettings,
    pub limits: Limits,
    pub policy: Policy,
    pub sources: Vec<(SourceId, SourceSettings)>,
}
