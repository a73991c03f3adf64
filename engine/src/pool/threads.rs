//! Worker threads around a plan.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::Relaxed;
use creel_core::sync::{
    AtomicBool, CachePadded, Condvar, Deferral, DeferringGuard, DeferringMutex, Mutex, pause_for,
    spin_until,
};
use creel_core::{Limiter, Needs, Time};
use derive_where::derive_where;

use super::config::Config;
use super::context::{Later, PlanContext};
use super::plan::Plan;
use super::table::KeyHasher;
use super::worker::Worker;
use super::workers::{Wake, Workers};
use crate::life::Stage;
use crate::meter::OTHER_CALL;
use crate::parts::Parts;
use crate::room::NeedsFn;
use crate::settings::Settings;
use crate::stats::EngineStatus;

/// How long a worker that has run out of a stream of small tasks lets more gather.
const LINGER: Duration = Duration::from_micros(10);

pub(super) type Locked<'a, P> = DeferringGuard<'a, State<P>>;

/// Worker threads around a plan.
#[derive_where(Debug)]
pub struct Pool<P: Plan> {
    /// What every engine has.
    pub parts: Parts,
    /// No user code runs under this lock, but for a key's `Eq` and `Clone` and a merge function.
    #[derive_where(skip)]
    pub(super) state: CachePadded<DeferringMutex<State<P>>>,
    /// Wakes a worker; it goes with `state`.
    #[derive_where(skip)]
    pub(super) wake: Condvar,
    /// There may be work for the workers that are searching without the lock.
    #[derive_where(skip)]
    has_news: CachePadded<AtomicBool>,
    #[derive_where(skip)]
    pub(super) hasher: KeyHasher,
    /// There until the release.
    #[derive_where(skip)]
    pub(super) config: Mutex<Option<Arc<Config<P>>>>,
}

/// What the pool's lock guards.
#[derive_where(Debug)]
#[derive_where(skip_inner)]
pub struct State<P: Plan> {
    /// The engine's logic.
    pub plan: P,
    /// The engine's time and counters.
    pub cx: PlanContext<P::Item>,
    workers: Workers,
    limiter: Limiter,
    /// How many workers are in a turn, and how many spare threads have been spawned.
    pub(super) in_turns: usize,
    pub(super) spares: usize,
    /// The workers whose call has passed a timeout of the plan's own, and how long that call had run
    /// when this was first seen.
    pub(super) timed_out: Vec<(usize, Duration)>,
}

impl<P: Plan> State<P> {
    pub(super) fn has_work(&self) -> bool {
        self.plan.has_work(&self.cx)
    }

    pub(super) fn status(&self, now: Time) -> EngineStatus {
        let mut status = EngineStatus { totals: self.cx.stats.clone(), ..EngineStatus::default() };
        status.totals.pending = self.cx.pending();
        self.plan.complete_status(&mut status, now);
        status
    }
}

impl<P: Plan> Pool<P> {
    pub(super) fn new(name: &str, plan: P) -> Self {
        let parts = Parts::new(name);
        let state = State {
            plan,
            cx: PlanContext::new(parts.life.clone()),
            workers: Workers::new(),
            limiter: Limiter::default(),
            in_turns: 0,
            spares: 0,
            timed_out: Vec::new(),
        };
        let (wake, has_news, hasher, config) = Default::default();
        Self { parts, state: DeferringMutex::new(state).into(), wake, has_news, hasher, config }
    }

    pub(super) fn configure(&self, config: Config<P>) {
        self.parts.configure(config.settings);
        self.lock().cx.settings = config.settings;
        let _earlier = self.config.lock().replace(Arc::new(config));
    }

