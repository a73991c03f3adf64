use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU64;

use derive_where::derive_where;

use crate::Time;

/// Values ordered by deadline. Ties come out in the order they went in, and removal frees memory.
#[derive(Debug)]
#[derive_where(Default)]
pub struct DeadlineQueue<T> {
    /// Entries that came in order, as they do when delays are alike. A removed one leaves a gap;
    /// neither end is one, and at most half are.
    in_order: VecDeque<(DeadlineKey, Option<T>)>,
    gaps: usize,
    /// All the others.
    sorted: BTreeMap<DeadlineKey, T>,
    inserted: u64,
    /// That of the first entry, which engines ask for after each change.
    next_time: Option<Time>,
}

/// Names one entry of a [`DeadlineQueue`]. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeadlineKey(Time, NonZeroU64);

impl DeadlineKey {
    /// When the entry is due.
    pub fn time(self) -> Time {
        self.0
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
        DeadlineKey(time, NonZeroU64::MIN.saturating_add(self.inserted))
    }

    /// Adds a value at a place from [`reserve`](Self::reserve).
    #[inline]
    pub fn insert_reserved(&mut self, key: DeadlineKey, value: T) {
        self.next_time = Some(self.next_time().min(key.0));
        if self.in_order.back().is_none_or(|(last, _)| *last < key) {
            self.in_order.push_back((key, Some(value)));
        } else {
            self.sorted.insert(key, value);
        }
    }

    /// Values among which are the first `count`.
    pub fn near_front(&self, count: usize) -> impl Iterator<Item = &T> {
        let in_order = self.in_order.iter().take(2 * count).filter_map(|(_, value)| value.as_ref());
        in_order.chain(self.sorted.values().take(count))
    }

    /// Removes an entry, if it is still there.
    #[inline]
    pub fn remove(&mut self, key: DeadlineKey) -> Option<T> {
        let place = self.in_order.binary_search_by_key(&key, |(key, _)| *key).ok();
        let value =
            place.and_then(|place| self.remove_at(place)).or_else(|| self.sorted.remove(&key));
        self.next_time = self.first().map(|(key, _)| key.0);
        value
    }

    #[inline]
    fn remove_at(&mut self, place: usize) -> Option<T> {
        let value = self.in_order[place].1.take()?;
        self.gaps += 1;
        let (in_order, is_gap) =
            (&mut self.in_order, |(_, value): &mut (_, Option<T>)| value.is_none());
        while in_order.pop_front_if(is_gap).or_else(|| in_order.pop_back_if(is_gap)).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > self.in_order.len() / 2 {
            self.in_order.retain(|(_, value)| value.is_some());
            self.gaps = 0;
        }
        if self.in_order.capacity() > 4 * self.in_order.len() + 1024 {
            self.in_order.shrink_to(2 * self.in_order.len());
        }
        Some(value)
    }

    /// The entry that is due first.
    #[inline]
    pub fn first(&self) -> Option<(DeadlineKey, &T)> {
        let in_order = self.in_order.front().and_then(|(key, value)| Some((*key, value.as_ref()?)));
        let sorted = self.sorted.first_key_value().map(|(key, value)| (*key, value));
        sorted.filter(|sorted| in_order.is_none_or(|first| sorted.0 < first.0)).or(in_order)
    }

    /// The earliest deadline, or [`Time::NEVER`].
    #[inline]
    pub fn next_time(&self) -> Time {
        self.next_time.unwrap_or(Time::NEVER)
    }

    /// Removes the earliest entry if it is due at `now`. Everything is due at [`Time::NEVER`].
    #[inline]
    pub fn pop_due(&mut self, now: Time) -> Option<(DeadlineKey, T)> {
        let (key, _) = self.first().filter(|(key, _)| key.time() <= now)?;
        let entry = match self.in_order.front() {
            Some((first, _)) if *first == key => Some((key, self.remove_at(0)?)),
            _ => self.sorted.pop_first(),
        };
        self.next_time = self.first().map(|(key, _)| key.0);
        entry
    }

    /// Removes the entry that has `skip` others before it.
    #[inline]
    pub fn remove_nth(&mut self, skip: usize) -> Option<(DeadlineKey, T)> {
        if skip == 0 {
            return self.pop_due(Time::NEVER);
        }
        let passed: Vec<_> = std::iter::from_fn(|| self.pop_due(Time::NEVER)).take(skip).collect();
        let entry = self.pop_due(Time::NEVER);
        passed.into_iter().for_each(|(key, value)| self.insert_reserved(key, value));
        entry
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.in_order.len() - self.gaps + self.sorted.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_map_whatever_the_order_of_deadlines() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut queue, mut model) = (DeadlineQueue::default(), BTreeMap::new());
        let mut keys = Vec::new();
        for step in 0..20_000u64 {
            let time = Time(step + if random.bool() { 50 } else { random.u64(..50) });
            match random.u8(..6) {
                0..3 => {
                    keys.push(queue.insert(time, step));
                    model.insert(keys[keys.len() - 1], step);
                }
                3 if !keys.is_empty() => {
                    let key = keys[keys.len() - 1 - random.usize(..keys.len().min(99))];
                    assert_eq!(queue.remove(key), model.remove(&key));
                }
                _ => {
                    let skip = random.usize(..3);
                    let nth = model.keys().nth(skip).copied();
                    assert_eq!(
                        queue.remove_nth(skip),
                        nth.and_then(|key| model.remove_entry(&key))
                    );
                }
            }
            let first = model.keys().next().map_or(Time::NEVER, |key| key.time());
            assert_eq!((queue.len(), queue.next_time()), (model.len(), first));
        }
    }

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
