//! The dispatcher as the tree sees it.

use std::mem;
use std::sync::Arc;

use creel_core::sync::Ordering::Acquire;
use creel_core::{EngineStatus, Gate, Stage, Time, contain, drop_apart};
use creel_service::{Engine, ServiceContext};

use crate::consumer::Consumer;
use crate::inbox::{Inbox, Shared};
use crate::{DispatcherHandle, EventContext};

/// The cause of a failed start: events were posted before it, and their type has no handler.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{event_type}` was posted, and has no handler")]
#[non_exhaustive]
pub struct NoHandler {
    /// The type's full name.
    pub event_type: &'static str,
}

impl Shared {
    fn is_idle(&self, inbox: &Inbox) -> bool {
        // A halted consumer gives up its seat; in a simulation it has it only during a step.
        self.is_empty(inbox) || (self.gate.is_halted() && self.progress.running.load(Acquire) == 0)
    }
}

impl Engine for Shared {
    fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    fn check(&self) -> anyhow::Result<()> {
        Ok(self.settings.limits.check()?)
    }

    fn start(self: Arc<Self>, cx: &ServiceContext) -> anyhow::Result<()> {
        let mut inbox = self.inbox.lock();
        let posted = inbox.batch.touched.iter().copied().chain(inbox.timers.routes());
        let entries = posted.map(|route| &inbox.routes[route as usize]);
        if let Some(entry) = { entries }.find(|entry| entry.handlers == 0) {
            return Err(NoHandler { event_type: entry.counters.name }.into());
        }
        self.gate.start(cx.runtime().now());
        let setup = mem::take(&mut inbox.setup);
        self.announce(inbox);
        let handle = DispatcherHandle::new(self.clone());
        let mut consumer = Consumer::new(EventContext::new(handle, Some(cx.clone())));
        setup.into_iter().for_each(|control| consumer.apply(control));
        self.leave_seat(consumer);
        let shared = self.clone();
        Ok(cx.spawn_worker(self.gate.name().to_owned(), &self.gate, move || {
            shared.with_consumer(|consumer| shared.work(consumer));
        })?)
    }

    fn drain(&self) -> anyhow::Result<()> {
        let mut inbox = self.inbox.lock();
        self.gate.drain(self.settings.discard);
        inbox.unchecked_until = 0;
        if self.gate.is_started() {
            inbox.ring_timers(self.gate.now(), usize::MAX);
        }
        let cancelled = inbox.timers.cancel_waiting();
        self.announce(inbox);
        contain(|| drop_apart(cancelled))
    }

    fn idle(&self) -> Option<u64> {
        let inbox = self.inbox.lock();
        let accepted = || self.progress.tail.load(Acquire) + inbox.batch.len as u64;
        self.is_idle(&inbox).then(accepted)
    }

    fn close(&self, force: bool) -> bool {
        let mut inbox = self.inbox.lock();
        if !force && !self.is_idle(&inbox) {
            return false;
        }
        if !self.is_empty(&inbox) {
            self.gate.halt();
        }
        self.gate.advance(Stage::Closed);
        inbox.unchecked_until = 0;
        self.announce(inbox);
        true
    }

    fn report(self: Arc<Self>, panics: &mut Vec<anyhow::Error>) -> u64 {
        let mut inbox = self.inbox.lock();
        if mem::replace(&mut inbox.reported, true) {
            return 0;
        }
        let count = self.snapshot(&mut inbox).totals.reported;
        drop(inbox);
        panics.extend(self.hand_over_all());
        count
    }

    fn status(&self) -> EngineStatus {
        self.snapshot(&mut self.inbox.lock())
    }

    fn sample(&self) -> bool {
        self.take_sample()
    }

    fn step(&self, _: u64) -> bool {
        let step = |consumer: &mut Consumer| {
            while !consumer.has_batch() {
                consumer.gather();
                // A pull is what tells the consumer of a timer, which may be due already.
                if !consumer.has_batch() && consumer.cx.next_timer > self.gate.now() {
                    return false;
                }
            }
            consumer.run(1, self);
            true
        };
        !self.gate.is_halted() && self.with_consumer(step) == Some(true)
    }

    fn next_time(&self) -> Time {
        self.inbox.lock().timers.next_time()
    }
}
