//! A cache of bounded size that any thread may use.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use super::Result;

/// What an entry costs beyond its value.
const ENTRY_BYTES: usize = 128;

struct Cached<V> {
    value: Arc<V>,
    bytes: usize,
    used: u64,
}

struct Entries<K, V> {
    map: FxHashMap<K, Cached<V>>,
    bytes: usize,
    clock: u64,
}

/// Keeps the most recently used values that fit a budget. No lock is held while a value is made, so makers may use
/// the cache themselves, and two threads may make the same value.
pub(crate) struct Cache<K, V> {
    budget: usize,
    entries: Mutex<Entries<K, V>>,
}

impl<K: Copy + Eq + Hash, V> Cache<K, V> {
    pub fn new(megabytes: usize) -> Self {
        Self { budget: megabytes << 20, entries: Mutex::new(Entries { map: FxHashMap::default(), bytes: 0, clock: 0 }) }
    }

    fn lock(&self) -> MutexGuard<'_, Entries<K, V>> {
        self.entries.lock().expect("no holder panics")
    }

    pub fn get(&self, key: K) -> Option<Arc<V>> {
        let entries = &mut *self.lock();
        let entry = entries.map.get_mut(&key)?;
        entries.clock += 1;
        entry.used = entries.clock;
        Some(entry.value.clone())
    }

    pub fn insert(&self, key: K, value: V, bytes: usize) -> Arc<V> {
        let (entries, value, bytes) = (&mut *self.lock(), Arc::new(value), bytes + ENTRY_BYTES);
        if entries.bytes + bytes > self.budget {
            let mut ages: Vec<_> = entries.map.iter().map(|(key, entry)| (entry.used, *key)).collect();
            ages.sort_unstable_by_key(|(used, _)| *used);
            for (_, key) in ages {
                if entries.bytes + bytes > self.budget / 4 * 3 {
                    entries.bytes -= entries.map.remove(&key).map_or(0, |entry| entry.bytes);
                }
            }
        }
        entries.clock += 1;
        let replaced = entries.map.insert(key, Cached { value: value.clone(), bytes, used: entries.clock });
        entries.bytes = entries.bytes + bytes - replaced.map_or(0, |entry| entry.bytes);
        value
    }

    /// The value of a key. `make` gives a missing one, and its size in bytes.
    pub fn get_or(&self, key: K, make: impl FnOnce() -> Result<(V, usize)>) -> Result<Arc<V>> {
        match self.get(key) {
            Some(value) => Ok(value),
            None => make().map(|(value, bytes)| self.insert(key, value, bytes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_values_go_first() {
        let cache = Cache::new(1);
        for key in 0..40 {
            cache.insert(key, key, 100_000);
            assert!(cache.get(0).is_some() && cache.lock().bytes <= 1 << 20);
        }
        assert!(cache.get(1).is_none() && cache.get(39).is_some());
    }
}
