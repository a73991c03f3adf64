//! The pool as the tree sees it.

use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::MutexGuard;
use creel_core::{Activity, EngineStatus, Gate, InvalidSetting, Stage, Time, contain};
use creel_service::{Engine, ServiceContext, WeakContext};

use super::worker::Seat;
use super::{MAX_WORKERS, Plan, Pool, State, guard};

/// How long the tree's own threads wait for the lock, before they see to their deadlines.
const LOOK: Duration = Duration::from_millis(20);
/// How long the status waits for the lock, before it says that user code is stuck under it.
const STUCK: Duration = Duration::from_secs(1);

impl<P: Plan> Pool<P> {
    /// Locks for the wait for idle. A key or a merge function may hang under the lock, so this gives
    /// up, and has the runner look again.
    fn look(&self) -> Option<MutexGuard<'_, State<P>>> {
        let state = self.state.try_lock_for(LOOK);
        if let (None, Some(runtime)) = (&state, self.gate.runtime()) {
            runtime.runner.notify();
        }
        state
    }

    /// As [`Engine::idle`].
    pub(super) fn idle_in(&self, state: &State<P>) -> Option<u64> {
        state.plan.settle(|accepted, has_work| self.is_idle(state, has_work).then_some(accepted))
    }

    /// As [`Engine::status`].
    pub(super) fn status_in(&self, state: &mut State<P>) -> EngineStatus {
        let State { plan, clock, crew, callbacks, .. } = state;
        let mut status = plan.status(clock);
        status.totals.refused = self.gate.refused();
        if callbacks.is_none() {
            for stats in status.groups.values_mut().chain([&mut status.totals]) {
                stats.reported += std::mem::take(&mut stats.pending);
                stats.oldest = None;
            }
        }
        let now = self.gate.now();
        for (index, seat) in crew.seats.iter_mut().enumerate().filter(|(_, seat)| seat.busy) {
            let what = seat
                .work
                .map_or("a callback or a destructor".to_owned(), |work| plan.describe(work));
            let elapsed = now - *seat.seen.get_or_insert(now);
            status.running.push(Activity::new(what, self.thread_name(index), elapsed));
        }
        status
    }

    fn thread_name(&self, seat: usize) -> String {
        format!("{}-{seat}", self.gate.name())
    }

    fn is_idle(&self, state: &State<P>, has_work: bool) -> bool {
        state.crew.busy == 0 && (!has_work || self.gate.is_halted())
    }

    /// Work that its turn's worker hands back after the report.
    fn hand_over_late(&self, callbacks: &P::Callbacks) {
        let mut state = self.lock();
        if state.callbacks.is_none() {
            let leftovers = state.plan.take_leftovers();
            drop(state);
            P::hand_over(leftovers, callbacks, &self.gate);
        }
    }
}

/// Halts the engine if a worker unwinds out of the plan.
struct HaltOnPanic<'a, P: Plan>(&'a Pool<P>, usize);

impl<P: Plan> Drop for HaltOnPanic<'_, P> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.lock().crew.set(self.1, false, None);
            self.0.gate.halt();
            self.0.gate.went_idle();
        }
    }
}

impl<P: Plan> Engine for Pool<P> {
    fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    fn attach(&self, cx: WeakContext) {
        self.cx.get_or_init(|| cx);
    }

    fn check(&self) -> anyhow::Result<()> {
        let state = self.lock();
        let valid = (1..=MAX_WORKERS).contains(&state.workers);
        InvalidSetting::unless(valid, "workers", "from 1 to 4,096")?;
        state.callbacks.as_ref().map_or(Ok(()), |callbacks| state.plan.check(callbacks))
    }

    fn start(self: Arc<Self>, cx: &ServiceContext) -> anyhow::Result<()> {
        let mut state = self.lock();
        let (workers, threads) = (state.workers, state.workers + P::SPARE_THREADS);
        state.plan.set_workers(workers);
        state.crew.seats = vec![Seat::default(); threads];
        self.gate.start(cx.runtime().now());
        let callbacks = state.callbacks.clone().unwrap_or_default();
        drop(state);
        for seat in 0..threads {
            let (pool, callbacks, worker_cx) = (self.clone(), callbacks.clone(), cx.clone());
            cx.spawn_worker(self.thread_name(seat), &self.gate, move || {
                let _halt = HaltOnPanic(&pool, seat);
                pool.work(seat, &callbacks, &worker_cx);
                guard(&worker_cx, "a destructor", || pool.hand_over_late(&callbacks));
            })?;
        }
        Ok(())
    }

    fn drain(&self) -> anyhow::Result<()> {
        let mut state = self.lock();
        self.gate.drain(state.discard);
        let State { plan, clock, .. } = &mut *state;
        plan.drain(clock);
        self.announce(state);
        Ok(())
    }

    fn idle(&self) -> Option<u64> {
        self.idle_in(&*self.look()?)
    }

    fn close(&self, force: bool) -> bool {
        let Some(mut state) = (if force { Some(self.lock()) } else { self.look() }) else {
            return false;
        };
        let closed = state.plan.settle(|_, has_work| {
            let closes = force || self.is_idle(&state, has_work);
            if closes && has_work {
                self.gate.halt();
            }
            closes.then(|| self.gate.advance(Stage::Closed)).is_some()
        });
        if closed && self.gate.is_halted() {
            state.plan.halt();
        }
        drop(state);
        if closed {
            self.wake.notify_all();
        }
        closed
    }

    fn report(self: Arc<Self>, panics: &mut Vec<anyhow::Error>) -> u64 {
        let mut state = self.lock();
        let Some(callbacks) = state.callbacks.take() else { return 0 };
        let State { plan, clock, .. } = &mut *state;
        let leftovers = plan.take_leftovers();
        let totals = plan.status(clock).totals;
        drop(state);
        panics.extend(contain(|| P::hand_over(leftovers, &callbacks, &self.gate)).err());
        panics.extend(contain(|| drop(callbacks)).err());
        totals.pending + totals.reported
    }

    fn status(&self) -> EngineStatus {
        if let Some(mut state) = self.state.try_lock_for(STUCK) {
            return self.status_in(&mut state);
        }
        let mut status = EngineStatus::default();
        let what = "a key's Eq or Clone, or a merge function, under the engine's lock";
        status.running.push(Activity::new(what.to_owned(), "unknown".to_owned(), STUCK));
        status
    }

    fn sample(&self) -> bool {
        let Some(mut state) = self.state.try_lock_for(LOOK) else { return true };
        let now = self.gate.now();
        for seat in state.crew.seats.iter_mut().filter(|seat| seat.busy) {
            seat.seen.get_or_insert(now);
        }
        let was_fresh = std::mem::take(&mut state.clock.fresh);
        let busy = state.crew.busy > 0;
        if busy {
            // This ends long turns, so that a key with slow tasks gives way to others.
            self.gate.call_attention();
        } else if !was_fresh {
            state.plan.give_back();
        }
        busy || was_fresh
    }

    fn step(&self, pick: u64) -> bool {
        let Some(cx) = self.service() else { return false };
        let state = self.lock();
        let Some(callbacks) = state.callbacks.clone() else { return false };
        // The choice is among as many keys as real workers could be holding.
        let skip = (pick % state.workers as u64) as usize;
        let mut turn = P::Turn::default();
        let _halt = HaltOnPanic(self, 0);
        self.take_turns(state, 0, &mut turn, Some(skip), (&callbacks, &cx)).1 > 0
    }

    fn next_time(&self) -> Time {
        if self.gate.is_halted() { Time::NEVER } else { self.lock().plan.next_time() }
    }
}
