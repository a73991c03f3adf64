//! Admission: who may submit to an engine, who waits, and who is let in over capacity.

use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, ptr};

use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, AtomicU8, AtomicU64, Instant};
use crate::waits::Blocked;
use crate::{InvalidSetting, Reason, Refused, Role, Runtime, Signal, Time, WaitError};

/// How long a blocked submitter holds out for plenty of room before it asks for any at all.
const NAP: Duration = Duration::from_millis(1);

/// Whom an engine admits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Everybody.
    Open,
    /// Its tree's threads.
    Draining,
    /// Nobody.
    Closed,
}

/// How long a submission waits for room.
#[derive(Clone, Copy, Debug)]
pub enum Patience {
    /// Not at all, and it never goes over capacity.
    None,
    /// Up to this long.
    For(Duration),
}

impl Patience {
    /// As long as it takes.
    pub const FOREVER: Patience = Patience::For(Duration::MAX);
}

/// How many items an engine holds.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Where submitters begin to wait.
    pub capacity: usize,
    /// How many more it takes from those who must not wait.
    pub headroom: usize,
}

impl Limits {
    /// Where everybody is refused.
    pub fn ceiling(self) -> usize {
        self.capacity.saturating_add(self.headroom)
    }

    /// Refuses limits that admit nothing.
    pub fn check(self) -> Result<(), InvalidSetting> {
        InvalidSetting::unless(self.capacity > 0, "capacity", "at least 1")
    }
}

/// An engine's way in. The engine changes the stage and calls [`judge`](Self::judge) under its own
/// lock, which makes accepting and closing one decision.
pub struct Gate {
    name: Arc<str>,
    tree: OnceLock<(Arc<Runtime>, String)>,
    /// The tree's time when the engine started, which is zero on the engine's own clock.
    started: OnceLock<Time>,
    stage: AtomicU8,
    /// The engine starts no more work, and what it holds will be reported.
    halted: AtomicBool,
    /// A submitter wants any room at all, or the engine is halted.
    attention: AtomicBool,
    refused: AtomicU64,
    /// Notified when there may be room, when the engine is idle, and when the stage changes.
    pub changed: Signal,
}

