use std::ops::{Index, IndexMut};

use creel_core::{DeadlineKey, DeadlineQueue, Time};
use derive_where::derive_where;

use super::table::{KeyHash, KeyTable};

/// How many deadlines that have been put off are moved in one call, under the engine's lock.
const MOVES: usize = 1024;

#[derive(Debug)]
struct Entry<V> {
    due: DeadlineKey,
    /// The key's place in the queue, unless it has been taken out. That is `due` or earlier: a
    /// deadline that moves later leaves the queue alone until the old one comes.
    queued: Option<DeadlineKey>,
    value: V,
}

/// Keys, each with a value and a deadline that is cheap to put off.
#[derive(Debug)]
#[derive_where(Default)]
pub struct Timetable<K, V> {
    entries: KeyTable<K, Entry<V>>,
    queue: DeadlineQueue<u32>,
}

impl<K, V> Timetable<K, V> {
    /// The number of keys.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many keys are in the queue.
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// The slot of the key for which `is_key` holds.
    #[inline]
    pub fn find(&self, hash: KeyHash, is_key: impl Fn(&K) -> bool) -> Option<u32> {
        self.entries.find(hash, is_key)
    }

    /// The key in a slot.
    pub fn key(&self, slot: u32) -> &K {
        self.entries.key(slot)
    }

    /// The hash of the key in a slot.
    pub fn hash(&self, slot: u32) -> KeyHash {
        self.entries.hash(slot)
    }

    /// A key's deadline.
    #[inline]
    pub fn due(&self, slot: u32) -> Time {
        self.entries[slot].due.time()
    }

    /// False while a key is taken out of the queue.
    #[inline]
    pub fn is_queued(&self, slot: u32) -> bool {
        self.entries[slot].queued.is_some()
    }

    /// Adds a key that is not there, and queues it.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, key: K, value: V, due: Time) -> u32 {
        let due = self.queue.reserve(due);
        let slot = self.entries.insert(hash, key, Entry { due, queued: Some(due), value });
        self.queue.insert_reserved(due, slot);
        slot
    }

    /// Frees a slot.
    pub fn remove(&mut self, slot: u32) -> (K, V) {
        let (key, entry) = self.entries.remove(slot);
        entry.queued.map(|place| self.queue.remove(place));
        self.entries.release_if_empty();
        (key, entry.value)
    }

    /// Moves a key's deadline.
    #[inline]
    pub fn set_due(&mut self, slot: u32, due: Time) {
        let entry = &mut self.entries[slot];
        entry.due = self.queue.reserve(due);
        if let Some(later) = entry.queued.filter(|&place| entry.due < place) {
            self.queue.remove(later);
            self.enqueue(slot);
        }
    }

    /// Puts a key that has been taken out back into the queue.
    pub fn enqueue(&mut self, slot: u32) {
        let entry = &mut self.entries[slot];
        entry.queued = Some(entry.due);
        self.queue.insert_reserved(entry.due, slot);
    }

    /// No key in the queue is due before this.
    #[inline]
    pub fn next_time(&self) -> Time {
        self.queue.next_time()
    }

    /// The first key of the queue, if its deadline `has_come`. After many deadlines have been put off this
    /// can give up early, with a [`next_time`](Self::next_time) that has still come.
    pub fn first_due(&mut self, mut has_come: impl FnMut(Time) -> bool) -> Option<u32> {
        for _ in 0..MOVES {
            let (place, &slot) = self.queue.first().filter(|(place, _)| has_come(place.time()))?;
            if self.entries[slot].due == place {
                return Some(slot);
            }
            self.queue.pop_due(Time::NEVER);
            self.enqueue(slot);
        }
        None
    }

    /// As [`first_due`](Self::first_due), and takes that key out of the queue.
    pub fn pop_due(&mut self, has_come: impl FnMut(Time) -> bool) -> Option<u32> {
        let slot = self.first_due(has_come)?;
        self.queue.pop_due(Time::NEVER);
        self.entries[slot].queued = None;
        Some(slot)
    }

    /// The slots that are in use.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().map(|(slot, ..)| slot)
    }

    /// A copy of each key.
    pub fn keys(&self) -> Vec<K>
    where
        K: Clone,
    {
        self.entries.iter().map(|(_, key, _)| key.clone()).collect()
    }

    /// The slots that are `wanted`, in the order of their deadlines.
    pub fn slots_in_order(&self, wanted: impl Fn(u32) -> bool) -> Vec<u32> {
        let mut slots: Vec<_> = self.slots().filter(|&slot| wanted(slot)).collect();
        slots.sort_unstable_by_key(|&slot| self.entries[slot].due);
        slots
    }

    /// About the earliest deadline in the queue, found in a constant time.
    pub fn earliest(&self) -> Time {
        self.queue.near_front(64).map(|&slot| self.due(slot)).min().unwrap_or(Time::NEVER)
    }
}

impl<K, V> Index<u32> for Timetable<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, slot: u32) -> &V {
        &self.entries[slot].value
    }
}

impl<K, V> IndexMut<u32> for Timetable<K, V> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut V {
        &mut self.entries[slot].value
    }
}
