//! Keys that expire when they fall silent: a delay engine whose pings debounce an empty task.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{EngineStatus, Patience, Refused};
use creel_service::{Owned, engine_service};

use crate::delay::Schedule;
use crate::pool::{KeyHash, Pool, State};
use crate::{DelayHandle, Key};

/// A service that tells of each key that has stayed silent for its interval, once.
///
/// Intervals count from the monitor's start at the earliest, and nothing expires once a stop has
/// been requested.
///
/// ```
/// # use std::time::Duration;
/// # use creel_service::ServiceHandle;
/// # use creel_tasks::LivelinessMonitor;
/// let monitor = LivelinessMonitor::builder("nodes", Duration::from_secs(600))
///     .on_expire(|node: &u32| Ok(println!("node {node} is lost")))
///     .build();
/// let nodes = monitor.handle();
///
/// let tree = ServiceHandle::new(monitor);
/// tree.init()?;
/// tree.start()?;
/// nodes.register(1)?;
/// assert!(nodes.ping(&1));
/// tree.stop()?;
/// # anyhow::Ok(())
/// ```
#[doc(alias = "AbstractLivelinessMonitor")]
pub struct LivelinessMonitor<K: Key>(Owned<Pool<Schedule<K, ()>>>);

engine_service!(LivelinessMonitor<K> where K: Key);

impl<K: Key> LivelinessMonitor<K> {
    /// Begins a monitor whose keys expire after `interval` without a ping. It needs
    /// [`on_expire`](LivelinessBuilder::on_expire).
    pub fn builder(name: impl Into<String>, interval: Duration) -> LivelinessBuilder<K> {
        let mut schedule = Schedule::new();
        (schedule.interval, schedule.debounce) = (Some(interval), Some(Duration::MAX));
        let pool = Pool::new(name.into(), schedule);
        pool.lock().workers = 1;
        pool.lock().discard = true;
        LivelinessBuilder(pool)
    }

    /// A handle to register and ping keys with.
    pub fn handle(&self) -> LivelinessHandle<K> {
        LivelinessHandle::new(&self.0)
    }
}

/// The settings of a [`LivelinessMonitor`]. One that makes no sense makes `init` fail.
#[must_use]
pub struct LivelinessBuilder<K: Key>(Owned<Pool<Schedule<K, ()>>>);

impl<K: Key> LivelinessBuilder<K> {
    /// Gets each key that expires, in order, on the monitor's thread. The key is unregistered by
    /// then. An error or a panic fails the service.
    pub fn on_expire(
        self,
        expire: impl Fn(&K) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let _earlier = self.0.lock().plan.processor.replace(Arc::new(move |key, _| expire(key)));
        self
    }

    /// How many keys may be registered before a new one waits. The default is 1,048,576.
    pub fn capacity(self, keys: usize) -> Self {
        self.0.lock().plan.limits.capacity = keys;
        self
    }

    /// How many keys above the capacity are taken from those who must not wait, such as
    /// [`on_expire`](Self::on_expire). The default is 1,048,576.
    pub fn headroom(self, keys: usize) -> Self {
        self.0.lock().plan.limits.headroom = keys;
        self
    }

    /// The monitor's handle, for its own callback to capture.
    pub fn handle(&self) -> LivelinessHandle<K> {
        LivelinessHandle::new(&self.0)
    }

    /// The monitor.
    pub fn build(self) -> LivelinessMonitor<K> {
        LivelinessMonitor(self.0)
    }
}

impl<K: Key> fmt::Debug for LivelinessBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LivelinessBuilder").field(&self.0.gate.name()).finish()
    }
}

/// Registers and pings the keys of a [`LivelinessMonitor`]. It is cheap to clone, and works before
/// the monitor has started.
#[derive(Clone)]
pub struct LivelinessHandle<K: Key> {
    keys: DelayHandle<K, ()>,
    interval: Duration,
}

impl<K: Key> LivelinessHandle<K> {
    fn new(pool: &Arc<Pool<Schedule<K, ()>>>) -> Self {
        let interval = pool.lock().plan.interval.unwrap_or_default();
        Self { keys: DelayHandle(pool.clone()), interval }
    }

    /// Begins to watch a key; for one that is watched already, it is a ping. It waits and is refused
    /// as [`DelayHandle::add`] is.
    pub fn register(&self, key: K) -> Result<(), Refused<K>> {
        self.admit(key, Patience::FOREVER)
    }

    /// As [`register`](Self::register), but a full monitor refuses a new key at once.
    pub fn try_register(&self, key: K) -> Result<(), Refused<K>> {
        self.admit(key, Patience::None)
    }

    /// As [`register`](Self::register), but waits at most `timeout` for room.
    pub fn register_timeout(&self, key: K, timeout: Duration) -> Result<(), Refused<K>> {
        self.admit(key, Patience::For(timeout))
    }

    fn admit(&self, key: K, patience: Patience) -> Result<(), Refused<K>> {
        let admitted = self.keys.admit::<()>(key, (), self.interval, patience);
        admitted.map_err(|refused| refused.map(|(key, ())| key))
    }

    /// Starts a key's interval afresh. False if the key is unknown: never registered, unregistered
    /// or expired. It never blocks.
    #[doc(alias = "receivedPing")]
    #[inline]
    pub fn ping<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        let hash = KeyHash::of(key);
        let State { plan, clock, .. } = &mut *self.keys.0.lock();
        let slot = plan.entries.find(hash, |other| other.borrow() == key);
        let slot = slot.filter(|&slot| plan.entries[slot].task.is_some());
        slot.map(|slot| plan.add_to(slot, (), self.interval, clock)).is_some()
    }

    /// Stops watching a key, which then does not expire. False if it is unknown.
    pub fn unregister<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.keys.cancel(key).is_some()
    }

    /// The number of keys that are watched.
    pub fn len(&self) -> usize {
        self.keys.0.lock().plan.waiting()
    }

    /// Whether no key is watched.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys that are watched, in no particular order.
    pub fn keys(&self) -> Vec<K> {
        let entries = &self.keys.0.lock().plan.entries;
        let watched = entries.iter().filter(|(_, _, entry)| entry.task.is_some());
        watched.map(|(_, key, _)| key.clone()).collect()
    }

    /// Whether the monitor has been asked to stop. It stays true afterwards.
    pub fn is_stopping(&self) -> bool {
        self.keys.is_stopping()
    }

    /// The monitor's counters: watched keys are pending, pings merged, and expired keys finished.
    pub fn status(&self) -> EngineStatus {
        self.keys.status()
    }
}

impl<K: Key> fmt::Debug for LivelinessHandle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LivelinessHandle").field(&self.keys.0.gate.path()).finish()
    }
}
