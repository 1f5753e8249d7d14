//! Each place where this library reads or changes state that is private to the server.
//!
//! A minor release may change such state. So each file names its majors, its reason and the test that covers it, and
//! `docs/architecture.md` lists them all.

pub(super) mod callers_relations;
pub mod extension_script;
pub(super) mod message_position;
pub(super) mod prepared_rollback;
pub(super) mod restart_point;
pub mod rolled_back_cursor;
pub(super) mod send_queue;
pub(super) mod streamed_aborts;
pub(super) mod streamed_catalog;
mod subtransactions;
pub(super) mod synchronous_reply;
pub(super) mod two_phase_slot;
