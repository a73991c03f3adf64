//! Which key's task is due when: merging, debouncing and backoff.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Cause, DeadlineKey, DeadlineQueue, Limits, RetryPolicy, Stats, Time};
use foldhash::HashMap;

use crate::pool::{Clock, KeyHash, KeyTable};

pub(crate) type Processor<K, T> = Arc<dyn Fn(&K, &mut T) -> anyhow::Result<()> + Send + Sync>;
pub(crate) type Merge<T> = Box<dyn FnMut(&mut T, T) + Send>;

/// A key that has a pending task, a running one, or both.
pub(crate) struct Entry<T> {
    pub(crate) task: Option<T>,
    /// When `task` is due.
    pub(super) due: DeadlineKey,
    /// Its place in the queue, if it has a task and is not running. That is `due` or earlier: a
    /// deadline that moves later leaves the queue alone until the old one comes.
    pub(super) queued: DeadlineKey,
    /// The latest that a debounce may move `due` to.
    limit: Time,
    /// Failures in a row. While there are any, `due` is the end of a backoff.
    pub(super) failures: u32,
    pub(super) running: bool,
    /// The key was cancelled during the run, so that is not retried.
    pub(super) cancelled: bool,
    /// The run began during the stop.
    pub(super) last_run: bool,
}

pub(crate) struct Schedule<K, T> {
    pub(crate) entries: KeyTable<K, Entry<T>>,
    pub(super) queue: DeadlineQueue<u32>,
    pub(super) paused: bool,
    pub(super) draining: bool,
    /// Tasks that have had their last attempt, and wait to be reported.
    pub(super) left: Vec<(K, T)>,
    /// What added each slot's task, while a tracer is set.
    pub(super) causes: HashMap<u32, Cause>,
    /// `pending` counts tasks that are pending or running, and `reported` those in `left`.
    pub(crate) stats: Stats,
    pub(crate) limits: Limits,
    pub(super) merge: Option<Merge<T>>,
    /// The maximum wait, if adds debounce.
    pub(crate) debounce: Option<Duration>,
    pub(super) retry: RetryPolicy,
    pub(crate) processor: Option<Processor<K, T>>,
    pub(super) processors: KeyTable<K, Processor<K, T>>,
    /// Set for a liveliness monitor: a stop cancels its tasks, and an error is not retried.
    pub(crate) interval: Option<Duration>,
}

impl<K, T> Schedule<K, T> {
    pub(crate) fn new() -> Self {
        Self {
            entries: KeyTable::default(),
            queue: DeadlineQueue::default(),
            paused: false,
            draining: false,
            left: Vec::new(),
            causes: HashMap::default(),
            stats: Stats::default(),
            limits: Limits { capacity: 1 << 20, headroom: 1 << 20 },
            merge: None,
            debounce: None,
            retry: RetryPolicy::default(),
            processor: None,
            processors: KeyTable::default(),
            interval: None,
        }
    }

    pub(super) fn watches(&self) -> bool {
        self.interval.is_some()
    }

    /// The tasks that have not begun: those in the queue, and those behind their key's run, for
    /// which a key counts twice as pending.
    pub(crate) fn waiting(&self) -> usize {
        self.queue.len() + (self.stats.pending as usize - self.entries.len())
    }

    /// Tasks that wait to be reported never make room, so they count against the ceiling alone.
    pub(super) fn left_fills_ceiling(&self) -> bool {
        !self.left.is_empty() && self.entries.len() + self.left.len() >= self.limits.ceiling()
    }

    pub(super) fn processor_of(
        &self,
        hash: KeyHash,
        is_key: impl Fn(&K) -> bool,
    ) -> Option<&Processor<K, T>> {
        let own = self.processors.find(hash, is_key);
        own.map(|slot| &self.processors[slot]).or(self.processor.as_ref())
    }

    /// Adds the task of a key that has no entry.
    pub(super) fn insert(
        &mut self,
        hash: KeyHash,
        key: K,
        task: T,
        delay: Duration,
        clock: &mut Clock,
    ) {
        let (due, limit) = self.first_deadline(delay, clock);
        let (failures, running, cancelled, last_run) = (0, false, false, false);
        let task = Some(task);
        let entry = Entry { task, due, queued: due, limit, failures, running, cancelled, last_run };
        let slot = self.entries.insert(hash, key, entry);
        self.queue.insert_reserved(due, slot);
        self.count_new(slot);
    }

    fn first_deadline(&mut self, delay: Duration, clock: &mut Clock) -> (DeadlineKey, Time) {
        let now = clock.now();
        // The maximum wait limits how far later adds put a task off, not the task's own delay.
        let limit = now + self.debounce.unwrap_or_default().max(delay);
        (self.queue.reserve(now + delay), limit)
    }

