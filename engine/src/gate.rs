//! Admission: who may submit to an engine, who waits, and who is let in over capacity.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Relaxed, SeqCst};
use creel_core::sync::{AtomicU64, AtomicUsize, Instant};
use creel_core::{
    Awaited, Blocked, DropGuard, Duty, Needs, Party, Reason, Refused, Role, Signal, WaitError,
    WaitKind, refusal, wait_until,
};

use derive_where::derive_where;

use crate::life::{Life, Stage};
use crate::line::Line;
use crate::meter::Meter;

/// How long a blocked submitter holds out for plenty of room before it asks for any at all.
const NAP: Duration = Duration::from_millis(1);

/// Says whose progress a wait needs. Any blocked thread may call it, under no lock.
pub type NeedsFn = Box<dyn Fn() -> Needs + Send + Sync>;

/// How long a submission waits for room.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    /// Not at all, and it never goes over capacity.
    None,
    /// Up to this long.
    For(Duration),
}

impl Wait {
    /// As long as it takes.
    pub const FOREVER: Wait = Wait::For(Duration::MAX);
}

/// Decides on one attempt at a submission. Ask it under the lock that the engine closes under, which
/// makes accepting and closing one decision.
#[derive(Clone, Copy, Debug)]
pub struct Admission<'a> {
    gate: &'a Gate,
    /// The caller must not wait, and so may go over capacity.
    may_exceed: bool,
    /// The caller is the first in the line, for which room is kept.
    is_first: bool,
    /// Gets the number of items that found no room.
    wanted: &'a Cell<usize>,
}

impl Admission<'_> {
    /// Decides on a submission that needs no room, such as one that merges.
    #[inline]
    pub fn check_stage(self) -> Result<(), Reason> {
        self.gate.check_stage()
    }

    /// Decides on `incoming` more items for an engine that holds `depth`.
    #[inline]
    pub fn check(self, depth: usize, incoming: usize) -> Result<(), Reason> {
        self.check_stage()?;
        let (total, ceiling) = (depth.saturating_add(incoming), self.gate.ceiling());
        let reserved = if self.is_first { 0 } else { self.gate.reserved() };
        if total.saturating_add(reserved) <= self.capacity() {
            Ok(())
        } else if incoming > ceiling || (self.may_exceed && total > ceiling) {
            Err(Reason::Ceiling)
        } else if self.may_exceed || depth + reserved == 0 {
            Ok(())
        } else {
            self.wanted.set(incoming);
            Err(Reason::Full)
        }
    }

    /// An admission that goes over capacity, for work that would otherwise starve.
    #[must_use]
    pub fn exceeding(self) -> Self {
        Self { may_exceed: true, ..self }
    }

    /// The engine's capacity.
    #[inline]
    pub fn capacity(self) -> usize {
        self.gate.capacity()
    }

    /// Whether the caller must not wait, and so may go over a limit of the plan's own too.
    pub fn may_exceed(self) -> bool {
        self.may_exceed
    }
}

/// An engine's way in.
#[derive_where(Debug)]
pub struct Gate {
    life: Arc<Life>,
    meter: Arc<Meter>,
    /// The capacity and the ceiling, which are fixed before the engine starts.
    limits: [std::sync::atomic::AtomicUsize; 2],
    refused: AtomicU64,
    #[derive_where(skip)]
    line: Line,
    waiting_for_results: AtomicUsize,
}

