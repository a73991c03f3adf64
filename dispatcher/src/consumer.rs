//! The logic of the dispatcher's thread, without the thread: a simulation steps the same code.

use std::any::Any;
use std::mem;
use std::sync::Weak;
use std::time::Duration;

use creel_core::sync::Ordering::{Acquire, SeqCst};
use creel_core::{Blocked, Cause, Facts, Role, Time, catch_panic, log_warn};
use creel_engine::{NO_CALL, OTHER_CALL, Stage};

use crate::alarm::Alarm;
use crate::context::EventContext;
use crate::control::{BATCH_END, BatchEnd, CONTROL, Call, Control};
use crate::hold::{HeldEvent, HoldKey};
use crate::queue::{Queue, Run};
use crate::route::Routes;
use crate::shared::Shared;
use crate::tenant::Added;
use crate::timers::TimerId;
use crate::unfinished;

pub(crate) struct Consumer {
    pub(crate) cx: EventContext,
    /// That of the dispatcher's thread, while no thread runs the consumer.
    pub(crate) role: Option<Role>,
    pub(crate) routes: Routes,
    /// An event has been handled since the hooks for the end of a batch last ran.
    is_batch_open: bool,
    /// The next events.
    hand: Queue,
    /// The inbox and the timers are looked at again once all before this position is handled.
    round_end: u64,
    /// How many events the last such look has brought.
    pub(crate) pulled: usize,
}

/// A control's function.
pub(crate) fn call(run: impl FnOnce(&mut Consumer) + Send + 'static) -> Call {
    Box::new(|consumer| run(consumer.downcast_mut().expect("a call gets the consumer")))
}

impl Consumer {
    pub(crate) fn new(cx: EventContext) -> Box<Self> {
        let (role, routes, is_batch_open, hand, round_end, pulled) = Default::default();
        Box::new(Self { cx, role, routes, is_batch_open, hand, round_end, pulled })
    }

    /// Takes the next events in hand, unless some are there. False if there are none.
    #[inline(always)]
    pub(crate) fn gather(&mut self, shared: &Shared) -> bool {
        let cursor = &mut self.cx.cursor;
        if self.hand.len > 0 {
            return true;
        }
        if cursor.done >= self.round_end {
            let now = (cursor.next_timer != Time::NEVER).then(|| shared.parts.life.now());
            let now = now.filter(|&now| cursor.next_timer <= now);
            self.pulled = 0;
            if now.is_some() || shared.has_news.load(Acquire) {
                // Timers get a share that grows with a flood, and posters the lock again after a while.
                let queued = (cursor.tail - cursor.done) as usize;
                self.pulled = cursor.pull(|inbox| {
                    let share = 1024 + 2 * (queued + inbox.batch.len);
                    now.into_iter().for_each(|now| inbox.queue_due_timers(now, share));
                });
                shared.parts.life.notify_room();
            }
            cursor.settle_flushes();
            self.round_end = cursor.tail;
        }
        cursor.fill(&mut self.hand);
        self.hand.len > 0
    }

    /// Handles up to `budget` of the events in hand. This ends early if the dispatcher halts.
    #[inline(always)]
    pub(crate) fn run(&mut self, budget: u64, shared: &Shared) {
        let life = &*shared.parts.life;
        let end = self.cx.cursor.done.saturating_add(budget);
        self.evict_revoked(shared);
        while let Some(&Run { route, .. }) = self.hand.log.front() {
            let plain = self.plain_until().min(end).saturating_sub(self.cx.cursor.done);
            if let Some(last) = self.run_plain(plain as u32, shared) {
                if !life.needs_attention() {
                    continue;
                }
                life.notify_room();
                self.after_call(last, None, None);
            } else {
                self.settle_flushes();
                if self.cx.cursor.done == end {
                    break;
                }
                self.run_one(route);
                if life.needs_attention() {
                    life.notify_room();
                }
            }
            if life.is_halted() {
                break;
            }
            self.evict_revoked(shared);
        }
        if self.cx.cursor.done >= self.round_end || life.is_halted() {
            self.end_batch();
        }
        self.settle_flushes();
        self.cx.cursor.stopwatch.set_call(NO_CALL);
    }

