//! What posters and the consumer share behind one lock.

use std::any::{Any, TypeId, type_name};
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;

use creel_core::sync::AtomicBool;
use creel_core::{Cause, DeadlineKey, Time};
use creel_engine::{Ages, EngineStatus, Stats};

use crate::batch::Batch;
use crate::callbacks::OnUnfinished;
use crate::control::{CONTROL, Control};
use crate::counters::RouteCounters;
use crate::directory::{ByType, Directory};
use crate::queue::Queue;
use crate::timers::{Alarm, Kind, Timers};

/// More about one event, for the few whose wait is timed, or that are traced or followed by a flush.
pub(crate) struct Note {
    /// The event's place: in its batch at first, and among all events once the consumer has it.
    pub(crate) position: u64,
    /// When the event was posted, if it is a sample.
    pub(crate) posted: Option<Time>,
    pub(crate) cause: Cause,
    /// The position of the event whose handler posted this one through a handle.
    pub(crate) parent: Option<u64>,
}

/// The fields that a plain post touches come first, to share the lock's cache line.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Inbox {
    /// While the batch is shorter than this, a post needs no check. Whoever changes anything that a
    /// post must notice sets it to zero.
    pub(crate) unchecked_until: usize,
    pub(crate) batch: Batch,
    /// The routes of the types that have a handler. The consumer has a copy.
    pub(crate) directory: Arc<Directory>,
    pub(crate) sleeping: bool,
    /// The position in the batch from which the next post is a sample.
    pub(crate) next_sample: usize,
    pub(crate) notes: Vec<Note>,
    /// Flushes that the consumer has not seen, each with the batch's length when it began.
    pub(crate) flushes: Vec<(usize, Arc<AtomicBool>)>,
    /// The number of threads in `flush`.
    pub(crate) flushing: usize,
    pub(crate) timers: Timers,
    /// Every type that has been posted or registered for, indexed by route.
    pub(crate) routes: Vec<RouteEntry>,
    known: ByType<u32>,
    pub(crate) handlers: BTreeMap<u64, HandlerEntry>,
    pub(crate) last_handler: u64,
    /// Handlers added and removed before start. These come before all events.
    pub(crate) setup: Vec<Control>,
    /// Values that the consumer has not fetched yet, indexed as `Local`s are.
    pub(crate) locals: Vec<Option<Box<dyn Any + Send>>>,
    /// Cloned out of the lock to be called.
    pub(crate) on_unfinished: Arc<OnUnfinished>,
    /// How many of the consumer's positions have been handed over, and so will never be done.
    pub(crate) taken_back: usize,
    /// A halted dispatcher has handed events over.
    pub(crate) has_handed_over: bool,
    /// An event has come up whose handler had failed.
    pub(crate) has_skipped: bool,
    pub(crate) unfinished_machines: u64,
}

pub(crate) struct RouteEntry {
    pub(crate) counters: Arc<RouteCounters>,
    pub(crate) handlers: usize,
    pub(crate) has_owner: bool,
    /// Events that have left the batch, and timers that a stop has ended.
    pub(crate) accepted: u64,
    pub(crate) cancelled: u64,
    pub(crate) reported: u64,
    pub(crate) refused: u64,
    ages: Ages,
}

/// Kept until the removal has had its turn, so that the status can name a handler while it runs.
pub(crate) struct HandlerEntry {
    pub(crate) route: u32,
    pub(crate) site: &'static Location<'static>,
    pub(crate) owns: bool,
    pub(crate) removed: bool,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        let mut inbox = Self::default();
        inbox.route_of::<Control>();
        inbox
    }

    /// Moves all events behind those of `queue`. True if that has made a buffer large.
    pub(crate) fn move_batch(&mut self, queue: &mut Queue) -> bool {
        for &route in &self.batch.touched {
            self.routes[route as usize].accepted += self.batch.lane_len(route) as u64;
        }
        self.next_sample = self.next_sample.saturating_sub(self.batch.len);
        self.unchecked_until = 0;
        self.batch.move_to(queue)
    }

    /// The type's route, which it keeps for good.
    pub(crate) fn route_of<E: 'static>(&mut self) -> u32 {
        *self.known.entry(TypeId::of::<E>()).or_insert_with(|| {
            self.routes.push(RouteEntry {
                counters: Arc::new(RouteCounters::new(type_name::<E>())),
                handlers: 0,
                has_owner: false,
                accepted: 0,
                cancelled: 0,
                reported: 0,
                refused: 0,
                ages: Ages::default(),
            });
            self.routes.len() as u32 - 1
        })
    }

    /// Gives up to `most` timers that are due their places in the queue.
    pub(crate) fn queue_due_timers(&mut self, now: Time, most: usize) {
        for (key, alarm) in std::iter::from_fn(|| self.timers.waiting.pop_due(now)).take(most) {
            self.timers.due.insert(key, alarm);
            self.batch.push(CONTROL, Control::Timer(key));
        }
    }

    /// A stop keeps this timer from firing. Returns the timer, to be dropped outside the lock, unless
    /// a callback wants it.
    pub(crate) fn stop_timer(&mut self, key: DeadlineKey, alarm: Box<Alarm>) -> Option<Box<Alarm>> {
        let event_type = alarm.source.event_type().filter(|_| alarm.kind == Kind::Once);
        if event_type.is_some_and(|event_type| self.on_unfinished.timers.get(event_type).is_some())
        {
            return self.timers.stopped.insert(key, alarm);
        }
        self.count_cancelled(&alarm);
        Some(alarm)
    }

    pub(crate) fn count_cancelled(&mut self, alarm: &Alarm) {
        let (route, count) =
            (&mut self.routes[alarm.route as usize], alarm.kind != Kind::StateTimeout);
        route.accepted += u64::from(count);
        route.cancelled += u64::from(count);
    }

    pub(crate) fn counters(&mut self, now: Time) -> EngineStatus {
        let mut status = EngineStatus::default();
        for (route, entry) in self.routes.iter_mut().enumerate().skip(CONTROL as usize + 1) {
            let counters = &entry.counters;
            let mut stats = Stats::default();
            // Read first, so that it is never ahead of `accepted`.
            stats.finished = counters.finished.get();
            let queued = self.batch.lane_len(route as u32) as u64;
            stats.accepted = entry.accepted + queued + counters.direct.get();
            (stats.cancelled, stats.reported) = (entry.cancelled, entry.reported);
            let ended = stats.finished + stats.cancelled + stats.reported;
            stats.pending = stats.accepted - ended;
            entry.ages.catch_up(now, stats.accepted, ended);
            stats.oldest = entry.ages.oldest().map(|seen| now - seen);
            (stats.failed, stats.refused) = (counters.failed.get(), entry.refused);
            counters.times.lock().add_to(&mut stats);
            status.missed += counters.missed.get();
            status.late += counters.late.get();
            status.totals.absorb(&stats);
            status.event_types.entry(counters.name.to_owned()).or_default().absorb(&stats);
        }
        status.timers = self.timers.len() as u64;
        status.unfinished_machines = self.unfinished_machines;
        status
    }
}
