//! `shard`: one reader's share of the keys.

use super::reader::OptionReader;
use crate::error::Result;

const MAX_SHARDS: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 1.
    pub number: u32,
    pub count: u32,
}

impl Shard {
    /// `None` for a reader that has all keys.
    pub(super) fn read(reader: &OptionReader) -> Result<Option<Self>> {
        let value = reader.value("shard");
        let shard = Self::parse(value.trimmed()).ok_or_else(|| {
            value
                .invalid(format!("Give it as 2/4, for the second of four shards. There can be {MAX_SHARDS}."))
        })?;
        Ok(Some(shard).filter(|shard| shard.count > 1))
    }

    fn parse(text: &str) -> Option<Self> {
        let (number, count) = if text.is_empty() { ("1", "1") } else { text.split_once('/')? };
        let (number, count) = (number.trim().parse().ok()?, count.trim().parse().ok()?);
        ((1..=count).contains(&number) && count <= MAX_SHARDS).then_some(Self { number, count })
    }

    /// Whether it has the key of this text. Users rely on the hash, so it never changes.
    #[inline]
    pub fn has(self, key: &[u8]) -> bool {
        crc32fast::hash(key) % self.count + 1 == self.number
    }

    /// Gives the `n`th of the numbers from 1 that no other shard has.
    pub fn interleave(self, n: u64) -> u64 {
        n.saturating_sub(1).saturating_mul(self.count.into()).saturating_add(self.number.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_is_one_of_its_count() {
        assert_eq!(Shard::parse("2 / 4"), Some(Shard { number: 2, count: 4 }));
        assert!(
            ["0/4", "5/4", "1/0", "2", "1/1025", "-1/2", "1/2/3"].iter().all(|it| Shard::parse(it).is_none())
        );
    }

    #[test]
    fn the_hash_is_zlibs_crc_and_no_key_is_the_first_shards() {
        let of = |key: &str| (1..=1000).find(|&number| Shard { number, count: 1000 }.has(key.as_bytes()));
        assert_eq!(["123456789", ""].map(of), [Some(0xCBF4_3926 % 1000 + 1), Some(1)]);
    }
}
