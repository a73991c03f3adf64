use std::collections::BTreeMap;

use crate::Time;

/// Values ordered by deadline. Ties come out in the order they went in, and removal frees memory.
#[derive(Debug)]
pub struct DeadlineQueue<T> {
    entries: BTreeMap<DeadlineKey, T>,
    inserted: u64,
}

/// Names one entry of a [`DeadlineQueue`]. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeadlineKey(Time, u64);

impl DeadlineKey {
    /// When the entry is due.
    pub fn time(self) -> Time {
        self.0
    }
}

impl<T> Default for DeadlineQueue<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), inserted: 0 }
    }
}

impl<T> DeadlineQueue<T> {
    /// Adds a value that is due at `time`.
    pub fn insert(&mut self, time: Time, value: T) -> DeadlineKey {
        let key = self.reserve(time);
        self.insert_reserved(key, value);
        key
    }

    /// Takes a place in the order of ties now, for an entry that may be inserted later.
    pub fn reserve(&mut self, time: Time) -> DeadlineKey {
        self.inserted += 1;
        DeadlineKey(time, self.inserted)
    }

    /// Adds a value at a place from [`reserve`](Self::reserve).
    pub fn insert_reserved(&mut self, key: DeadlineKey, value: T) {
        self.entries.insert(key, value);
    }

    /// Removes an entry, if it is still there.
    pub fn remove(&mut self, key: DeadlineKey) -> Option<T> {
        self.entries.remove(&key)
    }

    /// The earliest deadline, or [`Time::NEVER`].
    pub fn next_time(&self) -> Time {
        self.entries.first_key_value().map_or(Time::NEVER, |(key, _)| key.0)
    }

    /// Removes the earliest entry if it is due at `now`. Everything is due at [`Time::NEVER`].
    pub fn pop_due(&mut self, now: Time) -> Option<(DeadlineKey, T)> {
        let first = self.entries.first_entry()?;
        (first.key().0 <= now).then(|| first.remove_entry())
    }

    /// The values, the earliest first.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.values()
    }

    /// Removes the entry that has `skip` others before it.
    pub fn remove_nth(&mut self, skip: usize) -> Option<(DeadlineKey, T)> {
        if skip == 0 {
            return self.entries.pop_first();
        }
        let key = *self.entries.keys().nth(skip)?;
        self.entries.remove_entry(&key)
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn ties_keep_their_order_and_nothing_is_early() {
        let at = |secs| Time::ZERO + Duration::from_secs(secs);
        let mut queue = DeadlineQueue::default();
        queue.insert(at(1) + Duration::MAX, "never");
        queue.insert(at(2), "b");
        let removed = queue.insert(at(2), "removed");
        queue.insert(at(2), "c");
        queue.insert(at(1), "a");
        assert_eq!(queue.remove(removed), Some("removed"));
        assert_eq!(queue.pop_due(at(0)), None);
        let due: Vec<_> = std::iter::from_fn(|| queue.pop_due(at(9))).map(|(_, v)| v).collect();
        assert_eq!(due, ["a", "b", "c"]);
        assert_eq!((queue.len(), queue.next_time()), (1, Time::NEVER));
    }
}
