//! The system catalogs, read into plain values. While decoding they are seen as of the change.

pub mod class;
pub mod databases;
mod describe;
mod enums;
pub mod extension;
pub mod historic;
pub mod inheritance;
pub mod invalidation;
pub mod names;
pub(super) mod nesting;
pub mod partitions;
pub mod privileges;
pub mod publication;
pub mod relation;
mod rows;
pub mod tables;
pub(super) mod types;
