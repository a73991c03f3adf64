use std::any::type_name;
use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Acquire, Release};
use creel_core::sync::lock_in_turn;
use creel_core::{Cause, Reason, Refused, WaitError, push_prefetching};
use creel_engine::{Admission, EngineHandle, EngineStatus, KeyHash, Wait};
use derive_where::derive_where;

use super::plan::{ExecutePlan, Intake, RareCause};
use crate::context::KeyState;
use crate::key::Key;

/// Submits tasks to an [`ExecuteEngine`](crate::ExecuteEngine). It is cheap to clone, and works before the engine has
/// started.
#[derive_where(Clone, Debug)]
pub struct ExecuteHandle<K: Key, T: Send + 'static> {
    engine: EngineHandle<ExecutePlan<K, T>>,
    #[derive_where(skip(Debug))]
    intake: Arc<Intake<K, T>>,
}

impl<K: Key, T: Send + 'static> ExecuteHandle<K, T> {
    pub(super) fn new(engine: EngineHandle<ExecutePlan<K, T>>) -> Self {
        Self { intake: engine.read(|plan| plan.intake.clone()), engine }
    }

    /// Submits a task behind the others of its key, and waits while the engine is full.
    ///
    /// It does not wait in the engine's own callbacks, nor where the wait would close a cycle:
    /// there it goes over capacity. It is refused if the engine is full before start, and once the
    /// engine is stopping, except on the threads of the services that stop with it.
    #[doc(alias = "addTask")]
    #[inline]
    pub fn submit(&self, key: K, task: T) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, Wait::FOREVER)
    }

    /// As [`submit`](Self::submit), but a full engine refuses the task at once, on any thread.
    pub fn try_submit(&self, key: K, task: T) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, Wait::None)
    }

    /// As [`submit`](Self::submit), but waits at most `timeout` for room.
    pub fn submit_timeout(
        &self,
        key: K,
        task: T,
        timeout: Duration,
    ) -> Result<(), Refused<(K, T)>> {
        self.admit(key, task, Wait::For(timeout))
    }

    /// As [`submit`](Self::submit), for an async caller. If the future is dropped, the task was not accepted.
    pub async fn submit_async(&self, key: K, task: T) -> Result<(), Refused<(K, T)>> {
        let (hash, mut cause) = (self.engine.hash(&key), current_cause());
        let admitted = self.engine.admit_async(type_name::<T>(), (key, task), |item, admission| {
            self.attempt(hash, item, &mut cause, admission)
        });
        admitted.await
    }

    /// What the engine holds for a key; `None` if nothing. Up to 64 tasks that a worker has taken count
    /// as running.
    pub fn key_state<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<KeyState>
    where
        K: Borrow<Q>,
    {
        let hash = self.engine.hash(key);
        self.engine.read(|plan| plan.key_state(hash, |other| other.borrow() == key))
    }

    /// Waits until nothing is pending or running.
    ///
    /// It is an error in one of the engine's own callbacks, before start, and if work is unfinished.
    /// In another engine's callback it waits, unless that would close a cycle.
    pub fn wait_idle(&self) -> Result<(), WaitError> {
        self.engine.wait_idle(Duration::MAX)
    }

    /// As [`wait_idle`](Self::wait_idle), but waits at most `timeout`.
    pub fn wait_idle_timeout(&self, timeout: Duration) -> Result<(), WaitError> {
        self.engine.wait_idle(timeout)
    }

    /// As [`wait_idle`](Self::wait_idle), for an async caller.
    pub async fn wait_idle_async(&self) -> Result<(), WaitError> {
        self.engine.wait_idle_async().await
    }

    /// Whether the engine has been asked to stop. That stays true afterwards.
    ///
    /// A stop waits for follow-ups, so work that submits itself again should check this first.
    pub fn is_stopping(&self) -> bool {
        self.engine.is_stopping()
    }

    /// The engine's counters, and the callbacks that are running.
    pub fn status(&self) -> EngineStatus {
        self.engine.status()
    }

    #[inline]
    fn admit(&self, key: K, task: T, wait: Wait) -> Result<(), Refused<(K, T)>> {
        let (hash, mut cause) = (self.engine.hash(&key), current_cause());
        self.engine.admit(
            type_name::<T>(),
            (key, task),
            wait,
            #[inline(always)]
            |item, admission| self.attempt(hash, item, &mut cause, admission),
        )
    }

    /// One attempt at the submission of a task with this hash.
    #[inline(always)]
    fn attempt(
        &self,
        hash: KeyHash,
        item: (K, T),
        cause: &mut RareCause,
        admission: Admission<'_>,
    ) -> Result<(), ((K, T), Reason)> {
        let intake = &*self.intake;
        let mut queue = lock_in_turn(|| intake.queue.try_lock(), || intake.queue.lock());
        if queue.accepted - queue.ended >= admission.capacity() as u64 {
            queue.ended = intake.ended.load(Acquire);
        }
        let depth = (queue.accepted - queue.ended) as usize;
        let mut checked = admission.check(depth, 1);
        // Below the capacity, the room is kept for a submitter that came earlier.
        if checked == Err(Reason::Full) && depth >= admission.capacity() && queue.tasks.is_empty() {
            // Slow keys have taken all the room, and must not keep the others from idle workers.
            drop(queue);
            let starts = self.engine.update(|plan, cx| plan.has_idle_worker_for(hash, &item.0, cx));
            queue = intake.queue.lock();
            if starts && queue.tasks.is_empty() {
                // The keys may have ended meanwhile.
                queue.ended = intake.ended.load(Acquire);
                let depth = (queue.accepted - queue.ended) as usize;
                let is_full = depth >= admission.capacity();
                checked = if is_full { admission.exceeding() } else { admission }.check(depth, 1);
            }
        }
        if let Err(reason) = checked {
            return Err((item, reason));
        }
        let is_first = queue.tasks.is_empty();
        if is_first {
            queue.since = self.engine.now();
            intake.has_tasks.store(true, Release);
        }
        push_prefetching(&mut queue.tasks, (hash, item.0, item.1, std::mem::take(cause)));
        queue.accepted += 1;
        drop(queue);
        if is_first {
            // Wakes a worker.
            self.engine.update(|_, _| ());
        }
        Ok(())
    }
}

#[inline(always)]
fn current_cause() -> RareCause {
    Some(Cause::current()).filter(Cause::is_known).map(Box::new)
}
