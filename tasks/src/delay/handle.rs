use std::any::type_name;
use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Patience, Reason, Refused, Stage, drop_apart, erase};

use super::schedule::Schedule;
use super::turn::RUNNING;
use crate::pool::{KeyHash, Pool, State};
use crate::{IntoKey, Key, pool_queries};

/// Adds, cancels and flushes the tasks of a [`DelayEngine`](crate::DelayEngine). It is cheap to
/// clone, and works before the engine has started.
pub struct DelayHandle<K: Key, T: Send + 'static>(pub(crate) Arc<Pool<Schedule<K, T>>>);

impl<K: Key, T: Send + 'static> DelayHandle<K, T> {
    /// Adds a task to run after `delay`, or merges it into the key's pending task.
    ///
    /// The key may be borrowed, such as `&str` for `String`; a merge then allocates nothing. Before
    /// start, the delay counts from start.
    ///
    /// A new key waits while the engine is full, except in the engine's own callbacks and where two
    /// engines would wait for each other. The task is refused if its key has no processor, if the
    /// engine is full before start, and once the engine is stopping, except on the tree's own threads.
    #[doc(alias = "addTask")]
    #[inline]
    pub fn add<Form>(
        &self,
        key: impl IntoKey<K, Form>,
        task: T,
        delay: Duration,
    ) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, delay, Patience::FOREVER)
    }

    /// As [`add`](Self::add), but a full engine refuses a new key at once, on any thread.
    pub fn try_add<Form>(
        &self,
        key: impl IntoKey<K, Form>,
        task: T,
        delay: Duration,
    ) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, delay, Patience::None)
    }

    /// As [`add`](Self::add), but waits at most `timeout` for room.
    pub fn add_timeout<Form>(
        &self,
        key: impl IntoKey<K, Form>,
        task: T,
        delay: Duration,
        timeout: Duration,
    ) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, delay, Patience::For(timeout))
    }

    #[inline]
    pub(crate) fn admit<Form>(
        &self,
        key: impl IntoKey<K, Form>,
        task: T,
        delay: Duration,
        patience: Patience,
    ) -> Result<(), Refused<(K, T)>> {
        let (gate, hash) = (&self.0.gate, KeyHash::of(&key));
        // A monitor's tasks are `()`, which would tell the reader of a refusal nothing.
        let what = if size_of::<T>() == 0 { type_name::<K>() } else { type_name::<T>() };
        let admitted = gate.admit(what, (key, task), patience, |(key, task), over| {
            let mut state = self.0.lock();
            let State { plan, clock, .. } = &mut *state;
            let slot = plan.entries.find(hash, |other| key.is(other));
            let again = slot.is_some_and(|slot| plan.draining && self.is_last_run_of(plan, slot));
            let verdict = match slot {
                Some(_) if !again => gate.judge_stage(),
                _ if plan.left_fills_ceiling() => gate.judge_stage().and(Err(Reason::Ceiling)),
                _ => gate.judge(over, plan.entries.len(), 1, plan.limits),
            };
            let handled =
                plan.processor.is_some() || plan.processor_of(hash, |k| key.is(k)).is_some();
            match verdict {
                Ok(()) | Err(Reason::Full) if !handled => {
                    return Err(((key, task), Reason::NoHandler));
                }
                Err(reason) => return Err(((key, task), reason)),
                Ok(()) => {}
            }
            match slot {
                None => plan.insert(hash, key.into_key(), task, delay, clock),
                Some(_) if again => {
                    plan.left.push((key.into_key(), task));
                    plan.stats.accepted += 1;
                    plan.stats.reported += 1;
                }
                Some(slot) => {
                    let (replaced, moved) = plan.add_to(slot, task, delay, clock);
                    if moved {
                        self.0.announce(state);
                    }
                    // These are dropped by the caller, outside the lock.
                    return Ok((Some(key), replaced));
                }
            }
            self.0.announce(state);
            Ok((None, None))
        });
        admitted.map(drop).map_err(|refused| refused.map(|(key, task)| (key.into_key(), task)))
    }

    /// Whether the caller is the key's last run, which would keep the stop going for ever.
    #[cold]
    fn is_last_run_of(&self, plan: &Schedule<K, T>, slot: u32) -> bool {
        let is_caller =
            RUNNING.with(|running| running.get() == slot) && self.0.gate.is_own_thread();
        is_caller && plan.entries[slot].last_run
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
        self.0.gate.went_idle();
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
        let flushed = slot.is_some_and(|slot| plan.flush(slot, clock.now()));
        self.0.announce(state);
        flushed
    }

    /// As [`flush`](Self::flush), for all keys, which keep the order of their deadlines.
    pub fn flush_all(&self) {
        let mut state = self.0.lock();
        let now = state.clock.now();
        let mut slots: Vec<_> =
            state.plan.entries.iter().map(|(slot, _, e)| (e.due, slot)).collect();
        slots.sort_unstable();
        for (_, slot) in slots {
            state.plan.flush(slot, now);
        }
        self.0.announce(state);
    }

    /// Starts no more runs until [`resume`](Self::resume) or a stop. Tasks keep merging.
    pub fn pause(&self) {
        let plan = &mut self.0.lock().plan;
        plan.paused = !plan.draining;
    }

    /// Runs due tasks again.
    pub fn resume(&self) {
        let mut state = self.0.lock();
        state.plan.paused = false;
        self.0.announce(state);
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
        self.0.lock().plan.entries.iter().map(|(_, key, _)| key.clone()).collect()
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
        let mut processor: super::schedule::Processor<K, T> = Arc::new(processor);
        let processors = &mut self.0.lock().plan.processors;
        match processors.find(hash, |other| *other == key) {
            _ if self.0.gate.stage() == Stage::Closed => {}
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
        let cancelled = orphan.filter(|_| plan.processor.is_none()).map(|slot| plan.cancel(slot));
        let removed = plan.processors.remove(own);
        drop(state);
        self.0.gate.went_idle();
        let (key, task) = cancelled.unwrap_or_default();
        drop_apart([erase(key), erase(removed)]);
        task
    }

    /// The keys that have a processor of their own, in no particular order.
    #[doc(alias = "getAllProcessorKey")]
    pub fn processor_keys(&self) -> Vec<K> {
        self.0.lock().plan.processors.iter().map(|(_, key, _)| key.clone()).collect()
    }

    pool_queries!(0);
}

impl<K: Key, T: Send + 'static> Clone for DelayHandle<K, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Key, T: Send + 'static> fmt::Debug for DelayHandle<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DelayHandle").field(&self.0.gate.path()).finish()
    }
}
