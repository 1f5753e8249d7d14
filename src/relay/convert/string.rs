//! Writes JSON as the text that `StringConverter` gives.

use std::borrow::Cow;

use serde_json::value::RawValue;
use wal2cdc_core::json::Members;

use super::json::unquoted;

/// The depth at which `Struct{…}` text gives way to JSON; the stack is not a user's to spend.
const MAX_DEPTH: usize = 64;

/// Gives Java's `toString()`, which is all that `StringConverter` calls.
pub fn java_text(json: &str, depth: usize) -> Cow<'_, str> {
    let inner = |item| java_text(RawValue::get(item), depth + 1);
    if depth < MAX_DEPTH && json.starts_with('{') {
        let fields = serde_json::from_str(json).map_or(vec![], |Members::<&RawValue>(fields)| fields);
        let present = fields.iter().filter(|(_, value)| value.get() != "null");
        let fields: Vec<_> = present.map(|(name, value)| format!("{name}={}", inner(value))).collect();
        format!("Struct{{{}}}", fields.join(",")).into()
    } else if depth < MAX_DEPTH && json.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
        format!("[{}]", items.into_iter().map(inner).collect::<Vec<_>>().join(", ")).into()
    } else {
        unquoted(json).unwrap_or(Cow::Borrowed(json))
    }
}
