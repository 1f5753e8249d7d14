//! A map that holds at most so many bytes.

use std::hash::Hash;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// Makes room by dropping entries at random. That costs a look-up nothing, and a workload that goes round more
/// entries than fit still finds some of them.
pub struct Cache<K, V> {
    /// Each value with its entry's size.
    entries: IndexMap<K, (V, usize), FxBuildHasher>,
    bytes: usize,
    max_bytes: usize,
    random: fastrand::Rng,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn new(max_bytes: usize) -> Self {
        Self { entries: IndexMap::default(), bytes: 0, max_bytes, random: fastrand::Rng::with_seed(0) }
    }

    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    /// The entry's place for [`Cache::at`], which holds until the next insert or removal.
    #[inline]
    pub fn place(&self, key: &K) -> Option<usize> {
        self.entries.get_index_of(key)
    }

    #[inline]
    pub fn at(&mut self, place: usize) -> &mut V {
        &mut self.entries[place].0
    }

    /// Returns the entry's place. `heap_bytes` is what the key and the value own. An entry that is over the limit by
    /// itself stays until the next insert.
    pub fn insert(&mut self, key: K, value: V, heap_bytes: usize) -> usize {
        // The map keeps up to as much room again to grow into.
        let bytes = heap_bytes + 2 * size_of::<(u64, K, V, usize)>();
        self.remove(&key);
        while self.bytes + bytes > self.max_bytes && !self.entries.is_empty() {
            let evicted = self.entries.swap_remove_index(self.random.usize(..self.entries.len()));
            self.bytes -= evicted.map_or(0, |(_, (_, bytes))| bytes);
        }
        self.bytes += bytes;
        self.entries.insert_full(key, (value, bytes)).0
    }

    pub fn remove(&mut self, key: &K) {
        self.bytes -= self.entries.swap_remove(key).map_or(0, |(_, bytes)| bytes);
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.bytes = 0;
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.values().map(|(value, _)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_as_many_entries_as_fit_and_always_the_newest() {
        let mut cache = Cache::new(105_000);
        for key in 0..100 {
            cache.insert(key, key, 10_000);
            assert_eq!(cache.get(&key), Some(&key));
            assert_eq!(cache.values().count(), (key + 1).min(10));
        }
        cache.insert(0, 0, 1_000_000);
        assert_eq!(cache.values().count(), 1);
        cache.remove(&0);
        assert_eq!(cache.bytes, 0);
    }
}
