//! The usual row image, written straight in jsonb's stored form. That form is fixed by `pg_upgrade`, and this is
//! several times faster than the server's parser, which gets everything else.

use crate::datum::numeric;
use crate::json;

const OBJECT: u32 = 0x2000_0000;
const ARRAY: u32 = 0x4000_0000;
const STRING: u32 = 0;
const NUMBER: u32 = 0x1000_0000;
const FALSE: u32 = 0x2000_0000;
const TRUE: u32 = 0x3000_0000;
const NULL: u32 = 0x4000_0000;
const CONTAINER: u32 = 0x5000_0000;
/// Most entries hold their value's length. One in each stride holds its end instead, and this flag.
const HAS_OFFSET: u32 = 0x8000_0000;
const OFFSET_STRIDE: usize = 32;
/// Far below the 28 bits of an entry, however the values grow.
const MAX_TEXT_BYTES: usize = 1 << 22;
/// Longer numbers are left to the server.
const MAX_NUMBER_BYTES: usize = 60;
/// Bounds the stack, and the time: each level scans its text once.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy)]
struct Token<'a> {
    kind: u32,
    /// For a string, what is between its quotes.
    text: &'a [u8],
}

/// Stores a valid JSON object or array without white space. The result starts with its varlena header.
pub fn stored_jsonb(json: &str) -> Option<Vec<u8>> {
    let json = Some(json.as_bytes()).filter(|json| json.len() <= MAX_TEXT_BYTES)?;
    let mut out = Vec::with_capacity(2 * json.len() + 16);
    out.resize(4, 0);
    write_container(&mut out, json)?;
    put_varlena_header(&mut out, 0);
    Some(out)
}

/// An aligned header, an entry for each name and value, then their bytes. Names come first, sorted.
fn write_container(out: &mut Vec<u8>, json: &[u8]) -> Option<()> {
    let mut members = members(json)?;
    let is_object = json.starts_with(b"{");
    if is_object {
        members.sort_unstable_by_key(|&(name, _)| (name.len(), name));
        if members.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return None;
        }
    }
    let named = if is_object { &members[..] } else { &[] };
    let header = out.len().next_multiple_of(4);
    let data_start = header + 4 * (1 + named.len() + members.len());
    out.resize(data_start, 0);
    put(out, header, if is_object { OBJECT } else { ARRAY } | members.len() as u32);
    let names = named.iter().map(|&(text, _)| Token { kind: STRING, text });
    for (index, Token { kind, text }) in names.chain(members.iter().map(|&(_, value)| value)).enumerate() {
        let start = out.len();
        match kind {
            STRING => write_string(out, text)?,
            NUMBER => write_number(out, text)?,
            CONTAINER => write_container(out, text)?,
            _ => {}
        }
        let size = match index % OFFSET_STRIDE {
            0 => HAS_OFFSET | (out.len() - data_start) as u32,
            _ => (out.len() - start) as u32,
        };
        put(out, header + 4 * (1 + index), kind | size);
    }
    Some(())
}

fn put(out: &mut [u8], at: usize, word: u32) {
    out[at..at + 4].copy_from_slice(&word.to_le_bytes());
}

/// Writes the header of the value that starts at `at` and ends with the buffer.
fn put_varlena_header(out: &mut [u8], at: usize) {
    put(out, at, ((out.len() - at) as u32) << 2);
}

/// An array's members have empty names.
fn members(json: &[u8]) -> Option<Vec<(&[u8], Token<'_>)>> {
    let ([open @ b'{', inner @ .., b'}'] | [open @ b'[', inner @ .., b']']) = json else { return None };
    let (mut rest, mut members) = (inner, Vec::with_capacity(16));
    while !rest.is_empty() {
        let mut name = &[][..];
        if *open == b'{' {
            // Names are sorted as they are written, so they must have no escapes.
            (name, rest) = string(rest).filter(|(name, _)| !name.contains(&b'\\'))?;
            rest = rest.strip_prefix(b":")?;
        }
        let (value, after) = value(rest)?;
        members.push((name, value));
        rest = if after.is_empty() { after } else { after.strip_prefix(b",")? };
    }
    Some(members)
}

/// The value that `json` starts with, and what follows it.
fn value(json: &[u8]) -> Option<(Token<'_>, &[u8])> {
    let (kind, (text, rest)) = match json.first()? {
        b'"' => (STRING, string(json)?),
        b't' => (TRUE, json.split_at_checked(4)?),
        b'f' => (FALSE, json.split_at_checked(5)?),
        b'n' => (NULL, json.split_at_checked(4)?),
        b'-' | b'0'..=b'9' => (NUMBER, json.split_at(json.iter().take_while(|&&byte| byte != b',').count())),
        b'{' | b'[' => (CONTAINER, container(json)?),
        _ => return None,
    };
    Some((Token { kind, text }, rest))
}

/// The object or array that `json` starts with, and what follows it.
fn container(json: &[u8]) -> Option<(&[u8], &[u8])> {
    let (mut rest, mut depth) = (json, 0);
    loop {
        match rest.first()? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        rest = if rest[0] == b'"' { string(rest)?.1 } else { &rest[1..] };
        match depth {
            0 => return Some(json.split_at(json.len() - rest.len())),
            MAX_DEPTH => return None,
            _ => {}
        }
    }
}

/// The text between the quotes of the string that `json` starts with, and what follows it.
fn string(json: &[u8]) -> Option<(&[u8], &[u8])> {
    let (quoted, rest) = json.split_at(json::string_len(json));
    Some((quoted.strip_prefix(b"\"")?.strip_suffix(b"\"")?, rest))
}

fn write_string(out: &mut Vec<u8>, mut text: &[u8]) -> Option<()> {
    while let Some(at) = json::first_special(text) {
        out.extend_from_slice(&text[..at]);
        out.push(match *text.get(at + 1)? {
            byte @ (b'"' | b'\\') => byte,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            _ => return None,
        });
        text = &text[at + 2..];
    }
    out.extend_from_slice(text);
    Some(())
}

/// Writes an aligned numeric with its varlena header.
fn write_number(out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
    let start = out.len().next_multiple_of(4);
    out.resize(start + 4, 0);
    numeric::store(out, text, None).filter(|()| text.len() <= MAX_NUMBER_BYTES)?;
    put_varlena_header(out, start);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    // tests/history/test_log.py holds the results against the server's parser.
    #[test]
    fn what_is_not_plain_is_left_to_the_server() {
        assert!(stored_jsonb(r#"{"b":-0.50,"aa":"x\"\\","c":[null,{},"]"],"d":true}"#).is_some());
        let others = [
            r#"{"a":[1, 2]}"#,
            r#"{"a":[[[[[[[[1]]]]]]]]}"#,
            r#"{"a":1e5}"#,
            r#"{"a":"\u0000"}"#,
            r#"{"a\n":1}"#,
            r#"{"a":1,"a":2}"#,
            r#"{"a": 1}"#,
            "{} ",
            "1",
        ];
        for json in others {
            assert_eq!(stored_jsonb(json), None, "{json}");
        }
    }
}
