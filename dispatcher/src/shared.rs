//! The state that handles and the consumer share.

use std::any::type_name;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use creel_core::sync::Ordering::{Acquire, Release};
use creel_core::sync::{
    AtomicBool, AtomicU64, BriefGuard, BriefMutex, CachePadded, Condvar, LastWaker, Mutex,
};
use creel_core::{Needs, Owner, Party, Reason, Refused, Role, short_type_name};
use creel_engine::{EngineStatus, Parts};

use crate::control::{CONTROL, Control};
use crate::counters::Count;
use crate::hold::HoldKey;
use crate::inbox::{Inbox, RouteEntry};
use crate::queue::Queue;
use crate::tenant::Tenant;

/// Over capacity, the events of one type are refused beyond this, whatever their number. The
/// backlog may hold as much again.
const MAX_LANE_BYTES: usize = 1 << 29;

/// How far apart samples of the wait are. It varies, so as not to fall in step with a pattern of types.
pub(crate) fn sample_gap(position: u64) -> usize {
    1024 + (position.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 54) as usize
}

pub(crate) fn is_too_large<E>(events: usize) -> bool {
    events.saturating_mul(size_of::<E>()) >= MAX_LANE_BYTES
}

pub(crate) struct Shared {
    pub(crate) parts: Parts,
    /// The capacity is the default one, which bounds bytes too.
    pub(crate) limits_bytes: bool,
    /// Set once the handler of [`ask`](crate::DispatcherHandle::ask) has been added.
    pub(crate) answers: OnceLock<()>,
    /// Decides the order of events, and with the stage whether they are accepted. No user code runs
    /// under this lock: users' values are moved in and out, and dropped outside.
    pub(crate) inbox: CachePadded<BriefMutex<Inbox>>,
    /// Wakes the consumer; it goes with `falling_asleep`.
    pub(crate) wake: Condvar,
    pub(crate) last_waker: LastWaker,
    /// The consumer holds this from its last look at `has_news` until it sleeps.
    pub(crate) falling_asleep: Mutex<()>,
    /// The inbox has news for the consumer. This is changed only under the lock, and read without
    /// it: while it is clear, a follow-up is the last event of all and needs no lock.
    pub(crate) has_news: CachePadded<AtomicBool>,
    /// `Inbox::revoked` is not empty. The engine's attention is requested after this is set.
    pub(crate) has_revoked: AtomicBool,
    /// The tenant of each handler that has one, by id. Nothing is called under this lock.
    pub(crate) tenants: Mutex<BTreeMap<u64, Arc<Tenant>>>,
    /// How many events have come up whose handler had failed or was gone.
    pub(crate) skipped: Count,
    pub(crate) progress: CachePadded<Progress>,
    /// Taken after `inbox`. No user code runs under this lock.
    pub(crate) backlog: CachePadded<BriefMutex<Backlog>>,
}

/// Only the consumer writes these. Events and controls have positions, counted from 0.
#[derive(Default)]
pub(crate) struct Progress {
    /// The position of the event that is being handled, or is next.
    pub(crate) done: AtomicU64,
    /// The position after the last that the consumer has given out.
    pub(crate) tail: AtomicU64,
}

/// Events that have positions, and are not in the consumer's hands. They stay within reach of a
/// stop, however long a handler takes.
#[derive(Default)]
pub(crate) struct Backlog {
    /// What a halted consumer had in hand, which comes before `queue`.
    pub(crate) returned: Queue,
    pub(crate) queue: Queue,
}

impl Shared {
    pub(crate) fn new(parts: Parts, limits_bytes: bool) -> Self {
        let (inbox, wake) = (BriefMutex::new(Inbox::new()).into(), Condvar::new());
        let (has_news, has_revoked, tenants, skipped, progress, backlog) = Default::default();
        Self {
            parts,
            limits_bytes,
            answers: OnceLock::new(),
            inbox,
            wake,
            last_waker: LastWaker::default(),
            falling_asleep: Mutex::new(()),
            has_news,
            has_revoked,
            tenants,
            skipped,
            progress,
            backlog,
        }
    }

    /// Tells the consumer that the inbox has news, and unlocks it.
    pub(crate) fn unlock_and_wake(&self, mut inbox: BriefGuard<'_, Inbox>) {
        self.has_news.store(true, Release);
        let sleeping = std::mem::take(&mut inbox.sleeping);
        drop(inbox);
        if sleeping {
            self.last_waker.note();
            drop(self.falling_asleep.lock());
            self.wake.notify_one();
        }
    }

    /// Queues a control behind the events so far, and unlocks the inbox.
    pub(crate) fn queue_control(&self, mut inbox: BriefGuard<'_, Inbox>, control: Control) {
        inbox.batch.push(CONTROL, control);
        self.unlock_and_wake(inbox);
    }

