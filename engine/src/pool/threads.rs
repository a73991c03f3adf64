use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::Relaxed;
use creel_core::sync::{
    AtomicBool, CachePadded, Condvar, Mutex, MutexGuard, lock_in_turn, pause_for, spin_until,
};
use creel_core::{Awaited, InvalidSetting, Needs, Time, WaitError};

use super::clock::Clock;
use super::plan::Plan;
use super::worker::Worker;
use super::workers::{Wake, Workers};
use crate::engine::{Engine, Load};
use crate::gate::NeedsFn;
use crate::life::Stage;
use crate::life_cycle::{LifeCycle, Owned};
use crate::meter::OTHER_CALL;
use crate::parts::Parts;
use crate::settings::Settings;
use crate::stats::{Activity, EngineStatus};

/// How long a worker that has run out of a stream of small tasks lets more gather.
const LINGER: Duration = Duration::from_micros(10);
/// How long the tree's own threads wait for the lock, before they see to their deadlines.
const BRIEFLY: Duration = Duration::from_millis(5);
/// How long the status waits for the lock, before it says that user code is stuck under it.
const STUCK: Duration = Duration::from_secs(1);
const UNDER_THE_LOCK: &str = "a key's Eq or Clone, or a merge function, under the engine's lock";

type Locked<'a, P> = MutexGuard<'a, State<P>>;

/// Worker threads around a plan.
pub struct Pool<P: Plan> {
    /// What every engine has.
    pub parts: Parts,
    /// No user code runs under this lock, but for a key's `Eq` and `Clone` and a merge function.
    state: CachePadded<Mutex<State<P>>>,
    /// Wakes a worker; it goes with `state`.
    wake: Condvar,
    /// There may be work for the workers that are searching without the lock.
    has_news: CachePadded<AtomicBool>,
    /// There until the release.
    callbacks: Mutex<Option<Arc<P::Callbacks>>>,
}

/// What the pool's lock guards.
pub struct State<P> {
    /// The engine's logic.
    pub plan: P,
    /// The engine's time.
    pub clock: Clock,
    workers: Workers,
}

impl<P: Plan> Pool<P> {
    /// A pool that is yet to be [configured](Self::configure).
    pub fn new(name: &str, plan: P) -> Owned<Self> {
        let parts = Parts::new(name);
        let state = State { plan, clock: Clock::new(parts.life.clone()), workers: Workers::new() };
        Owned::new(Self {
            parts,
            state: Mutex::new(state).into(),
            wake: Condvar::new(),
            has_news: Default::default(),
            callbacks: Mutex::new(None),
        })
    }

    /// Takes a builder's settings and callbacks. An error in `own` makes `init` fail.
    pub fn configure(
        &self,
        settings: Settings,
        callbacks: P::Callbacks,
        own: Result<(), InvalidSetting>,
    ) {
        self.parts.configure(settings, own);
        let _earlier = self.callbacks.lock().replace(Arc::new(callbacks));
    }

