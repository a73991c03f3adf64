use std::any::Any;
use std::time::Duration;

use creel_core::{Cause, Time, catch, catch_panic};

use crate::life::Stage;
use crate::parts::Parts;
use crate::stats::Times;
use crate::stopwatch::Stopwatch;

/// What a [`Plan`](crate::Plan) has while it runs a turn, outside the engine's lock.
#[derive(Debug)]
pub struct Worker<'a> {
    pub(super) parts: &'a Parts,
    pub(super) index: usize,
    pub(super) stopwatch: Stopwatch,
    /// Of this turn's calls.
    pub(super) times: Times,
    pub(super) failed: u64,
    pub(super) has_key_name: bool,
}

impl<'a> Worker<'a> {
    pub(super) fn new(parts: &'a Parts, index: usize) -> Self {
        let stopwatch = Stopwatch::new(&parts.meter, index);
        Self { parts, index, stopwatch, times: Times::default(), failed: 0, has_key_name: false }
    }

    /// Runs one piece of the user's work. A panic becomes an error, an error is counted as failed,
    /// and the call is timed as every engine's are. `due` is when the work became due, if known.
    #[inline]
    pub fn call<R>(
        &mut self,
        due: Option<Time>,
        work: impl FnOnce() -> anyhow::Result<R>,
    ) -> anyhow::Result<R> {
        let Self { stopwatch, times, .. } = self;
        let began = stopwatch.begin(false);
        let result = catch(work);
        if let Some(took) = stopwatch.end(began) {
            times.record(due, began, took);
        }
        self.failed += u64::from(result.is_err());
        result
    }

    /// Runs user code whose error or panic fails the service. `what` names the code in the failure.
    #[inline]
    pub fn guard(&self, what: &'static str, code: impl FnOnce() -> anyhow::Result<()>) {
        self.parts.identity.guard(what, code);
    }

    /// Drops a user's value. A panic in its destructor fails the service.
    #[inline]
    pub fn dispose<T>(&self, value: T) {
        self.parts.identity.dispose(value);
    }

    /// Whether a turn of many items should end before the next: the engine has halted, somebody waits
    /// for room, or the turn has been long.
    #[inline]
    pub fn should_yield(&self) -> bool {
        self.parts.life.needs_attention()
    }

    /// Shows the turn's key in the status, in warnings and in an overrun.
    pub fn set_key_name(&mut self, name: impl FnOnce() -> String) {
        self.guard("`key_name`", || catch_panic(|| self.stopwatch.set_key_name(Some(name()))));
        self.has_key_name = true;
    }

    /// Gives a recorder an entry for `value`, and enters the `tracing` span, until the answer is dropped. `cause` is
    /// what [`Cause::current`] returned when the work was submitted.
    #[inline(always)]
    pub fn trace<T: Any>(&self, value: &T, cause: &Cause) -> impl Sized + use<'a, T> {
        (self.parts.identity.trace(value, cause), self.stopwatch.enter_span(cause))
    }

    /// The facts of a log line about the running call.
    pub fn facts(&self) -> creel_core::Facts {
        creel_core::Facts { cause: Cause::default(), ..self.parts.meter.facts_of(self.index) }
    }

    /// A number from 0 to 1, which a simulation's seed fixes.
    pub fn random(&self) -> f64 {
        self.parts.identity.runtime().map_or(0.0, |tree| tree.random())
    }

    /// What the user's code can ask about the call that it is in.
    #[inline]
    pub fn call_context(&self) -> CallContext<'a> {
        CallContext { parts: self.parts, worker: self.index }
    }

    /// The engine's path.
    pub fn path(&self) -> &'a str {
        self.parts.identity.path()
    }
}

/// A running call's view of its engine.
#[derive(Clone, Copy, Debug)]
pub struct CallContext<'a> {
    parts: &'a Parts,
    worker: usize,
}

impl CallContext<'_> {
    /// The tree's monotonic time.
    pub fn now(&self) -> Duration {
        self.parts.identity.runtime().map_or(Duration::ZERO, |tree| tree.now().elapsed())
    }

    /// Whether the engine has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        self.parts.life.is_stopping()
    }

    /// Whether the call has passed the engine's run timeout.
    pub fn has_timed_out(&self) -> bool {
        self.parts.meter.has_timed_out(self.worker)
    }

    /// Whether the call should give up: it has timed out, or a stop has run out of time or is a stop now.
    pub fn is_interrupted(&self) -> bool {
        self.has_timed_out() || self.parts.life.stage() >= Stage::Interrupted
    }

    /// Asks the whole tree to stop, and returns at once.
    pub fn request_stop(&self) {
        self.parts.identity.owner().into_iter().for_each(|owner| owner.request_stop());
    }

    /// Fails the engine's service.
    pub fn fail(&self, error: impl Into<anyhow::Error>) {
        self.parts.identity.fail(error.into());
    }
}

/// The parts of a worker's engine, and the times of its turn so far. The `creel` crate does not
/// export this.
pub fn worker_parts<'a>(worker: &Worker<'a>) -> (&'a Parts, Times) {
    (worker.parts, worker.times)
}