    /// How many events and controls have left the inbox and not ended. This is zero only if there
    /// was a moment when none had.
    pub(crate) fn taken(&self, inbox: &Inbox) -> usize {
        let done = self.progress.done.load(Acquire);
        (self.progress.tail.load(Acquire) - done) as usize - inbox.taken_back
    }

    /// Whether all that was accepted has ended.
    pub(crate) fn is_empty(&self, inbox: &Inbox) -> bool {
        inbox.batch.len == 0 && self.taken(inbox) == 0 && inbox.holds.len == 0
    }

    /// The service whose handler the consumer is in, if that has one in the dispatcher's tree.
    pub(crate) fn running_tenant(&self) -> Option<Arc<dyn Owner>> {
        let owner = self.tenants.lock().get(&self.parts.meter.call_of(0))?.owner()?;
        Arc::ptr_eq(owner.runtime(), self.parts.identity.runtime()?).then_some(owner)
    }

    /// What a wait for an event needs, if that may be among the first `count` that were ever held.
    pub(crate) fn held_needs(&self, count: u64) -> Needs {
        let inbox = self.inbox.lock();
        let supervisors: Vec<_> =
            inbox.holds.with_any_of_first(count).map(|hold| hold.supervisor.clone()).collect();
        drop(inbox);
        let runners = supervisors.iter().filter_map(|own| own.upgrade()).flat_map(Owner::runners);
        Needs::All(runners.chain([Party::Worker(self.parts.identity.worker(0))]).collect())
    }

    /// A successor that waits for the dispatcher in its own `init` or `start` gets its events early,
    /// if it has added its handlers.
    pub(crate) fn release_to_caller(&self) {
        let Some(caller) = Role::service().filter(|caller| !caller.is_stopping()) else { return };
        if self.inbox.lock().holds.all.is_empty() {
            return;
        }
        let above: Vec<_> = std::iter::successors(caller.parent(), |own| own.parent()).collect();
        let mut inbox = self.inbox.lock();
        for key in above.iter().map(HoldKey::of) {
            if inbox.routes.iter().all(|route| route.hold != Some(key) || route.handlers > 0) {
                inbox.release_held(key);
            }
        }
        self.unlock_and_wake(inbox);
    }

    pub(crate) fn consumer_needs(&self) -> Needs {
        Needs::All(vec![Party::Worker(self.parts.identity.worker(0))])
    }

    /// The route of a type that the caller may post, room aside.
    pub(crate) fn route_for<E: 'static>(&self, inbox: &mut Inbox) -> Result<u32, Reason> {
        self.parts.gate.check_stage()?;
        match inbox.directory.route_of::<E>() {
            Some(route) => Ok(route),
            None if self.parts.life.is_started() => {
                let is_closing = |&route: &u32| inbox.routes[route as usize].closing_handlers > 0;
                let route = inbox.known_route::<E>().filter(is_closing).ok_or(Reason::NoHandler)?;
                self.parts.identity.is_stopping_thread().then_some(route).ok_or(Reason::Stopped)
            }
            None => Ok(inbox.route_of::<E>()),
        }
    }

    /// Changes one of the rarer counts of a type.
    #[cold]
    pub(crate) fn count<E: 'static>(&self, change: impl FnOnce(&mut RouteEntry)) {
        let mut inbox = self.inbox.lock();
        let route = inbox.route_of::<E>();
        change(&mut inbox.routes[route as usize]);
    }

    #[cold]
    pub(crate) fn refuse<E: 'static, T>(&self, reason: Reason, value: T) -> Refused<T> {
        self.note_refusal::<E, _>(self.parts.gate.refuse(type_name::<E>(), reason, value))
    }

    #[cold]
    pub(crate) fn note_refusal<E: 'static, T>(&self, refused: Refused<T>) -> Refused<T> {
        self.count::<E>(|route| route.refused += 1);
        let is_unknown = refused.reason() == Reason::NoHandler;
        let near =
            if is_unknown { self.inbox.lock().types_near(type_name::<E>()) } else { Vec::new() };
        if near.is_empty() {
            refused
        } else {
            refused.with_detail(format!("there are handlers for `{}`", near.join("`, `")))
        }
    }

    pub(crate) fn status(&self) -> EngineStatus {
        self.parts.complete(self.counters(), |call| self.describe(call))
    }

    pub(crate) fn counters(&self) -> EngineStatus {
        let mut inbox = self.inbox.lock();
        let mut status = inbox.counters(self.parts.life.now());
        inbox.routers.values().for_each(|own| {
            own.add_to(status.routers.entry(own.shape.name.to_owned()).or_default())
        });
        status
    }

    /// Names a call by its number, which is a handler's id.
    pub(crate) fn describe(&self, call: u64) -> String {
        let inbox = self.inbox.lock();
        let Some(handler) = inbox.handlers.get(&call) else {
            return "a destructor, a timer's function or `on_unfinished`".to_owned();
        };
        let event = short_type_name(inbox.routes[handler.route as usize].counters.name);
        format!("the handler of `{event}` registered at {}", handler.site)
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.fmt(f)
    }
}
