//! SQL functions and the SQL that they run: arguments, results, queries, subtransactions, roles and procedures.

pub mod call;
pub mod ddl;
pub mod procedure;
mod record;
pub mod role;
pub mod sets;
pub mod spi;
pub mod subtransaction;
