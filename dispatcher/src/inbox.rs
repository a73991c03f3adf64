//! What posters and the consumer share behind one lock.

use std::any::{Any, TypeId, type_name};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::needs_drop;
use std::panic::Location;
use std::sync::Arc;

use creel_core::sync::AtomicBool;
use creel_core::{Cause, DeadlineQueue, Time, short_type_name};
use creel_engine::{Ages, EngineStatus, Stats};

use crate::alarm::Alarm;
use crate::batch::Batch;
use crate::callbacks::OnUnfinished;
use crate::control::{BATCH_END, BatchEnd, CONTROL, Call, Control};
use crate::counters::{RouteCounters, RouterCounters};
use crate::directory::Directory;
use crate::hold::{HoldKey, Holds};
use crate::queue::Queue;
use crate::tenant::Tenant;
use crate::timers::{TimerId, Timers};

/// The most bytes of an event that may be posted without a look at the memory that its type takes.
pub(crate) const LARGE_EVENT: usize = 1024;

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
    /// How many flushes and catch-ups are under way.
    pub(crate) flushing: usize,
    pub(crate) timers: Timers,
    /// When routers look at their timeouts.
    pub(crate) wake_ups: DeadlineQueue<Call>,
    /// Events that routers keep, each with its route, by the order of their coming. Here they are within
    /// reach of a stop.
    pub(crate) postponed: BTreeMap<u64, (u32, Box<dyn Any + Send>, Cause)>,
    pub(crate) ever_postponed: u64,
    /// By the types of the states and the events.
    pub(crate) routers: BTreeMap<TypeId, Arc<RouterCounters>>,
    /// Every type that has been posted or registered for, indexed by route.
    pub(crate) routes: Vec<RouteEntry>,
    known: foldhash::HashMap<TypeId, u32>,
    pub(crate) handlers: BTreeMap<u64, HandlerEntry>,
    pub(crate) last_handler: u64,
    /// Handlers added and removed before start. These come before all events.
    pub(crate) setup: Vec<Control>,
    /// The values of `Local`s that the consumer has not fetched yet, each with its index.
    pub(crate) new_locals: Vec<(usize, Box<dyn Any + Send>)>,
    /// How many indices `Local`s have had, and those that are free again.
    pub(crate) local_indices: (usize, Vec<usize>),
    /// The id of each `Local` that has not been removed, and its tenant, by index.
    pub(crate) locals: BTreeMap<usize, (u64, Option<Arc<Tenant>>)>,
    /// Tenants whose handlers, timers and locals the consumer has yet to drop.
    pub(crate) revoked: Vec<Arc<Tenant>>,
    pub(crate) holds: Holds,
    /// Cloned out of the lock to be called.
    pub(crate) on_unfinished: Arc<OnUnfinished>,
    /// Some event type has a destructor or an `on_unfinished`, which a stuck handler must not keep its events
    /// from. Or the type is large, so that a thousand unchecked follow-ups would take much memory.
    pub(crate) keeps_within_reach: bool,
    /// How many of the consumer's positions have been handed over, and so will never be done.
    pub(crate) taken_back: usize,
    /// A halted dispatcher has handed events over.
    pub(crate) has_handed_over: bool,
    pub(crate) unfinished_machines: u64,
}

pub(crate) struct RouteEntry {
    pub(crate) counters: Arc<RouteCounters>,
    event_type: TypeId,
    /// How many of its handlers are open, and how many are closing.
    pub(crate) handlers: usize,
    pub(crate) closing_handlers: usize,
    /// Where its events wait while it has no handler.
    pub(crate) hold: Option<HoldKey>,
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
    pub(crate) logs_failures: bool,
    pub(crate) standing: Standing,
}

/// Whose posts a handler's type is accepted from, for that handler's sake.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Open,
    /// Its service is stopping in order, so only from the threads of stopping services.
    Closing,
    Removed,
}

