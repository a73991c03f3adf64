//! The consumer's place in the order of events, and the follow-ups that handlers add to it.
//!
//! That order is: the events in the consumer's hand, the backlog, `Cursor::follow_ups`, the inbox.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use creel_core::sync::Ordering::{Acquire, Relaxed, Release};
use creel_core::{Cause, Reason, Refused, Time};
use creel_engine::Stopwatch;

use crate::batch::Batch;
use crate::counters::RouteCounters;
use crate::directory::Directory;
use crate::flush::Flushes;
use crate::inbox::{Inbox, Note};
use crate::queue::{KEEP_BYTES, Queue};
use crate::shared::{Shared, is_too_large, sample_gap};

/// How many events may be out of a stop's reach, where a handler that never returns keeps them.
#[derive(Clone, Copy)]
struct Limits {
    /// In hand and as follow-ups together.
    private: u64,
    hand: u32,
}

/// While a hand-over would do more with an event than count it. The hand is then a copy.
const WITHIN_REACH: Limits = Limits { private: 256, hand: 192 };
const WHOLE_BATCHES: Limits = Limits { private: u32::MAX as u64, hand: u32::MAX };

pub(crate) struct Cursor {
    pub(crate) shared: Arc<Shared>,
    follow_ups: Batch,
    /// The consumer's own copies of its `Progress`.
    pub(crate) done: u64,
    pub(crate) tail: u64,
    /// The positions at which the hand began, and after its last event.
    hand_start: u64,
    hand_end: u64,
    limits: Limits,
    /// While `tail` is below this, a follow-up needs no check.
    unchecked_until: u64,
    next_sample: u64,
    directory: Arc<Directory>,
    /// Indexed by route.
    pub(crate) counters: Vec<Arc<RouteCounters>>,
    /// In the order of their positions.
    pub(crate) notes: VecDeque<Note>,
    pub(crate) flushes: Flushes,
    pub(crate) next_timer: Time,
    /// How many events wait for successors, as far as the consumer has seen.
    pub(crate) held: u64,
    pub(crate) locals: Vec<Option<Box<dyn Any + Send>>>,
    pub(crate) stopwatch: Stopwatch,
    pub(crate) traced: bool,
    /// A burst has made a buffer large.
    pub(crate) needs_shrink: bool,
}

