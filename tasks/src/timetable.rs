//! Keys, each with a deadline that is cheap to put off.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use creel_core::{DeadlineKey, DeadlineQueue, Time};
use creel_engine::{KeyHash, KeyTable};
use derive_where::derive_where;

struct Entry<V> {
    due: DeadlineKey,
    /// The key's place in the queue, unless it has been taken out. That is `due` or earlier: a
    /// deadline that moves later leaves the queue alone until the old one comes.
    queued: Option<DeadlineKey>,
    value: V,
}

#[derive_where(Default)]
pub(crate) struct Timetable<K, V> {
    entries: KeyTable<K, Entry<V>>,
    queue: DeadlineQueue<u32>,
}

impl<K, V> Timetable<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many keys are in the queue.
    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    #[inline]
    pub(crate) fn find(&self, hash: KeyHash, is_key: impl Fn(&K) -> bool) -> Option<u32> {
        self.entries.find(hash, is_key)
    }

    pub(crate) fn key(&self, slot: u32) -> &K {
        self.entries.key(slot)
    }

    pub(crate) fn hash(&self, slot: u32) -> KeyHash {
        self.entries.hash(slot)
    }

    #[inline]
    pub(crate) fn due(&self, slot: u32) -> Time {
        self.entries[slot].due.time()
    }

    #[inline]
    pub(crate) fn is_queued(&self, slot: u32) -> bool {
        self.entries[slot].queued.is_some()
    }

    /// Adds a key that is not there, and queues it.
    #[inline]
    pub(crate) fn insert(&mut self, hash: KeyHash, key: K, value: V, due: Time) -> u32 {
        let due = self.queue.reserve(due);
        let slot = self.entries.insert(hash, key, Entry { due, queued: Some(due), value });
        self.queue.insert_reserved(due, slot);
        slot
    }

    pub(crate) fn remove(&mut self, slot: u32) -> (K, V) {
        let (key, entry) = self.entries.remove(slot);
        entry.queued.map(|place| self.queue.remove(place));
        (key, entry.value)
    }

    /// Moves a key's deadline.
    #[inline]
    pub(crate) fn set_due(&mut self, slot: u32, due: Time) {
        let entry = &mut self.entries[slot];
        entry.due = self.queue.reserve(due);
        if let Some(later) = entry.queued.filter(|&place| entry.due < place) {
            self.queue.remove(later);
            self.enqueue(slot);
        }
    }

    /// Puts a key that has been taken out back into the queue.
    pub(crate) fn enqueue(&mut self, slot: u32) {
        let entry = &mut self.entries[slot];
        entry.queued = Some(entry.due);
        self.queue.insert_reserved(entry.due, slot);
    }

    /// No key in the queue is due before this.
    #[inline]
    pub(crate) fn next_time(&self) -> Time {
        self.queue.next_time()
    }

    /// Takes the first key of the queue out, if its deadline `has_come`.
    pub(crate) fn pop_due(&mut self, mut has_come: impl FnMut(Time) -> bool) -> Option<u32> {
        while has_come(self.queue.next_time()) {
            let (place, slot) = self.queue.pop_due(Time::NEVER)?;
            if self.entries[slot].due == place {
                self.entries[slot].queued = None;
                return Some(slot);
            }
            self.enqueue(slot);
        }
        None
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().map(|(slot, ..)| slot)
    }

    pub(crate) fn keys(&self) -> Vec<K>
    where
        K: Clone,
    {
        self.entries.iter().map(|(_, key, _)| key.clone()).collect()
    }

    /// The slots that are `wanted`, in the order of their deadlines.
    pub(crate) fn slots_in_order(&self, wanted: impl Fn(u32) -> bool) -> Vec<u32> {
        let mut slots: Vec<_> = self.slots().filter(|&slot| wanted(slot)).collect();
        slots.sort_unstable_by_key(|&slot| self.entries[slot].due);
        slots
    }

    /// How long the `wanted` key that has been due the longest has been due.
    pub(crate) fn oldest(&self, now: Time, wanted: impl Fn(&V) -> bool) -> Option<Duration> {
        let entries = self.entries.iter().filter(|(_, _, entry)| wanted(&entry.value));
        let first = entries.map(|(_, _, entry)| entry.due.time()).min();
        first.filter(|&first| first <= now).map(|first| now - first)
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
