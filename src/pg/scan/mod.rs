//! Reading tables and the WAL directly, and testing rows against conditions.

pub mod candidates;
pub mod key;
mod key_position;
pub mod row_filter;
pub mod table;
mod tuple_slot;
pub mod wal_reader;
pub mod wal_records;
