//! The state that posters and the dispatcher's thread share.

use std::any::{Any, TypeId, type_name};
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Acquire, Release};
use creel_core::sync::{AtomicBool, AtomicU64, CachePadded, Condvar, Mutex, MutexGuard};
use creel_core::{Gate, Limits};

use crate::batch::{Batch, Control, Note};
use crate::counters::{Backlog, RouteCounters, Sighting};
use crate::directory::{ByType, Directory};
use crate::leftovers::Seat;
use crate::timer::Timers;

pub(crate) struct Shared {
    pub(crate) gate: Arc<Gate>,
    pub(crate) settings: Settings,
    /// Decides the order of events, and with the gate's stage whether they are accepted. No user
    /// code runs under it: users' values are moved in and out, and dropped outside.
    pub(crate) inbox: CachePadded<Mutex<Inbox>>,
    /// Wakes the dispatcher's thread; it goes with `inbox`.
    pub(crate) wake: Condvar,
    /// The inbox has news for the consumer. It is changed only under the lock, and read without it:
    /// while it is clear, a follow-up is the last event of all and needs no lock.
    pub(crate) dirty: CachePadded<AtomicBool>,
    pub(crate) progress: CachePadded<Progress>,
    /// Never held together with `inbox`, and no user code runs under it.
    pub(crate) seat: Mutex<Seat>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    pub(crate) discard: bool,
    pub(crate) warn_after: Duration,
}

/// Only the consumer writes these. Events and controls have positions, counted from 0.
#[derive(Default)]
pub(crate) struct Progress {
    /// The position of the one that is being handled, or is next.
    pub(crate) done: AtomicU64,
    /// The position after the last that the consumer holds.
    pub(crate) tail: AtomicU64,
    /// The id of the handler that is running, or 0.
    pub(crate) running: AtomicU64,
}

impl Progress {
    /// How many the consumer holds; zero only if there was a moment when it held none.
    pub(crate) fn held(&self) -> usize {
        let done = self.done.load(Acquire);
        (self.tail.load(Acquire) - done) as usize
    }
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
    /// What the consumer held when it was last asked.
    pub(crate) held: usize,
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
    pub(crate) known: ByType<u32>,
    pub(crate) handlers: BTreeMap<u64, HandlerEntry>,
    pub(crate) last_handler: u64,
    /// Handlers added and removed before start. These come before all events.
    pub(crate) setup: Vec<Control>,
    /// Values that the consumer has not fetched yet, indexed as `Local`s are.
    pub(crate) locals: Vec<Option<Box<dyn Any + Send>>>,
    pub(crate) sighting: Sighting,
    /// What is not finished has been reported.
    pub(crate) reported: bool,
    /// Events were given up straight from the inbox, so that `Progress` does not show them.
    pub(crate) abandoned: bool,
}

pub(crate) struct RouteEntry {
    pub(crate) counters: Arc<RouteCounters>,
    pub(crate) handlers: usize,
    pub(crate) has_owner: bool,
    /// Events that have passed through the inbox.
    pub(crate) pulled: u64,
    pub(crate) refused: u64,
    pub(crate) backlog: Backlog,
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

    /// Moves all events behind those in `into`.
    pub(crate) fn take_batch(&mut self, into: &mut Batch) {
        for &route in &self.batch.touched {
            self.routes[route as usize].pulled += self.batch.lane_len(route) as u64;
        }
        into.append(&mut self.batch);
    }

    /// The type's route, which it keeps for good.
    pub(crate) fn route_of<E: 'static>(&mut self) -> u32 {
        *self.known.entry(TypeId::of::<E>()).or_insert_with(|| {
            self.routes.push(RouteEntry {
                counters: Arc::new(RouteCounters::new(type_name::<E>())),
                handlers: 0,
                has_owner: false,
                pulled: 0,
                refused: 0,
                backlog: Backlog::default(),
            });
            self.routes.len() as u32 - 1
        })
    }
}

impl Shared {
    /// Tells the consumer that the inbox has news, and unlocks it.
    pub(crate) fn announce(&self, mut inbox: MutexGuard<'_, Inbox>) {
        self.dirty.store(true, Release);
        let sleeping = std::mem::take(&mut inbox.sleeping);
        drop(inbox);
        if sleeping {
            self.wake.notify_one();
        }
    }

    /// Whether all that was accepted is finished.
    pub(crate) fn is_empty(&self, inbox: &Inbox) -> bool {
        inbox.batch.len == 0 && self.progress.held() == 0
    }
}
