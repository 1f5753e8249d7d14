//! The settings under which a value has the same text on every server.

use wal2cdc_core::host::Encoding;

/// What output functions obey, with the values that the plugin gives them.
const TEXT_SETTINGS: [(&str, &str); 9] = [
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "1"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("search_path", "pg_catalog"),
    ("quote_all_identifiers", "off"),
    ("standard_conforming_strings", "on"),
];

/// The statements that fix the text of values. `scope` is `LOCAL` or `SESSION`.
pub fn text_settings(scope: &str, encoding: Encoding) -> String {
    // The server would refuse bytes of such a database that are not UTF-8.
    let as_stored = (encoding == Encoding::Unchecked).then_some(("client_encoding", "SQL_ASCII"));
    let set = |(name, value)| format!("SET {scope} {name} = '{value}';");
    TEXT_SETTINGS.into_iter().chain(as_stored).map(set).collect()
}
