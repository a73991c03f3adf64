//! Which key has been silent for too long.

use std::sync::Arc;

use creel_core::{Cause, Time, catch, drop_apart, erase};
use creel_engine::{Clock, EngineStatus, Parts, Plan, Stage, Stats, Times, Worker};

use crate::key::{Key, KeyName, with_key_name};
use crate::timetable::Timetable;

type OnExpire<K> = Arc<dyn Fn(&K) -> anyhow::Result<()> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Callbacks<K> {
    pub(super) on_expire: Option<OnExpire<K>>,
    pub(super) key_name: Option<KeyName<K>>,
}

impl<K> Drop for Callbacks<K> {
    fn drop(&mut self) {
        let Self { on_expire, key_name } = self;
        drop_apart([erase(on_expire.take()), erase(key_name.take())]);
    }
}

pub(super) struct Watchlist<K> {
    /// Each with what registered it.
    pub(super) keys: Timetable<K, Cause>,
    pub(super) stats: Stats,
    /// A stop has been requested. Those who ping stop before the monitor does, so from then on a
    /// key's silence says nothing of the key.
    is_stopping: bool,
}

pub(super) struct Expiry<K> {
    key: Option<(K, Cause)>,
    due: Time,
    failed: bool,
    times: Times,
}

impl<K> Default for Expiry<K> {
    fn default() -> Self {
        Self { key: None, due: Time::ZERO, failed: false, times: Times::default() }
    }
}

impl<K> Watchlist<K> {
    pub(super) fn new() -> Self {
        Self { keys: Timetable::new(), stats: Stats::default(), is_stopping: false }
    }

    #[inline]
    pub(super) fn ping(&mut self, slot: u32, due: Time) {
        self.keys.set_due(slot, due);
        self.stats.accepted += 1;
        self.stats.merged += 1;
    }

    pub(super) fn cancel(&mut self, slot: u32) -> K {
        self.stats.cancelled += 1;
        self.stats.pending -= 1;
        self.keys.remove(slot).0
    }
}

impl<K: Key> Plan for Watchlist<K> {
    type Turn = Expiry<K>;
    type Callbacks = Callbacks<K>;
    type Unfinished = Vec<K>;

    fn begin(&mut self, turn: &mut Expiry<K>, clock: &mut Clock, _: Option<usize>) -> Option<u64> {
        let slot = self.keys.pop_due(|due| !self.is_stopping && clock.has_reached(due))?;
        self.is_stopping = clock.is_stopping();
        if self.is_stopping {
            self.keys.enqueue(slot);
            return None;
        }
        turn.due = self.keys.due(slot);
        turn.key = Some(self.keys.remove(slot));
        Some(1)
    }

    fn run(turn: &mut Expiry<K>, callbacks: &Callbacks<K>, worker: &mut Worker<'_>) {
        let Some(((key, cause), on_expire)) = turn.key.take().zip(callbacks.on_expire.as_ref())
        else {
            return;
        };
        let identity = worker.identity();
        let _span = identity.trace(&key, cause);
        let outcome = with_key_name(worker, &callbacks.key_name, &key, |worker| {
            worker.time(Some(turn.due), &mut turn.times, || catch(|| on_expire(&key)))
        });
        turn.failed = outcome.is_err();
        identity.guard("an expiry", || outcome);
        identity.dispose(key);
    }

    fn end(&mut self, turn: &mut Expiry<K>, _: &mut Clock) {
        std::mem::take(&mut turn.times).add_to(&mut self.stats);
        self.stats.failed += u64::from(turn.failed);
        self.stats.finished += 1;
        self.stats.pending -= 1;
    }

    fn next_time(&self) -> Time {
        if self.is_stopping { Time::NEVER } else { self.keys.next_time() }
    }

    fn has_work(&self) -> bool {
        self.stats.pending > 0
    }

    /// Watched keys are no work. They stay for the `stop` hooks to see, unless their room is wanted.
    fn take_unfinished(&mut self, force: bool, clock: &mut Clock) -> Vec<K> {
        let gives_up = !force || clock.stage() >= Stage::Closed;
        let slots: Vec<_> = self.keys.slots().filter(|_| gives_up).collect();
        slots.into_iter().map(|slot| self.cancel(slot)).collect()
    }

    fn hand_over(keys: Vec<K>, _: Option<&Callbacks<K>>, parts: &Parts) {
        keys.into_iter().for_each(|key| parts.handover.give(key, None::<fn(_) -> _>));
    }

    fn status(&self, now: Time) -> EngineStatus {
        let mut status = EngineStatus::default();
        status.totals = self.stats.clone();
        if self.keys.next_time() <= now {
            status.totals.oldest = self.keys.oldest(now, |_| true);
        }
        status
    }

    fn describe(&self, _: u64) -> String {
        "an expiry".to_owned()
    }
}
