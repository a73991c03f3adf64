use std::any::type_name;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Cause, Refused};
use creel_engine::{EngineStatus, KeyHash, Pool, State, Wait};

use super::plan::Watchlist;
use crate::key::Key;

/// Registers and pings the keys of a [`LivelinessMonitor`]. It is cheap to clone, and works before
/// the monitor has started.
#[derive(Clone)]
pub struct LivelinessHandle<K: Key> {
    pub(super) pool: Arc<Pool<Watchlist<K>>>,
    pub(super) interval: Duration,
}

impl<K: Key> LivelinessHandle<K> {
    /// Begins to watch a key; for one that is watched already, it is a ping. It waits and is refused
    /// as [`DelayHandle::add`](crate::DelayHandle::add) is.
    pub fn register(&self, key: K) -> Result<(), Refused<K>> {
        self.admit(key, Wait::FOREVER)
    }

    /// As [`register`](Self::register), but a full monitor refuses a new key at once.
    pub fn try_register(&self, key: K) -> Result<(), Refused<K>> {
        self.admit(key, Wait::None)
    }

    /// As [`register`](Self::register), but waits at most `timeout` for room.
    pub fn register_timeout(&self, key: K, timeout: Duration) -> Result<(), Refused<K>> {
        self.admit(key, Wait::For(timeout))
    }

    fn admit(&self, key: K, wait: Wait) -> Result<(), Refused<K>> {
        let (parts, hash, room_needs) =
            (&self.pool.parts, KeyHash::of(&key), || self.pool.room_needs());
        let admitted =
            parts.gate.admit(type_name::<K>(), key, wait, room_needs, |key, may_exceed| {
                let mut state = self.pool.lock();
                let State { plan, clock, .. } = &mut *state;
                let slot = plan.keys.find(hash, |other| *other == key);
                let checked = match slot {
                    Some(_) => parts.gate.check_stage(),
                    None => parts.gate.check(
                        may_exceed,
                        plan.stats.pending as usize,
                        1,
                        parts.gate.limits(),
                    ),
                };
                if let Err(reason) = checked {
                    return Err((key, reason));
                }
                let due = clock.now() + self.interval;
                if let Some(slot) = slot {
                    plan.ping(slot, due);
                    // The caller drops the key, outside the lock.
                    return Ok(Some(key));
                }
                plan.keys.insert(hash, key, Cause::current(), due);
                plan.stats.accepted += 1;
                plan.stats.pending += 1;
                self.pool.unlock_and_wake(state);
                Ok(None)
            });
        admitted.map(drop)
    }

    /// Starts a key's interval afresh. False if the key is unknown: never registered, unregistered
    /// or expired. It never blocks.
    #[doc(alias = "receivedPing")]
    #[must_use = "false says that the key has to register again"]
    #[inline]
    pub fn ping<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        let hash = KeyHash::of(key);
        let State { plan, clock, .. } = &mut *self.pool.lock();
        let slot = plan.keys.find(hash, |other| other.borrow() == key);
        slot.map(|slot| plan.ping(slot, clock.now() + self.interval)).is_some()
    }

    /// Stops watching a key, which then does not expire. False if it is unknown.
    pub fn unregister<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        let hash = KeyHash::of(key);
        let mut state = self.pool.lock();
        let slot = state.plan.keys.find(hash, |other| other.borrow() == key);
        let removed = slot.map(|slot| state.plan.cancel(slot));
        drop(state);
        self.pool.parts.life.notify_room();
        removed.is_some()
    }

    /// The number of keys that are watched.
    pub fn len(&self) -> usize {
        self.pool.lock().plan.keys.len()
    }

    /// Whether no key is watched.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys that are watched, in no particular order.
    pub fn keys(&self) -> Vec<K> {
        let keys = &self.pool.lock().plan.keys;
        keys.slots().map(|slot| keys.key(slot).clone()).collect()
    }

    /// Whether the monitor has been asked to stop. It stays true afterwards.
    pub fn is_stopping(&self) -> bool {
        self.pool.parts.life.is_stopping()
    }

    /// The monitor's counters: watched keys are pending, pings merged, and expired keys finished.
    pub fn status(&self) -> EngineStatus {
        self.pool.full_status()
    }
}

impl<K: Key> fmt::Debug for LivelinessHandle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LivelinessHandle").field(&self.pool.parts.identity.path()).finish()
    }
}
