//! Which calls are timed. Reading the clock costs as much as a small call, so not all are.
//!
//! A worker times the calls after a pause, the calls after a slow one, and one in [`GAP`] of the
//! rest. It also times each call that another thread has seen running, so no long call is missed.

use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Relaxed, Release, SeqCst};
use creel_core::{Cause, InSpan, Time};

use crate::life::Stage;
use crate::meter::{Meter, NO_CALL, Slot};

/// How many calls are timed after a pause or a slow call.
const STREAK: u32 = 128;
/// Prime, so as not to fall in step with a pattern of calls.
const GAP: u32 = 1021;
/// Timing a call that is this slow costs next to nothing.
const SLOW: Duration = Duration::from_micros(5);
const PAUSE: Duration = Duration::from_millis(1);
/// The slowest recent call is the longest of the last one to two times this many.
const GENERATION: u32 = 16;

/// Keeps a worker in the span of its call, until this is dropped.
#[derive(Debug)]
pub struct CallSpan {
    slot: Arc<Slot>,
    _span: InSpan,
}

impl Drop for CallSpan {
    fn drop(&mut self) {
        let _cause = std::mem::take(&mut *self.slot.cause.lock());
    }
}

/// One worker's side of the meter.
#[derive(Debug)]
pub struct Stopwatch {
    meter: Arc<Meter>,
    worker: usize,
    slot: Arc<Slot>,
    last_reading: Time,
    /// How many more calls may go without being timed.
    may_skip: u32,
    /// How many more calls are timed in a row.
    streak: u32,
    /// The longest call of this generation and of the one before it, and this one's size.
    generations: (Duration, Duration, u32),
}

impl Stopwatch {
    /// The stopwatch of one of a started engine's threads.
    pub fn new(meter: &Arc<Meter>, worker: usize) -> Self {
        Self {
            meter: meter.clone(),
            worker,
            slot: meter.slots()[worker].clone(),
            last_reading: Time::ZERO,
            may_skip: 0,
            streak: STREAK,
            generations: Default::default(),
        }
    }

    /// The worker takes work in hand, until the guard is dropped. It must look whether the engine
    /// has halted afterwards, or under the lock that `Executor::with_load` takes.
    #[inline]
    pub fn enter<'a>(&self, meter: &'a Meter) -> Busy<'a> {
        self.slot.seen_at.store(Time::NEVER.0, Relaxed);
        meter.busy.fetch_add(1, SeqCst);
        Busy { meter, worker: self.worker }
    }

    /// Shows which call the worker is in.
    #[inline]
    pub fn set_call(&self, call: u64) {
        self.slot.call.store(call, Release);
    }

    /// Shows which key the worker has.
    pub fn set_key_name(&self, name: Option<String>) {
        *self.slot.key_name.lock() = name;
    }

    /// Enters the span of a call's cause, and shows it for the warning of a slow call.
    #[inline]
    pub fn enter_span(&self, cause: &Cause) -> Option<CallSpan> {
        cause.enter_span().map(|span| self.show_span(span, cause))
    }

    #[inline(never)]
    fn show_span(&self, span: InSpan, cause: &Cause) -> CallSpan {
        let _outer = std::mem::replace(&mut *self.slot.cause.lock(), cause.clone());
        CallSpan { slot: self.slot.clone(), _span: span }
    }

    /// The worker has slept.
    pub fn wake(&mut self) {
        let now = self.meter.life.now();
        if now - std::mem::replace(&mut self.last_reading, now) >= PAUSE {
            (self.streak, self.may_skip) = (STREAK, 0);
        }
    }

    /// How many calls may go by before the next is timed.
    #[inline]
    pub fn may_skip(&self) -> u32 {
        self.may_skip
    }

    /// So many calls have gone by, which is no more than [`may_skip`](Self::may_skip).
    #[inline]
    pub fn skipped(&mut self, calls: u32) {
        self.may_skip -= calls;
    }

    /// A call begins. Returns the time if the call is timed, which it is if it `must` be.
    #[inline]
    pub fn begin(&mut self, must: bool) -> Option<Time> {
        if self.may_skip > 0 && !must {
            self.may_skip -= 1;
            return None;
        }
        let now = self.meter.life.now();
        if self.streak == 0 && now - self.last_reading >= SLOW * GAP {
            self.streak = STREAK;
        }
        Some(now)
    }

    /// A call has ended. Returns how long it took, if it is known when it `began` or another thread saw it running.
    #[inline]
    pub fn end(&mut self, began: Option<Time>) -> Option<Duration> {
        let seen_at = Time(self.slot.seen_at.load(Relaxed));
        (began.is_some() || seen_at != Time::NEVER).then(|| self.end_timed(began, seen_at))
    }

    #[inline(never)]
    fn end_timed(&mut self, began: Option<Time>, seen_at: Time) -> Duration {
        let now = self.meter.life.now();
        let took = match (began, now - seen_at.max(self.last_reading)) {
            (Some(began), _) => now - began,
            // The calls since the last reading were quick, so beside a long call they count for little.
            (None, at_least) if at_least >= 10 * PAUSE => now - self.last_reading,
            (None, at_least) => at_least,
        };
        self.slot.seen_at.store(Time::NEVER.0, Relaxed);
        self.last_reading = now;
        self.streak = if took >= SLOW { STREAK } else { self.streak.saturating_sub(1) };
        self.may_skip = if self.streak == 0 { GAP } else { 0 };

        let (current, previous, size) = self.generations;
        self.generations = match size {
            GENERATION => (took, current, 1),
            _ => (current.max(took), previous, size + 1),
        };
        let slowest = self.generations.0.max(self.generations.1);
        self.slot.slowest.0.store((Time::ZERO + slowest).0, Relaxed);
        self.slot.slowest.1.store(now.0, Relaxed);

        let life = &self.meter.life;
        if life.stage() == Stage::Draining {
            life.check_time(now, slowest);
            if took > current.max(previous) {
                life.wake_runner();
            }
        }
        took
    }
}

/// A worker has work in hand. Whoever drops this then notifies that the engine may be idle.
#[derive(Debug)]
#[must_use]
pub struct Busy<'a> {
    meter: &'a Meter,
    worker: usize,
}

impl Drop for Busy<'_> {
    #[inline]
    fn drop(&mut self) {
        self.meter.slots()[self.worker].call.store(NO_CALL, Release);
        self.meter.count_spell();
        self.meter.busy.fetch_sub(1, SeqCst);
    }
}
