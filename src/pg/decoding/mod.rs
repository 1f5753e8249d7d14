//! Logical decoding: the output plugin's callbacks, slots, and the worker that reads a slot for another process.

pub mod callbacks;
pub mod decoder;
pub mod output;
pub mod plugin;
pub mod slot_reader;
pub mod slots;
mod state;
mod transaction;
