//! What passes between the supervisor and a worker.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::{Object, Risk};

/// The first message to a worker. The socket to the front comes with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    /// The keys of the source's table that the supervisor does not know.
    pub settings: Object,
    /// That of the file which declares the source.
    pub folder: PathBuf,
    /// That of the file which holds each key of `settings`.
    pub folders_of_keys: BTreeMap<String, PathBuf>,
    /// The source's `path`: the file that [`FileRequest`]s are about.
    pub path: Option<PathBuf>,
    pub bounds: Bounds,
    /// The highest risk that the configuration allows for this source.
    pub max_risk: Risk,
    pub role: WorkerRole,
    pub allow_no_landlock: bool,
}

/// A source whose file may be written has two workers, so that no read can end a commit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum WorkerRole {
    /// The source's only worker.
    Sole,
    /// Takes all but commits, and holds no descriptor that can write.
    Reader,
    Committer,
}

/// The exit status of a worker that has sent [`Reply::Leaving`](crate::Reply::Leaving).
pub const LEAVING_STATUS: u8 = 75;

impl Setup {
    /// The folder against which a relative path at `key` is resolved.
    pub fn folder_of(&self, key: &str) -> &Path {
        self.folders_of_keys.get(key).unwrap_or(&self.folder)
    }
}

/// The limits that every kind of source has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub max_rows: usize,
    pub max_result_bytes: usize,
}

/// A worker's answer to its [`Setup`], given before it has read any untrusted data.
#[derive(Debug, Serialize, Deserialize)]
pub enum Verdict {
    /// With the files and folders that it reads only once.
    Confined {
        inputs: Vec<PathBuf>,
    },
    Rejected(Rejection),
    NotConfined(String),
}

/// A fault in the configuration. The supervisor finds the key's file and line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rejection {
    pub key: Vec<String>,
    pub message: String,
}

impl Rejection {
    /// `key` is dotted, as in the file.
    pub fn new(key: &str, message: impl Into<String>) -> Self {
        Self { key: key.split_terminator('.').map(String::from).collect(), message: message.into() }
    }

    /// Makes the key relative to a table further out.
    #[must_use]
    pub fn under(mut self, tables: &[&str]) -> Self {
        self.key.splice(..0, tables.iter().map(|table| (*table).to_owned()));
        self
    }

    /// Reads settings, naming the key that is at fault.
    pub fn parse<T: serde::de::DeserializeOwned>(settings: &Object) -> Result<T, Self> {
        serde_path_to_error::deserialize(settings).map_err(|fault| Self {
            key: fault.path().iter().map(ToString::to_string).collect(),
            message: fault.into_inner().to_string(),
        })
    }
}

/// One of a fixed set of words, as people type it: in any letter case, and with stray spaces.
#[derive(Clone, Copy, Default)]
pub struct Keyword<T>(pub T);

impl<'de, T: serde::de::DeserializeOwned> Deserialize<'de> for Keyword<T> {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let word = String::deserialize(input)?.trim().to_lowercase();
        T::deserialize(serde::de::value::StringDeserializer::new(word)).map(Self)
    }
}

/// A request names a role, never a path: the supervisor picks the file and the flags.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum FileRequest {
    Read(FileRole),
    /// Creates a missing sidecar. Only for a committer, as are the next three.
    Write(FileRole),
    Remove(Sidecar),
    /// Renames the log to `NAME-wal.replaced`, where SQLite does not look for it.
    SetLogAside,
    /// The database's folder, which is of use only for `fsync`.
    Folder,
    /// An empty file with no name.
    Temporary,
    /// Opens nothing, and fails as a commit's requests would.
    CheckWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileRole {
    Database,
    Sidecar(Sidecar),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sidecar {
    Wal,
    Shm,
    Journal,
}

impl Sidecar {
    pub const ALL: [Self; 3] = [Self::Wal, Self::Shm, Self::Journal];

    pub fn beside(self, database: &Path) -> PathBuf {
        let mut name = database.as_os_str().to_owned();
        name.push(match self {
            Self::Wal => "-wal",
            Self::Shm => "-shm",
            Self::Journal => "-journal",
        });
        name.into()
    }
}

/// On success the file, if any, comes with the reply.
pub type FileReply = Result<(), FileRefusal>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileRefusal {
    Errno(i32),
    /// The database's owner could not remove a sidecar of ours from its folder.
    StickyFolder,
    /// The owner could not open a sidecar of ours without an ACL, which the file system lacks.
    NoAcls,
}

impl From<io::Error> for FileRefusal {
    fn from(cause: io::Error) -> Self {
        Self::Errno(cause.raw_os_error().unwrap_or(Errno::IO.raw_os_error()))
    }
}

impl From<FileRefusal> for io::Error {
    fn from(refusal: FileRefusal) -> Self {
        match refusal {
            FileRefusal::Errno(errno) => Self::from_raw_os_error(errno),
            FileRefusal::StickyFolder | FileRefusal::NoAcls => Errno::PERM.into(),
        }
    }
}