impl Inbox {
    pub(crate) fn new() -> Self {
        let mut inbox = Self::default();
        inbox.route_of::<Control>();
        inbox.route_of::<BatchEnd>();
        inbox.keeps_within_reach = false;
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
            self.keeps_within_reach |= needs_drop::<E>()
                || size_of::<E>() > LARGE_EVENT
                || self.on_unfinished.events.get(TypeId::of::<E>()).is_some();
            self.routes.push(RouteEntry {
                counters: Arc::new(RouteCounters::new(type_name::<E>())),
                event_type: TypeId::of::<E>(),
                handlers: 0,
                closing_handlers: 0,
                hold: None,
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

    /// The route of a type that has had one.
    pub(crate) fn known_route<E: 'static>(&self) -> Option<u32> {
        self.known.get(&TypeId::of::<E>()).copied()
    }

    /// Lists a route in the directory exactly if everybody may post to it.
    pub(crate) fn update_directory(&mut self, route: u32) {
        let RouteEntry { event_type, handlers, hold, .. } = self.routes[route as usize];
        match (handlers > 0 || hold.is_some(), self.directory.search(event_type).is_some()) {
            (true, false) => Arc::make_mut(&mut self.directory).insert(event_type, route),
            (false, true) => Arc::make_mut(&mut self.directory).remove(event_type),
            _ => {}
        }
    }

    /// Moves a handler on to a later standing, and returns its route; `None` if it is there already.
    pub(crate) fn set_standing(&mut self, id: u64, standing: Standing) -> Option<u32> {
        let handler = self.handlers.get_mut(&id).filter(|handler| handler.standing < standing)?;
        let (route, entry) = (handler.route, &mut self.routes[handler.route as usize]);
        match std::mem::replace(&mut handler.standing, standing) {
            Standing::Open => entry.handlers -= 1,
            _ => entry.closing_handlers -= 1,
        }
        entry.closing_handlers += usize::from(standing == Standing::Closing);
        entry.has_owner &= !(handler.owns && standing == Standing::Removed);
        self.update_directory(route);
        Some(route)
    }

    /// Begins a flush of the batch so far. The consumer sets the answer when that is over.
    pub(crate) fn begin_flush(&mut self) -> Arc<AtomicBool> {
        let is_over = Arc::<AtomicBool>::default();
        self.flushes.push((self.batch.len, is_over.clone()));
        (self.flushing, self.unchecked_until) = (self.flushing + 1, 0);
        is_over
    }

    /// Queues the release of a hold, behind the successor's handlers.
    pub(crate) fn release_held(&mut self, key: HoldKey) {
        let epoch = self.holds.all.get(&key).map(|hold| hold.epoch);
        epoch.into_iter().for_each(|epoch| self.batch.push(CONTROL, Control::Release(key, epoch)));
    }

    /// Forgets a hold that is empty, and returns the routes that it was for.
    pub(crate) fn close_hold(&mut self, key: HoldKey) -> Vec<u32> {
        self.holds.all.remove(&key);
        let all = 0..self.routes.len() as u32;
        let routes: Vec<_> =
            all.filter(|&route| self.routes[route as usize].hold == Some(key)).collect();
        for &route in &routes {
            self.routes[route as usize].hold = None;
            self.update_directory(route);
        }
        routes
    }

    /// Notes a timer as its tenant's.
    pub(crate) fn note_timer(&self, tenant: &Tenant, id: TimerId) {
        let mut added = tenant.added.lock();
        if added.timers.len() >= 2 * added.timers_after_pruning + 16 {
            added.timers.retain(|&id| self.timers.is_set(id));
            added.timers_after_pruning = added.timers.len();
        }
        added.timers.push(id);
    }

    /// Gives up to `most` timers that are due their places in the queue.
    pub(crate) fn queue_due_timers(&mut self, now: Time, most: usize) {
        for id in std::iter::from_fn(|| self.timers.next_due(now)).take(most) {
            self.batch.push(CONTROL, Control::Timer(id));
        }
        while let Some((_, call)) = self.wake_ups.pop_due(now) {
            self.batch.push(CONTROL, Control::Call(call));
        }
    }

    /// When the clock alone next gives the consumer something to do.
    pub(crate) fn next_time(&self) -> Time {
        self.timers.next_time().min(self.wake_ups.next_time())
    }

    /// The registered types that a post of this one may have been meant for.
    pub(crate) fn types_near(&self, name: &str) -> Vec<&'static str> {
        let words = |name: &str| -> Vec<String> {
            let is_break = |c: char| !c.is_alphanumeric() && c != '_';
            short_type_name(name)
                .split(is_break)
                .filter(|word| !word.is_empty())
                .map(str::to_owned)
                .collect()
        };
        let is_number = |word: &String| {
            word.starts_with(['i', 'u', 'f'])
                && (word[1..].parse::<u8>().is_ok() || &word[1..] == "size")
        };
        let wanted = words(name);
        let is_near = |other: &&str| {
            let other = words(other);
            let has_outermost =
                |of: &[String], own: &[String]| of.first().is_some_and(|word| own.contains(word));
            let are_numbers =
                other.first().is_some_and(is_number) && wanted.first().is_some_and(is_number);
            has_outermost(&wanted, &other) || has_outermost(&other, &wanted) || are_numbers
        };
        let registered =
            self.routes.iter().filter(|route| route.handlers > 0).map(|route| route.counters.name);
        let mut near: Vec<_> = registered.filter(is_near).collect();
        near.sort_by_cached_key(|other| {
            Reverse(words(other).iter().filter(|word| wanted.contains(word)).count())
        });
        near.truncate(3);
        near
    }

    pub(crate) fn count_cancelled(&mut self, alarm: &Alarm) {
        let route = &mut self.routes[alarm.route as usize];
        (route.accepted, route.cancelled) = (route.accepted + 1, route.cancelled + 1);
    }

    /// One route's counts of events.
    pub(crate) fn stats(&self, route: u32) -> Stats {
        let (entry, mut stats) = (&self.routes[route as usize], Stats::default());
        // Read first, so that it is never ahead of `accepted`.
        stats.finished = entry.counters.finished.get() + entry.counters.finished_later.get();
        stats.accepted =
            entry.accepted + self.batch.lane_len(route) as u64 + entry.counters.direct.get();
        (stats.cancelled, stats.reported) = (entry.cancelled, entry.reported);
        stats.pending = stats.accepted - stats.finished - stats.cancelled - stats.reported;
        (stats.failed, stats.refused) = (entry.counters.failed.get(), entry.refused);
        stats
    }

    /// How many events of a route are on their way to a handler.
    pub(crate) fn unhandled(&self, route: u32) -> u64 {
        let postponed = self.routes[route as usize].counters.postponed.get();
        self.stats(route).pending.saturating_sub(postponed)
    }

    pub(crate) fn counters(&mut self, now: Time) -> EngineStatus {
        let mut status = EngineStatus::default();
        for route in BATCH_END + 1..self.routes.len() as u32 {
            let mut stats = self.stats(route);
            let RouteEntry { counters, ages, .. } = &mut self.routes[route as usize];
            ages.catch_up(now, stats.accepted, stats.accepted - stats.pending);
            stats.oldest = ages.oldest().map(|seen| now - seen);
            counters.times.lock().add_to(&mut stats);
            status.missed += counters.missed.get();
            status.late += counters.late.get();
            status.totals.absorb(&stats);
            status.event_types.entry(counters.name.to_owned()).or_default().absorb(&stats);
        }
        let timeouts: u64 = self.routers.values().map(|router| router.timeouts.get()).sum();
        status.timers = self.timers.len() as u64 + timeouts;
        status.unfinished_machines = self.unfinished_machines;
        status
    }
}
