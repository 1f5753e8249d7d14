//! Spells the strings of JSON as Kafka Connect's converters do.

use std::borrow::Cow;

/// Gives the text of a JSON string. `None` for any other value.
pub fn unquoted(json: &str) -> Option<Cow<'_, str>> {
    json.starts_with('"').then(|| serde_json::from_str::<String>(json).ok().map(Cow::Owned))?
}

/// Gives the same JSON with each character of its strings written by `spell`.
pub fn respell(json: &str, spell: fn(char, &mut String)) -> Cow<'_, str> {
    let differs = |byte| byte == b'\\' || byte >= 0xF0;
    if !json.bytes().any(differs) {
        return Cow::Borrowed(json);
    }
    let mut out = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(quote) = rest.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&rest[quote..]).into_iter::<String>();
        let Some(Ok(string)) = strings.next() else { break };
        out.push_str(&rest[..=quote]);
        string.chars().for_each(|c| spell(c, &mut out));
        out.push('"');
        rest = &rest[quote + strings.byte_offset()..];
    }
    Cow::Owned(out + rest)
}

/// Spells a character as `SimpleHeaderConverter` does, which escapes only quotes and backslashes.
pub fn as_header(c: char, out: &mut String) {
    if matches!(c, '"' | '\\') {
        out.push('\\');
    }
    out.push(c);
}

/// Spells a character as Jackson does: upper-case hex, and an escape for each half of a surrogate pair.
pub fn as_jackson(c: char, out: &mut String) {
    match c {
        '\u{8}' => out.push_str("\\b"),
        '\t' => out.push_str("\\t"),
        '\n' => out.push_str("\\n"),
        '\u{c}' => out.push_str("\\f"),
        '\r' => out.push_str("\\r"),
        ' '..='\u{FFFF}' => as_header(c, out),
        _ => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| out.push_str(&format!("\\u{unit:04X}"))),
    }
}