impl Cursor {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            follow_ups: Batch::default(),
            done: 0,
            tail: 0,
            hand_start: 0,
            hand_end: 0,
            limits: WHOLE_BATCHES,
            unchecked_until: 0,
            next_sample: 0,
            directory: Arc::default(),
            counters: Vec::new(),
            notes: VecDeque::new(),
            flushes: Flushes::default(),
            next_timer: Time::NEVER,
            held: 0,
            locals: Vec::new(),
            stopwatch: Stopwatch::new(&shared.parts.meter, 0),
            traced: shared.parts.identity.is_traced(),
            needs_shrink: false,
            shared,
        }
    }

    #[inline]
    pub(crate) fn post<E: Send + 'static>(&mut self, event: E) -> Result<(), Refused<E>> {
        let in_span = Cause::current_if_in_span();
        if in_span.is_none()
            && self.tail < self.unchecked_until
            && !self.shared.has_news.load(Acquire)
            && let Some(route) = self.directory.route_of::<E>()
        {
            self.push(route, event);
            return Ok(());
        }
        self.post_checked(event, in_span)
    }

    #[inline(never)]
    fn post_checked<E: Send + 'static>(
        &mut self,
        event: E,
        in_span: Option<Cause>,
    ) -> Result<(), Refused<E>> {
        match self.check::<E>(in_span) {
            Ok(route) => self.push(route, event),
            Err(reason) => return Err(self.shared.refuse::<E, _>(reason, event)),
        }
        Ok(())
    }

    #[inline(always)]
    fn push<E: Send + 'static>(&mut self, route: u32, event: E) {
        self.follow_ups.push_own(route, event);
        self.counters[route as usize].direct.raise();
        self.tail += 1;
        self.shared.progress.tail.store(self.tail, Release);
    }

    fn check<E: Send + 'static>(&mut self, in_span: Option<Cause>) -> Result<u32, Reason> {
        self.pull_if_news();
        self.unchecked_until = 0;
        if self.shared.parts.life.is_closed() {
            return Err(Reason::Stopped);
        }
        let route = match self.directory.route_of::<E>() {
            Some(route) => route,
            None => {
                let route = self.shared.route_for::<E>(&mut self.shared.inbox.lock())?;
                self.pull_if_news();
                route
            }
        };
        let gate = &self.shared.parts.gate;
        let ceiling = self.done.saturating_add(gate.ceiling() as u64).saturating_sub(self.held);
        if self.tail >= ceiling || self.takes_too_much_memory::<E>(route) {
            return Err(Reason::Ceiling);
        }
        if self.private_room() == 0 {
            self.needs_shrink |= self.follow_ups.move_to(&mut self.shared.backlog.lock().queue);
        }
        let posted = (self.tail >= self.next_sample).then(|| {
            self.next_sample = self.tail + sample_gap(self.tail) as u64;
            self.shared.parts.life.now()
        });
        if posted.is_some() || self.traced || in_span.is_some() {
            let cause = in_span.unwrap_or_else(Cause::current_without_span);
            self.notes.push_back(Note { position: self.tail, posted, cause, parent: None });
        }
        self.flushes.follow(self.done, self.tail);
        if !self.traced && !self.flushes.are_selective() {
            let private_until = self.tail + self.private_room();
            self.unchecked_until = ceiling.min(self.next_sample).min(private_until);
        }
        Ok(route)
    }

    /// A cascade that only replaces the events which it handles is never refused for their size.
    fn takes_too_much_memory<E>(&self, route: u32) -> bool {
        let (shared, queued) = (&self.shared, (self.tail - self.done) as usize);
        let surplus = (self.follow_ups.len as u64).saturating_sub(self.done - self.hand_start);
        let is_growing = self.private_room() == 0 || surplus >= WITHIN_REACH.private;
        is_growing
            && (queued >= shared.parts.gate.capacity() || shared.limits_bytes)
            && is_too_large::<E>(queued)
            && is_too_large::<E>(shared.inbox.lock().unhandled(route) as usize)
    }

    /// How many more follow-ups may stay out of a stop's reach.
    #[inline]
    fn private_room(&self) -> u64 {
        self.limits.private.saturating_sub(self.hand_end - self.done + self.follow_ups.len as u64)
    }

    #[inline]
    pub(crate) fn pull_if_news(&mut self) {
        if self.shared.has_news.load(Acquire) {
            self.pull(|_| ());
        }
    }

    /// Gives positions to all that is in the inbox, after `prepare` has had the inbox. Returns the
    /// number of events.
    #[inline(never)]
    pub(crate) fn pull(&mut self, prepare: impl FnOnce(&mut Inbox)) -> usize {
        let shared = &*self.shared;
        let mut guard = shared.inbox.lock();
        let inbox = &mut *guard;
        prepare(inbox);
        let (first, count) = (self.tail, inbox.batch.len);
        if count > 0 {
            let backlog = &mut shared.backlog.lock().queue;
            self.needs_shrink |= self.follow_ups.move_to(backlog) | inbox.move_batch(backlog);
        }
        self.tail += count as u64;
        shared.progress.tail.store(self.tail, Release);
        self.flushes.pulled(first, count, inbox.flushes.drain(..));
        for mut note in inbox.notes.drain(..) {
            note.position += first;
            if let Some(parent) = note.parent {
                self.flushes.follow(parent, note.position);
            }
            self.notes.push_back(note);
        }
        if !Arc::ptr_eq(&self.directory, &inbox.directory) {
            self.directory = inbox.directory.clone();
        }
        let new_routes = &inbox.routes[self.counters.len()..];
        self.counters.extend(new_routes.iter().map(|route| route.counters.clone()));
        self.locals.resize_with(inbox.local_indices.0, || None);
        inbox.new_locals.drain(..).for_each(|(index, value)| self.locals[index] = Some(value));
        self.limits = if inbox.keeps_within_reach { WITHIN_REACH } else { WHOLE_BATCHES };
        self.held = inbox.holds.len as u64;
        self.next_timer = inbox.next_time();
        (self.unchecked_until, inbox.unchecked_until) = (0, 0);
        shared.has_news.store(false, Relaxed);
        drop(guard);
        self.needs_shrink |= self.notes.len() * size_of::<Note>() > KEEP_BYTES / 2;
        shared.parts.identity.runtime().inspect(|runtime| runtime.note_busy());
        count
    }

    /// Fills the consumer's empty `hand` with the next events, if there are any.
    #[inline(always)]
    pub(crate) fn fill(&mut self, hand: &mut Queue) {
        let follow_ups = self.follow_ups.len as u64;
        if self.done + follow_ups == self.tail && follow_ups <= self.limits.hand.into() {
            self.needs_shrink |= follow_ups > 0 && self.follow_ups.move_to(hand);
        } else {
            let backlog = &mut self.shared.backlog.lock().queue;
            self.needs_shrink |= self.follow_ups.move_to(backlog);
            backlog.move_front(self.limits.hand, hand);
        }
        (self.hand_start, self.hand_end) = (self.done, self.done + hand.len as u64);
        self.unchecked_until = self.unchecked_until.min(self.tail + self.private_room());
    }

    /// A halted consumer puts all its events within reach of the hand-over.
    pub(crate) fn give_back(&mut self, hand: &mut Queue) {
        let mut backlog = self.shared.backlog.lock();
        if hand.len > 0 {
            std::mem::swap(&mut backlog.returned, hand);
        }
        self.follow_ups.move_to(&mut backlog.queue);
        drop(backlog);
        self.notes.clear();
    }

    /// One event or control has been dealt with.
    #[inline]
    pub(crate) fn advance(&mut self) {
        self.done += 1;
        self.shared.progress.done.store(self.done, Release);
    }

    /// Ends the flushes whose events are all handled.
    #[inline(always)]
    pub(crate) fn settle_flushes(&mut self) {
        if self.flushes.may_be_over(self.done, self.tail) {
            // Follow-ups that a handler posted through a handle may be in the inbox.
            self.pull_if_news();
            if self.flushes.settle(self.done, self.tail) {
                self.shared.parts.life.changed.notify();
            }
        }
    }

    /// Gives back the memory of a burst.
    pub(crate) fn shrink(&mut self) {
        let mut inbox = self.shared.inbox.lock();
        inbox.batch.shrink();
        crate::batch::shrink(&mut inbox.notes);
        crate::batch::shrink(&mut inbox.new_locals);
        if self.locals.last().is_some_and(Option::is_none) {
            let (ever_used, free) = &mut inbox.local_indices;
            free.sort_unstable();
            while free.pop_if(|index| *index + 1 == *ever_used).is_some() {
                *ever_used -= 1;
            }
            free.shrink_to_fit();
            self.locals.truncate(*ever_used);
            self.locals.shrink_to_fit();
        }
        drop(inbox);
        self.shared.backlog.lock().queue.shrink();
        self.follow_ups.shrink();
        self.notes.shrink_to(KEEP_BYTES / 64);
    }
}
