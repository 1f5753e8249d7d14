//! What runs when the library is loaded.

use pgrx::pg_guard;

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    crate::pg::error::keep_backtraces_for_bugs();
    crate::pg::worker::keep_running("wal2cdc launcher", "launcher");
}
