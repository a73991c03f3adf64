//! The timers that are set.
//!
//! A timer's id names its slot, so a cancel searches nothing. It leaves the timer's `Place` in the order as
//! a gap, and gaps are swept out once they are half of all places.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use creel_core::Time;
use slab::Slab;

use crate::alarm::Alarm;

/// Buffers for up to this many timers are kept.
const KEEP: usize = 512;

/// Names one timer, and is never reused. The default names none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TimerId {
    slot: usize,
    number: u64,
}

/// A timer's next deadline. Of two with one time, the lower `tie` was set first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    time: Time,
    tie: u64,
    slot: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Waiting,
    /// The timer has a place in the queue of events.
    Due,
    /// A stop keeps the timer from firing, until it is handed over.
    Stopped,
}

struct Entry {
    number: u64,
    time: Time,
    tie: u64,
    phase: Phase,
    /// The consumer has a periodic timer's alarm during each beat.
    alarm: Option<Box<Alarm>>,
}

/// Timers can be cancelled in every phase.
#[derive(Default)]
pub(crate) struct Timers {
    entries: Slab<Entry>,
    /// The places of waiting timers that came in order, as they do when delays are alike.
    in_order: VecDeque<Place>,
    /// All other places. The first place of all is never a gap.
    scattered: BinaryHeap<Reverse<Place>>,
    gaps: usize,
    ties: u64,
    /// How many entries have their alarm.
    len: usize,
    removed_since_shrink: usize,
}

impl Timers {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_set(&self, id: TimerId) -> bool {
        self.entries.get(id.slot).is_some_and(|entry| entry.number == id.number)
    }

