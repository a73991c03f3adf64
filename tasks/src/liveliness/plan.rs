//! Which key has been silent for too long.

use std::sync::Arc;
use std::time::Duration;

use creel_core::{Cause, InvalidSetting, Time};
use creel_engine::{EngineStatus, KeyHash, Plan, PlanContext, Stage, Worker};
use derive_where::derive_where;

use crate::key::{Key, KeyName};
use crate::timetable::Timetable;

type OnExpire<K> = Arc<dyn Fn(&K) -> anyhow::Result<()> + Send + Sync>;

#[derive_where(Clone, Default)]
pub(super) struct Callbacks<K> {
    pub(super) on_expire: Option<OnExpire<K>>,
    pub(super) key_name: Option<KeyName<K>>,
}

pub(super) struct Watchlist<K> {
    /// Each with what registered it.
    pub(super) keys: Timetable<K, Cause>,
    interval: Duration,
    /// A stop has been requested. Those who ping stop before the monitor does, so from then on a
    /// key's silence says nothing of the key.
    is_stopping: bool,
}

impl<K> Watchlist<K> {
    pub(super) fn new(interval: Duration) -> Self {
        Self { keys: Timetable::default(), interval, is_stopping: false }
    }

    pub(super) fn insert(&mut self, hash: KeyHash, key: K, cx: &mut PlanContext<()>) {
        self.keys.insert(hash, key, Cause::current(), cx.now() + self.interval);
        cx.count_accepted(1);
    }

    #[inline]
    pub(super) fn ping(&mut self, slot: u32, cx: &mut PlanContext<()>) {
        self.keys.set_due(slot, cx.now() + self.interval);
        cx.count_accepted(1);
        cx.count_merged(1);
    }

    pub(super) fn cancel(&mut self, slot: u32, cx: &mut PlanContext<()>) -> K {
        cx.count_cancelled(1);
        self.keys.remove(slot).0
    }
}

impl<K: Key> Plan for Watchlist<K> {
    /// Watched keys are no work, so nothing is ever unfinished.
    type Item = ();
    /// When the key was due, the key, and what registered it.
    type Turn = Option<(Time, (K, Cause))>;
    type Callbacks = Callbacks<K>;

    fn check(&self, callbacks: &Callbacks<K>) -> Result<(), InvalidSetting> {
        InvalidSetting::unless(callbacks.on_expire.is_some(), "on_expire", "given")?;
        InvalidSetting::unless(!self.interval.is_zero(), "interval", "longer than zero")
    }

    fn next_time(&self) -> Time {
        if self.is_stopping { Time::NEVER } else { self.keys.next_time() }
    }

    fn begin(&mut self, turn: &mut Self::Turn, cx: &mut PlanContext<()>) -> bool {
        self.is_stopping = cx.is_stopping();
        let slot = self.keys.pop_due(|due| !self.is_stopping && cx.has_reached(due));
        *turn = slot.map(|slot| (self.keys.due(slot), self.keys.remove(slot)));
        turn.is_some()
    }

    fn run(turn: &mut Self::Turn, callbacks: &Callbacks<K>, worker: &mut Worker<'_>) {
        let (Some((due, (key, cause))), Some(on_expire)) = (turn.take(), &callbacks.on_expire)
        else {
            return;
        };
        let _span = worker.trace(&key, cause);
        callbacks.key_name.iter().for_each(|name| worker.set_key_name(|| name(&key)));
        let outcome = worker.call(Some(due), || on_expire(&key));
        worker.guard("an expiry", || outcome);
        worker.dispose(key);
    }

    fn end(&mut self, _: &mut Self::Turn, cx: &mut PlanContext<()>) {
        cx.count_finished(1);
    }

    /// The keys stay for the `stop` hooks to see, unless their room is wanted.
    fn take_unfinished(&mut self, cx: &mut PlanContext<()>) {
        if cx.is_room_wanted() || cx.stage() >= Stage::Closed {
            for slot in self.keys.slots().collect::<Vec<_>>() {
                let key = self.cancel(slot, cx);
                cx.drop_later(key);
            }
        }
    }

    fn complete_status(&self, status: &mut EngineStatus, now: Time) {
        if self.keys.next_time() <= now {
            status.totals.oldest = self.keys.oldest(now, |_| true);
        }
    }

    fn describe(&self, _: u64) -> String {
        "an expiry".to_owned()
    }
}
