//! Sets of tables that take few bytes in the stored position, and no time to copy.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

/// Tables in the order of their numbers, stored as the differences between those.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<u32>", into = "Vec<u32>")]
pub struct Oids(Vec<u32>);

impl From<Vec<u32>> for Oids {
    fn from(steps: Vec<u32>) -> Self {
        let mut oid = 0u32;
        let next = |step| {
            oid = oid.wrapping_add(step);
            oid
        };
        Self(steps.into_iter().map(next).collect())
    }
}

impl From<Oids> for Vec<u32> {
    fn from(oids: Oids) -> Self {
        let mut previous = 0;
        oids.0.into_iter().map(|oid| oid.wrapping_sub(std::mem::replace(&mut previous, oid))).collect()
    }
}

impl FromIterator<u32> for Oids {
    fn from_iter<T: IntoIterator<Item = u32>>(tables: T) -> Self {
        let mut oids = Self::default();
        tables.into_iter().for_each(|table| oids.insert(table));
        oids
    }
}

impl Oids {
    pub fn contains(&self, table: u32) -> bool {
        self.0.binary_search(&table).is_ok()
    }

    pub fn insert(&mut self, table: u32) {
        if let Err(at) = self.0.binary_search(&table) {
            self.0.insert(at, table);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().copied()
    }
}

/// Tables with a checksum each. The checksums are stored as one text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "(Oids, String)", into = "(Oids, String)")]
pub struct Checksums {
    tables: Oids,
    sums: Vec<[u8; 4]>,
}

impl TryFrom<(Oids, String)> for Checksums {
    type Error = &'static str;

    fn try_from((tables, text): (Oids, String)) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| bytes.len() == 4 * tables.0.len());
        Ok(Self {
            tables,
            sums: bytes.ok_or("the checksums do not fit their tables")?.as_chunks().0.to_vec(),
        })
    }
}

impl From<Checksums> for (Oids, String) {
    fn from(Checksums { tables, sums }: Checksums) -> Self {
        (tables, BASE64_STANDARD.encode(sums.as_flattened()))
    }
}

impl Checksums {
    pub fn get(&self, table: u32) -> Option<u32> {
        self.tables.0.binary_search(&table).ok().map(|at| u32::from_be_bytes(self.sums[at]))
    }

    pub fn contains(&self, table: u32) -> bool {
        self.tables.contains(table)
    }

    pub fn set(&mut self, table: u32, sum: u32) {
        match self.tables.0.binary_search(&table) {
            Ok(at) => self.sums[at] = sum.to_be_bytes(),
            Err(at) => {
                self.tables.0.insert(at, table);
                self.sums.insert(at, sum.to_be_bytes());
            }
        }
    }

    /// Says whether the table was there.
    pub fn remove(&mut self, table: u32) -> bool {
        let Ok(at) = self.tables.0.binary_search(&table) else { return false };
        self.tables.0.remove(at);
        self.sums.remove(at);
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, u32)> {
        self.tables.iter().zip(self.sums.iter().map(|sum| u32::from_be_bytes(*sum)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksums_stay_with_their_tables_and_damage_is_refused() {
        let mut sums = Checksums::default();
        [(9, 90), (3, 30), (5, 50), (9, u32::MAX)].into_iter().for_each(|(table, sum)| sums.set(table, sum));
        assert!(sums.remove(5) && !sums.remove(5));
        let read: Checksums = serde_json::from_str(&serde_json::to_string(&sums).unwrap()).unwrap();
        assert_eq!(Vec::from_iter(read.iter()), [(3, 30), (9, u32::MAX)]);
        assert!(serde_json::from_str::<Checksums>(r#"[[3, 6], "AAAAAA=="]"#).is_err());
    }
}
