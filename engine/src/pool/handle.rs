use std::any::type_name;
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use creel_core::{
    Awaited, Duty, EventQueue, Needs, Reason, Refused, Role, Time, WaitError, Waiter, block,
};
use derive_where::derive_where;

use super::context::PlanContext;
use super::plan::Plan;
use super::table::KeyHash;
use super::threads::{Pool, State};
use crate::gate::{Admission, Wait};
use crate::life_cycle::LifeCycle;
use crate::parts::Parts;
use crate::stats::EngineStatus;

/// Submits work to an [`Engine`](crate::Engine), and reaches its plan. It is cheap to clone, and
/// works before the engine has started.
#[derive_where(Clone, Debug)]
pub struct EngineHandle<P: Plan>(pub(super) Arc<Pool<P>>);

impl<P: Plan> EngineHandle<P> {
    /// Submits one item: if it is admitted, it is counted and `add` gives it to the plan.
    ///
    /// At a full engine the caller waits, goes over capacity or is refused, by the rules of every
    /// engine. A stopping engine refuses all but the threads of the services that stop with it.
    pub fn submit<T>(
        &self,
        item: T,
        wait: Wait,
        mut add: impl FnMut(&mut P, T, &mut PlanContext<P::Item>),
    ) -> Result<(), Refused<T>> {
        self.admit(type_name::<T>(), item, wait, |item, admission| {
            self.add(item, admission, &mut add)
        })
    }

    /// As [`submit`](Self::submit), for a task. If the future is dropped, the item was not accepted.
    pub async fn submit_async<T>(
        &self,
        item: T,
        mut add: impl FnMut(&mut P, T, &mut PlanContext<P::Item>),
    ) -> Result<(), Refused<T>> {
        self.admit_async(type_name::<T>(), item, |item, admission| {
            self.add(item, admission, &mut add)
        })
        .await
    }

    fn add<T>(
        &self,
        item: T,
        admission: Admission<'_>,
        add: impl FnOnce(&mut P, T, &mut PlanContext<P::Item>),
    ) -> Result<(), (T, Reason)> {
        self.update(|plan, cx| match admission.check(cx.depth(), 1) {
            Ok(()) => {
                cx.count_accepted(1);
                add(plan, item, cx);
                Ok(())
            }
            Err(reason) => Err((item, reason)),
        })
    }

    /// The general form of [`submit`](Self::submit), for work that may merge or be turned away.
    ///
    /// `attempt` takes the engine's lock, asks the [`Admission`] under it, and then takes the value or
    /// hands it back. It is repeated while the caller waits. `what` names the value in a refusal.
    #[inline]
    pub fn admit<T, R>(
        &self,
        what: &'static str,
        value: T,
        wait: Wait,
        attempt: impl FnMut(T, Admission<'_>) -> Result<R, (T, Reason)>,
    ) -> Result<R, Refused<T>> {
        self.0.parts.gate.admit(what, value, wait, || self.0.room_needs(), attempt)
    }

    /// As [`admit`](Self::admit), for a task.
    pub async fn admit_async<T, R>(
        &self,
        what: &'static str,
        value: T,
        attempt: impl FnMut(T, Admission<'_>) -> Result<R, (T, Reason)>,
    ) -> Result<R, Refused<T>> {
        self.0.parts.gate.admit_async((what, ()), value, || self.0.room_needs(), attempt).await
    }

    /// Changes the plan under the engine's lock, and wakes whoever the change concerns. A user's value
    /// must not be dropped there: return it.
    #[inline]
    pub fn update<R>(&self, change: impl FnOnce(&mut P, &mut PlanContext<P::Item>) -> R) -> R {
        let mut state = self.0.lock();
        let State { plan, cx, .. } = &mut *state;
        let (cancelled, answer) = (cx.stats.cancelled, change(plan, cx));
        let has_made_room = cx.stats.cancelled != cancelled;
        self.0.unlock_and_wake(state);
        if has_made_room {
            self.notify_waiters();
        }
        answer
    }

    /// Looks at the plan under the engine's lock.
    pub fn read<R>(&self, look: impl FnOnce(&P) -> R) -> R {
        look(&self.0.lock().plan)
    }

    /// Makes the threads that wait for room or for idleness look again, as a cancel does by itself.
    pub fn notify_waiters(&self) {
        self.0.parts.life.notify_idle();
    }

    /// Waits at most `timeout` until nothing is pending or running.
    ///
    /// It is an error in one of the engine's own callbacks, before start, and if work is unfinished.
    pub fn wait_idle(&self, timeout: Duration) -> Result<(), WaitError> {
        block(self.idle(Waiter::Thread(timeout)))
    }

    /// As [`wait_idle`](Self::wait_idle), for a task.
    pub async fn wait_idle_async(&self) -> Result<(), WaitError> {
        self.idle(Waiter::Task).await
    }

    async fn idle(&self, waiter: Waiter) -> Result<(), WaitError> {
        let Parts { identity, life, meter, gate, .. } = &self.0.parts;
        gate.may_wait_for_all()?;
        let awaited = || {
            let meter = meter.clone();
            let needs = Box::new(move || Needs::All(meter.workers_in(|_| true)));
            Awaited { what: format!("`{}` to be idle", identity.path()), needs }
        };
        gate.wait(&life.changed, waiter, awaited, || {
            let state = self.0.lock();
            let will_run = || state.has_work() && !life.is_halted();
            if meter.is_busy() || will_run() {
                return None;
            }
            let totals = state.status(Time::ZERO).totals;
            match totals.pending + totals.reported {
                0 => Some(Ok(())),
                // A submitter that does not take this lock has just come.
                _ if will_run() => None,
                _ => Some(Err(WaitError::Stopped)),
            }
        })
        .await?
    }

    /// Whether the engine has been asked to stop. That stays true afterwards.
    pub fn is_stopping(&self) -> bool {
        self.0.parts.life.is_stopping()
    }

    /// Hashes a key for the plan's tables, with a seed that is this engine's own.
    #[inline]
    pub fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> KeyHash {
        self.0.hasher.hash(key)
    }

    /// The dispatcher that runs the calling handler, if the caller is one.
    pub fn callers_queue(&self) -> Option<Weak<dyn EventQueue>> {
        Role::with(|role| match role.duty {
            Duty::Worker(worker) => role.runtime.queues.lock().get(&worker.engine).cloned(),
            _ => None,
        })?
    }

    /// The dispatchers of the engine's tree.
    pub fn queues(&self) -> Vec<Weak<dyn EventQueue>> {
        let runtime = self.0.parts.identity.runtime();
        runtime.map(|runtime| runtime.queues.lock().values().cloned().collect()).unwrap_or_default()
    }

    /// The engine's time, for a submitter that does not take the engine's lock.
    #[inline]
    pub fn now(&self) -> Time {
        self.0.parts.life.now()
    }

    /// On one of the engine's workers: the [number](PlanContext::set_call) of the call that it is in.
    pub fn own_call(&self) -> Option<u64> {
        self.0.parts.identity.own_worker().map(|worker| self.0.parts.meter.call_of(worker))
    }

    /// The engine's counters, and the callbacks that are running.
    pub fn status(&self) -> EngineStatus {
        LifeCycle::of(&self.0).status()
    }
}

/// The pool behind a handle, for the scheduler, whose waits name workers. The `creel` crate does not
/// export this.
pub fn pool_behind<P: Plan>(handle: &EngineHandle<P>) -> &Arc<Pool<P>> {
    &handle.0
}
