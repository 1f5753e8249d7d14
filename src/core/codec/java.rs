//! Habits of Java that show in Debezium's values.

/// Computes `String.hashCode`.
pub fn hash(utf8: &[u8]) -> u32 {
    let units = String::from_utf8_lossy(utf8);
    units.encode_utf16().fold(0, |hash: u32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// Puts entries in the order in which a `HashMap` gives them back. It starts with `capacity`, 16 by default.
pub fn sort_as_hash_map<T>(entries: &mut [T], capacity: usize, hash: impl Fn(&T) -> u32) {
    let buckets = (4 * entries.len()).div_ceil(3).max(capacity).next_power_of_two();
    entries.sort_by_key(|entry| (hash(entry) ^ (hash(entry) >> 16)) as usize % buckets);
}

/// A geometric value's text with each number as `Double.toString` writes it.
pub fn with_doubles(text: &[u8]) -> String {
    let is_mark = |c: char| "()[]{}<>,".contains(c);
    let respell = |piece: &str| {
        let number = piece.trim_end_matches(is_mark);
        number.parse().map_or(piece.to_owned(), |value| double(value) + &piece[number.len()..])
    };
    String::from_utf8_lossy(text).split_inclusive(is_mark).map(respell).collect()
}

fn double(value: f64) -> String {
    if value.is_infinite() {
        return if value > 0.0 { "Infinity" } else { "-Infinity" }.to_owned();
    }
    if value == 0.0 || value.is_nan() || (1e-3..1e7).contains(&value.abs()) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}
