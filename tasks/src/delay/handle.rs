use std::any::type_name;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Reason, Refused, WaitError, drop_apart, erase};
use creel_engine::{EngineStatus, KeyHash, Parts, Pool, State, Wait};

use super::plan::call_number;
use super::schedule::{Processor, Schedule};
use crate::key::{IntoKey, Key};

/// Adds, cancels and flushes the tasks of a [`DelayEngine`](crate::DelayEngine). It is cheap to
/// clone, and works before the engine has started.
pub struct DelayHandle<K: Key, T: Send + 'static>(pub(super) Arc<Pool<Schedule<K, T>>>);

impl<K: Key, T: Send + 'static> DelayHandle<K, T> {
    /// Adds a task to run after `delay`, or merges it into the key's pending task.
    ///
    /// The key may be borrowed, such as `&str` for `String`; a merge then allocates nothing. Before
    /// start, the delay counts from start.
    ///
    /// A new key waits while the engine is full, but a callback goes over capacity unless a worker
    /// is making room. The task is refused if its key has no processor, if the engine is full before
    /// start, and once the engine is stopping, except on the threads of the services that stop with it.
    #[doc(alias = "addTask")]
    #[inline]
    pub fn add<Form>(
        &self,
        key: impl IntoKey<K, Form>,
        task: T,
        delay: Duration,
    ) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, delay, Wait::FOREVER)
    }

    /// As [`add`](Self::add), but a full engine refuses a new key at once, on any thread.
    pub fn try_add<Form>(
        &self,
        key: impl IntoKey<K, Form>,
        task: T,
        delay: Duration,
    ) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, delay, Wait::None)
    }

    /// As [`add`](Self::add), but waits at most `timeout` for room.
    pub fn add_timeout<Form>(
        &self,
        key: impl IntoKey<K, Form>,
        task: T,
        delay: Duration,
        timeout: Duration,
    ) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, delay, Wait::For(timeout))
    }

    #[inline]
    fn admit<Form>(
        &self,
        key: impl IntoKey<K, Form>,
        task: T,
        delay: Duration,
        wait: Wait,
    ) -> Result<(), Refused<(K, T)>> {
        let (gate, hash) = (&self.0.parts.gate, KeyHash::of(&key));
        // A task of `()` would tell the reader of a refusal nothing.
        let what = if size_of::<T>() == 0 { type_name::<K>() } else { type_name::<T>() };
        let room_needs = || self.0.room_needs();
        let admitted =
            gate.admit(what, (key, task), wait, room_needs, |(key, task), may_exceed| {
                let mut state = self.0.lock();
                let State { plan, clock, .. } = &mut *state;
                let slot = plan.entries.find(hash, |other| key.is(other));
                let again =
                    slot.is_some_and(|slot| plan.horizon.is_some() && self.is_last_run(plan, slot));
                let checked = match slot {
                    Some(_) if !again => gate.check_stage(),
                    _ => {
                        let depth = plan.entries.len() + plan.unfinished.len();
                        gate.check(may_exceed, depth, 1, self.0.parts.gate.limits())
                    }
                };
                let handled = plan.rules.processor.is_some()
                    || plan.processor_of(hash, |k| key.is(k)).is_some();
                match checked {
                    Ok(()) | Err(Reason::Full) if !handled => {
                        return Err(((key, task), Reason::NoHandler));
                    }
                    Err(reason) => return Err(((key, task), reason)),
                    Ok(()) => {}
                }
                match slot {
                    None => plan.insert(hash, key.into_key(), task, delay, clock.now()),
                    Some(_) if again => {
                        plan.unfinished.push((key.into_key(), task, clock.now() + delay));
                        plan.stats.accepted += 1;
                        plan.stats.reported += 1;
                    }
                    Some(slot) => {
                        let (replaced, moved) = plan.add_to(slot, task, delay, clock);
                        if moved {
                            self.0.unlock_and_wake(state);
                        }
                        // These are dropped by the caller, outside the lock.
                        return Ok((Some(key), replaced));
                    }
                }
                self.0.unlock_and_wake(state);
                Ok((None, None))
            });
        admitted.map(drop).map_err(|refused| refused.map(|(key, task)| (key.into_key(), task)))
    }

    /// Whether the caller is the key's last run, which would keep the stop going for ever.
    #[cold]
    fn is_last_run(&self, plan: &Schedule<K, T>, slot: u32) -> bool {
        let Parts { identity, meter, .. } = &self.0.parts;
        let call = identity.own_worker().map(|worker| meter.call_of(worker));
        call == Some(call_number(slot)) && plan.entries[slot].last_run
    }

    /// Takes a key's pending task out, and ends its backoff. A run that has begun goes on, and is
    /// not retried if it fails.
    #[doc(alias = "removeTask")]
    pub fn cancel<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<T>
    where
        K: Borrow<Q>,
    {
        let hash = KeyHash::of(key);
        let mut state = self.0.lock();
        let slot = state.plan.entries.find(hash, |other| other.borrow() == key)?;
        let (key, task) = state.plan.cancel(slot);
        drop(state);
        self.0.parts.life.notify_idle();
        // Not left to the end of the scope, where its panic would leak the task.
        drop(key);
        task
    }

    /// Makes a key's pending task due now, even in a backoff. False if it has none. It does not
    /// wait for the run; [`wait_idle`](Self::wait_idle) does.
    pub fn flush<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        let hash = KeyHash::of(key);
        let mut state = self.0.lock();
        let State { plan, clock, .. } = &mut *state;
        let slot = plan.entries.find(hash, |other| other.borrow() == key);
        let flushed = slot.is_some_and(|slot| plan.bring_forward(slot, clock.now()));
        self.0.unlock_and_wake(state);
        flushed
    }

    /// As [`flush`](Self::flush), for all keys, which keep the order of their deadlines.
    pub fn flush_all(&self) {
        let mut state = self.0.lock();
        let now = state.clock.now();
        for slot in state.plan.entries.slots_in_order(|_| true) {
            state.plan.bring_forward(slot, now);
        }
        self.0.unlock_and_wake(state);
    }

    /// Starts no more runs until [`resume`](Self::resume) or a stop. Tasks keep merging.
    pub fn pause(&self) {
        self.0.lock().plan.paused = true;
        // A callback that waits for room would now wait in vain.
        self.0.parts.life.notify_room();
    }

    /// Runs due tasks again.
    pub fn resume(&self) {
        let mut state = self.0.lock();
        state.plan.paused = false;
        self.0.unlock_and_wake(state);
    }

    /// The number of keys with a pending or running task.
    #[doc(alias = "size")]
    pub fn len(&self) -> usize {
        self.0.lock().plan.entries.len()
    }

    /// Whether no key has a pending or running task.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys with a pending or running task, in no particular order.
    #[doc(alias = "getAllTaskKeys")]
    pub fn keys(&self) -> Vec<K> {
        let entries = &self.0.lock().plan.entries;
        entries.slots().map(|slot| entries.key(slot).clone()).collect()
    }

    /// Gives one key a processor of its own, in place of the default or an earlier one. After a
    /// stop it is dropped.
    #[doc(alias = "addProcessor")]
    pub fn set_processor(
        &self,
        key: K,
        processor: impl Fn(&K, &mut T) -> anyhow::Result<()> + Send + Sync + 'static,
    ) {
        let hash = KeyHash::of(&key);
        let mut processor: Processor<K, T> = Arc::new(processor);
        let processors = &mut self.0.lock().plan.processors;
        match processors.find(hash, |other| *other == key) {
            _ if self.0.parts.life.is_closed() => {}
            Some(slot) => std::mem::swap(&mut processors[slot], &mut processor),
            None => _ = processors.insert(hash, key, processor),
        }
    }

    /// Takes a key's own processor away. Without a default processor, that also
    /// [cancels](Self::cancel) the key, and returns its pending task.
    pub fn remove_processor<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<T>
    where
        K: Borrow<Q>,
    {
        let hash = KeyHash::of(key);
        let mut state = self.0.lock();
        let plan = &mut state.plan;
        let own = plan.processors.find(hash, |other| other.borrow() == key)?;
        let orphan = plan.entries.find(hash, |other| other.borrow() == key);
        let cancelled =
            orphan.filter(|_| plan.rules.processor.is_none()).map(|slot| plan.cancel(slot));
        let removed = plan.processors.remove(own);
        drop(state);
        self.0.parts.life.notify_idle();
        let (key, task) = cancelled.unwrap_or_default();
        drop_apart([erase(key), erase(removed)]);
        task
    }

    /// The keys that have a processor of their own, in no particular order.
    #[doc(alias = "getAllProcessorKey")]
    pub fn processor_keys(&self) -> Vec<K> {
        self.0.lock().plan.processors.iter().map(|(_, key, _)| key.clone()).collect()
    }

    /// Waits until nothing is pending or running.
    ///
    /// It is an error in one of the engine's own callbacks, before start, and if work is unfinished.
    /// In another engine's callback it waits, unless that would close a cycle.
    pub fn wait_idle(&self) -> Result<(), WaitError> {
        self.0.wait_idle(Duration::MAX)
    }

    /// As [`wait_idle`](Self::wait_idle), but waits at most `timeout`.
    pub fn wait_idle_timeout(&self, timeout: Duration) -> Result<(), WaitError> {
        self.0.wait_idle(timeout)
    }

    /// Whether the engine has been asked to stop. That stays true afterwards.
    ///
    /// A stop waits for follow-ups, so work that submits itself again should check this first.
    pub fn is_stopping(&self) -> bool {
        self.0.parts.life.is_stopping()
    }

    /// The engine's counters, and the callbacks that are running.
    pub fn status(&self) -> EngineStatus {
        self.0.full_status()
    }
}

impl<K: Key, T: Send + 'static> Clone for DelayHandle<K, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Key, T: Send + 'static> fmt::Debug for DelayHandle<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DelayHandle").field(&self.0.parts.identity.path()).finish()
    }
}
