//! The names of the fields of the envelope, its `source` and its `transaction`.

pub const COMPACT_SOURCE: [&str; 10] =
    ["version", "connector", "name", "ts_ms", "snapshot", "db", "schema", "table", "txId", "lsn"];
pub const DEBEZIUM_SOURCE: [&str; 16] = [
    "version",
    "connector",
    "name",
    "ts_ms",
    "snapshot",
    "db",
    "sequence",
    "ts_us",
    "ts_ns",
    "schema",
    "table",
    "txId",
    "lsn",
    "xmin",
    "origin",
    "origin_lsn",
];
pub const POSITION: [&str; 3] = ["commit_lsn", "ordinal", "last"];
pub const TRANSACTION: [&str; 3] = ["id", "total_order", "data_collection_order"];
pub const CLOCKS: [&str; 3] = ["ts_ms", "ts_us", "ts_ns"];

/// The struct that a path means, and the field in it. As in Debezium, a bare name is the envelope's if
/// it has one, then the transaction's, then the source's.
pub fn resolve(path: &str) -> (&str, &str) {
    match path.split_once('.') {
        Some(parts) => parts,
        None if path == "op" || CLOCKS.contains(&path) => ("", path),
        None if TRANSACTION.contains(&path) => ("transaction", path),
        None => ("source", path),
    }
}

pub fn has_field(path: &str) -> bool {
    match resolve(path) {
        ("", _) => !path.contains('.'),
        ("before" | "after", _) => true,
        ("transaction", name) => TRANSACTION.contains(&name),
        ("source", name) => {
            DEBEZIUM_SOURCE.contains(&name) || POSITION.contains(&name) || name == "partition"
        }
        _ => false,
    }
}
