//! The pool as its life cycle sees it.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use creel_core::sync::pause_for;
use creel_core::{InvalidSetting, Time, log_warn};

use super::plan::Plan;
use super::threads::{Locked, Pool, State};
use super::worker::Worker;
use crate::details::Details;
use crate::executor::{Executor, Load};
use crate::meter::OTHER_CALL;
use crate::parts::Parts;
use crate::settings::Settings;
use crate::stats::{Activity, EngineStatus};

/// How long the tree's own threads wait for the lock, before they see to their deadlines.
const BRIEFLY: Duration = Duration::from_millis(5);
/// How long the status waits for the lock, before it says that user code is stuck under it.
const STUCK: Duration = Duration::from_secs(1);
/// How long a call that has timed out has to return, before its worker counts as stuck.
const TIME_TO_GIVE_UP: Duration = Duration::from_millis(100);
const UNDER_THE_LOCK: &str = "a key's Eq or Clone, or a merge function, under the engine's lock";

impl<P: Plan> State<P> {
    /// How long a worker's call had run when it passed a timeout, or will have.
    fn times_out_after(&self, worker: usize) -> Duration {
        let seen = self.timed_out.iter().find(|(other, _)| *other == worker).map(|&(_, at)| at);
        seen.unwrap_or(Duration::MAX).min(self.cx.settings.run_timeout)
    }

    /// How long a worker's call, which has run for `elapsed`, has been past a timeout.
    fn overdue_by(&mut self, worker: usize, call: u64, elapsed: Duration) -> Duration {
        if self.times_out_after(worker) > elapsed && self.plan.has_timed_out(call) {
            self.timed_out.push((worker, elapsed));
        }
        elapsed.saturating_sub(self.times_out_after(worker))
    }
}

impl<P: Plan> Pool<P> {
    /// Locks the plan, unless user code is stuck under the lock.
    fn try_lock_briefly(&self) -> Option<Locked<'_, P>> {
        self.state.try_lock_for(BRIEFLY)
    }

    fn has_due_work(&self, state: &mut State<P>) -> bool {
        let next_time = self.next_time_of(state);
        state.cx.has_reached(next_time) || !state.cx.later.is_empty()
    }

    fn has_timeouts(settings: &Settings) -> bool {
        P::HAS_UPKEEP || settings.run_timeout != Duration::MAX
    }
}

impl<P: Plan> Executor for Pool<P> {
    fn parts(&self) -> &Parts {
        &self.parts
    }

    fn threads(&self) -> Vec<String> {
        let threads = Self::regular_threads(&self.parts.settings()) + self.spare_threads();
        (0..threads).map(|index| format!("{}-{index}", self.parts.identity.name())).collect()
    }

    fn spare_threads(&self) -> usize {
        let settings = self.parts.settings();
        if Self::has_timeouts(&settings) { settings.stuck_limit() } else { 0 }
    }

    fn replace_stuck(&self) -> Range<usize> {
        let Parts { identity, life, meter, .. } = &self.parts;
        let Some(mut state) =
            Self::has_timeouts(&self.parts.settings()).then(|| self.try_lock_briefly()).flatten()
        else {
            return 0..0;
        };
        let settings = state.cx.settings;
        for (worker, call) in meter.calls().filter(|&(_, call)| call != OTHER_CALL) {
            let elapsed = meter.enforce_timeout(worker, settings.run_timeout);
            // A call that heeds its timeout has returned by then.
            let is_stuck = state.overdue_by(worker, call, elapsed) >= TIME_TO_GIVE_UP;
            if !is_stuck || state.cx.stuck.contains(&worker) || life.is_halted() {
                continue;
            }
            let State { plan, cx, .. } = &mut *state;
            cx.stuck.push(worker);
            plan.workers_replaced(cx);
            let call = meter.activity(worker, elapsed, state.plan.describe(call));
            if state.cx.stuck.len() <= settings.stuck_limit() {
                log_warn!(
                    facts = meter.facts_of(worker);
                    "`{}` replaces a worker that is stuck past a timeout in {call}",
                    identity.path()
                );
            } else if state.cx.stuck.len() == settings.stuck_limit() + 1 {
                let error = anyhow::anyhow!(
                    "more than {} workers are stuck past a timeout, the last in {call}",
                    settings.stuck_limit()
                );
                state.cx.later(|| Err(error));
            }
        }
        let (regular, before) = (Self::regular_threads(&settings), state.spares);
        state.spares = before.max(state.cx.stuck.len().min(settings.stuck_limit()));
        let spawned = regular + before..regular + state.spares;
        self.unlock_and_wake(state);
        spawned
    }

