//! What the view `wal2cdc.slots` and `check()` cannot find out in SQL.

mod own_writes;
pub mod progress;
pub mod trial_read;