    /// Locks the plan. After a change that may make work due earlier, unlock it with
    /// [`unlock_and_wake`](Self::unlock_and_wake).
    #[inline]
    pub fn lock(&self) -> Locked<'_, P> {
        lock_in_turn(&self.state)
    }

    /// Locks the plan, unless user code is stuck under the lock.
    pub fn try_lock_briefly(&self) -> Option<Locked<'_, P>> {
        self.state.try_lock_for(BRIEFLY)
    }

    /// Unlocks the plan, and sees to it that a worker notices what has changed.
    #[inline]
    pub fn unlock_and_wake(&self, mut state: Locked<'_, P>) {
        let State { plan, workers, .. } = &mut *state;
        match workers.recruit(|| self.next_time_of(plan)) {
            Wake::Searchers if !self.has_news.load(Relaxed) => self.has_news.store(true, Relaxed),
            Wake::Searchers | Wake::Nobody => {}
            Wake::Sleeper => {
                drop(state);
                self.wake.notify_one();
            }
        }
    }

    #[inline]
    fn may_begin(&self) -> bool {
        if P::HAS_UPKEEP { !self.parts.life.is_closed() } else { !self.parts.life.is_halted() }
    }

    #[inline]
    fn next_time_of(&self, plan: &P) -> Time {
        if self.may_begin() { plan.next_time() } else { Time::NEVER }
    }

    /// Room is made by the workers that are in a call, and by any that is about to begin one.
    /// During a stop, what will not be run gives its room up in a hand-over.
    pub fn room_needs(self: &Arc<Self>) -> NeedsFn {
        let pool = self.clone();
        Box::new(move || {
            let mut state = pool.lock();
            let (meter, State { plan, clock, .. }) = (&pool.parts.meter, &mut *state);
            let running = meter.workers_in(|_| true);
            let is_about_to =
                running.len() < meter.slots().len() && clock.has_reached(plan.next_time());
            if is_about_to {
                Needs::Nobody
            } else if !running.is_empty() || plan.has_work() {
                Needs::Any(running)
            } else if clock.stage() == Stage::Open || !plan.holds_unfinished() {
                // The engine has emptied since the caller found it full.
                Needs::Nobody
            } else {
                pool.parts.life.request_hand_over();
                meter.hand_over_needs()
            }
        })
    }

    /// Waits until nothing is pending or running.
    pub fn wait_idle(self: &Arc<Self>, timeout: Duration) -> Result<(), WaitError> {
        let Parts { identity, life, meter, gate, .. } = &self.parts;
        gate.may_wait_for_all()?;
        let awaited = || {
            let meter = meter.clone();
            let needs = Box::new(move || Needs::All(meter.workers_in(|_| true)));
            Awaited { what: format!("`{}` to be idle", identity.path()), needs }
        };
        gate.wait(&life.changed, timeout, awaited, || {
            let state = self.lock();
            if meter.is_busy() || (state.plan.has_work() && !life.is_halted()) {
                return None;
            }
            let totals = state.plan.status(Time::ZERO).totals;
            match totals.pending + totals.reported {
                0 => Some(Ok(())),
                // A submitter that does not take this lock has just come.
                _ if state.plan.has_work() && !life.is_halted() => None,
                _ => Some(Err(WaitError::Stopped)),
            }
        })?
    }

    /// The counters, and the callbacks that are running.
    pub fn full_status(self: &Arc<Self>) -> EngineStatus {
        LifeCycle::of(self).status()
    }

    /// Runs turns for as long as there are any or, with `skip`, just one. Returns their number.
    #[inline]
    fn take_turns<'a>(
        &'a self,
        mut state: Locked<'a, P>,
        (worker, turn): (&mut Worker<'_>, &mut P::Turn),
        callbacks: &P::Callbacks,
        skip: Option<usize>,
    ) -> (Locked<'a, P>, usize) {
        let life = &self.parts.life;
        let (mut turns, mut busy) = (0, None);
        while self.may_begin() && (skip.is_none() || turns == 0) {
            let State { plan, clock, .. } = &mut *state;
            let Some(call) = plan.begin(turn, clock, skip) else { break };
            busy.get_or_insert_with(|| worker.stopwatch.enter(&self.parts.meter));
            worker.stopwatch.set_call(call);
            self.unlock_and_wake(state);
            self.parts.identity.runtime().inspect(|runtime| runtime.note_busy());
            P::tidy(turn, &self.parts);
            P::run(turn, callbacks, worker);
            turns += 1;
            state = self.lock();
            let State { plan, clock, .. } = &mut *state;
            plan.end(turn, clock);
            if life.needs_attention() || turns % 256 == 0 {
                life.notify_room();
            }
        }
        if let Some(busy) = busy {
            worker.stopwatch.set_call(OTHER_CALL);
            self.unlock_and_wake(state);
            P::tidy(turn, &self.parts);
            state = self.lock();
            drop(busy);
        }
        // Also without a turn: `begin` may have found that what seemed due is not.
        life.notify_idle();
        (state, turns)
    }

    fn sleep(&self, state: &mut Locked<'_, P>) {
        let next_time = self.next_time_of(&state.plan);
        let alarm = state.workers.fall_asleep(next_time);
        match self.parts.life.instant(alarm) {
            Some(deadline) => drop(self.wake.wait_until(state, deadline)),
            None => self.wake.wait(state),
        }
        state.workers.wake_up(alarm);
    }
}

impl<P: Plan> Engine for Pool<P> {
    fn parts(&self) -> &Parts {
        &self.parts
    }

    fn threads(&self) -> Vec<String> {
        let threads = self.parts.settings().workers + usize::from(P::HAS_UPKEEP);
        (0..threads).map(|index| format!("{}-{index}", self.parts.identity.name())).collect()
    }

