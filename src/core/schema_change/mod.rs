//! Schema changes, found by comparing the catalog before and after a transaction's own commands.
//!
//! Both states come from the WAL's historic snapshot. So every session finds the same changes at the same
//! places, without a memory of earlier sessions, and no user can forge one.

mod catalog;
mod compare;
mod definition;
mod describe;
mod found;
mod notice;
mod route;
mod rules;
mod state;
#[cfg(test)]
mod tests;
mod types;
mod unmatched;
mod watch;

pub use catalog::{Catalog, CatalogReader, ColumnTypes};
pub use definition::{ColumnDefinition, TableDefinition, TypeDefinition};
pub use notice::{ChangeType, ColumnDetails, Notice, PartitionChange, PartitionEvent, Reason};
pub use route::{Listing, PublicationDefinition};
pub use watch::Watch;