    /// Locks the plan. After a change that may make work due earlier, unlock it with
    /// [`unlock_and_wake`](Self::unlock_and_wake).
    #[inline]
    pub fn lock(&self) -> Locked<'_, P> {
        self.state.lock_in_turn()
    }

    /// Unlocks the plan, and sees to it that a worker notices what has changed.
    #[inline(always)]
    pub fn unlock_and_wake(&self, state: Locked<'_, P>) {
        // The plan's own time is never later than `next_time_of`, and is quicker to find.
        let may_wake = state.workers.has_free()
            && self.may_begin(&state)
            && state.workers.would_miss(state.plan.next_time());
        if may_wake || !state.cx.later.is_empty() {
            self.announce(state);
        }
    }

    fn announce(&self, mut state: Locked<'_, P>) {
        let later = (!state.cx.later.is_empty()).then(|| mem::take(&mut state.cx.later));
        let is_needed =
            state.workers.has_free() && state.workers.would_miss(self.next_time_of(&state));
        let wake = if is_needed { state.workers.whom_to_wake() } else { Wake::Nobody };
        if wake == Wake::Searchers && !self.has_news.load(Relaxed) {
            self.has_news.store(true, Relaxed);
        }
        drop(state);
        if wake == Wake::Sleeper {
            self.wake.notify_one();
        }
        later.into_iter().for_each(|later| self.run_later(later));
    }

    #[cold]
    pub(super) fn run_later(&self, later: Vec<Later>) {
        let errors = later.into_iter().filter_map(|code| creel_core::catch(code).err());
        errors.for_each(|error| self.parts.identity.fail(error));
    }

    #[inline]
    fn may_begin(&self, state: &State<P>) -> bool {
        // A worker that was stuck and has returned makes one too many.
        let has_place = state.spares == 0
            || state.in_turns < Self::regular_threads(&state.cx.settings) + state.cx.stuck.len();
        has_place
            && if P::HAS_UPKEEP {
                !self.parts.life.is_closed()
            } else {
                !self.parts.life.is_halted()
            }
    }

    pub(super) fn regular_threads(settings: &Settings) -> usize {
        settings.workers + usize::from(P::HAS_UPKEEP)
    }

    #[inline]
    pub(super) fn next_time_of(&self, state: &State<P>) -> Time {
        match self.may_begin(state) {
            true => state.plan.next_time().max(state.limiter.next_time(state.cx.settings.rate)),
            false => Time::NEVER,
        }
    }

    /// Room is made by the workers that are in a call, and by any that is about to begin one.
    /// What will not be run, because of a stop or a key's panic, gives its room up in a hand-over.
    pub fn room_needs(self: &Arc<Self>) -> NeedsFn {
        let pool = self.clone();
        Box::new(move || {
            let mut state = pool.lock();
            let (meter, next_time) = (&pool.parts.meter, state.plan.next_time());
            let running = meter.workers_in(|_| true);
            let threads = Self::regular_threads(&state.cx.settings) + state.cx.stuck.len();
            let is_about_to = running.len() < threads && state.cx.has_reached(next_time);
            if is_about_to {
                Needs::Nobody
            } else if !running.is_empty() || state.has_work() {
                Needs::Any(running)
            } else if state.cx.depth() == 0
                || (state.cx.stage() == Stage::Open && state.cx.awaiting_hand_over() == 0)
            {
                // The engine has emptied since the caller found it full.
                Needs::Nobody
            } else {
                pool.parts.life.request_hand_over();
                meter.hand_over_needs()
            }
        })
    }

    /// Runs turns for as long as there are any or, in a simulation, just one. Returns their number.
    #[inline]
    pub(super) fn take_turns<'a>(
        &'a self,
        mut state: Locked<'a, P>,
        (worker, turn): (&mut Worker<'_>, &mut P::Turn),
        callbacks: &P::Callbacks,
    ) -> (Locked<'a, P>, usize) {
        let life = &self.parts.life;
        let (mut turns, mut busy) = (0, None);
        while self.may_begin(&state) && (state.cx.may_overtake.is_none() || turns == 0) {
            let State { plan, cx, limiter, in_turns, .. } = &mut *state;
            let rate = cx.settings.rate;
            if !cx.has_reached(limiter.next_time(rate)) || !plan.begin(turn, cx) {
                break;
            }
            if let Some(rate) = rate.filter(|_| cx.call != OTHER_CALL) {
                limiter.start(rate, cx.now());
            }
            *in_turns += 1;
            busy.get_or_insert_with(|| worker.stopwatch.enter(&self.parts.meter));
            worker.stopwatch.set_call(cx.call);
            self.unlock_and_wake(state);
            self.parts.identity.runtime().inspect(|runtime| runtime.note_busy());
            P::tidy(turn, worker);
            P::run(turn, callbacks, worker);
            if mem::take(&mut worker.has_key_name) {
                worker.stopwatch.set_key_name(None);
            }
            turns += 1;
            state = self.lock();
            let State { plan, cx, in_turns, timed_out, .. } = &mut *state;
            *in_turns -= 1;
            timed_out.retain(|&(other, _)| other != worker.index);
            cx.stuck.retain(|&stuck| stuck != worker.index);
            mem::take(&mut worker.times).add_to(&mut cx.stats);
            cx.stats.failed += mem::take(&mut worker.failed);
            plan.end(turn, cx);
            if life.needs_attention() || turns % 256 == 0 {
                life.notify_room();
            }
        }
        if busy.is_some() || !state.cx.later.is_empty() {
            let busy = busy.unwrap_or_else(|| worker.stopwatch.enter(&self.parts.meter));
            worker.stopwatch.set_call(OTHER_CALL);
            self.unlock_and_wake(state);
            P::tidy(turn, worker);
            state = self.lock();
            drop(busy);
            turns = turns.max(1);
        }
        // Also without a turn: `begin` may have found that what seemed due is not.
        life.notify_idle();
        (state, turns)
    }

    /// One thread's loop.
    pub(super) fn work_until_closed(&self, index: usize) {
        let Some(config) = self.config.lock().clone() else { return };
        let (mut worker, mut turn) = (Worker::new(&self.parts, index), P::Turn::default());
        let mut state = self.lock();
        while !self.parts.life.is_closed() {
            let turns;
            (state, turns) = self.take_turns(state, (&mut worker, &mut turn), &config.callbacks);
            if turns == 0 {
                state = self.sleep(state);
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

    fn sleep<'a>(&'a self, mut state: Locked<'a, P>) -> Locked<'a, P> {
        if Deferral::has_deferred() {
            drop(state);
            state = self.lock();
            if self.parts.life.is_closed() {
                return state;
            }
        }
        let next_time = self.next_time_of(&state);
        let alarm = state.workers.fall_asleep(next_time);
        self.parts.life.sleep_until(&self.wake, &mut state.inner, alarm);
        state.workers.wake_up(alarm);
        state
    }
}
