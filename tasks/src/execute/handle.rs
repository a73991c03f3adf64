use std::any::type_name;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Acquire, Release};
use creel_core::sync::lock_in_turn;
use creel_core::{Cause, Refused, WaitError, push_claiming};
use creel_engine::{EngineStatus, KeyHash, Pool, Wait};

use super::plan::{ExecutePlan, Intake};
use crate::key::Key;

/// Submits tasks to an [`ExecuteEngine`](crate::ExecuteEngine). It is cheap to clone, and works before the engine has
/// started.
pub struct ExecuteHandle<K: Key, T: Send + 'static> {
    pool: Arc<Pool<ExecutePlan<K, T>>>,
    intake: Arc<Intake<K, T>>,
}

impl<K: Key, T: Send + 'static> ExecuteHandle<K, T> {
    pub(super) fn new(pool: &Arc<Pool<ExecutePlan<K, T>>>) -> Self {
        Self { pool: pool.clone(), intake: pool.lock().plan.intake.clone() }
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

    /// Waits until nothing is pending or running.
    ///
    /// It is an error in one of the engine's own callbacks, before start, and if work is unfinished.
    /// In another engine's callback it waits, unless that would close a cycle.
    pub fn wait_idle(&self) -> Result<(), WaitError> {
        self.pool.wait_idle(Duration::MAX)
    }

    /// As [`wait_idle`](Self::wait_idle), but waits at most `timeout`.
    pub fn wait_idle_timeout(&self, timeout: Duration) -> Result<(), WaitError> {
        self.pool.wait_idle(timeout)
    }

    /// Whether the engine has been asked to stop. That stays true afterwards.
    ///
    /// A stop waits for follow-ups, so work that submits itself again should check this first.
    pub fn is_stopping(&self) -> bool {
        self.pool.parts.life.is_stopping()
    }

    /// The engine's counters, and the callbacks that are running.
    pub fn status(&self) -> EngineStatus {
        self.pool.full_status()
    }

    #[inline]
    fn admit(&self, key: K, task: T, wait: Wait) -> Result<(), Refused<(K, T)>> {
        let (parts, intake, hash) = (&self.pool.parts, &*self.intake, KeyHash::of(&key));
        let (limits, room_needs) = (parts.gate.limits(), || self.pool.room_needs());
        let attempt = |(key, task), may_exceed| {
            let mut queue = lock_in_turn(&intake.queue);
            if queue.accepted - queue.ended >= limits.capacity as u64 {
                queue.ended = intake.ended.load(Acquire);
            }
            let depth = (queue.accepted - queue.ended) as usize;
            if let Err(reason) = parts.gate.check(may_exceed, depth, 1, limits) {
                return Err(((key, task), reason));
            }
            let is_first = queue.tasks.is_empty();
            if is_first {
                queue.since = parts.life.now();
                intake.has_tasks.store(true, Release);
            }
            push_claiming(&mut queue.tasks, (hash, key, task, Cause::current()));
            queue.accepted += 1;
            Ok(is_first)
        };
        if parts.gate.admit(type_name::<T>(), (key, task), wait, room_needs, attempt)? {
            self.pool.unlock_and_wake(self.pool.lock());
        }
        Ok(())
    }
}

impl<K: Key, T: Send + 'static> Clone for ExecuteHandle<K, T> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), intake: self.intake.clone() }
    }
}

impl<K: Key, T: Send + 'static> fmt::Debug for ExecuteHandle<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExecuteHandle").field(&self.pool.parts.identity.path()).finish()
    }
}
