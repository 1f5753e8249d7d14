//! Bit strings as Debezium sends them.

use super::{Writer, binary};
use crate::datum::{slice, u8_at, u32_at};
use crate::error::Written;
use crate::json;
use crate::options::BinaryMode;
use crate::schema::{Kind, Schema};

pub struct Bits {
    length: i32,
    /// Whether each leading zero adds a byte.
    is_padded: bool,
}

impl Bits {
    pub fn new(modifier: i32, is_padded: bool) -> Self {
        Self { length: if modifier > 0 { modifier } else { i32::MAX }, is_padded }
    }

    /// The bits as a little-endian number without high zero bytes. That would lose a varbit's leading
    /// zeros, so padding adds for each of them one zero byte, which leaves the number as it is.
    pub fn write(&self, w: &mut Writer, value: &[u8]) -> Written {
        let count = u32_at(value, 0)? as usize;
        if self.length == 1 {
            json::boolean(w.out, count > 0 && u8_at(value, 4)? != 0);
            return Ok(());
        }
        let stored = slice(value, 4, 4 + count.div_ceil(8))?;
        let is_set = |index: usize| stored[index / 8] & (0x80 >> (index % 8)) != 0;
        let zeros = (0..count).find(|&index| is_set(index)).unwrap_or(count);
        let len = (count - zeros).div_ceil(8) + if self.is_padded { zeros } else { 0 };
        w.reserve(len.div_ceil(3) * 4)?;
        let bytes = &mut w.scratch.bytes;
        bytes.clear();
        bytes.resize(len, 0);
        for power in (zeros..count).filter(|&index| is_set(index)).map(|index| count - 1 - index) {
            bytes[power / 8] |= 1 << (power % 8);
        }
        binary(w.out, bytes, BinaryMode::Base64);
        Ok(())
    }

    pub fn schema(&self) -> Schema {
        match self.length {
            1 => Kind::Boolean.required(),
            length => Kind::Bytes.logical("io.debezium.data.Bits").parameter("length", length),
        }
    }
}
