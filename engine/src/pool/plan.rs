use creel_core::Time;

use super::clock::Clock;
use super::worker::Worker;
use crate::parts::Parts;
use crate::stats::EngineStatus;

/// An engine's scheduling decisions, without threads. The [`Pool`](super::Pool) calls the methods
/// that take `self` under its lock, so they run no user code and drop no user's value.
pub trait Plan: Send + Sized + 'static {
    /// What a worker carries out of the lock and back in. It is used again for each turn.
    type Turn: Default;
    /// The user's callbacks, which workers call outside the lock. They are dropped at stop.
    type Callbacks: Send + Sync;
    /// Unfinished work, on its way out of the lock.
    type Unfinished;

    /// Whether the plan has more to do than its work, such as timeouts and listeners. Then the pool
    /// has a thread more than workers, and calls [`begin`](Self::begin) on a halted engine too.
    const HAS_UPKEEP: bool = false;

    /// Puts the next work that is due into `turn`, and returns a number other than 0 for
    /// [`describe`](Self::describe). A simulation passes `skip`, which is below the number of
    /// workers: that many keys, or as many as there are, may be overtaken.
    fn begin(
        &mut self,
        turn: &mut Self::Turn,
        clock: &mut Clock,
        skip: Option<usize>,
    ) -> Option<u64>;

    /// Does the turn's work, outside the lock. It catches the panics of user code.
    fn run(turn: &mut Self::Turn, callbacks: &Self::Callbacks, worker: &mut Worker<'_>);

    /// Records a turn that has run. Values to drop stay in the turn, for [`tidy`](Self::tidy).
    fn end(&mut self, turn: &mut Self::Turn, clock: &mut Clock);

    /// Drops what `begin` and `end` have left in the turn, outside the lock. The next turn's work
    /// may be in the turn already.
    fn tidy(_turn: &mut Self::Turn, _parts: &Parts) {}

    /// When `begin` will next have work: `Time::ZERO` for now. Too early is harmless.
    fn next_time(&self) -> Time;

    /// Whether accepted work has yet to run or to end.
    fn has_work(&self) -> bool;

    /// Whether work that will not be run takes up room in an engine that has not halted.
    fn holds_unfinished(&self) -> bool {
        false
    }

    /// Keeps submitters out, for a plan whose submitters do not take the pool's lock.
    fn lock_intake(&self) -> impl Sized {}

    /// The stop has come: work that is due by `horizon` is due now, and nothing is paused.
    fn drain(&mut self, _horizon: Time, _clock: &mut Clock) {}

    /// Takes out the work that will not be run; see [`Engine::hand_over`](crate::Engine::hand_over).
    /// A halted engine will run none. A closed one also gives up the user's functions that it holds.
    fn take_unfinished(&mut self, force: bool, clock: &mut Clock) -> Self::Unfinished;

    /// Gives each item to [`Handover::give`](crate::Handover::give), outside the lock.
    fn hand_over(unfinished: Self::Unfinished, callbacks: Option<&Self::Callbacks>, parts: &Parts);

    /// The counters.
    fn status(&self, now: Time) -> EngineStatus;

    /// Names the work that `begin` returned this number for, while its turn lasts.
    fn describe(&self, _call: u64) -> String {
        "a task".to_owned()
    }

    /// Names accepted work that is under way without a worker.
    fn holdups(&self) -> Vec<String> {
        Vec::new()
    }

    /// Frees buffers that a burst has made large. The engine has been idle for a while.
    fn shrink(&mut self) {}
}
