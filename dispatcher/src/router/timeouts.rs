//! The deadlines of one router's machines.

use std::time::Duration;

use creel_core::{Cause, DeadlineKey, DeadlineQueue, Time};
use creel_engine::{Moment, Silence};
use derive_where::derive_where;

/// One machine's deadline, on the clock of [`Silence`]. It is boxed, so that machines without one stay small.
pub(super) struct Deadline {
    pub(super) due: DeadlineKey,
    /// Its place in the queue. That is `due` or earlier: a heartbeat leaves the queue alone.
    pub(super) queued: DeadlineKey,
    /// What set it.
    pub(super) cause: Cause,
}

#[derive_where(Default)]
pub(super) struct Timeouts<I> {
    pub(super) queue: DeadlineQueue<I>,
    pub(super) silence: Silence,
    /// The queue has changed since the router last planned to look at it.
    pub(super) has_changed: bool,
}

impl<I: Clone> Timeouts<I> {
    /// Sets a deadline, in place of any earlier one.
    #[inline]
    pub(super) fn set(
        &mut self,
        id: &I,
        deadline: &mut Option<Box<Deadline>>,
        after: Duration,
        moment: Moment,
    ) {
        let (due, cause) =
            (self.queue.reserve(self.silence.deadline(moment, after)), Cause::current());
        match deadline {
            Some(earlier) if earlier.queued < due => (earlier.due, earlier.cause) = (due, cause),
            _ => {
                self.clear(deadline);
                self.queue.insert_reserved(due, id.clone());
                (*deadline, self.has_changed) =
                    (Some(Box::new(Deadline { due, queued: due, cause })), true);
            }
        }
    }

    #[inline]
    pub(super) fn clear(&mut self, deadline: &mut Option<Box<Deadline>>) {
        if let Some(deadline) = deadline.take() {
            self.queue.remove(deadline.queued);
            self.has_changed = true;
        }
    }

    /// Moves the first entry of the queue to its machine's later deadline.
    pub(super) fn requeue_first(&mut self, deadline: &mut Deadline) {
        if let Some((_, id)) = self.queue.pop_due(Time::NEVER) {
            self.queue.insert_reserved(deadline.due, id);
            deadline.queued = deadline.due;
        }
    }
}
