//! Bulkhead under abuse. `tests/liar` has the worker that lies, and `tests/fuzz` the parsers.

mod limits;
mod lying_front;
mod root;
mod soak;
