use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut};
use std::sync::LazyLock;

use derive_where::derive_where;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

/// A key's hash. It is made outside the lock, and kept, so that a key is hashed once.
#[derive(Clone, Copy, Debug)]
pub struct KeyHash(u32);

impl KeyHash {
    /// The hash of a key, or of a borrowed form of it.
    #[inline]
    pub fn of<Q: Hash + ?Sized>(key: &Q) -> Self {
        static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self((STATE.hash_one(key) >> 32) as u32)
    }

    /// The table takes its bucket from the low bits and its tag from the high ones.
    #[inline]
    fn wide(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

/// Values by key, each in a numbered slot that queues can hold in the key's place.
#[derive(Debug)]
#[derive_where(Default)]
pub struct KeyTable<K, V> {
    index: HashTable<u32>,
    slots: Slab<(KeyHash, K, V)>,
}

impl<K, V> KeyTable<K, V> {
    /// An empty table keeps room for this many, and gives back the rest.
    const KEEP: usize = 4096;

    /// The slot of the key for which `is_key` holds.
    #[inline]
    pub fn find(&self, hash: KeyHash, is_key: impl Fn(&K) -> bool) -> Option<u32> {
        self.index.find(hash.wide(), |&slot| is_key(self.key(slot))).copied()
    }

    /// Adds a key that is not in the table.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, key: K, value: V) -> u32 {
        let slot = self.slots.insert((hash, key, value)).try_into().expect("under 2^32 keys");
        self.index.insert_unique(hash.wide(), slot, |&slot| self.slots[slot as usize].0.wide());
        slot
    }

    /// Frees a slot.
    #[inline]
    pub fn remove(&mut self, slot: u32) -> (K, V) {
        let (hash, key, value) = self.slots.remove(slot as usize);
        if let Ok(entry) = self.index.find_entry(hash.wide(), |&other| other == slot) {
            entry.remove();
        }
        if self.slots.is_empty() && self.slots.capacity() > Self::KEEP {
            *self = Self::default();
        }
        (key, value)
    }

    /// The key in a slot.
    #[inline]
    pub fn key(&self, slot: u32) -> &K {
        &self.slots[slot as usize].1
    }

    /// The hash of the key in a slot.
    pub fn hash(&self, slot: u32) -> KeyHash {
        self.slots[slot as usize].0
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Each slot with its key and value, in an order that does not depend on hashes.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &K, &V)> {
        self.slots.iter().map(|(slot, (_, key, value))| (slot as u32, key, value))
    }

    /// Each key with its value.
    pub fn into_entries(self) -> impl Iterator<Item = (K, V)> {
        self.slots.into_iter().map(|(_, (_, key, value))| (key, value))
    }
}

impl<K, V> Index<u32> for KeyTable<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, slot: u32) -> &V {
        &self.slots[slot as usize].2
    }
}

impl<K, V> IndexMut<u32> for KeyTable<K, V> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut V {
        &mut self.slots[slot as usize].2
    }
}
