//! The labels of an enum.

use rustc_hash::FxHashMap;

use crate::json;

/// One version of an enum's labels, which the plans of all its tables share.
#[derive(Debug)]
pub struct Labels {
    /// Each label's oid and its JSON string.
    pub(crate) quoted: FxHashMap<u32, String>,
    /// All of them, as a schema lists them.
    pub(crate) allowed: String,
    /// Whether a value is its label's text, and not an oid.
    pub(crate) are_text: bool,
}

impl Labels {
    /// Takes the labels and their oids, in sort order.
    pub fn new(labels: &[(u32, String)]) -> Self {
        Self {
            quoted: labels.iter().map(|(oid, label)| (*oid, json::quoted(label))).collect(),
            allowed: labels.iter().map(|(_, label)| label.as_str()).collect::<Vec<_>>().join(","),
            are_text: false,
        }
    }

    /// Takes the labels in sort order, for values that come as text. Those may have any label, such as a former one.
    pub fn of_text(labels: &[String]) -> Self {
        Self { quoted: FxHashMap::default(), allowed: labels.join(","), are_text: true }
    }
}
