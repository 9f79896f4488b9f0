//! `random()` and `randomblob()` from a secret seed, so that a commit picks the rows and stores the
//! values that its preview showed.

use std::sync::Arc;

use bulkhead_ipc::Error;
use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use parking_lot::Mutex;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ffi};

use crate::session::MAX_VALUE_BYTES;

pub type Seed = [u8; 32];

pub fn new_seed() -> Result<Seed, Error> {
    let mut seed = Seed::default();
    getrandom::fill(&mut seed).map_err(Error::internal)?;
    Ok(seed)
}

/// Starts both functions again from `seed`.
pub fn follow(connection: &Connection, seed: Seed) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
    let for_numbers = Arc::new(Mutex::new(ChaCha20Rng::from_seed(seed)));
    let for_blobs = for_numbers.clone();
    // Like SQLite's own, it never gives the one number whose abs() overflows.
    let random =
        move |_: &mut Context<'_>| Ok((for_numbers.lock().next_u64() as i64).max(-i64::MAX));
    connection.create_scalar_function("random", 0, flags, random)?;
    connection.create_scalar_function("randomblob", 1, flags, move |call: &mut Context<'_>| {
        let length = match call.get_raw(0) {
            ValueRef::Integer(length) => length,
            ValueRef::Real(length) => length as i64,
            other => other.as_str().ok().and_then(|text| text.trim().parse().ok()).unwrap_or(1),
        };
        if length > MAX_VALUE_BYTES.into() {
            return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_TOOBIG), None));
        }
        let mut blob = vec![0; length.max(1) as usize];
        for_blobs.lock().fill_bytes(&mut blob);
        Ok(blob)
    })
}
