//! The workers: taking turns, searching, sleeping and being woken.

use std::time::Duration;

use creel_core::sync::Ordering::Relaxed;
use creel_core::sync::{MutexGuard, pause_for, spin_until};
use creel_core::{Stage, Time};
use creel_service::ServiceContext;

use super::{Plan, Pool, State};

/// How long a worker that has run out of a stream of small tasks lets more gather.
const LINGER: Duration = Duration::from_micros(10);

type Locked<'a, P> = MutexGuard<'a, State<P>>;

/// A thread is busy, searching or asleep. Whenever there is work, now or later, and a thread is
/// free, one is searching or has its alarm set.
pub(super) struct Crew {
    pub(super) seats: Vec<Seat>,
    pub(super) busy: usize,
    /// They will look at the plan again before they sleep.
    searching: usize,
    sleeping: usize,
    /// Sleepers that have been woken, and are counted as searching already.
    woken: usize,
    /// When the first sleeper wakes by itself.
    alarm: Time,
}

impl Default for Crew {
    fn default() -> Self {
        Self { seats: Vec::new(), busy: 0, searching: 0, sleeping: 0, woken: 0, alarm: Time::NEVER }
    }
}

#[derive(Clone, Default)]
pub(super) struct Seat {
    /// It is running user code: a turn, or destructors after one.
    pub(super) busy: bool,
    pub(super) work: Option<u64>,
    /// When a sample first saw this turn.
    pub(super) seen: Option<Time>,
}

impl Crew {
    pub(super) fn set(&mut self, seat: usize, busy: bool, work: Option<u64>) {
        self.busy = self.busy + usize::from(busy) - usize::from(self.seats[seat].busy);
        self.seats[seat] = Seat { busy, work, seen: None };
    }
}

impl<P: Plan> Pool<P> {
    /// Unlocks the plan, and sees to it that a worker notices what has changed.
    #[inline]
    pub fn announce(&self, mut state: Locked<'_, P>) {
        let wake = self.recruit(&mut state);
        drop(state);
        if wake {
            self.wake.notify_one();
        }
    }

    /// Whether a sleeper has to be woken.
    #[inline]
    fn recruit(&self, state: &mut State<P>) -> bool {
        let crew = &mut state.crew;
        if crew.searching + crew.sleeping == 0 || state.plan.next_time() >= crew.alarm {
            return false;
        }
        if crew.searching > 0 {
            if !self.news.load(Relaxed) {
                self.news.store(true, Relaxed);
            }
            return false;
        }
        (crew.sleeping, crew.searching, crew.woken) = (crew.sleeping - 1, 1, crew.woken + 1);
        true
    }

    /// Runs turns for as long as there are any, or just one. Returns the lock and their number.
    #[inline]
    pub(super) fn take_turns<'a>(
        &'a self,
        mut state: Locked<'a, P>,
        seat: usize,
        turn: &mut P::Turn,
        skip: Option<usize>,
        (callbacks, cx): (&P::Callbacks, &ServiceContext),
    ) -> (Locked<'a, P>, usize) {
        let mut turns = 0;
        while !self.gate.is_halted() && (skip.is_none() || turns == 0) {
            let State { plan, clock, crew, .. } = &mut *state;
            let Some(work) = plan.begin(turn, clock, skip) else { break };
            crew.set(seat, true, Some(work));
            self.announce(state);
            cx.runtime().note_busy();
            P::tidy(turn, cx);
            P::run(turn, callbacks, &self.gate, cx);
            turns += 1;
            state = self.lock();
            let State { plan, clock, .. } = &mut *state;
            plan.end(turn, clock);
            if self.gate.needs_attention() || turns % 256 == 0 {
                self.gate.made_room();
            }
        }
        if turns > 0 {
            state.crew.set(seat, true, None);
            self.announce(state);
            P::tidy(turn, cx);
            state = self.lock();
            state.crew.set(seat, false, None);
            self.gate.went_idle();
        }
        (state, turns)
    }

    pub(super) fn work(&self, seat: usize, callbacks: &P::Callbacks, cx: &ServiceContext) {
        let mut turn = P::Turn::default();
        let mut state = self.lock();
        while self.gate.stage() != Stage::Closed {
            let turns;
            (state, turns) = self.take_turns(state, seat, &mut turn, None, (callbacks, cx));
            if turns == 0 {
                self.sleep(&mut state);
            } else if state.crew.searching == 0 && state.plan.next_time() != Time::ZERO {
                state.crew.searching += 1;
                self.news.store(false, Relaxed);
                drop(state);
                self.search(turns > 1);
                state = self.lock();
                state.crew.searching -= 1;
            }
        }
    }

    /// Waits some microseconds for news, which is far cheaper than being woken.
    fn search(&self, linger: bool) {
        if linger {
            pause_for(LINGER);
        }
        spin_until(|| self.news.load(Relaxed));
    }

    fn sleep(&self, state: &mut Locked<'_, P>) {
        let time = if self.gate.is_halted() { Time::NEVER } else { state.plan.next_time() };
        let keeps_alarm = time < state.crew.alarm;
        state.crew.alarm = state.crew.alarm.min(time);
        state.crew.sleeping += 1;
        match self.gate.instant(time).filter(|_| keeps_alarm) {
            Some(deadline) => drop(self.wake.wait_until(state, deadline)),
            None => self.wake.wait(state),
        }
        let crew = &mut state.crew;
        if keeps_alarm && crew.alarm == time {
            crew.alarm = Time::NEVER;
        }
        if crew.woken > 0 {
            (crew.woken, crew.searching) = (crew.woken - 1, crew.searching - 1);
        } else {
            crew.sleeping -= 1;
        }
    }
}
