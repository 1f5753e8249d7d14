//! Reads Java's `.properties` format.

use fancy_regex::{Captures, Regex};
use java_properties::{LineContent, PropertiesIter};

/// One logical line that is no comment.
pub struct Property {
    pub line: usize,
    pub key: String,
    pub value: String,
    /// Whether the line has only a key, and no `=` or `:` after it.
    pub is_bare: bool,
}

/// Gives the properties in their order, or the number of a line with a malformed `\u` escape.
pub fn parse(text: &str) -> Result<Vec<Property>, usize> {
    let text = join_surrogates(&text.replace("\r\n", "\n").replace('\r', "\n"));
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let written = |number: usize| lines.get(number.wrapping_sub(1)).copied().unwrap_or_default();
    // The mark makes the crate read UTF-8, and the empty line ends a last one that is continued.
    let marked = format!("\u{feff}{text}\n\n");
    let mut properties = Vec::new();
    for parsed in PropertiesIter::new(marked.as_bytes()) {
        match parsed.map(|line| (line.line_number(), line.consume_content())) {
            Ok((line, LineContent::KVPair(key, value))) => {
                let is_bare = value.is_empty() && !written(line).contains(['=', ':']);
                properties.push(Property { line, key, value, is_bare });
            }
            Ok(_) => {}
            // Java reads no escapes in a comment, and the crate does.
            Err(error) if error.line_number().is_some_and(|line| written(line).starts_with(['#', '!'])) => {}
            Err(error) => return Err(error.line_number().unwrap_or(1)),
        }
    }
    Ok(properties)
}

/// Replaces each pair of escapes such as `\ud83d\ude00` with its character. The crate refuses the halves.
fn join_surrogates(text: &str) -> String {
    let escapes = Regex::new(r"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})");
    let join = |found: &Captures| {
        let units = [1, 2].map(|half| u16::from_str_radix(found.get(half)?.as_str(), 16).ok());
        match units {
            [Some(high), Some(low)] => String::from_utf16_lossy(&[high, low]),
            _ => found[0].to_owned(),
        }
    };
    escapes.expect("a constant pattern").replace_all(text, join).into_owned()
}