/// Counts a waiting thread, until it is dropped.
struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Gate {
    pub(crate) fn new(meter: Arc<Meter>) -> Self {
        let (limits, refused, line, waiting_for_results) = Default::default();
        Self { life: meter.life.clone(), meter, limits, refused, line, waiting_for_results }
    }

    pub(crate) fn set_limits(&self, capacity: usize, headroom: usize) {
        self.limits[0].store(capacity, Relaxed);
        self.limits[1].store(capacity.saturating_add(headroom), Relaxed);
    }

    /// Where submitters begin to wait.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.limits[0].load(Relaxed)
    }

    /// The room that is kept for the first of those who wait.
    #[inline]
    pub fn reserved(&self) -> usize {
        self.line.reserved.load(SeqCst)
    }

    /// Keeps `guard` until all who wait for room now have been let in, or have given up.
    pub fn keep_for_waiters(&self, guard: &DropGuard) {
        self.line.keep_for_waiters(guard);
    }

    /// Where everybody is refused.
    #[inline]
    pub fn ceiling(&self) -> usize {
        self.limits[1].load(Relaxed)
    }

    /// Decides on a submission that needs no room.
    #[inline]
    pub fn check_stage(&self) -> Result<(), Reason> {
        match self.life.stage() {
            Stage::Open => Ok(()),
            stage if stage < Stage::Closed && self.life.identity.is_stopping_thread() => Ok(()),
            _ => Err(Reason::Stopped),
        }
    }

    /// Submits `value`, as [`EngineHandle::admit`](crate::EngineHandle::admit) does. `room_needs` says
    /// which workers are making room.
    #[inline]
    pub fn admit<T, R>(
        &self,
        what: &'static str,
        value: T,
        wait: Wait,
        room_needs: impl Fn() -> NeedsFn,
        mut attempt: impl FnMut(T, Admission<'_>) -> Result<R, (T, Reason)>,
    ) -> Result<R, Refused<T>> {
        let wanted = &Cell::new(0);
        let mut attempt = |value, may_exceed, is_first| {
            attempt(value, Admission { gate: self, may_exceed, is_first, wanted })
        };
        let (value, reason) = match attempt(value, false, false) {
            Ok(accepted) => return Ok(accepted),
            Err(refusal) => refusal,
        };
        let mut outcome = Some(Err((value, reason)));
        let mut waited = Ok(());
        if let (Reason::Full, Wait::For(timeout)) = (reason, wait) {
            waited = self.wait_for_room(
                timeout,
                wanted.get(),
                &room_needs,
                &mut |may_exceed, is_first| {
                    outcome = outcome
                        .take()
                        .map(|last| last.or_else(|(v, _)| attempt(v, may_exceed, is_first)));
                    !matches!(outcome, Some(Err((_, Reason::Full))))
                },
            );
            if self.waiting_for_room() > 0 {
                // The room that was kept for this submitter may be free now.
                self.life.changed.notify();
            }
        }
        let outcome = outcome.expect("each attempt puts its outcome back");
        outcome.map_err(|(value, reason)| self.refuse(what, waited.err().unwrap_or(reason), value))
    }

    /// Repeats `attempt`, which gets `may_exceed` and `is_first`, until that is true, or gives the reason not to go on.
    #[cold]
    fn wait_for_room(
        &self,
        timeout: Duration,
        wanted: usize,
        room_needs: &dyn Fn() -> NeedsFn,
        attempt: &mut dyn FnMut(bool, bool) -> bool,
    ) -> Result<(), Reason> {
        let (life, identity) = (&self.life, &self.life.identity);
        let is_first_or_last = life.awaits_start() || matches!(Role::duty(), Some(Duty::Drain(_)));
        if identity.own_worker().is_some() || (is_first_or_last && identity.is_tree_thread()) {
            attempt(true, false);
            return Ok(());
        }
        let runtime = identity.runtime().filter(|_| !life.awaits_start());
        let runtime = runtime.ok_or(Reason::NotStarted)?;
        // A simulated callback cannot wait, so no room is kept from it.
        let place = self.line.join(if identity.is_simulated() { 0 } else { wanted });
        let mut is_decided = |may_exceed| attempt(may_exceed, place.is_first());
        let mut watch = life.changed.watch();
        let party = Role::party();
        let is_callback = matches!(party, Some(Party::Runner(..) | Party::Worker(_)));
        let blocked = party.map(|party| self.block_for_room(party, room_needs()));
        // A spawned thread holds nothing up by waiting, until a stop waits for the thread.
        let must_not_wait_in_vain =
            || is_callback || (Role::is_stopping() && life.stage() == Stage::Open);
        let is_refused = || life.is_halted() || self.needs_hand_over(room_needs);
        let is_stuck = || {
            let Some(blocked) = blocked.as_ref().filter(|_| is_callback || !is_refused()) else {
                return false;
            };
            (must_not_wait_in_vain() && blocked.is_in_vain()) || blocked.is_stuck()
        };
        if runtime.simulator().is_some() {
            let may_exceed = life.stage() != Stage::Open || is_stuck();
            let poll = || is_decided(may_exceed).then_some(());
            return wait_until(Some(runtime), &life.changed, timeout, poll).map_err(|error| {
                if error == WaitError::WouldBlock { Reason::WouldBlock } else { Reason::Full }
            });
        }
        let deadline = Instant::now().checked_add(timeout);
        let mut naps = 0;
        while !(is_decided(false) || (is_stuck() && is_decided(true))) {
            // Only a callback has accepted work to finish, which a refusal would fail. The runner may
            // be joining any other thread, and so never come to a hand-over.
            if !is_callback && is_refused() {
                return is_decided(false).then_some(()).ok_or(Reason::Stopped);
            } else if life.is_halted() {
                life.wake_runner();
            }
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline) {
                return Err(Reason::Full);
            }
            // After the first nap the submitter asks for any room. Workers read that flag without a
            // fence, so one that finishes an item just then may miss it; the second nap covers that.
            let nap_ends = (naps < 2).then(|| now + NAP);
            let notified = watch.spin_then_sleep(deadline.into_iter().chain(nap_ends).min());
            naps = if notified { 0 } else { naps + 1 };
            if naps == 1 {
                life.request_attention();
            }
        }
        Ok(())
    }

    /// Whether only a hand-over can make room in this stopping engine.
    fn needs_hand_over(&self, room_needs: &dyn Fn() -> NeedsFn) -> bool {
        self.life.stage() != Stage::Open
            && matches!(room_needs()(), Needs::All(all) if matches!(all[..], [Party::Runner(..), ..]))
    }

    fn block_for_room(&self, party: Party, needs: NeedsFn) -> Blocked {
        let meter = self.meter.clone();
        let needs = move || if meter.life.is_halted() { meter.hand_over_needs() } else { needs() };
        let what = format!("room in `{}`", self.life.identity.path());
        let awaited = Awaited { what, needs: Box::new(needs) };
        let changed = self.life.changed.clone();
        Blocked::new(party, WaitKind::Room, awaited, move || changed.notify())
    }

    /// Counts a refusal and makes its error.
    #[cold]
    pub fn refuse<T>(&self, what: &'static str, reason: Reason, value: T) -> Refused<T> {
        self.refused.fetch_add(1, Relaxed);
        refusal(self.life.identity.name.clone(), what, reason, value)
    }

    pub(crate) fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    /// How many submitters are blocked.
    pub fn waiting_for_room(&self) -> usize {
        self.line.len.load(SeqCst)
    }

    /// Whether any thread is blocked on the engine.
    pub fn has_waiters(&self) -> bool {
        self.waiting_for_room() + self.waiting_for_results.load(SeqCst) > 0
    }

    /// Refuses a wait for all of the engine's work where that would hang: on the engine's own
    /// threads, and for an outsider before the start.
    pub fn may_wait_for_all(&self) -> Result<(), WaitError> {
        if self.life.identity.own_worker().is_some() {
            Err(WaitError::Deadlock)
        } else if self.life.awaits_start() && !self.life.identity.is_tree_thread() {
            Err(WaitError::NotStarted)
        } else {
            Ok(())
        }
    }

    /// Waits for something that the engine's workers bring about and announce through `signal`.
    /// `awaited` is called only on a thread that others can wait for.
    pub fn wait<T>(
        &self,
        signal: &Arc<impl AsRef<Signal> + Send + Sync + ?Sized + 'static>,
        timeout: Duration,
        awaited: impl FnOnce() -> Awaited,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<T, WaitError> {
        if let Some(answer) = poll() {
            return Ok(answer);
        }
        let (life, party) = (&self.life, Role::party());
        let is_hook = matches!(party, Some(Party::Runner(..))) && life.identity.is_tree_thread();
        if is_hook && life.awaits_start() {
            return Err(WaitError::NotStarted);
        }
        let _counted = Counted::new(&self.waiting_for_results);
        if life.is_halted() {
            life.wake_runner();
        }
        let blocked = party.map(|party| {
            let (life, signal, Awaited { what, needs }) = (life.clone(), signal.clone(), awaited());
            let needs = move || {
                if life.awaits_start() { Needs::All(life.identity.runners()) } else { needs() }
            };
            let awaited = Awaited { what, needs: Box::new(needs) };
            Blocked::new(party, WaitKind::Result, awaited, move || (*signal).as_ref().notify())
        });
        let is_stuck = || blocked.as_ref().is_some_and(Blocked::is_stuck);
        let poll = || poll().map(Ok).or_else(|| is_stuck().then_some(Err(WaitError::Deadlock)));
        wait_until(life.identity.runtime(), (**signal).as_ref(), timeout, poll)?
    }
}
