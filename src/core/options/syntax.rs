//! How options are written, for the plugin and the relay alike: documents, values, keywords and booleans.

use serde_json::value::RawValue;

use super::given::{DOCUMENT_FIELDS, normalize};

/// The words for true and false.
#[rustfmt::skip] // Pairs.
pub const BOOLEANS: [(&str, bool); 12] = [
    ("true", true), ("false", false), ("on", true), ("off", false), ("yes", true), ("no", false),
    ("1", true), ("0", false), ("t", true), ("f", false), ("y", true), ("n", false),
];

/// Finds `text` among `words`, in any letter case and with `-` or `_` for `.`.
pub fn find_keyword<'a>(words: impl IntoIterator<Item = &'a str>, text: &str) -> Option<usize> {
    let text = normalize(text);
    words.into_iter().position(|word| normalize(word) == text)
}

/// Whether a key stands for a comment, which JSON lacks: `_comment`, `//`, `# note`, `comment2` and the like.
pub fn is_comment(key: &str) -> bool {
    let key = key.trim();
    let word = key.trim_end_matches(|c: char| c.is_ascii_digit() || "_-. ".contains(c));
    ["_", "//", "/*", "#"].iter().any(|start| key.starts_with(start))
        || ["comment", "comments", "$comment", "description"].iter().any(|it| word.eq_ignore_ascii_case(it))
}

/// Takes the fraction off a whole number such as `10000.0`, which tools that know only floats write.
pub fn without_zero_fraction(number: &str) -> &str {
    match number.split_once('.') {
        Some((whole, zeros)) if !zeros.is_empty() && zeros.bytes().all(|digit| digit == b'0') => whole,
        _ => number,
    }
}

/// Gives a JSON string, number or boolean as text, and a list of strings joined with commas. `None` for the rest.
pub fn value_text(json: &str) -> Option<String> {
    match json.as_bytes().first() {
        Some(b'"') => serde_json::from_str(json).ok(),
        Some(b'[') => serde_json::from_str::<Vec<String>>(json).ok().map(|items| items.join(",")),
        Some(b'{') => None,
        _ => Some(json.to_owned()),
    }
}

/// Replaces a Kafka Connect document's `config` with the members that `read_config` finds in it, and drops the
/// document's own fields. Members without a `config` among them stay as they are.
pub fn unwrap_document<'a, E>(
    members: Vec<(String, &'a RawValue)>,
    read_config: impl Fn(&'a RawValue) -> Result<Vec<(String, &'a RawValue)>, E>,
) -> Result<Vec<(String, &'a RawValue)>, E> {
    let is_config = |name: &str| normalize(name) == "config";
    let is_document = members.iter().any(|(name, _)| is_config(name));
    let mut options = Vec::new();
    for (name, value) in members {
        if is_config(&name) {
            options.extend(read_config(value)?);
        } else if !(is_document && DOCUMENT_FIELDS.iter().any(|field| name.eq_ignore_ascii_case(field))) {
            options.push((name, value));
        }
    }
    Ok(options)
}
