//! Options that SQL functions take as jsonb arguments.

use wal2cdc_core::Result;
use wal2cdc_core::options::Given;

use crate::pg::fmgr::call::Call;

/// The options in one argument.
pub fn options(call: &Call, index: usize) -> Result<Given> {
    call.text(index).map_or_else(|| Ok(Given::default()), |json| Given::from_json(&json))
}

/// The options of the second argument over the stored ones of the first.
pub fn layered_options(call: &Call) -> Result<Given> {
    Ok(options(call, 1)?.over(options(call, 0)?))
}
