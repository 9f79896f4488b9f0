//! A database that can be written, made of one that is only read. A dry run changes this, so it
//! takes no write lock and makes no sidecar.

use std::collections::HashMap;
use std::io;

use super::pool::SharedSession;
use super::storage::{Scratch, Storage};
use crate::fault::Fault;
use crate::file::VERSION_BYTES;

pub struct Overlay {
    /// In a read transaction. Its pages are those of the file and of its log together.
    original: SharedSession,
    page_bytes: u64,
    size: u64,
    /// For each page that SQLite has written, from 0, where it is in `written`.
    places: HashMap<u64, u64>,
    written: Scratch,
}

impl Overlay {
    pub fn new(original: SharedSession) -> Result<Self, Fault> {
        original.lock().run_own("BEGIN")?;
        let mut overlay = Self {
            original,
            page_bytes: 0,
            size: 0,
            places: HashMap::new(),
            written: Scratch::default(),
        };
        let sql = "SELECT page_size, page_count FROM pragma_page_size, pragma_page_count";
        let read = |row: &rusqlite::Row<'_>| Ok((row.get::<_, u32>(0)?, row.get::<_, u32>(1)?));
        let (page_bytes, pages) = overlay.original.lock().inspect(sql, [], read)?[0];
        (overlay.page_bytes, overlay.size) =
            (page_bytes.into(), u64::from(page_bytes) * u64::from(pages));
        Ok(overlay)
    }

    fn original_page(&self, page: u64) -> Result<Vec<u8>, Fault> {
        let sql = "SELECT data FROM sqlite_dbpage WHERE pgno = ?1 + 1";
        let found = self.original.lock().inspect(sql, [page as i64], |row| row.get(0));
        let mut bytes: Vec<u8> = found?.pop().unwrap_or_default();
        if page == 0 && !bytes.is_empty() {
            bytes[VERSION_BYTES].fill(1);
        }
        Ok(bytes)
    }
}

/// SQLite never reads across the end of a page, and writes only whole ones.
impl Storage for Overlay {
    fn read(&mut self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        let (page, within) = (offset / self.page_bytes, offset % self.page_bytes);
        if let Some(place) = self.places.get(&page) {
            return self.written.read(out, place + within);
        }
        let bytes =
            self.original_page(page).map_err(|fault| io::Error::other(fault.into_error()))?;
        io::Read::read(&mut bytes.get(within as usize..).unwrap_or_default(), out)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn write(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let next = self.places.len() as u64 * self.page_bytes;
        let place = *self.places.entry(offset / self.page_bytes).or_insert(next);
        self.size = self.size.max(offset + bytes.len() as u64);
        self.written.write(bytes, place + offset % self.page_bytes)
    }

    fn truncate(&mut self, size: u64) -> io::Result<()> {
        self.size = size;
        Ok(())
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        // This fails only if an error has ended the transaction already.
        let _ = self.original.lock().run_own("ROLLBACK");
    }
}
