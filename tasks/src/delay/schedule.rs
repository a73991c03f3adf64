//! Which key's task is due when: merging, debouncing and backoff.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Cause, RetryPolicy, Time, catch_panic};
use creel_engine::{KeyHash, KeyTable, PlanContext, Timetable};
use derive_where::derive_where;
use foldhash::HashMap;

use crate::context::DelayContext;

pub(super) type Processor<K, T> =
    Arc<dyn Fn(&K, &mut T, &DelayContext<'_>) -> anyhow::Result<()> + Send + Sync>;
/// An unfinished task comes with what is left of its delay.
pub(super) type Context<K, T> = PlanContext<(K, T, Duration)>;
type Merge<T> = Box<dyn FnMut(&mut T, T) + Send>;

/// A key that has a pending task, a running one, or both. It is queued exactly while none runs.
pub(super) struct Entry<T> {
    pub(super) task: Option<T>,
    /// The latest that a debounce may move the deadline to.
    limit: Time,
    /// Failures in a row. While there are any, the deadline is the end of a backoff.
    pub(super) failures: u32,
    /// The key was cancelled during the run, so that run is not retried.
    pub(super) cancelled: bool,
    /// The run began during the stop.
    pub(super) last_run: bool,
    /// The pending task is there only because its last run asked to run again.
    pub(super) is_repeat: bool,
}

/// What the builder gives the schedule.
#[derive_where(Default)]
pub(super) struct Rules<K, T> {
    pub(super) processor: Option<Processor<K, T>>,
    /// The maximum wait, if adds debounce.
    pub(super) debounce: Option<Duration>,
    pub(super) retry: RetryPolicy,
    pub(super) merge: Option<Merge<T>>,
}

#[derive_where(Default)]
pub(super) struct Schedule<K, T> {
    pub(super) entries: Timetable<K, Entry<T>>,
    /// The slots that are out of the queue.
    pub(super) running: Vec<u32>,
    pub(super) paused: bool,
    /// Set by the stop. Tasks that are due by then run now, and later ones not at all.
    pub(super) horizon: Option<Time>,
    /// What added each slot's task, for the few that are recorded or have a span.
    pub(super) causes: HashMap<u32, Cause>,
    pub(super) rules: Rules<K, T>,
    pub(super) processors: KeyTable<K, Processor<K, T>>,
}

impl<K, T: Send + 'static> Schedule<K, T> {
    pub(super) fn processor_of(
        &self,
        hash: KeyHash,
        is_key: impl Fn(&K) -> bool,
    ) -> Option<&Processor<K, T>> {
        let own = self.processors.find(hash, is_key);
        own.map(|slot| &self.processors[slot]).or(self.rules.processor.as_ref())
    }

    /// Adds the task of a key that has no entry.
    pub(super) fn insert(
        &mut self,
        hash: KeyHash,
        key: K,
        task: T,
        delay: Duration,
        now: Time,
        cause: Cause,
    ) {
        let (task, limit) = (Some(task), self.limit(delay, now));
        let entry =
            Entry { task, limit, failures: 0, cancelled: false, last_run: false, is_repeat: false };
        let slot = self.entries.insert(hash, key, entry, now + delay);
        self.note_cause(slot, cause);
    }

    /// The maximum wait limits how far later adds put a task off, not the task's own delay.
    fn limit(&self, delay: Duration, now: Time) -> Time {
        now + self.rules.debounce.unwrap_or_default().max(delay)
    }

    /// Merges a newer cause into that of a key's pending task.
    #[inline]
    pub(super) fn note_cause(&mut self, slot: u32, cause: Cause) {
        if cause.is_known() {
            self.causes.entry(slot).or_default().merge(cause);
        }
    }

    /// Takes the cause of a key's pending task.
    #[inline]
    pub(super) fn take_cause(&mut self, slot: u32) -> Cause {
        if self.causes.is_empty() {
            return Cause::default();
        } else if self.causes.capacity() > 8 * self.causes.len().max(128) {
            self.causes.shrink_to(2 * self.causes.len());
        }
        self.causes.remove(&slot).unwrap_or_default()
    }

    /// Adds a task to a key that has an entry. Returns the task that it replaces.
    #[inline]
    pub(super) fn add_to(
        &mut self,
        slot: u32,
        task: T,
        delay: Duration,
        cause: Cause,
        cx: &mut Context<K, T>,
    ) -> Option<T> {
        self.note_cause(slot, cause);
        let (due, is_queued) = (self.entries.due(slot), self.entries.is_queued(slot));
        let entry = &mut self.entries[slot];
        let Some(older) = &mut entry.task else {
            let now = cx.now();
            (self.entries[slot].task, self.entries[slot].limit) =
                (Some(task), self.limit(delay, now));
            self.entries.set_due(slot, now + delay);
            return None;
        };
        let replaced = merge(&mut self.rules.merge, older, task);
        cx.count_merged(1);
        if mem::take(&mut entry.is_repeat)
            && let Some(max_wait) = self.rules.debounce
        {
            // This is the first add since the run, so the maximum wait begins here.
            entry.limit = entry.limit.min(cx.now() + max_wait.max(delay));
        }
        let backing_off = entry.failures > 0 && is_queued;
        let new = match self.rules.debounce {
            Some(_) if backing_off => (cx.now() + delay).min(entry.limit).max(due),
            Some(_) => (cx.now() + delay).min(entry.limit),
            // An old reading is enough to show that the new deadline is not the earlier one.
            None if backing_off || cx.latest() + delay >= due => return replaced,
            None => (cx.now() + delay).min(due),
        };
        if new != due {
            self.entries.set_due(slot, new);
        }
        replaced
    }

    /// Whether a task with this deadline may start.
    pub(super) fn is_due(
        paused: bool,
        horizon: Option<Time>,
        due: Time,
        cx: &mut Context<K, T>,
    ) -> bool {
        horizon.map_or_else(|| !paused && cx.has_reached(due), |horizon| due <= horizon)
    }

    /// Takes the first key that is due out of the queue.
    pub(super) fn pop_due(&mut self, cx: &mut Context<K, T>) -> Option<u32> {
        let (paused, horizon) = (self.paused, self.horizon);
        self.entries.pop_due(|due| Self::is_due(paused, horizon, due, cx))
    }

    /// Makes a key's pending task due at `time` at the latest, behind those that are due by then.
    pub(super) fn bring_forward(&mut self, slot: u32, time: Time) -> bool {
        let entry = &mut self.entries[slot];
        let is_pending = entry.task.is_some();
        if is_pending {
            (entry.limit, entry.is_repeat) = (entry.limit.min(time), false);
            if self.entries.due(slot) > time {
                self.entries.set_due(slot, time);
            }
        }
        is_pending
    }

    /// Returns the key too if its slot is freed, to be dropped outside the lock.
    pub(super) fn cancel(&mut self, slot: u32, cx: &mut Context<K, T>) -> (Option<K>, Option<T>) {
        self.take_cause(slot);
        let task = self.entries[slot].task.take();
        cx.count_cancelled(task.is_some().into());
        self.entries[slot].cancelled = true;
        (self.entries.is_queued(slot).then(|| self.entries.remove(slot).0), task)
    }

    /// Puts a task that has succeeded back, to run again at `due` or with a newer one.
    pub(super) fn repeat(&mut self, slot: u32, task: T, due: Time, cx: &mut Context<K, T>) {
        cx.count_accepted(1);
        let (newer_due, entry) = (self.entries.due(slot), &mut self.entries[slot]);
        entry.is_repeat = entry.task.is_none();
        if entry.is_repeat {
            entry.limit = due;
        }
        let due = if entry.is_repeat { due } else { due.min(newer_due) };
        self.put_back(slot, task, due, cx);
    }

    /// Puts a failed task back, to run `until` at the earliest.
    pub(super) fn back_off(&mut self, slot: u32, task: T, until: Time, cx: &mut Context<K, T>) {
        let is_debounced = self.entries[slot].task.is_some() && self.rules.debounce.is_some();
        let due = if is_debounced { until.max(self.entries.due(slot)) } else { until };
        self.put_back(slot, task, due, cx);
    }

    /// A task that has been added during the run merges into `task`.
    fn put_back(&mut self, slot: u32, task: T, due: Time, cx: &mut Context<K, T>) {
        self.entries.set_due(slot, due);
        let pending = &mut self.entries[slot].task;
        let (Some(newer), Some(older)) = (pending.replace(task), pending) else { return };
        cx.count_merged(1);
        match catch_panic(|| merge(&mut self.rules.merge, older, newer)) {
            Ok(None) => {}
            Ok(Some(replaced)) => cx.drop_later(replaced),
            Err(panic) => cx.later(|| Err(panic.context("a merge"))),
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
