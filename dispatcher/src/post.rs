//! Posting through the inbox.

use std::any::type_name;

use creel_core::sync::Ordering::Relaxed;
use creel_core::sync::{MutexGuard, lock_in_turn};
use creel_core::{Cause, Patience, Reason, Refused, Stage};

use crate::batch::{Batch, Note};
use crate::inbox::{Inbox, Shared};

/// Over capacity, the events of one type are refused beyond this, whatever their number. The batch
/// that is being handled may be as large again.
const MAX_LANE_BYTES: usize = 1 << 29;

/// How far apart samples are. It varies, so as not to fall in step with a pattern of types.
pub(crate) fn sample_gap(position: u64) -> usize {
    1024 + (position.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 54) as usize
}

pub(crate) fn lane_is_full<E>(batch: &Batch, route: u32) -> bool {
    batch.lane_len(route).saturating_mul(size_of::<E>()) >= MAX_LANE_BYTES
}

impl Shared {
    /// `route` is the type's route, where the caller knows it.
    #[inline]
    pub(crate) fn post<E: Send + 'static>(
        &self,
        event: E,
        route: Option<u32>,
        patience: Patience,
    ) -> Result<(), Refused<E>> {
        let mut inbox = lock_in_turn(&self.inbox);
        if inbox.batch.len < inbox.unchecked_until {
            let route = match route {
                Some(route) => Some(route).filter(|&r| inbox.routes[r as usize].handlers > 0),
                None => inbox.directory.route_of::<E>(),
            };
            if let Some(route) = route {
                inbox.batch.push(route, event);
                return Ok(());
            }
        }
        self.post_checked::<E, _>(inbox, event, 1, patience, Batch::push)
    }

    pub(crate) fn post_all<E: Send + 'static>(
        &self,
        mut events: Vec<E>,
        patience: Patience,
    ) -> Result<(), Refused<Vec<E>>> {
        let count = events.len();
        let mut inbox = lock_in_turn(&self.inbox);
        if inbox.batch.len.saturating_add(count) <= inbox.unchecked_until
            && let Some(route) = inbox.directory.route_of::<E>()
            && count > 0
        {
            inbox.batch.push_all(route, &mut events);
            drop(inbox);
            return Ok(());
        }
        let push = |batch: &mut Batch, route, mut events| batch.push_all(route, &mut events);
        self.post_checked::<E, _>(inbox, events, count, patience, push)
    }

    /// Posts `count` events of type `E`, which `push` takes out of `value`.
    #[inline(never)]
    fn post_checked<E: Send + 'static, T>(
        &self,
        inbox: MutexGuard<'_, Inbox>,
        value: T,
        count: usize,
        patience: Patience,
        push: impl Fn(&mut Batch, u32, T),
    ) -> Result<(), Refused<T>> {
        let mut locked = Some(inbox);
        let admitted = self.gate.admit(type_name::<E>(), value, patience, |value, over| {
            let mut inbox = locked.take().unwrap_or_else(|| self.inbox.lock());
            let route = match self.judge::<E>(&mut inbox, over, count) {
                Ok(route) => route,
                Err(reason) => return Err((value, reason)),
            };
            self.take_notes(&mut inbox, count);
            push(&mut inbox.batch, route, value);
            self.announce(inbox);
            Ok(())
        });
        admitted.inspect_err(|_| self.count_refusal::<E>())
    }

    fn judge<E: 'static>(
        &self,
        inbox: &mut Inbox,
        over: bool,
        count: usize,
    ) -> Result<u32, Reason> {
        let route = self.route_for::<E>(inbox)?;
        let limits = self.settings.limits;
        // Follow-ups raise this without the lock, so an earlier reading may be too low.
        inbox.held = self.progress.held();
        self.gate.judge(over, inbox.held + inbox.batch.len, count, limits)?;
        if over && lane_is_full::<E>(&inbox.batch, route) {
            return Err(Reason::Ceiling);
        }
        Ok(route)
    }

    /// The route of a type that the caller may post, room aside.
    pub(crate) fn route_for<E: 'static>(&self, inbox: &mut Inbox) -> Result<u32, Reason> {
        self.gate.judge_stage()?;
        match inbox.directory.route_of::<E>() {
            Some(route) => Ok(route),
            None if self.gate.is_started() => Err(Reason::NoHandler),
            None => Ok(inbox.route_of::<E>()),
        }
    }

    /// Notes what has to be known of the next `count` events, and works out how many posts after
    /// them need no check.
    fn take_notes(&self, inbox: &mut Inbox, count: usize) {
        let first = inbox.batch.len;
        let sampled = count > 0 && (first + count > inbox.next_sample || inbox.sleeping);
        if sampled {
            inbox.next_sample = first + count + sample_gap(first as u64);
        }
        let mut posted = sampled.then(|| self.gate.now());
        let cause = Cause::current();
        let in_flush = inbox.flushing > 0 && self.gate.is_own_thread();
        let parent = in_flush.then(|| self.progress.done.load(Relaxed));
        let noted = if in_flush || cause.0.is_some() { count } else { usize::from(sampled) };
        for position in (first as u64..).take(noted) {
            inbox.notes.push(Note { position, posted: posted.take(), cause, parent });
        }
        let traced = self.gate.runtime().is_some_and(|runtime| runtime.tracer().is_some());
        let plain = self.gate.is_started() && self.gate.stage() == Stage::Open;
        inbox.unchecked_until = match plain && inbox.flushing == 0 && !traced {
            true => inbox.next_sample.min(self.settings.limits.capacity.saturating_sub(inbox.held)),
            false => 0,
        };
    }

    #[cold]
    pub(crate) fn count_refusal<E: 'static>(&self) {
        let mut inbox = self.inbox.lock();
        let route = inbox.route_of::<E>();
        inbox.routes[route as usize].refused += 1;
    }

    #[cold]
    pub(crate) fn refuse<E: 'static, T>(&self, reason: Reason, value: T) -> Refused<T> {
        self.count_refusal::<E>();
        self.gate.refuse(type_name::<E>(), reason, value)
    }
}