    fn stuck_after(&self, worker: usize) -> Duration {
        self.lock().times_out_after(worker).saturating_add(TIME_TO_GIVE_UP)
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        let config = self.config.lock().clone();
        config.as_ref().map_or(Ok(()), |config| self.lock().plan.check(&config.callbacks))
    }

    fn work(&self, index: usize) {
        self.work_until_closed(index);
    }

    fn with_load(&self, decide: &mut dyn FnMut(Load)) {
        let Some(state) = self.try_lock_briefly() else { return self.parts.life.wake_runner() };
        let _no_submitters = state.plan.lock_intake();
        let has_upkeep = P::HAS_UPKEEP && self.next_time_of(&state) == Time::ZERO;
        decide(match state.has_work() {
            _ if has_upkeep => Load::Upkeep,
            true => Load::Work,
            false => Load::None,
        });
    }

    fn drain(&self, horizon: Time) {
        let mut state = self.lock();
        let State { plan, cx, .. } = &mut *state;
        plan.drain(horizon, cx);
        self.unlock_and_wake(state);
        self.parts.life.interrupts.notify();
        self.parts.life.notify_idle();
    }

    fn wake(&self) {
        drop(self.lock());
        self.wake.notify_all();
    }

    fn hand_over(&self, force: bool) {
        let Parts { life, meter, handover, .. } = &self.parts;
        let config = self.config.lock().clone();
        let mut state = self.lock();
        let State { plan, cx, .. } = &mut *state;
        cx.is_room_wanted = !force;
        if life.is_halted() && (force || !meter.is_busy()) {
            plan.take_unfinished(cx);
        }
        plan.take_late(cx);
        let (items, later) = (mem::take(&mut cx.unfinished), mem::take(&mut cx.later));
        self.unlock_and_wake(state);
        if !later.is_empty() {
            // A plan that drops entries which are no work has made room.
            life.note_hand_over();
        }
        let callback = config.as_ref().and_then(|config| config.on_unfinished.as_deref());
        items.into_iter().for_each(|item| handover.give(item, callback));
        self.run_later(later);
    }

    fn release(&self) {
        let _config = self.config.lock().take();
    }

    fn status(&self) -> EngineStatus {
        if let Some(mut state) = self.state.try_lock_for(STUCK) {
            let now = self.parts.life.now();
            let (mut status, mut first) = (state.status(now), 0);
            while let Some(next) = state.plan.scan_for_status(&mut status, now, first) {
                drop(state);
                // Submitters that found the lock taken are staying away for some microseconds.
                pause_for(Duration::from_micros(50));
                let Some(again) = self.state.try_lock_for(STUCK) else { break };
                (state, first) = (again, next);
            }
            return status;
        }
        let stuck = Activity::new(UNDER_THE_LOCK.to_owned(), "unknown".to_owned(), STUCK);
        EngineStatus { running: vec![stuck], lacks_counters: true, ..EngineStatus::default() }
    }

    fn details(&self) -> Details {
        let calls: Vec<_> = self.parts.meter.calls().map(|(_, call)| call).collect();
        self.try_lock_briefly().map(|state| state.plan.details(&calls)).unwrap_or_default()
    }

    fn describe(&self, call: u64) -> String {
        match self.try_lock_briefly().filter(|_| call != OTHER_CALL) {
            Some(state) => state.plan.describe(call),
            None => "a callback or a destructor".to_owned(),
        }
    }

    fn holdups(&self) -> (Vec<String>, u64) {
        match self.try_lock_briefly() {
            Some(state) => (state.plan.holdups(), state.status(Time::ZERO).totals.pending),
            None => (vec![UNDER_THE_LOCK.to_owned()], 0),
        }
    }

    fn sample(&self) -> bool {
        let Some(mut state) = self.state.try_lock() else { return true };
        let was_fresh = std::mem::take(&mut state.cx.is_fresh);
        if !was_fresh && !self.parts.meter.is_busy() {
            state.plan.shrink();
        }
        was_fresh
    }

    fn is_ready(&self) -> bool {
        self.has_due_work(&mut self.lock())
    }

    fn step(&self, index: usize, pick: u64) -> bool {
        let mut state = self.lock();
        let has_work = self.has_due_work(&mut state);
        let Some(config) = has_work.then(|| self.config.lock().clone()).flatten() else {
            return false;
        };
        // The choice is among as many keys as the free workers could be holding.
        let free = config.settings.workers.saturating_sub(state.in_turns).max(1);
        state.cx.may_overtake = Some((pick % free as u64) as usize);
        let (mut worker, mut turn) = (Worker::new(&self.parts, index), P::Turn::default());
        self.take_turns(state, (&mut worker, &mut turn), &config.callbacks).1 > 0
    }

    fn next_time(&self) -> Time {
        self.next_time_of(&self.lock())
    }
}
