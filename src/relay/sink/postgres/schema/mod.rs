//! Makes and alters the copy's tables and types.
//!
//! `create`, `columns` and `types` work out statements from the stored definition, the new one and the copy's `table`.
//! `names` renames and retires tables. `statement` runs them as `sink.postgres.ddl` allows, under `locks`.

pub mod columns;
mod create;
pub mod locks;
pub mod names;
pub mod partitions;
mod statement;
mod table;
pub mod types;

pub use self::create::{create, tighten};
pub use self::statement::{Statement, run};
pub use self::table::{CopyColumn, CopyTable, list};