    /// Handles up to `most` events that need nothing but their handlers, until the engine needs attention.
    /// Returns the route of the last, if there was any.
    #[inline(always)]
    fn run_plain(&mut self, most: u32, shared: &Shared) -> Option<u32> {
        let (Queue { log, lanes, len, .. }, life) = (&mut self.hand, &*shared.parts.life);
        let (mut left, mut whole_runs, mut last) = (most, 0, None);
        for run in log.as_mut_slices().0 {
            if run.route == CONTROL || left == 0 {
                break;
            }
            let part = Run { route: run.route, count: run.count.min(left) };
            let handled = self.routes.get(run.route).run(part, lanes, shared, &mut self.cx);
            (left, last) = (left - handled, if handled > 0 { Some(run.route) } else { last });
            if handled < run.count {
                run.count -= handled;
                break;
            }
            whole_runs += 1;
            if life.needs_attention() {
                break;
            }
        }
        (0..whole_runs).for_each(|_| _ = log.pop_front());
        *len -= (most - left) as usize;
        self.cx.cursor.stopwatch.skipped(most - left);
        self.is_batch_open |= last.is_some();
        last
    }

    #[inline(always)]
    fn settle_flushes(&mut self) {
        let cursor = &self.cx.cursor;
        if cursor.flushes.may_be_over(cursor.done, cursor.tail)
            && cursor.flushes.any_is_over(cursor.done, cursor.tail)
        {
            self.end_batch();
        }
        self.cx.cursor.settle_flushes();
    }

    /// Runs the hooks for the end of a batch, if an event has been handled since they last ran.
    #[inline(always)]
    pub(crate) fn end_batch(&mut self) {
        if mem::take(&mut self.is_batch_open) && self.routes.find(BATCH_END).is_some() {
            self.run_batch_hooks();
        }
    }

    #[inline(never)]
    fn run_batch_hooks(&mut self) {
        let shared = self.cx.cursor.shared.clone();
        self.evict_revoked(&shared);
        let hooks = self.routes.get(BATCH_END);
        if hooks.has_handlers() && hooks.obstacles().failed.is_empty() {
            hooks.obstacles().is_holding = false;
            self.deliver_now(BATCH_END, Box::new(BatchEnd), &Cause::default());
            self.is_batch_open = false;
        }
    }

    /// Handles an event that has not been queued.
    pub(crate) fn deliver_now(&mut self, route: u32, event: Box<dyn Any + Send>, cause: &Cause) {
        self.cx.cursor.counters[route as usize].direct.raise();
        self.routes.get(route).push_event(route, &mut self.hand.lanes, event);
        if !self.hold_if_awaited(route, cause) {
            self.deliver(route, None, cause);
        }
    }

    /// In a control: whether no event is queued behind it or held, and no poster waits for room.
    pub(crate) fn has_caught_up(&self, shared: &Shared) -> bool {
        // In this order: a poster leaves the line only after its event is in the inbox.
        shared.parts.gate.waiting_for_room() == 0
            && shared.inbox.lock().batch.len == 0
            && self.cx.cursor.held == 0
            && self.cx.cursor.done + 1 == self.cx.cursor.tail
    }

    /// A router has changed a machine by itself.
    pub(crate) fn open_batch(&mut self) {
        self.is_batch_open = true;
    }

    pub(crate) fn drop_local(&mut self, index: usize) {
        let shared = self.cx.cursor.shared.clone();
        let value = self.cx.cursor.locals[index].take();
        shared.inbox.lock().local_indices.1.push(index);
        shared.parts.identity.dispose(value);
    }

    /// Up to this position no event is timed or traced, and no flush can end.
    #[inline]
    fn plain_until(&self) -> u64 {
        let cursor = &self.cx.cursor;
        let note = if cursor.traced { Some(0) } else { cursor.notes.front().map(|n| n.position) };
        let timed = cursor.done + u64::from(cursor.stopwatch.may_skip());
        cursor.flushes.next_end().min(note.unwrap_or(u64::MAX)).min(timed)
    }

    #[inline(never)]
    fn run_one(&mut self, route: u32) {
        if route == CONTROL {
            let control = self.hand.lanes.of(CONTROL).pop_front();
            control.into_iter().for_each(|control| self.apply(control));
        } else {
            let cursor = &mut self.cx.cursor;
            let note = cursor.notes.pop_front_if(|note| note.position == cursor.done);
            let (posted, cause) = note.map_or((None, Cause::default()), |n| (n.posted, n.cause));
            if !self.hold_if_awaited(route, &cause) {
                self.deliver(route, posted, &cause);
            }
        }
        self.hand.advance(1);
        self.cx.cursor.advance();
    }

