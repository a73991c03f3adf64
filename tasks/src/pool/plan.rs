use std::sync::Arc;
use std::time::Duration;

use creel_core::{EngineStatus, Gate, Time};
use creel_service::ServiceContext;

/// Of work that comes thick and fast, one item in this many is timed.
const TIME_EVERY: u64 = 32;
/// Work that comes this long after the last that was timed is timed too.
const CALM: Duration = Duration::from_millis(1);

/// An engine's scheduling decisions, without threads. The [`Pool`](super::Pool) calls the methods
/// that take `self` under its lock, so they run no user code and drop no user's value.
pub trait Plan: Send + Sized + 'static {
    /// What a worker carries out of the lock and back in. It is used again for each turn.
    type Turn: Default;
    /// The user's callbacks, which workers call outside the lock. They are dropped at stop.
    type Callbacks: Default + Send + Sync;
    /// What a stop leaves undone, and whatever else holds users' values.
    type Leftovers;

    /// Threads besides the workers, for a plan that keeps one free.
    const SPARE_THREADS: usize = 0;

    /// Refuses settings that make no sense.
    fn check(&self, callbacks: &Self::Callbacks) -> anyhow::Result<()>;

    /// The engine starts, with this many workers.
    fn set_workers(&mut self, _workers: usize) {}

    /// Puts the next work that is due into `turn`, and returns a number for
    /// [`describe`](Self::describe). A simulation passes `skip`, which is below the number of
    /// workers: that many keys, or as many as there are, may be overtaken.
    fn begin(
        &mut self,
        turn: &mut Self::Turn,
        clock: &mut Clock,
        skip: Option<usize>,
    ) -> Option<u64>;

    /// Does the turn's work, outside the lock. It catches the panics of user code.
    fn run(turn: &mut Self::Turn, callbacks: &Self::Callbacks, gate: &Gate, cx: &ServiceContext);

    /// Books a turn that has run. Values to drop stay in it, for [`tidy`](Self::tidy).
    fn end(&mut self, turn: &mut Self::Turn, clock: &mut Clock);

    /// Drops what `begin` and `end` have left in the turn, outside the lock. The next turn's work
    /// may be in it already.
    fn tidy(turn: &mut Self::Turn, cx: &ServiceContext);

    /// Frees buffers that a burst has made large. The engine has been idle for a while.
    fn give_back(&mut self) {}

    /// When `begin` will next have work: `Time::ZERO` for now. Too early is harmless.
    fn next_time(&self) -> Time;

    /// The stop has come to the engines: all work is due now, and nothing is paused. The gate may
    /// have halted, so whoever sleeps on the work must be woken.
    fn drain(&mut self, clock: &mut Clock);

    /// The engine closes with work undone. Whoever sleeps on that work must be woken, to see that.
    fn halt(&mut self) {}

    /// Calls `decide` while nothing can be accepted, with the number of items ever accepted and
    /// whether any of them is still to be run or running.
    fn settle<R>(&self, decide: impl FnOnce(u64, bool) -> R) -> R;

    /// Takes out all that is not running.
    fn take_leftovers(&mut self) -> Self::Leftovers;

    /// Hands that over, outside the lock. Once that is done, a destructor's panic may go on.
    fn hand_over(leftovers: Self::Leftovers, callbacks: &Self::Callbacks, gate: &Gate);

    /// The counters. The pool adds refusals and running callbacks and, once the leftovers have been
    /// taken, counts what is still `pending` as reported.
    fn status(&self, clock: &mut Clock) -> EngineStatus;

    /// Names the work that `begin` returned this number for, while its turn lasts.
    fn describe(&self, _work: u64) -> String {
        "a task".to_owned()
    }
}

/// The engine's time. Reading the clock costs as much as a small task, so plans ask for no more
/// than they need.
#[derive(Debug)]
pub struct Clock {
    gate: Arc<Gate>,
    latest: Time,
    /// It has been read since the last sample.
    pub(super) fresh: bool,
    items: u64,
    calm_from: Time,
}

impl Clock {
    pub(super) fn new(gate: Arc<Gate>) -> Self {
        Self { gate, latest: Time::ZERO, fresh: false, items: 0, calm_from: Time::ZERO }
    }

    /// Reads the clock.
    #[inline]
    pub fn now(&mut self) -> Time {
        (self.latest, self.fresh) = (self.gate.now(), true);
        self.latest
    }

    /// The last reading, however old.
    #[inline]
    pub fn latest(&self) -> Time {
        self.latest
    }

    /// A reading that is no older than the period of samples. A simulation takes none.
    #[inline]
    pub fn recent(&mut self) -> Time {
        let Some(runtime) = self.gate.runtime() else { return self.latest };
        if self.fresh && runtime.is_busy() && runtime.simulator().is_none() {
            return self.latest;
        }
        // Only a sample ends a reading's freshness, and work that cannot start asks for none.
        runtime.note_busy();
        self.now()
    }

    /// Reads the clock if the next item is one of those that are timed.
    #[inline]
    pub fn now_if_timed(&mut self) -> Option<Time> {
        self.items += 1;
        let is_calm = !self.fresh || self.latest >= self.calm_from;
        (is_calm || self.items.is_multiple_of(TIME_EVERY)).then(|| {
            self.calm_from = self.now() + CALM;
            self.latest
        })
    }

    /// Whether `time` has come.
    #[inline]
    pub fn has_reached(&mut self, time: Time) -> bool {
        time <= self.latest || (time != Time::NEVER && time <= self.now())
    }
}
