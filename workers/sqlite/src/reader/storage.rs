//! What stands behind a file that SQLite has open in a reader.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bulkhead_ipc::FileRequest;

use crate::session::MAX_TEMPORARY_BYTES;
use crate::supervisor;

/// A scratch file that is larger goes to the disk.
const MAX_BYTES_IN_MEMORY: u64 = 256 << 10;

pub trait Storage: Send {
    /// Returns how much it filled, which is less only at the end of the file.
    fn read(&mut self, out: &mut [u8], offset: u64) -> io::Result<usize>;

    fn size(&self) -> io::Result<u64>;

    fn write(&mut self, _bytes: &[u8], _offset: u64) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn truncate(&mut self, _size: u64) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
}

impl Storage for Arc<File> {
    fn read(&mut self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        read_fully(self, out, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }
}

fn read_fully(file: &File, out: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut filled = 0;
    while filled < out.len() {
        match file.read_at(&mut out[filled..], offset + filled as u64)? {
            0 => break,
            length => filled += length,
        }
    }
    Ok(filled)
}

/// For sorts, temporary tables and a dry run's journal.
pub enum Scratch {
    InMemory(Vec<u8>),
    OnDisk(File),
}

impl Default for Scratch {
    fn default() -> Self {
        Self::InMemory(Vec::new())
    }
}

impl Storage for Scratch {
    fn read(&mut self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        match self {
            Self::InMemory(held) => {
                io::Read::read(&mut held.get(offset as usize..).unwrap_or_default(), out)
            }
            Self::OnDisk(file) => read_fully(file, out, offset),
        }
    }

    fn size(&self) -> io::Result<u64> {
        match self {
            Self::InMemory(held) => Ok(held.len() as u64),
            Self::OnDisk(file) => Ok(file.metadata()?.len()),
        }
    }

    fn write(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let end = offset + bytes.len() as u64;
        match self {
            _ if offset > MAX_TEMPORARY_BYTES => Err(io::ErrorKind::StorageFull.into()),
            Self::OnDisk(file) => file.write_all_at(bytes, offset),
            Self::InMemory(held) if end > MAX_BYTES_IN_MEMORY => {
                let file = supervisor::open(FileRequest::Temporary)?;
                file.write_all_at(held, 0)?;
                *self = Self::OnDisk(file);
                self.write(bytes, offset)
            }
            Self::InMemory(held) => {
                held.resize(held.len().max(end as usize), 0);
                held[offset as usize..end as usize].copy_from_slice(bytes);
                Ok(())
            }
        }
    }

    fn truncate(&mut self, size: u64) -> io::Result<()> {
        match self {
            Self::InMemory(held) => held.truncate(size as usize),
            Self::OnDisk(file) => file.set_len(size)?,
        }
        Ok(())
    }
}
