//! The contents of JSON strings. Escapes are those of PostgreSQL's `escape_json`, so that jsonb reads
//! exactly as its text form.

use wide::u8x16;

const LANES: usize = 16;

/// The letter after the backslash, or 0 for a byte that stands as it is.
const ESCAPES: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 0x20 {
        table[byte] = b'u';
        byte += 1;
    }
    table[0x08] = b'b';
    table[0x09] = b't';
    table[0x0a] = b'n';
    table[0x0c] = b'f';
    table[0x0d] = b'r';
    table[b'"' as usize] = b'"';
    table[b'\\' as usize] = b'\\';
    table
};

/// Returns one bit for each byte that needs an escape.
#[inline(always)]
fn special_lanes(chunk: [u8; LANES]) -> u32 {
    let bytes = u8x16::new(chunk);
    let control = bytes.min(u8x16::splat(0x1f)).cmp_eq(bytes);
    (control | bytes.cmp_eq(u8x16::splat(b'"')) | bytes.cmp_eq(u8x16::splat(b'\\'))).move_mask() as u32
}

/// The first byte that needs an escape. Inside a JSON string, that is a backslash or the closing quote.
#[inline]
pub fn first_special(text: &[u8]) -> Option<usize> {
    let (chunks, rest) = text.as_chunks();
    for (index, chunk) in chunks.iter().enumerate() {
        if let special @ 1.. = special_lanes(*chunk) {
            return Some(index * LANES + special.trailing_zeros() as usize);
        }
    }
    rest.iter().position(|&byte| ESCAPES[usize::from(byte)] != 0).map(|at| chunks.len() * LANES + at)
}

#[inline]
fn write_escape<const TWICE: bool>(out: &mut Vec<u8>, byte: u8) {
    let letter = ESCAPES[usize::from(byte)];
    out.push(b'\\');
    if TWICE {
        out.push(b'\\');
        if letter == byte {
            out.push(b'\\');
        }
    }
    if letter == b'u' { write_code_unit(out, byte.into()) } else { out.push(letter) }
}

fn write_code_unit(out: &mut Vec<u8>, unit: u16) {
    let digit = |shift: u16| b"0123456789abcdef"[usize::from(unit >> shift & 15)];
    out.extend_from_slice(&[b'u', digit(12), digit(8), digit(4), digit(0)]);
}

/// The plain twin of [`escape_lanes`].
#[inline(never)]
fn escape_bytes<const TWICE: bool>(out: &mut Vec<u8>, text: &[u8]) {
    for &byte in text {
        if ESCAPES[usize::from(byte)] == 0 { out.push(byte) } else { write_escape::<TWICE>(out, byte) }
    }
}

/// Copies a text of `N` to `2 * N` bytes as two overlapping halves, if it needs no escape.
#[inline(always)]
fn copy_short<const N: usize>(out: &mut Vec<u8>, text: &[u8]) -> bool {
    let (Some(head), Some(tail)) = (text.first_chunk::<N>(), text.last_chunk::<N>()) else { return false };
    let mut lanes = [b' '; LANES];
    lanes[..N].copy_from_slice(head);
    lanes[N..2 * N].copy_from_slice(tail);
    if special_lanes(lanes) != 0 {
        return false;
    }
    super::prefix(out, head, text.len() - N);
    out.extend_from_slice(tail);
    true
}

/// Copies a text of one to three bytes, if it needs no escape.
#[inline(always)]
fn copy_tiny(out: &mut Vec<u8>, text: &[u8]) -> bool {
    let bytes = [text[0], text[text.len() / 2], text[text.len() - 1], b' '];
    let is_plain = bytes.iter().fold(0, |escapes, &byte| escapes | ESCAPES[usize::from(byte)]) == 0;
    if is_plain {
        super::prefix(out, &bytes, text.len());
    }
    is_plain
}

#[inline(always)]
fn escape_lanes<const TWICE: bool>(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(chunk) = text.first_chunk::<LANES>() {
        let special = special_lanes(*chunk);
        if special == 0 {
            out.extend_from_slice(chunk);
            text = &text[LANES..];
        } else {
            let clean = special.trailing_zeros() as usize % LANES;
            super::prefix(out, chunk, clean);
            write_escape::<TWICE>(out, chunk[clean]);
            text = &text[clean + 1..];
        }
    }
    let copied = match text.len() {
        0 => true,
        1..4 => copy_tiny(out, text),
        4..8 => copy_short::<4>(out, text),
        _ => copy_short::<8>(out, text),
    };
    if !copied {
        escape_bytes::<TWICE>(out, text);
    }
}

/// Writes the first `len` bytes of `text` between `before` and `after`, if they are few and need no escape. The bytes
/// that follow them in `text` let it copy a whole vector.
#[inline(always)]
pub fn enclose_short(out: &mut Vec<u8>, before: &[u8], (text, len): (&[u8], usize), after: &[u8]) -> bool {
    let Some(chunk) = text.first_chunk::<LANES>().filter(|_| len <= LANES) else { return false };
    if special_lanes(*chunk) & ((1 << len) - 1) != 0 {
        return false;
    }
    let end = out.len() + before.len() + len + after.len();
    super::fill(out, &[0; 2 * LANES], |place| {
        place[..before.len()].copy_from_slice(before);
        place[before.len()..][..LANES].copy_from_slice(chunk);
        place[before.len() + len..][..after.len()].copy_from_slice(after);
    });
    out.truncate(end);
    true
}