    fn start(self: Arc<Self>) -> anyhow::Result<()> {
        self.parts.life.start();
        Ok(())
    }

    fn work(&self, index: usize) {
        let Some(callbacks) = self.callbacks.lock().clone() else { return };
        let (mut worker, mut turn) = (Worker::new(&self.parts, index), P::Turn::default());
        let mut state = self.lock();
        while !self.parts.life.is_closed() {
            let turns;
            (state, turns) = self.take_turns(state, (&mut worker, &mut turn), &callbacks, None);
            if turns == 0 {
                self.sleep(&mut state);
                worker.stopwatch.wake();
            } else if state.workers.searching == 0 && state.plan.next_time() != Time::ZERO {
                state.workers.searching += 1;
                self.has_news.store(false, Relaxed);
                drop(state);
                if turns > 1 {
                    pause_for(LINGER);
                }
                spin_until(|| self.has_news.load(Relaxed));
                state = self.lock();
                state.workers.searching -= 1;
            }
        }
    }

    fn with_load(&self, decide: &mut dyn FnMut(Load)) {
        let Some(state) = self.try_lock_briefly() else { return self.parts.life.wake_runner() };
        let _no_submitters = state.plan.lock_intake();
        let has_upkeep = P::HAS_UPKEEP && self.next_time_of(&state.plan) == Time::ZERO;
        decide(match state.plan.has_work() {
            _ if has_upkeep => Load::Upkeep,
            true => Load::Work,
            false => Load::None,
        });
    }

    fn drain(&self, horizon: Time) {
        let mut state = self.lock();
        let State { plan, clock, .. } = &mut *state;
        plan.drain(horizon, clock);
        self.unlock_and_wake(state);
        self.parts.life.interrupts.notify();
        self.parts.life.notify_idle();
    }

    fn wake(&self) {
        drop(self.lock());
        self.wake.notify_all();
    }

    fn hand_over(&self, force: bool) {
        let callbacks = self.callbacks.lock().clone();
        let mut state = self.lock();
        let State { plan, clock, .. } = &mut *state;
        let unfinished = plan.take_unfinished(force, clock);
        self.unlock_and_wake(state);
        P::hand_over(unfinished, callbacks.as_deref(), &self.parts);
    }

    fn release(&self) {
        let _callbacks = self.callbacks.lock().take();
    }

    fn status(&self) -> EngineStatus {
        if let Some(state) = self.state.try_lock_for(STUCK) {
            return state.plan.status(self.parts.life.now());
        }
        let stuck = Activity::new(UNDER_THE_LOCK.to_owned(), "unknown".to_owned(), STUCK);
        EngineStatus { running: vec![stuck], ..EngineStatus::default() }
    }

    fn describe(&self, call: u64) -> String {
        match self.try_lock_briefly().filter(|_| call != OTHER_CALL) {
            Some(state) => state.plan.describe(call),
            None => "a callback or a destructor".to_owned(),
        }
    }

    fn holdups(&self) -> (Vec<String>, u64) {
        match self.try_lock_briefly() {
            Some(state) => (state.plan.holdups(), state.plan.status(Time::ZERO).totals.pending),
            None => (vec![UNDER_THE_LOCK.to_owned()], 0),
        }
    }

    fn sample(&self) -> bool {
        let Some(mut state) = self.state.try_lock() else { return true };
        let was_fresh = std::mem::take(&mut state.clock.is_fresh);
        if !was_fresh && !self.parts.meter.is_busy() {
            state.plan.shrink();
        }
        was_fresh
    }

    fn step(&self, pick: u64) -> bool {
        let Some(callbacks) = self.callbacks.lock().clone() else { return false };
        // The choice is among as many keys as real workers could be holding.
        let skip = (pick % self.parts.settings().workers as u64) as usize;
        let (mut worker, mut turn) = (Worker::new(&self.parts, 0), P::Turn::default());
        self.take_turns(self.lock(), (&mut worker, &mut turn), &callbacks, Some(skip)).1 > 0
    }

    fn next_time(&self) -> Time {
        self.next_time_of(&self.lock().plan)
    }
}

impl<P: Plan> fmt::Debug for Pool<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.identity.fmt(f)
    }
}

impl<P> fmt::Debug for State<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}
