//! Columns that are starred out, hashed or cut short.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512, Sha512_224, Sha512_256};
use sha3::{Sha3_224, Sha3_256, Sha3_384, Sha3_512};

use super::{Codec, Writer};
use crate::error::{Fault, Written};
use crate::json;
use crate::model::{Type, TypeKind};
use crate::options::{BinaryMode, HashAlgorithm, MaskRule, OtherTypes, SaltedHash, ValueModes};
use crate::schema::Kind;

/// However low the limit on events is, a value may be this large before its mask.
const UNMASKED_BYTES: usize = 64 << 20;

pub enum Mask {
    /// The JSON that replaces every value, NULL included.
    Fixed(String),
    /// With the number of digits that the column can hold.
    Hash(SaltedHash, usize),
    Truncate(usize),
}

/// Runs `write` with more room: the event's limit is for what is sent, not for the value before its mask.
fn before_mask<'a, T>(w: &mut Writer<'a>, write: impl FnOnce(&mut Writer<'a>) -> T) -> T {
    let limit = w.limit;
    w.limit = limit.max(w.out.len() + UNMASKED_BYTES);
    let written = write(w);
    w.limit = limit;
    written
}

impl Mask {
    /// Makes a column's mask. `None` if the rule does not apply to the type. Debezium hides only character types.
    pub fn new(rule: &MaskRule, data_type: &Type, codec: &Codec, modes: &ValueModes) -> Option<Self> {
        let is_string = codec.schema().kind == Kind::String;
        let is_character = matches!(data_type.kind, TypeKind::Text | TypeKind::Name | TypeKind::Enum(_));
        let can_hide = is_character || (is_string && modes.other_types == OtherTypes::Text);
        match rule {
            MaskRule::Stars(count) => can_hide.then(|| Self::Fixed(json::quoted(&"*".repeat(*count)))),
            MaskRule::Hash(hash) => {
                let bounded = is_character && data_type.modifier >= 4;
                let digits = if bounded { data_type.modifier as usize - 4 } else { usize::MAX };
                can_hide.then(|| Self::Hash(hash.clone(), digits))
            }
            MaskRule::Truncate(len) => (is_string
                || matches!(codec, Codec::Bytes(_) | Codec::OutputBytes(..)))
            .then_some(Self::Truncate(*len)),
        }
    }

    /// Gives a text that differs between masks that write different values, and that holds no salt.
    pub fn describe(&self) -> String {
        match self {
            Self::Fixed(json) => json.clone(),
            Self::Hash(hash, digits) => format!("{} {digits}", hash.hex(&[])),
            Self::Truncate(len) => len.to_string(),
        }
    }

    pub fn write(&self, w: &mut Writer, codec: &Codec, value: &[u8]) -> Written {
        match (self, codec) {
            (Self::Fixed(json), _) => {
                w.put(json.as_bytes());
                Ok(())
            }
            (Self::Truncate(len), Codec::Bytes(BinaryMode::Bytes)) => cut_bytes(w, value, *len),
            (Self::Truncate(len), Codec::OutputBytes(output, BinaryMode::Bytes)) => {
                let text = before_mask(w, |w| w.text_of(output, value))?;
                let text = w.utf8(&text);
                cut_bytes(w, text, *len)
            }
            (_, Codec::Text | Codec::JsonString) => {
                let text = w.utf8(value);
                self.write_text(w, text)
            }
            _ => {
                let start = w.out.len();
                before_mask(w, |w| codec.write(w, value))?;
                let json = w.out.split_off(start);
                self.write_json(w, &json, codec.is_embedded())
            }
        }
    }

    /// Masks a value that is already JSON: a string's contents, or the text of an `embedded` document.
    pub fn write_json(&self, w: &mut Writer, json: &[u8], embedded: bool) -> Written {
        if embedded {
            return self.write_text(w, json);
        }
        let text: String = serde_json::from_slice(json).map_err(|_| Fault::Malformed)?;
        self.write_text(w, text.as_bytes())
    }

    fn write_text(&self, w: &mut Writer, utf8: &[u8]) -> Written {
        match self {
            Self::Fixed(json) => w.put(json.as_bytes()),
            Self::Truncate(len) => {
                let mut starts = (0..utf8.len()).filter(|&at| utf8[at] & 0xc0 != 0x80);
                w.utf8_string(&utf8[..starts.nth(*len).unwrap_or(utf8.len())])?;
            }
            Self::Hash(hash, digits) => {
                let hex = hash.hex(utf8);
                json::string(w.out, &hex[..hex.len().min(*digits)]);
            }
        }
        Ok(())
    }
}

/// The other binary modes make a string, and that is cut instead.
fn cut_bytes(w: &mut Writer, bytes: &[u8], len: usize) -> Written {
    w.binary(&bytes[..bytes.len().min(len)], BinaryMode::Bytes)
}

impl SaltedHash {
    fn hex(&self, utf8: &[u8]) -> String {
        fn digest<D: Digest>(salt: &str, data: &[u8]) -> String {
            hex::encode(D::new().chain_update(salt).chain_update(data).finalize())
        }
        let digest = match self.algorithm {
            HashAlgorithm::Md5 => digest::<Md5>,
            HashAlgorithm::Sha1 => digest::<Sha1>,
            HashAlgorithm::Sha224 => digest::<Sha224>,
            HashAlgorithm::Sha256 => digest::<Sha256>,
            HashAlgorithm::Sha384 => digest::<Sha384>,
            HashAlgorithm::Sha512 => digest::<Sha512>,
            HashAlgorithm::Sha512_224 => digest::<Sha512_224>,
            HashAlgorithm::Sha512_256 => digest::<Sha512_256>,
            HashAlgorithm::Sha3_224 => digest::<Sha3_224>,
            HashAlgorithm::Sha3_256 => digest::<Sha3_256>,
            HashAlgorithm::Sha3_384 => digest::<Sha3_384>,
            HashAlgorithm::Sha3_512 => digest::<Sha3_512>,
        };
        if self.of_utf8 { digest(&self.salt, utf8) } else { digest(&self.salt, &java_serialized(utf8)) }
    }
}

/// What Java's `ObjectOutputStream` writes for a string: a header, a length and modified UTF-8.
fn java_serialized(utf8: &[u8]) -> Vec<u8> {
    let mut body = Vec::with_capacity(utf8.len());
    for unit in String::from_utf8_lossy(utf8).encode_utf16() {
        let tail = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            0x01..=0x7f => body.push(unit as u8),
            0x00 | 0x80..=0x7ff => body.extend([0xc0 | (unit >> 6) as u8, tail(0)]),
            _ => body.extend([0xe0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    let stream = [0xac, 0xed, 0x00, 0x05];
    match u16::try_from(body.len()) {
        Ok(len) => [&stream[..], &[0x74], &len.to_be_bytes(), &body].concat(),
        Err(_) => [&stream[..], &[0x7c], &(body.len() as u64).to_be_bytes(), &body].concat(),
    }
}