pub fn escape(out: &mut Vec<u8>, utf8: &[u8]) {
    escape_lanes::<false>(out, utf8);
}

/// Escapes a string inside a document that is itself sent as a string.
#[inline(always)]
pub fn escape_twice(out: &mut Vec<u8>, utf8: &[u8]) {
    escape_lanes::<true>(out, utf8);
}

/// How many bytes [`escape`] or [`escape_twice`] would write.
pub fn escaped_len(utf8: &[u8], twice: bool) -> usize {
    let extra = usize::from(twice);
    let len = |&byte: &u8| match ESCAPES[usize::from(byte)] {
        0 => 1,
        b'u' => 6 + extra,
        b'"' | b'\\' => 2 + 2 * extra,
        _ => 2 + extra,
    };
    utf8.iter().map(len).sum()
}

/// Rewrites finished JSON in ASCII, which reads the same in every encoding.
pub fn escape_non_ascii(out: &mut Vec<u8>, json: &[u8]) {
    for character in json.utf8_chunks().flat_map(|chunk| chunk.valid().chars()) {
        if character.is_ascii() {
            out.push(character as u8);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                out.push(b'\\');
                write_code_unit(out, *unit);
            }
        }
    }
}

/// Undoes [`escape_non_ascii`]. A lone surrogate stays as it is.
pub fn unescape_non_ascii(mut json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut out = String::with_capacity(json.len());
    while let Some(at) = json.find('\\') {
        out.push_str(&json[..at]);
        json = &json[at..];
        let units = [Some(json), json.get(6..)].into_iter().map_while(|text| unit(text?));
        let len = match char::decode_utf16(units).next() {
            Some(Ok(character)) if !character.is_ascii() => {
                out.push(character);
                6 * character.len_utf16()
            }
            _ => {
                let len = if json.starts_with("\\\\") { 2 } else { 1 };
                out.push_str(&json[..len]);
                len
            }
        };
        json = &json[len..];
    }
    out + json
}

/// How many bytes [`escape_non_ascii`] would write.
pub fn ascii_len(json: &[u8]) -> usize {
    let len = |&byte: &u8| match byte {
        0x00..=0x7f => 1,
        0x80..=0xbf => 0,
        0xc0..=0xef => 6,
        0xf0..=0xff => 12,
    };
    json.iter().map(len).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_texts() -> impl Iterator<Item = String> {
        let mut random = fastrand::Rng::with_seed(7);
        (0..20_000).map(move |_| {
            let rarity = random.u32(1..60);
            let character = |random: &mut fastrand::Rng| match random.u32(0..3 + rarity) {
                0 => random.char('\0'..=' '),
                1 => *random.choice(&['"', '\\', '\x7f']).unwrap(),
                2 => random.char(..),
                _ => random.alphanumeric(),
            };
            (0..random.usize(0..70)).map(|_| character(&mut random)).collect()
        })
    }

    fn bytes(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = Vec::new();
        write(&mut out);
        out
    }

    #[test]
    fn unescaping_touches_only_whole_characters_beyond_ascii() {
        assert_eq!(
            unescape_non_ascii(r"\u00e9\ud83d\ude00 \\u00e9 \u001f\n\ud83d"),
            r"é😀 \\u00e9 \u001f\n\ud83d"
        );
    }

    #[test]
    fn the_vector_routines_equal_their_plain_twins() {
        for text in random_texts() {
            let text = text.as_bytes();
            let once = bytes(|out| escape(out, text));
            assert_eq!(once, bytes(|out| escape_bytes::<false>(out, text)));
            assert_eq!(once.len(), escaped_len(text, false));
            let twice = bytes(|out| escape_twice(out, text));
            assert_eq!(twice, bytes(|out| escape_bytes::<false>(out, &once)));
            assert_eq!(twice.len(), escaped_len(text, true));
            assert_eq!(first_special(text), text.iter().position(|&byte| escaped_len(&[byte], false) > 1));
        }
    }

    #[test]
    fn a_short_text_is_enclosed_whatever_follows_it() {
        let mut enclosed = 0;
        for (text, len) in random_texts().zip((0..20).cycle()) {
            let (text, mut out) = (text.as_bytes(), b"x".to_vec());
            let own = &text[..len.min(text.len())];
            if enclose_short(&mut out, b"<", (text, own.len()), b"/>") {
                assert_eq!(out, [b"x<", &*bytes(|out| escape(out, own)), b"/>"].concat());
                enclosed += 1;
            } else {
                assert_eq!(out, b"x");
            }
        }
        assert!(enclosed > 5000);
    }

    #[test]
    fn strings_read_back_in_utf8_and_in_ascii() {
        for text in random_texts() {
            let json = crate::json::quoted(&text);
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
            let ascii = bytes(|out| escape_non_ascii(out, json.as_bytes()));
            assert!(ascii.is_ascii());
            assert_eq!(ascii.len(), ascii_len(json.as_bytes()));
            assert_eq!(serde_json::from_slice::<String>(&ascii).unwrap(), text);
        }
    }
}
