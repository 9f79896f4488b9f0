//! What a process may still do once it is confined. The default is to compute, to start threads,
//! and to read and write the sockets that it holds.

#[derive(Clone, Debug, Default)]
pub struct Rights {
    pub held_files: HeldFiles,
    /// Accept connections on the listeners that it holds.
    pub accept: bool,
}

/// What may be done to files that the supervisor has opened for the process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum HeldFiles {
    #[default]
    None,
    /// Add to the end and sync, but never overwrite or shorten.
    AppendOnly,
    /// Read, write, lock and map as each descriptor allows, and look up a path's metadata.
    Database,
}

impl Rights {
    /// The rights of the front.
    pub fn front() -> Self {
        Self { held_files: HeldFiles::AppendOnly, accept: true }
    }

    pub(crate) fn in_words(&self) -> Vec<String> {
        let mut words = Vec::new();
        if self.accept {
            words.push("accept on the supervisor's listeners".to_owned());
        }
        match self.held_files {
            HeldFiles::None => {}
            HeldFiles::AppendOnly => words.push("append to logs from the supervisor".to_owned()),
            HeldFiles::Database => words.push("use its database, from the supervisor".to_owned()),
        }
        words.push("open no file".to_owned());
        words.push("make no connection".to_owned());
        words
    }
}
