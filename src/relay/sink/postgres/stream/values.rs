//! A row's values as text, packed into one buffer.

use std::borrow::Cow;

const NULL: u32 = u32::MAX;
const UNCHANGED: u32 = u32::MAX - 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// The event lacks it, as it does a TOAST value that an update left alone.
    Unchanged,
    Text(Cow<'a, [u8]>),
}

impl Value<'_> {
    pub fn text(&self) -> Option<&[u8]> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// Each value is its length and its bytes, so whole numbers sort by their size.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Values(Vec<u8>);

impl Values {
    pub fn pack<'v, 'a: 'v>(values: impl Iterator<Item = &'v Value<'a>> + Clone) -> Self {
        let mut packed = Self::default();
        packed.append(values);
        packed
    }

    /// Takes a later version of the row, and keeps the values that it lacks.
    pub fn update(&mut self, row: &[Value]) {
        if row.contains(&Value::Unchanged) {
            let old: Vec<_> = self.iter().collect();
            let merge = |(new, old)| if new == &Value::Unchanged { old } else { new };
            *self = Self::pack(row.iter().zip(&old).map(merge));
        } else {
            self.0.clear();
            self.append(row.iter());
        }
    }

    fn append<'v, 'a: 'v>(&mut self, values: impl Iterator<Item = &'v Value<'a>> + Clone) {
        let bytes = &mut self.0;
        bytes.reserve_exact(values.clone().map(|value| 4 + value.text().map_or(0, <[u8]>::len)).sum());
        for value in values {
            let length = match value {
                Value::Null => NULL,
                Value::Unchanged => UNCHANGED,
                Value::Text(text) => text.len() as u32,
            };
            bytes.extend(length.to_ne_bytes());
            bytes.extend_from_slice(value.text().unwrap_or_default());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Value<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let length;
            (length, rest) = rest.split_first_chunk()?;
            Some(match u32::from_ne_bytes(*length) {
                NULL => Value::Null,
                UNCHANGED => Value::Unchanged,
                length => Value::Text(rest.split_off(..length as usize)?.into()),
            })
        })
    }

    /// Gives each value's text, and `None` for one without.
    pub fn texts(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.iter().map(|value| if let Value::Text(Cow::Borrowed(text)) = value { Some(text) } else { None })
    }

    pub fn is_whole(&self) -> bool {
        self.iter().all(|value| value != Value::Unchanged)
    }
}

/// Appends a row in the text format of `COPY`.
pub fn write_line<'a>(values: impl Iterator<Item = Value<'a>>, out: &mut Vec<u8>) {
    for (index, value) in values.enumerate() {
        out.extend((index > 0).then_some(b'\t'));
        let Some(mut text) = value.text() else {
            out.extend_from_slice(b"\\N");
            continue;
        };
        while let Some(at) = text.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
            let letter = match text[at] {
                b'\t' => b't',
                b'\n' => b'n',
                b'\r' => b'r',
                other => other,
            };
            out.extend_from_slice(&text[..at]);
            out.extend([b'\\', letter]);
            text = &text[at + 1..];
        }
        out.extend_from_slice(text);
    }
    out.push(b'\n');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_back_and_keep_apart_from_the_syntax_of_copy() {
        let text = |text: &'static str| Value::Text(text.as_bytes().into());
        let row = [text("\\N"), Value::Null, text(""), text("a\tb\r\n\\."), Value::Unchanged];
        let (packed, mut line) = (Values::pack(row.iter()), Vec::new());
        assert_eq!(packed.iter().collect::<Vec<_>>(), row);
        write_line(packed.iter().take(4), &mut line);
        assert_eq!(line, b"\\\\N\t\\N\t\ta\\tb\\r\\n\\\\.\n");
    }
}
