use std::sync::{Arc, OnceLock};
use std::time::Duration;

use creel_core::sync::Ordering::{Relaxed, SeqCst};
use creel_core::sync::{AtomicBool, AtomicU8, AtomicU64, Condvar, MutexGuard};
use creel_core::{Blocked, Runtime, Signal, Time};

use crate::identity::Identity;
use crate::silence::Moment;

/// The bit of `Life::attention` that a worker clears when it has looked up.
const REQUESTED: u8 = 1;
/// The bit of `Life::attention` that is never cleared, so that no worker can miss the halt.
const HALTED: u8 = 2;

/// How far an engine's stop has come. Each stage includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The engine takes work from everybody.
    #[default]
    Open,
    /// The engine takes work only from the threads of services that are stopping.
    Draining,
    /// The engine starts no more work. What it holds is unfinished.
    Halted,
    /// The work that is running is told to give up.
    Interrupted,
    /// The engine takes no work, and its threads end.
    Closed,
    /// The tree has counted the unfinished work, and has gone on.
    Counted,
}

/// Where an engine is in its life, and the engine's clock. Any thread reads this without a lock.
#[derive(Debug)]
pub struct Life {
    pub(crate) identity: Arc<Identity>,
    /// The tree's time when the engine started, which is zero on the engine's own clock, and the sum
    /// of the tree's pauses then, in nanoseconds.
    started: OnceLock<(Time, u64)>,
    /// On the tree's clock: when a thread of the engine fell asleep, and when it plans to wake. After a
    /// pause, a submitter may read the clock before that thread has noticed anything.
    asleep_since: AtomicU64,
    planned_wake: AtomicU64,
    stage: AtomicU8,
    /// Workers have to look up from their work: see [`needs_attention`](Self::needs_attention).
    attention: AtomicU8,
    /// During a stop, the engine's time by which its calls should have returned.
    return_by: AtomicU64,
    out_of_time: AtomicBool,
    /// A hand-over now might end a wait.
    hand_over_wanted: AtomicBool,
    /// How often a hand-over has made room.
    hand_overs: AtomicU64,
    /// Notified when there may be room, when the engine may be idle, and when the stage changes.
    pub changed: Arc<Signal>,
    /// Notified when the stage changes, and when an engine has news for a callback that sleeps.
    pub interrupts: Signal,
    /// Notified only when the stage changes.
    pub(crate) stage_changed: Signal,
}

impl Life {
    pub(crate) fn new(identity: Arc<Identity>) -> Self {
        Self {
            identity,
            started: OnceLock::new(),
            asleep_since: AtomicU64::new(0),
            planned_wake: AtomicU64::new(Time::NEVER.0),
            stage: AtomicU8::new(Stage::Open as u8),
            attention: AtomicU8::new(0),
            return_by: AtomicU64::new(Time::NEVER.0),
            out_of_time: AtomicBool::new(false),
            hand_over_wanted: AtomicBool::new(false),
            hand_overs: AtomicU64::new(0),
            changed: Arc::default(),
            interrupts: Signal::default(),
            stage_changed: Signal::default(),
        }
    }

    /// Starts the engine's clock.
    pub fn start(&self) {
        let start = |tree: &Arc<Runtime>| (tree.now(), tree.pauses.total_nanos(tree.now()));
        self.started.get_or_init(|| self.identity.runtime().map(start).unwrap_or_default());
    }

    /// Whether the engine has ever started.
    pub fn is_started(&self) -> bool {
        self.started.get().is_some()
    }

    /// Whether the engine has not started, and still may.
    pub(crate) fn awaits_start(&self) -> bool {
        !self.is_started() && self.stage() == Stage::Open
    }

    /// The engine's time: the tree's clock, counted from the engine's start and zero before it.
    #[inline]
    pub fn now(&self) -> Time {
        match (self.identity.runtime(), self.started.get()) {
            (Some(runtime), Some(&(started, _))) => Time(runtime.now().0.saturating_sub(started.0)),
            _ => Time::ZERO,
        }
    }

    /// A time of the engine on the tree's clock.
    pub(crate) fn tree_time(&self, time: Time) -> Time {
        self.started.get().map_or(Time::NEVER, |&(started, _)| started + time.elapsed())
    }

    /// The engine's time, with and without pauses. Call it on the engine's only thread, or under the
    /// lock that its threads sleep with.
    #[inline]
    pub fn moment(&self) -> Moment {
        let is_simulated = self.identity.is_simulated();
        let Some((runtime, &(started, paused_before))) =
            self.identity.runtime().zip(self.started.get())
        else {
            return Moment { is_simulated, ..Moment::default() };
        };
        let tree_time = runtime.now();
        let (asleep, planned) = (self.asleep_since.load(Relaxed), self.planned_wake.load(Relaxed));
        runtime.pauses.note_wake(Time(asleep), Time(planned), tree_time);
        let now = tree_time.0.saturating_sub(started.0);
        let awake = now.saturating_sub(runtime.pauses.total_nanos(tree_time) - paused_before);
        Moment { now: Time(now), awake: Time(awake), is_simulated }
    }

