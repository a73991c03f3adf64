//! The logic of the dispatcher's thread, without the thread: a simulation steps the same code.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use creel_core::sync::Ordering::Acquire;
use creel_core::{Cause, Time, contain};

use crate::EventContext;
use crate::batch::{CONTROL, Control, KEEP_BYTES, Note, Run, trim};
use crate::counters::RouteCounters;
use crate::inbox::Shared;
use crate::route::{Route, TypedRoute};

/// Indexed by route.
#[derive(Default)]
pub(crate) struct Routes {
    pub(crate) all: Vec<Option<Box<dyn Route>>>,
    /// Panics in the destructors of removed handlers.
    pub(crate) panics: Vec<anyhow::Error>,
}

impl Routes {
    #[inline]
    fn slot(&mut self, route: u32) -> &mut Option<Box<dyn Route>> {
        if self.all.len() <= route as usize {
            self.all.resize_with(route as usize + 1, || None);
        }
        &mut self.all[route as usize]
    }

    pub(crate) fn typed<E: Send + 'static>(
        &mut self,
        route: u32,
        counters: &Arc<RouteCounters>,
    ) -> &mut TypedRoute<E> {
        let new = || -> Box<dyn Route> { Box::new(TypedRoute::<E>::new(counters.clone())) };
        let route: &mut dyn Any = &mut **self.slot(route).get_or_insert_with(new);
        route.downcast_mut().expect("a route has one type")
    }

    #[inline(always)]
    pub(crate) fn loaded(&mut self, route: u32) -> &mut dyn Route {
        self.all[route as usize].as_deref_mut().expect("loading a batch makes its routes")
    }
}

pub(crate) struct Consumer {
    pub(crate) cx: EventContext,
    pub(crate) routes: Routes,
    /// The order of the current batch, whose events are in the routes. It is handled up to `at`.
    pub(crate) log: Vec<Run>,
    pub(crate) at: usize,
    /// A batch has made a buffer large.
    pub(crate) swollen: bool,
}

impl Consumer {
    pub(crate) fn new(cx: EventContext) -> Box<Self> {
        Box::new(Self { cx, routes: Routes::default(), log: Vec::new(), at: 0, swollen: false })
    }

    pub(crate) fn has_batch(&self) -> bool {
        self.at < self.log.len()
    }

    /// Between batches: gathers due timers, the inbox and the follow-ups into the next batch.
    /// Returns how many came from the inbox.
    #[inline(always)]
    pub(crate) fn gather(&mut self) -> usize {
        let cx = &mut self.cx;
        let shared = &cx.handle.shared;
        let now = (cx.next_timer != Time::NEVER).then(|| shared.gate.now());
        let now = now.filter(|&now| cx.next_timer <= now);
        let mut pulled = 0;
        if now.is_some() || shared.dirty.load(Acquire) {
            pulled = cx.pull(|inbox| now.into_iter().for_each(|now| inbox.ring_timers(now, 1024)));
            cx.handle.shared.gate.made_room();
        }
        self.load();
        self.settle_flushes();
        pulled
    }

    /// Makes the follow-ups, and what has been pulled, the current batch.
    #[inline(always)]
    pub(crate) fn load(&mut self) {
        let next = &mut self.cx.next;
        next.take_log(&mut self.log);
        self.at = 0;
        let notes = self.cx.notes.len() * size_of::<Note>();
        self.swollen |= size_of_val(&self.log[..]).max(notes) > KEEP_BYTES / 2;
        while let Some(route) = next.touched.pop() {
            let Some(lane) = next.lanes[route as usize].as_deref_mut() else { continue };
            let new = || lane.new_route(self.cx.counters[route as usize].clone());
            self.swollen |= self.routes.slot(route).get_or_insert_with(new).load(lane);
        }
    }

    /// Handles up to `budget` events of the current batch. It ends early if the gate is halted.
    #[inline(always)]
    pub(crate) fn run(&mut self, budget: u64, shared: &Shared) {
        let end = self.cx.done.saturating_add(budget);
        // Up to here, no event has a note and no flush can end.
        let mut plain_until = self.plain_until().min(end);
        while let Some(&Run { route, count }) = self.log.get(self.at) {
            let gate = &*shared.gate;
            if gate.needs_attention() {
                gate.made_room();
                if gate.is_halted() {
                    break;
                }
            }
            let plain = plain_until.saturating_sub(self.cx.done).min(count.into()) as u32;
            let handled = if plain > 0 && route != CONTROL {
                self.routes.loaded(route).run(plain, shared, &mut self.cx)
            } else {
                self.settle_flushes();
                if self.cx.done == end {
                    break;
                }
                self.run_one(route);
                plain_until = self.plain_until().min(end);
                1
            };
            self.log[self.at].count -= handled;
            self.at += usize::from(handled == count);
        }
        self.cx.set_running(0);
        self.settle_flushes();
    }

    #[inline]
    fn plain_until(&self) -> u64 {
        let cx = &self.cx;
        let note = if cx.traced { Some(0) } else { cx.notes.front().map(|note| note.position) };
        cx.flushes.next_end().min(note.unwrap_or(u64::MAX))
    }

    #[inline(never)]
    fn run_one(&mut self, route: u32) {
        let done = self.cx.done;
        if route == CONTROL {
            if let Some(control) = self.next_control() {
                self.apply(control);
            }
            return self.cx.advance();
        }
        let note = self.cx.notes.pop_front_if(|note| note.position == done);
        let (posted, cause) = note.map_or((None, Cause::default()), |n| (n.posted, n.cause));
        self.routes.loaded(route).run_noted(posted, cause, &mut self.cx);
    }

    pub(crate) fn next_control(&mut self) -> Option<Control> {
        self.routes.typed(CONTROL, &self.cx.counters[CONTROL as usize]).queue.events.pop_front()
    }

    pub(crate) fn apply(&mut self, control: Control) {
        self.cx.set_running(u64::MAX);
        let applied = contain(|| match control {
            Control::Edit(edit) => edit(&mut self.routes),
            Control::Timer(key) => self.deliver_timer(key),
        });
        for panic in mem::take(&mut self.routes.panics).into_iter().chain(applied.err()) {
            self.cx.service().fail(panic.context("a destructor or a timer's function"));
        }
        self.cx.set_running(0);
    }

    #[inline(always)]
    fn settle_flushes(&mut self) {
        let cx = &mut self.cx;
        if cx.flushes.may_be_over(cx.done, cx.tail) {
            // Follow-ups that a handler posted through a handle may be in the inbox.
            cx.pull_if_dirty();
            if cx.flushes.settle(cx.done, cx.tail) {
                cx.handle.shared.gate.changed.notify();
            }
        }
    }

    /// Gives back the memory of a burst.
    pub(crate) fn trim(&mut self) {
        let mut inbox = self.cx.handle.shared.inbox.lock();
        inbox.batch.trim();
        trim(&mut inbox.notes);
        drop(inbox);
        self.cx.next.trim();
        self.cx.notes.shrink_to(KEEP_BYTES / 64);
        self.routes.all.iter_mut().flatten().for_each(|route| route.trim());
        trim(&mut self.log);
    }
}