    /// The earliest deadline of a waiting timer.
    #[inline]
    pub(crate) fn next_time(&self) -> Time {
        self.first().map_or(Time::NEVER, |place| place.time)
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = &Alarm> {
        let waiting = self.entries.iter().filter(|(_, entry)| entry.phase == Phase::Waiting);
        waiting.filter_map(|(_, entry)| entry.alarm.as_deref())
    }

    #[inline]
    pub(crate) fn insert(&mut self, time: Time, phase: Phase, alarm: Box<Alarm>) -> TimerId {
        (self.ties, self.len) = (self.ties + 1, self.len + 1);
        let (number, tie) = (self.ties, self.ties);
        let slot = self.entries.insert(Entry { number, time, tie, phase, alarm: Some(alarm) });
        if phase == Phase::Waiting {
            self.push(Place { time, tie, slot });
        }
        TimerId { slot, number }
    }

    /// Gives a periodic timer that [is set](Self::is_set) its alarm back, for the next beat.
    pub(crate) fn set_again(&mut self, id: TimerId, time: Time, alarm: Box<Alarm>) {
        (self.ties, self.len) = (self.ties + 1, self.len + 1);
        let (TimerId { slot, number }, tie) = (id, self.ties);
        self.entries[slot] = Entry { number, time, tie, phase: Phase::Waiting, alarm: Some(alarm) };
        self.push(Place { time, tie, slot });
    }

    /// If the timer was set, returns its deadline and what to drop outside the lock.
    #[inline]
    pub(crate) fn cancel(&mut self, id: TimerId) -> Option<(Time, Option<Box<Alarm>>)> {
        let entry = self.is_set(id).then(|| self.remove(id.slot))?;
        if entry.phase == Phase::Waiting {
            self.gaps += 1;
            self.close_gaps();
        }
        Some((entry.time, entry.alarm))
    }

    /// Marks the first waiting timer as due, if it is. Every timer is due at [`Time::NEVER`].
    pub(crate) fn next_due(&mut self, now: Time) -> Option<TimerId> {
        let Place { slot, .. } = self.first().filter(|place| place.time <= now)?;
        self.pop();
        self.close_gaps();
        self.entries[slot].phase = Phase::Due;
        Some(TimerId { slot, number: self.entries[slot].number })
    }

    /// Takes the deadline and the alarm of a timer that is due, unless it has been cancelled. A periodic timer stays set.
    pub(crate) fn take_due(&mut self, id: TimerId) -> Option<(Time, Box<Alarm>)> {
        let entry = self.is_set(id).then(|| &mut self.entries[id.slot])?;
        let (time, alarm) = (entry.time, entry.alarm.take()?);
        self.len -= 1;
        if alarm.period.is_none() {
            self.remove(id.slot);
        }
        Some((time, alarm))
    }

    /// Keeps the waiting timers from firing, and takes out those that are not `wanted`.
    pub(crate) fn stop_waiting(&mut self, wanted: impl Fn(&Alarm) -> bool) -> Vec<Box<Alarm>> {
        let mut unwanted = Vec::new();
        while let Some(TimerId { slot, .. }) = self.next_due(Time::NEVER) {
            match self.entries[slot].alarm.as_deref().is_some_and(&wanted) {
                true => self.entries[slot].phase = Phase::Stopped,
                false => unwanted.extend(self.remove(slot).alarm),
            }
        }
        unwanted
    }

    /// Takes out all timers, each with whether it is due. Those come first, and otherwise the earliest.
    pub(crate) fn take_all(&mut self) -> Vec<(bool, Time, Box<Alarm>)> {
        let all = std::mem::replace(self, Self { ties: self.ties, ..Self::default() }).entries;
        let mut all: Vec<_> = all.into_iter().map(|(_, entry)| entry).collect();
        all.sort_unstable_by_key(|entry| (entry.phase != Phase::Due, entry.time, entry.tie));
        all.into_iter()
            .filter_map(|one| Some((one.phase == Phase::Due, one.time, one.alarm?)))
            .collect()
    }

    #[inline]
    fn remove(&mut self, slot: usize) -> Entry {
        let entry = self.entries.remove(slot);
        self.len -= usize::from(entry.alarm.is_some());
        self.removed_since_shrink += 1;
        let (len, capacity) = (self.entries.len(), self.entries.capacity());
        // A shrink reads every slot, so enough removals have to pay for it.
        if capacity > 4 * len + KEEP && (len == 0 || self.removed_since_shrink > capacity / 2) {
            self.entries.shrink_to_fit();
            self.removed_since_shrink = 0;
        }
        entry
    }

    #[inline]
    fn first(&self) -> Option<Place> {
        let scattered = self.scattered.peek().map(|place| place.0);
        self.in_order.front().copied().into_iter().chain(scattered).min()
    }

    #[inline]
    fn push(&mut self, place: Place) {
        match self.in_order.back() {
            Some(last) if place < *last => self.scattered.push(Reverse(place)),
            _ => self.in_order.push_back(place),
        }
    }

    fn pop(&mut self) {
        let first = self.first();
        if self.in_order.pop_front_if(|place| Some(*place) == first).is_none() {
            self.scattered.pop();
        }
    }

    #[inline]
    fn close_gaps(&mut self) {
        let is_live = |entries: &Slab<Entry>, place: &Place| {
            entries.get(place.slot).is_some_and(|entry| entry.tie == place.tie)
        };
        while self.gaps > 0 && self.first().is_some_and(|place| !is_live(&self.entries, &place)) {
            self.pop();
            self.gaps -= 1;
        }
        let places = self.in_order.len() + self.scattered.len();
        if self.gaps > places / 2 {
            self.in_order.retain(|place| is_live(&self.entries, place));
            self.scattered.retain(|place| is_live(&self.entries, &place.0));
            self.gaps = 0;
        }
        if self.in_order.capacity() + self.scattered.capacity() > 8 * places + KEEP {
            self.in_order.shrink_to_fit();
            self.scattered.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::alarm::once;

    #[test]
    fn timers_come_due_as_from_a_sorted_set_whatever_is_cancelled() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut timers, mut model, mut set) = (Timers::default(), BTreeSet::new(), Vec::new());
        for step in 0..40_000 {
            // The number of timers rises and falls, so that slots are reused and buffers shrink.
            let sets = if step / 5_000 % 2 == 0 { 7 } else { 1 };
            match random.u8(..10) {
                choice if choice < sets || set.is_empty() => {
                    let time =
                        Time(u64::from(step) + if random.bool() { 900 } else { random.u64(..900) });
                    let (cause, source) = (Default::default(), once(()));
                    let alarm = Box::new(Alarm { route: step, period: None, cause, source });
                    set.push((timers.insert(time, Phase::Waiting, alarm), (time, step)));
                    model.insert((time, step));
                }
                9 => {
                    let due = timers.next_due(Time::NEVER).and_then(|id| timers.take_due(id));
                    assert_eq!(due.map(|(time, alarm)| (time, alarm.route)), model.pop_first());
                }
                _ => {
                    let (id, key) = set.swap_remove(random.usize(..set.len()));
                    assert_eq!(timers.cancel(id).is_some(), model.remove(&key));
                    assert!(timers.cancel(id).is_none());
                }
            }
            let first = model.first().map_or(Time::NEVER, |&(time, _)| time);
            assert_eq!((timers.len(), timers.next_time()), (model.len(), first));
        }
    }
}