    /// Delivers the first event of a lane. Its wait is timed if it is known when it was `posted`.
    fn deliver(&mut self, route: u32, posted: Option<Time>, cause: &Cause) {
        self.is_batch_open = true;
        let began = self.cx.cursor.stopwatch.begin(posted.is_some());
        self.routes.get(route).run_one(route, cause, &mut self.hand.lanes, &mut self.cx);
        self.after_call(route, posted, began);
    }

    /// Records the time of the call that has just ended, if that is known, and a handler's failure.
    fn after_call(&mut self, route: u32, posted: Option<Time>, began: Option<Time>) {
        let cursor = &mut self.cx.cursor;
        if let Some(took) = cursor.stopwatch.end(began) {
            cursor.counters[route as usize].times.lock().record(posted, began, took);
        }
        if !self.cx.failed_handlers.is_empty() {
            self.routes.get(route).obstacles().failed.append(&mut self.cx.failed_handlers);
        }
    }

    /// Drops the handlers, timers and locals of the services that have ended. This comes after each
    /// time that the engine's attention is cleared, so before the call that follows a revocation.
    #[inline(always)]
    pub(crate) fn evict_revoked(&mut self, shared: &Shared) {
        if shared.has_revoked.load(SeqCst) {
            self.evict(shared);
        }
    }

    #[cold]
    fn evict(&mut self, shared: &Shared) {
        self.cx.cursor.stopwatch.set_call(OTHER_CALL);
        let mut revoked = Vec::new();
        self.cx.cursor.pull(|inbox| {
            shared.has_revoked.store(false, SeqCst);
            revoked = mem::take(&mut inbox.revoked);
        });
        for tenant in revoked {
            let Added { handlers, queued, timers, locals, .. } =
                mem::take(&mut *tenant.added.lock());
            let callbacks = shared.inbox.lock().on_unfinished.clone();
            for id in timers {
                let cancelled = shared.inbox.lock().timers.cancel(id);
                if let Some((time, Some(alarm))) = cancelled {
                    unfinished::give_timer(shared, time, alarm, &callbacks);
                }
            }
            for id in handlers {
                let Some(route) = shared.inbox.lock().handlers.get(&id).map(|own| own.route) else {
                    continue;
                };
                self.routes.remove_handler(route, id, shared);
                let is_awaited = shared.inbox.lock().routes[route as usize].hold.is_some();
                if let Some(route) = self.routes.find(route).filter(|route| !route.has_handlers()) {
                    route.obstacles().is_holding = is_awaited;
                }
            }
            for handler in queued.values().filter_map(Weak::upgrade) {
                shared.parts.identity.dispose(handler.take());
            }
            for index in locals {
                shared.inbox.lock().locals.remove(&index);
                self.drop_local(index);
            }
            tenant.is_gone.store(true, SeqCst);
        }
        self.cx.cursor.stopwatch.end(None);
        self.cx.cursor.stopwatch.set_call(NO_CALL);
        shared.parts.identity.wake_runners();
    }

    /// Moves the first event of a lane to its route's hold, if it has to wait for a successor.
    fn hold_if_awaited(&mut self, route: u32, cause: &Cause) -> bool {
        let (own, cursor) = (self.routes.get(route), &mut self.cx.cursor);
        if own.has_handlers() && !own.obstacles().is_holding {
            return false;
        }
        let mut inbox = cursor.shared.inbox.lock();
        let Some(key) = inbox.routes[route as usize].hold else { return false };
        own.obstacles().is_holding = true;
        if let Some(event) = self.hand.lanes.pop_boxed(route) {
            inbox.holds.push(key, route, event, cause.clone());
        }
        cursor.held = inbox.holds.len as u64;
        drop(inbox);
        // A request that is held now needs the successor's hooks, which may close a cycle.
        if cursor.shared.parts.gate.has_waiters() {
            Blocked::wake_all(cursor.shared.parts.identity.runtime());
        }
        true
    }

