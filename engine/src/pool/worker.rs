use creel_core::Time;

use crate::identity::Identity;
use crate::parts::Parts;
use crate::stats::Times;
use crate::stopwatch::Stopwatch;

/// What a plan has while it runs a turn.
#[derive(Debug)]
pub struct Worker<'a> {
    parts: &'a Parts,
    pub(super) stopwatch: Stopwatch,
}

impl<'a> Worker<'a> {
    pub(super) fn new(parts: &'a Parts, index: usize) -> Self {
        Self { parts, stopwatch: Stopwatch::new(&parts.meter, index) }
    }

    /// The engine's parts.
    #[inline]
    pub fn parts(&self) -> &'a Parts {
        self.parts
    }

    /// The engine's place in its tree.
    #[inline]
    pub fn identity(&self) -> &'a Identity {
        &self.parts.identity
    }

    /// Runs one item, and records its times in `times` if the call is one of those that are timed.
    /// `due` is when the item became due, if that is known exactly.
    #[inline]
    pub fn time<R>(&mut self, due: Option<Time>, times: &mut Times, call: impl FnOnce() -> R) -> R {
        let stopwatch = &mut self.stopwatch;
        let began = (stopwatch.may_skip() == 0).then(|| stopwatch.begin());
        let result = call();
        if let Some(began) = began {
            due.into_iter().for_each(|due| times.waiting.record(began - due));
            times.handling.record(stopwatch.end(began));
        } else {
            stopwatch.skipped(1);
            stopwatch.end_if_seen().into_iter().for_each(|took| times.handling.record(took));
        }
        result
    }

    /// Shows the turn's key in the status, in warnings and in an overrun.
    pub fn set_key_name(&self, name: Option<String>) {
        self.stopwatch.set_key_name(name);
    }
}
