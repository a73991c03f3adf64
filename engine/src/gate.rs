//! Admission: who may submit to an engine, who waits, and who is let in over capacity.

use std::cell::Cell;
use std::future::poll_fn;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Relaxed, SeqCst};
use creel_core::sync::{AtomicU64, AtomicUsize, as_task};
use creel_core::{
    Awaited, Blocked, DropGuard, Needs, Party, Reason, Refused, Role, Signal, WaitError, WaitKind,
    Waiter, refusal, wait_for,
};
use derive_where::derive_where;

use crate::life::{Life, Stage};
use crate::line::Line;
use crate::meter::Meter;
use crate::room::{Attempt, NeedsFn, Pass, RoomWait};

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
    pass: Pass,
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
        let reserved = if self.pass.is_first { 0 } else { self.gate.reserved() };
        if total.saturating_add(reserved) <= self.capacity() {
            Ok(())
        } else if incoming > ceiling || (self.may_exceed() && total > ceiling) {
            Err(Reason::Ceiling)
        } else if self.may_exceed() || depth + reserved == 0 {
            Ok(())
        } else {
            self.wanted.set(incoming);
            Err(Reason::Full)
        }
    }

    /// An admission that goes over capacity, for work that would otherwise starve.
    #[must_use]
    pub fn exceeding(self) -> Self {
        Self { pass: Pass { may_exceed: true, ..self.pass }, ..self }
    }

    /// The engine's capacity.
    #[inline]
    pub fn capacity(self) -> usize {
        self.gate.capacity()
    }

    /// Whether the caller must not wait, and so may go over a limit of the plan's own too.
    pub fn may_exceed(self) -> bool {
        self.pass.may_exceed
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
    #[derive_where(skip)]
    lane_hasher: foldhash::quality::RandomState,
    waiting_for_results: AtomicUsize,
}

/// A submission that may have to be tried again.
struct Submission<'a, T, R, F> {
    gate: &'a Gate,
    outcome: Option<Result<R, (T, Reason)>>,
    attempt: F,
}

impl<T, R, F: FnMut(T, Admission<'_>) -> Result<R, (T, Reason)>> Submission<'_, T, R, F> {
    /// See [`Attempt`].
    fn repeat(&mut self, pass: Pass) -> bool {
        let admission = Admission { gate: self.gate, pass, wanted: &Cell::new(0) };
        let again = |(value, _)| (self.attempt)(value, admission);
        self.outcome = self.outcome.take().map(|last| last.or_else(again));
        !matches!(self.outcome, Some(Err((_, Reason::Full))))
    }

    /// `waited` has the reason if the wait for room was given up.
    fn finish(self, what: &'static str, waited: Result<(), Reason>) -> Result<R, Refused<T>> {
        let outcome = self.outcome.expect("each attempt puts its outcome back");
        outcome.map_err(|(value, last)| self.gate.refuse(what, waited.err().unwrap_or(last), value))
    }
}

impl Gate {
    pub(crate) fn new(meter: Arc<Meter>) -> Self {
        let (limits, refused, line, lane_hasher, waiting_for_results) = Default::default();
        Self {
            life: meter.life.clone(),
            meter,
            limits,
            refused,
            line,
            lane_hasher,
            waiting_for_results,
        }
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
        let refusal = match attempt(value, Admission { gate: self, pass: Pass::default(), wanted })
        {
            Ok(accepted) => return Ok(accepted),
            Err(refusal) => refusal,
        };
        let is_full = refusal.1 == Reason::Full;
        let mut submission = Submission { gate: self, outcome: Some(Err(refusal)), attempt };
        let waited = match wait {
            Wait::For(timeout) if is_full => {
                self.wait_for_room(timeout, wanted.get(), &room_needs, &mut |pass| {
                    submission.repeat(pass)
                })
            }
            _ => Ok(()),
        };
        submission.finish(what, waited)
    }

    #[cold]
    fn wait_for_room(
        &self,
        timeout: Duration,
        wanted: usize,
        room_needs: &dyn Fn() -> NeedsFn,
        attempt: &mut Attempt<'_>,
    ) -> Result<(), Reason> {
        if RoomWait::must_not_wait(&self.meter) {
            attempt(Pass { may_exceed: true, is_first: false });
            return Ok(());
        }
        RoomWait::join((&self.meter, &self.line), wanted, None, room_needs())?
            .wait(timeout, attempt)
    }

    /// As [`admit`](Self::admit), for a task. Tasks with the same `lane` wait for the same room, and get it in order.
    pub async fn admit_async<T, R>(
        &self,
        (what, lane): (&'static str, impl Hash),
        value: T,
        room_needs: impl FnOnce() -> NeedsFn,
        mut attempt: impl FnMut(T, Admission<'_>) -> Result<R, (T, Reason)>,
    ) -> Result<R, Refused<T>> {
        let (first, wanted) = as_task(|| {
            let wanted = &Cell::new(0);
            (attempt(value, Admission { gate: self, pass: Pass::default(), wanted }), wanted.get())
        });
        let is_full = matches!(first, Err((_, Reason::Full)));
        let mut submission = Submission { gate: self, outcome: Some(first), attempt };
        let waited = async {
            if is_full && RoomWait::must_not_wait(&self.meter) {
                submission.repeat(Pass { may_exceed: true, is_first: false });
            } else if is_full {
                let lane = Some(self.lane_hasher.hash_one(lane));
                let mut room =
                    RoomWait::join((&self.meter, &self.line), wanted, lane, room_needs())?;
                room.wait_for_turn().await;
                poll_fn(|cx| as_task(|| room.poll(cx, &mut |pass| submission.repeat(pass))))
                    .await?;
            }
            Ok(())
        };
        let waited = waited.await;
        submission.finish(what, waited)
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
    pub async fn wait<T>(
        &self,
        signal: &Arc<impl AsRef<Signal> + Send + Sync + ?Sized + 'static>,
        waiter: Waiter,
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
        self.waiting_for_results.fetch_add(1, SeqCst);
        scopeguard::defer! { self.waiting_for_results.fetch_sub(1, SeqCst); }
        if life.is_halted() {
            life.wake_runner();
        }
        let blocked = waiter.party().map(|party| {
            let (life, signal, Awaited { what, needs }) = (life.clone(), signal.clone(), awaited());
            let needs = move || {
                if life.awaits_start() { Needs::All(life.identity.runners()) } else { needs() }
            };
            let awaited = Awaited { what, needs: Box::new(needs) };
            Blocked::new(party, WaitKind::Result, awaited, move || (*signal).as_ref().notify())
        });
        let is_stuck = || blocked.as_ref().is_some_and(Blocked::is_stuck);
        let poll = || poll().map(Ok).or_else(|| is_stuck().then_some(Err(WaitError::Deadlock)));
        wait_for("an engine", life.identity.runtime(), (**signal).as_ref(), waiter, poll).await?
    }
}