    /// Delivers a hold's events, one at a time so that the rest stay within reach of a stop. This ends
    /// early if the successor fails too.
    fn release_held(&mut self, key: HoldKey, epoch: u64) {
        let shared = self.cx.cursor.shared.clone();
        while !shared.parts.life.is_halted() {
            self.evict_revoked(&shared);
            let mut inbox = shared.inbox.lock();
            if inbox.holds.all.get(&key).is_none_or(|hold| hold.epoch != epoch) {
                break;
            }
            let Some(HeldEvent { route, event, cause, .. }) = inbox.holds.pop(key) else {
                for route in inbox.close_hold(key) {
                    if let Some(route) = self.routes.find(route) {
                        route.obstacles().is_holding = false;
                    }
                }
                shared.unlock_and_wake(inbox);
                break;
            };
            self.cx.cursor.held = inbox.holds.len as u64;
            drop(inbox);
            self.routes.get(route).push_event(route, &mut self.hand.lanes, event);
            self.deliver(route, None, &cause);
            if shared.parts.life.needs_attention() {
                shared.parts.life.notify_room();
            }
        }
        let _spent = shared.inbox.lock().holds.take_spent_guards();
        shared.parts.life.notify_room();
    }

    pub(crate) fn apply(&mut self, control: Control) {
        self.cx.cursor.stopwatch.set_call(OTHER_CALL);
        let applied = catch_panic(|| match control {
            Control::Call(call) => call(self),
            Control::Timer(id) => self.fire(id),
            Control::Mark(handled) => handled.store(true, SeqCst),
            Control::WakeRunners(is_past) => {
                self.end_batch();
                is_past.store(true, SeqCst);
                self.cx.cursor.shared.parts.identity.wake_runners();
            }
            Control::Release(key, epoch) => self.release_held(key, epoch),
        });
        if let Err(panic) = applied {
            self.cx.service().fail(panic.context("a destructor or a timer's function"));
        }
        self.cx.cursor.stopwatch.end(None);
        self.cx.cursor.stopwatch.set_call(NO_CALL);
    }

    fn fire(&mut self, id: TimerId) {
        let Some((time, mut alarm)) = self.cx.cursor.shared.inbox.lock().timers.take_due(id) else {
            return;
        };
        alarm.source.push_event(&mut self.hand.lanes, alarm.route);
        self.cx.cursor.counters[alarm.route as usize].direct.raise();
        if !self.hold_if_awaited(alarm.route, &alarm.cause) {
            match self.routes.get(alarm.route).has_handlers() {
                true => self.deliver(alarm.route, Some(time), &alarm.cause),
                false => self.cancel_event(alarm.route),
            }
        }
        if let Some(&period) = alarm.period.as_deref() {
            alarm.cause = alarm.cause.without_span();
            self.set_next_beat(id, time, period, alarm);
        }
    }

    /// A timer has outlasted the last handler of its type.
    #[cold]
    fn cancel_event(&mut self, route: u32) {
        let (shared, counters) = (&self.cx.cursor.shared, &self.cx.cursor.counters[route as usize]);
        shared.inbox.lock().routes[route as usize].cancelled += 1;
        counters.missed.raise();
        let (identity, path) = (&shared.parts.identity, shared.parts.identity.path());
        log_warn!(facts = Facts::of(path); "`{path}` has no handler left for `{}`", counters.name);
        identity.dispose(self.hand.lanes.pop_boxed(route));
    }

    /// Beats that were missed are skipped, and the next keeps to the first one's rhythm.
    fn set_next_beat(&mut self, id: TimerId, last: Time, period: Duration, alarm: Box<Alarm>) {
        let cursor = &mut self.cx.cursor;
        let (life, now) = (&cursor.shared.parts.life, cursor.shared.parts.life.now());
        let into_period = (now - last).as_nanos() % period.as_nanos();
        let next = now + (period - Duration::from_nanos_u128(into_period));
        let mut inbox = cursor.shared.inbox.lock();
        if life.stage() == Stage::Open && inbox.timers.is_set(id) {
            inbox.timers.set_again(id, next, alarm);
            cursor.next_timer = inbox.next_time();
        } else if inbox.timers.cancel(id).is_some() {
            inbox.count_cancelled(&alarm);
        }
    }

    /// A halted consumer puts all its events within reach of the hand-over.
    pub(crate) fn give_back(&mut self) {
        self.cx.cursor.give_back(&mut self.hand);
    }

    pub(crate) fn shrink(&mut self) {
        self.cx.cursor.shrink();
        self.hand.shrink();
    }

    /// Drops the handlers and the locals.
    pub(crate) fn release(mut self: Box<Self>, shared: &Shared) {
        let identity = &shared.parts.identity;
        self.routes.drop_handlers(identity);
        self.cx.cursor.locals.drain(..).for_each(|local| identity.dispose(local));
    }
}
