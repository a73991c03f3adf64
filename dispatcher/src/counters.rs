//! The dispatcher's counters, and the status that is made from them.

use std::collections::VecDeque;

use creel_core::sync::Ordering::{Acquire, Relaxed, Release};
use creel_core::sync::{AtomicU64, Mutex};
use creel_core::{Activity, EngineStatus, Stats, Time, Timing, short_type_name};

use crate::batch::CONTROL;
use crate::inbox::{Inbox, Shared};

/// A count that only the consumer raises, and so needs no locked instruction.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(crate) fn raise(&self) {
        self.set(self.0.load(Relaxed) + 1);
    }

    #[inline]
    pub(crate) fn set(&self, count: u64) {
        self.0.store(count, Release);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// What the consumer counts for one event type. It has cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct RouteCounters {
    pub(crate) name: &'static str,
    /// Follow-ups and timers' events, which do not pass through the inbox.
    pub(crate) direct: Count,
    pub(crate) finished: Count,
    pub(crate) failed: Count,
    pub(crate) missed: Count,
    pub(crate) late: Count,
    /// Waiting and handling.
    pub(crate) timings: Mutex<(Timing, Timing)>,
}

impl RouteCounters {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }
}

/// How many events had been accepted at some past times. Events carry no timestamp, so this is how
/// the age of the oldest is known.
#[derive(Default)]
pub(crate) struct Backlog(VecDeque<(Time, u64)>);

impl Backlog {
    const MAX_MARKS: usize = 64;

    /// When the oldest unfinished event was first seen.
    fn update(&mut self, now: Time, accepted: u64, finished: u64) -> Option<Time> {
        while self.0.pop_front_if(|(_, seen)| *seen <= finished).is_some() {}
        if accepted > self.0.back().map_or(finished, |&(_, seen)| seen) {
            if self.0.len() == Self::MAX_MARKS {
                let mut keep = false;
                self.0.retain(|_| {
                    keep = !keep;
                    keep
                });
            }
            self.0.push_back((now, accepted));
        }
        self.0.front().map(|&(time, _)| time)
    }
}

/// The call of a handler that was last seen running.
#[derive(Default)]
pub(crate) struct Sighting {
    /// The event's position and the handler's id.
    call: (u64, u64),
    since: Time,
    warned: bool,
}

impl Shared {
    pub(crate) fn snapshot(&self, inbox: &mut Inbox) -> EngineStatus {
        let now = self.gate.now();
        let mut status = EngineStatus::default();
        for (route, entry) in inbox.routes.iter_mut().enumerate().skip(CONTROL as usize + 1) {
            let counters = &entry.counters;
            let mut stats = Stats::default();
            // Read first, so that it is never ahead of `accepted`.
            stats.finished = counters.finished.get();
            let queued = inbox.batch.lane_len(route as u32) as u64;
            stats.accepted = entry.pulled + queued + counters.direct.get();
            if inbox.reported {
                stats.reported = stats.accepted - stats.finished;
            } else {
                stats.pending = stats.accepted - stats.finished;
                let oldest = entry.backlog.update(now, stats.accepted, stats.finished);
                stats.oldest = oldest.map(|seen| now - seen);
            }
            (stats.failed, stats.refused) = (counters.failed.get(), entry.refused);
            (stats.waiting, stats.handling) = *counters.timings.lock();
            status.missed += counters.missed.get();
            status.late += counters.late.get();
            status.totals.absorb(&stats);
            status.event_types.entry(counters.name.to_owned()).or_default().absorb(&stats);
        }
        status.timers = inbox.timers.len() as u64;
        status.running.extend(self.running(inbox, now));
        status
    }

    fn running(&self, inbox: &mut Inbox, now: Time) -> Option<Activity> {
        let call = (self.progress.done.load(Acquire), self.progress.running.load(Acquire));
        if call != inbox.sighting.call {
            inbox.sighting = Sighting { call, since: now, warned: false };
        }
        let what = match inbox.handlers.get(&call.1) {
            _ if call.1 == 0 => return None,
            Some(handler) => {
                let event = short_type_name(inbox.routes[handler.route as usize].counters.name);
                format!("the handler of `{event}` registered at {}", handler.site)
            }
            None => "a destructor or a timer's function".to_owned(),
        };
        Some(Activity::new(what, self.gate.name().to_owned(), now - inbox.sighting.since))
    }

    /// Warns once of a handler that has run too long.
    pub(crate) fn take_sample(&self) -> bool {
        let mut inbox = self.inbox.lock();
        if self.is_empty(&inbox) {
            return false;
        }
        (inbox.next_sample, inbox.unchecked_until) = (0, 0);
        let slow = self.snapshot(&mut inbox).running.pop();
        let slow = slow.filter(|call| call.elapsed >= self.settings.warn_after);
        let slow = slow.filter(|_| !std::mem::replace(&mut inbox.sighting.warned, true));
        drop(inbox);
        if let Some(call) = slow {
            log::warn!("`{}` is held up by {call}", self.gate.path());
        }
        true
    }
}
