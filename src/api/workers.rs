//! What all background workers have in common.

use crate::pg::{backend, settings, worker};

/// What a database's or a role's own settings must not change for a worker.
const SETTINGS: [(&str, &str); 9] = [
    ("role", "none"),
    ("search_path", "pg_catalog, pg_temp"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("synchronous_commit", "local"),
    ("lock_timeout", "0"),
    ("transaction_timeout", "0"),
    ("max_parallel_workers_per_gather", "0"),
    ("jit", "off"),
];

/// Connects a worker as the bootstrap superuser, with fixed settings; to no database for 0.
pub fn connect(database: u32) {
    worker::connect(database);
    backend::in_transaction(|| SETTINGS.iter().for_each(|(name, value)| settings::fix(name, value)));
}