    /// Sleeps until `wake` is notified or it is `time`. Waking far too late counts as a pause.
    pub fn sleep_until<T>(&self, wake: &Condvar, lock: &mut MutexGuard<'_, T>, time: Time) {
        let (runtime, planned) = (self.identity.runtime(), self.tree_time(time));
        let Some((runtime, deadline)) = runtime.and_then(|own| Some((own, own.instant(planned)?)))
        else {
            return wake.wait(lock);
        };
        let asleep = runtime.now();
        self.asleep_since.store(asleep.0, Relaxed);
        self.planned_wake.store(planned.max(asleep).0, Relaxed);
        wake.wait_until(lock, deadline);
        self.planned_wake.store(Time::NEVER.0, Relaxed);
        runtime.pauses.note_wake(asleep, planned.max(asleep), runtime.now());
    }

    /// How far the stop has come.
    #[inline]
    pub fn stage(&self) -> Stage {
        use Stage::*;
        const ALL: [Stage; 6] = [Open, Draining, Halted, Interrupted, Closed, Counted];
        match self.stage.load(SeqCst) {
            0 => Open,
            later => ALL[usize::from(later)],
        }
    }

    /// Whether the engine is to start no more work.
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.stage.load(SeqCst) >= Stage::Halted as u8
    }

    /// Whether the engine takes no more work from anybody.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.stage.load(SeqCst) >= Stage::Closed as u8
    }

    /// Whether the engine's service has been asked to stop. That stays true afterwards.
    pub fn is_stopping(&self) -> bool {
        self.stage() != Stage::Open || self.identity.owner().is_some_and(|own| own.is_stopping())
    }

    /// Moves on to a later stage, and wakes the threads that wait for the engine.
    pub fn advance(&self, stage: Stage) {
        if self.stage.fetch_max(stage as u8, SeqCst) < stage as u8 {
            self.attention
                .fetch_or(if stage >= Stage::Halted { HALTED } else { REQUESTED }, SeqCst);
            self.interrupts.notify();
            self.stage_changed.notify();
            self.changed.notify();
            // After a halt the waits for this engine need the runner, which may close a cycle.
            if stage >= Stage::Halted {
                Blocked::wake_all(self.identity.runtime());
            }
            self.wake_runner();
        }
    }

    /// Whether a worker should call [`notify_room`](Self::notify_room) and look at
    /// [`is_halted`](Self::is_halted) before its next item.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.attention.load(Relaxed) != 0
    }

    /// Makes [`needs_attention`](Self::needs_attention) true.
    pub fn request_attention(&self) {
        self.attention.fetch_or(REQUESTED, SeqCst);
    }

    /// Wakes blocked submitters. Engines call this when there is plenty of room, and on
    /// [`needs_attention`](Self::needs_attention): a wake-up for each item costs more than the item.
    pub fn notify_room(&self) {
        if self.needs_attention() {
            self.attention.fetch_and(!REQUESTED, SeqCst);
        }
        self.changed.notify();
    }

    /// Wakes the threads that wait for room, and those that wait for the engine to be idle.
    pub fn notify_idle(&self) {
        self.notify_room();
        self.wake_runner();
    }

    /// During a stop, makes the runner look at the engine again.
    pub(crate) fn wake_runner(&self) {
        let stage = self.stage();
        if stage >= Stage::Halted {
            self.hand_over_wanted.store(true, SeqCst);
        }
        if stage != Stage::Open {
            self.identity.wake_runners();
        }
    }

    /// Asks the runner to hand over what this stopping engine will not run.
    pub(crate) fn request_hand_over(&self) {
        self.hand_over_wanted.store(true, SeqCst);
        self.wake_runner();
    }

    /// A hand-over has made room.
    pub fn note_hand_over(&self) {
        self.hand_overs.fetch_add(1, SeqCst);
        self.changed.notify();
    }

    pub(crate) fn hand_overs(&self) -> u64 {
        self.hand_overs.load(SeqCst)
    }

    pub(crate) fn take_hand_over_wanted(&self) -> bool {
        self.hand_over_wanted.swap(false, SeqCst)
    }

    pub(crate) fn set_return_by(&self, time: Time) {
        self.return_by.store(time.0, SeqCst);
    }

    /// Halts the engine if a call as slow as `recent` that began `now` might not return in time.
    /// Otherwise returns how long that still holds.
    pub(crate) fn check_time(&self, now: Time, recent: Duration) -> Option<Duration> {
        let returns = now + recent + recent / 4;
        let return_by = Time(self.return_by.load(SeqCst));
        if returns < return_by || return_by == Time::NEVER {
            return Some(return_by - returns);
        }
        self.out_of_time.fetch_or(!self.is_halted(), SeqCst);
        self.advance(Stage::Halted);
        None
    }

    /// Whether the engine halted because its stop had too little time left.
    pub fn ran_out_of_time(&self) -> bool {
        self.out_of_time.load(SeqCst)
    }
}
