//! `wal2cdc.populate()`: the row behind an image.

use wal2cdc_core::literal::literals;
use wal2cdc_core::{Error, Result};

use crate::pg::fmgr::call::{Call, Returned, sql_function};

sql_function!(populate);
fn populate(call: &Call) -> Result<Returned<'_>> {
    let row = call.row_builder().ok_or_else(|| {
        Error::option("the first argument of populate must have the type of a row", "Pass NULL::your_table.")
    })?;
    match call.value::<String>(1).filter(|image| image.trim() != "null") {
        Some(image) => literals(&row.columns(), &image).map(|literals| row.build(literals)),
        None => Ok(call.null()),
    }
}