impl Gate {
    /// An open gate for an engine that has not started.
    pub fn new(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            tree: OnceLock::new(),
            started: OnceLock::new(),
            stage: AtomicU8::new(Stage::Open as u8),
            halted: AtomicBool::new(false),
            attention: AtomicBool::new(false),
            refused: AtomicU64::new(0),
            changed: Signal::default(),
        })
    }

    /// The engine's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The engine's path, or its name while it is in no tree.
    pub fn path(&self) -> &str {
        self.tree.get().map_or(&self.name, |(_, path)| path)
    }

    /// Records the tree that owns the engine.
    pub fn attach(&self, runtime: &Arc<Runtime>, path: String) {
        self.tree.get_or_init(|| (runtime.clone(), path));
    }

    /// The runtime of the tree that owns the engine.
    #[inline]
    pub fn runtime(&self) -> Option<&Arc<Runtime>> {
        self.tree.get().map(|(runtime, _)| runtime)
    }

    /// Starts the engine's clock.
    pub fn start(&self, now: Time) {
        self.started.get_or_init(|| now);
    }

    /// Whether the engine has ever started.
    pub fn is_started(&self) -> bool {
        self.started.get().is_some()
    }

    /// The engine's time: the tree's clock, counted from the engine's start and zero before it.
    #[inline]
    pub fn now(&self) -> Time {
        match (self.runtime(), self.started.get()) {
            (Some(runtime), Some(&started)) => Time::ZERO + (runtime.now() - started),
            _ => Time::ZERO,
        }
    }

    /// A time of the engine on the tree's clock.
    pub fn tree_time(&self, time: Time) -> Time {
        self.started.get().map_or(Time::NEVER, |&started| started + time.elapsed())
    }

    /// A time of the engine, for the operating system to sleep until.
    pub fn instant(&self, time: Time) -> Option<Instant> {
        self.runtime()?.instant(self.tree_time(time))
    }

    /// Whom the engine admits.
    #[inline]
    pub fn stage(&self) -> Stage {
        match self.stage.load(SeqCst) {
            0 => Stage::Open,
            1 => Stage::Draining,
            _ => Stage::Closed,
        }
    }

    /// Moves on to a later stage, and wakes those who wait.
    pub fn advance(&self, stage: Stage) {
        self.stage.fetch_max(stage as u8, SeqCst);
        self.changed.notify();
    }

    /// Begins to refuse outsiders. An engine that discards or has not started halts too, so that
    /// nobody goes on waiting for its work.
    pub fn drain(&self, discards: bool) {
        if discards || !self.is_started() {
            self.halt();
        }
        self.advance(Stage::Draining);
    }

    /// Makes the engine start no more work.
    pub fn halt(&self) {
        self.halted.store(true, SeqCst);
        self.attention.store(true, SeqCst);
        self.changed.notify();
    }

    /// Whether the engine is to start no more work.
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.halted.load(SeqCst)
    }

    /// Whether a worker should call [`made_room`](Self::made_room) and look at
    /// [`is_halted`](Self::is_halted) before its next item.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.attention.load(Relaxed)
    }

    /// Makes [`needs_attention`](Self::needs_attention) true.
    pub fn call_attention(&self) {
        self.attention.store(true, SeqCst);
    }

    /// Wakes blocked submitters. Engines call it when there is plenty of room, and on
    /// [`needs_attention`](Self::needs_attention): to wake them for each item costs more than the item.
    pub fn made_room(&self) {
        if self.needs_attention() {
            self.attention.store(false, SeqCst);
            self.attention.fetch_or(self.is_halted(), SeqCst);
        }
        self.changed.notify();
    }

    /// Tells those who wait for the engine to be idle that it may be.
    pub fn went_idle(&self) {
        self.made_room();
        if let Some(runtime) = self.runtime().filter(|_| self.stage() != Stage::Open) {
            runtime.runner.notify();
        }
    }

    /// Whether the calling thread runs this engine's callbacks.
    pub fn is_own_thread(&self) -> bool {
        Role::with(|_, role| matches!(role, Role::Worker(gate) if ptr::eq(&**gate, self)))
            == Some(true)
    }

    /// Whether the calling thread belongs to the engine's tree; to any tree, while it has none.
    pub fn is_tree_thread(&self) -> bool {
        self.runtime().map_or_else(|| Role::with(|_, _| ()).is_some(), |tree| tree.is_current())
    }

    /// Decides on a submission that needs no room.
    #[inline]
    pub fn judge_stage(&self) -> Result<(), Reason> {
        match self.stage() {
            Stage::Open => Ok(()),
            Stage::Draining if self.is_tree_thread() => Ok(()),
            _ => Err(Reason::Stopped),
        }
    }

    /// Decides on `incoming` more items for an engine that holds `depth`. `over` is what
    /// [`admit`](Self::admit) passed.
    #[inline]
    pub fn judge(
        &self,
        over: bool,
        depth: usize,
        incoming: usize,
        limits: Limits,
    ) -> Result<(), Reason> {
        self.judge_stage()?;
        let total = depth.saturating_add(incoming);
        if total <= limits.capacity {
            Ok(())
        } else if incoming > limits.ceiling() || (over && total > limits.ceiling()) {
            Err(Reason::Ceiling)
        } else if over || depth == 0 {
            Ok(())
        } else {
            Err(Reason::Full)
        }
    }

    /// Submits `value`. `attempt` locks the engine, calls [`judge`](Self::judge) with the flag that
    /// it is given, and takes the value or hands it back. `what` names the value in a refusal.
    #[inline]
    pub fn admit<T, R>(
        self: &Arc<Self>,
        what: &'static str,
        value: T,
        patience: Patience,
        mut attempt: impl FnMut(T, bool) -> Result<R, (T, Reason)>,
    ) -> Result<R, Refused<T>> {
        let (value, reason) = match attempt(value, false) {
            Ok(accepted) => return Ok(accepted),
            Err(refusal) => refusal,
        };
        let mut outcome = Some(Err((value, reason)));
        let mut gave_up = None;
        if let (Reason::Full, Patience::For(timeout)) = (reason, patience) {
            gave_up = self.wait_for_room(timeout, &mut |over| {
                outcome = outcome.take().map(|last| last.or_else(|(v, _)| attempt(v, over)));
                !matches!(outcome, Some(Err((_, Reason::Full))))
            });
        }
        let outcome = outcome.expect("each attempt puts its outcome back");
        outcome.map_err(|(value, reason)| self.refuse(what, gave_up.unwrap_or(reason), value))
    }

    /// Repeats `settled` until it is true, or gives the reason not to go on.
    #[cold]
    fn wait_for_room(
        self: &Arc<Self>,
        timeout: Duration,
        settled: &mut dyn FnMut(bool) -> bool,
    ) -> Option<Reason> {
        let will_run = self.is_started() && !self.is_halted();
        let drains = Role::with(|_, role| matches!(role, Role::Drain)) == Some(true);
        if self.is_own_thread() || ((drains || !will_run) && self.is_tree_thread()) {
            settled(true);
            return None;
        }
        let Some(runtime) = self.runtime().filter(|_| self.is_started()) else {
            return Some(Reason::NotStarted);
        };
        if runtime.simulator().is_some() {
            let poll = || settled(false).then_some(());
            return Runtime::wait(Some(runtime), &self.changed, timeout, poll).err().map(|error| {
                if error == WaitError::WouldBlock { Reason::WouldBlock } else { Reason::Full }
            });
        }
        let deadline = Instant::now().checked_add(timeout);
        let mut watch = self.changed.watch();
        let blocked = Blocked::on(self, true);
        let mut naps = 0;
        loop {
            let halted = self.is_halted() && self.is_tree_thread();
            if settled(halted || blocked.as_ref().is_some_and(Blocked::closes_cycle)) {
                return None;
            }
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline) {
                return Some(Reason::Full);
            }
            // After the first nap it asks for any room. Workers read that flag without a fence, so
            // one that finishes an item just then may miss it; the second nap covers that.
            let nap_ends = (naps < 2).then(|| now + NAP);
            let notified = watch.spin_then_sleep(deadline.into_iter().chain(nap_ends).min());
            naps = if notified { 0 } else { naps + 1 };
            if naps == 1 {
                self.call_attention();
            }
        }
    }

    /// Counts a refusal and makes its error.
    #[cold]
    pub fn refuse<T>(&self, what: &'static str, reason: Reason, value: T) -> Refused<T> {
        self.refused.fetch_add(1, Relaxed);
        Refused::new(self.name.clone(), what, reason, value)
    }

    /// The number of refusals so far.
    pub fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    /// Refuses a wait for all of the engine's work where that would hang: on its own threads, and
    /// for an outsider before it has started.
    pub fn may_wait_for_all(&self) -> Result<(), WaitError> {
        if self.is_own_thread() {
            Err(WaitError::Deadlock)
        } else if !self.is_started() && self.stage() == Stage::Open && !self.is_tree_thread() {
            Err(WaitError::NotStarted)
        } else {
            Ok(())
        }
    }

    /// Waits for something that this engine's workers bring about and announce through `signal`.
    pub fn wait<T>(
        self: &Arc<Self>,
        signal: &Signal,
        timeout: Duration,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<T, WaitError> {
        if let Some(answer) = poll() {
            return Ok(answer);
        }
        // Only the thread that runs hooks could start the engine.
        let runs_hooks =
            Role::with(|_, role| matches!(role, Role::Hooks | Role::Drain)) == Some(true);
        if runs_hooks && !self.is_started() && self.is_tree_thread() {
            return Err(WaitError::NotStarted);
        }
        let runtime = self.runtime().map(|runtime| &**runtime);
        let Some(blocked) = Blocked::on(self, false) else {
            return Runtime::wait(runtime, signal, timeout, poll);
        };
        blocked.wake_submitters();
        Runtime::wait(runtime, signal, timeout, || {
            let epoch = signal.epoch();
            let deadlock =
                || blocked.is_deadlock(signal, epoch).then_some(Err(WaitError::Deadlock));
            poll().map(Ok).or_else(deadlock)
        })?
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").field("path", &self.path()).field("stage", &self.stage()).finish()
    }
}