    fn count_new(&mut self, slot: u32) {
        self.stats.accepted += 1;
        self.stats.pending += 1;
        if let cause @ Cause(Some(_)) = Cause::current() {
            self.causes.insert(slot, cause);
        }
    }

    /// Adds a task to a key that has an entry. Returns the task that it replaces, and whether the
    /// queue has changed.
    #[inline]
    pub(crate) fn add_to(
        &mut self,
        slot: u32,
        task: T,
        delay: Duration,
        clock: &mut Clock,
    ) -> (Option<T>, bool) {
        let entry = &mut self.entries[slot];
        let Some(older) = &mut entry.task else {
            let (due, limit) = self.first_deadline(delay, clock);
            let entry = &mut self.entries[slot];
            (entry.task, entry.due, entry.limit) = (Some(task), due, limit);
            self.count_new(slot);
            return (None, false);
        };
        let replaced = merge(&mut self.merge, older, task);
        self.stats.accepted += 1;
        self.stats.merged += 1;
        let (due, backing_off) = (entry.due.time(), entry.failures > 0 && !entry.running);
        let new = match self.debounce {
            Some(_) if backing_off => (clock.now() + delay).min(entry.limit).max(due),
            Some(_) => (clock.now() + delay).min(entry.limit),
            // An old reading is enough to show that the new deadline is not the earlier one.
            None if backing_off || clock.latest() + delay >= due => return (replaced, false),
            None => (clock.now() + delay).min(due),
        };
        (replaced, new != due && self.move_deadline(slot, new))
    }

    /// True if the queue has changed.
    #[inline]
    pub(super) fn move_deadline(&mut self, slot: u32, time: Time) -> bool {
        let entry = &mut self.entries[slot];
        entry.due = self.queue.reserve(time);
        let earlier = !entry.running && entry.due < entry.queued;
        if earlier {
            self.queue.remove(entry.queued);
            self.enqueue(slot);
        }
        earlier
    }

    pub(super) fn enqueue(&mut self, slot: u32) {
        let entry = &mut self.entries[slot];
        entry.queued = entry.due;
        self.queue.insert_reserved(entry.due, slot);
    }

    /// Takes the first key that is due out of the queue.
    pub(super) fn pop_due(&mut self, clock: &mut Clock) -> Option<u32> {
        while !self.paused && (self.draining || clock.has_reached(self.queue.next_time())) {
            let (place, slot) = self.queue.pop_due(Time::NEVER)?;
            if self.entries[slot].due == place {
                return Some(slot);
            }
            self.enqueue(slot);
        }
        None
    }

    /// Makes a key's pending task due now, behind those that are due already.
    pub(super) fn flush(&mut self, slot: u32, now: Time) -> bool {
        let entry = &mut self.entries[slot];
        let pending = entry.task.is_some();
        if pending {
            entry.limit = entry.limit.min(now);
            if entry.due.time() > now {
                self.move_deadline(slot, now);
            }
        }
        pending
    }

    /// Returns the key too if its slot is freed, to be dropped outside the lock.
    pub(crate) fn cancel(&mut self, slot: u32) -> (Option<K>, Option<T>) {
        self.causes.remove(&slot);
        let entry = &mut self.entries[slot];
        let task = entry.task.take();
        self.stats.cancelled += u64::from(task.is_some());
        self.stats.pending -= u64::from(task.is_some());
        if entry.running {
            entry.cancelled = true;
            return (None, task);
        }
        self.queue.remove(entry.queued);
        (Some(self.entries.remove(slot).0), task)
    }

    /// Puts a failed task back as the older side. `spent` gets a task that is replaced.
    pub(super) fn put_back(&mut self, slot: u32, task: T, until: Time, spent: &mut Vec<T>) {
        let entry = &mut self.entries[slot];
        let newer = entry.task.take();
        let debounced = newer.as_ref().and(self.debounce).map(|_| entry.due.time());
        entry.due = self.queue.reserve(until.max(debounced.unwrap_or_default()));
        let older = entry.task.insert(task);
        if let Some(newer) = newer {
            self.stats.merged += 1;
            self.stats.pending -= 1;
            spent.extend(merge(&mut self.merge, older, newer));
        }
    }
}

/// Returns the older task if there is no merge function, and the newer replaces it.
#[inline]
fn merge<T>(function: &mut Option<Merge<T>>, older: &mut T, newer: T) -> Option<T> {
    let Some(function) = function else { return Some(mem::replace(older, newer)) };
    function(older, newer);
    None
}
