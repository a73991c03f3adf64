//! The way into the inbox.

use std::any::{TypeId, type_name};
use std::sync::Arc;

use creel_core::sync::Ordering::Relaxed;
use creel_core::sync::{AtomicBool, BriefGuard, lock_in_turn};
use creel_core::{Cause, Needs, Reason, Refused};
use creel_engine::{Admission, NeedsFn, Parts, Stage, Wait};

use crate::batch::Batch;
use crate::control::{CONTROL, Control};
use crate::inbox::{Inbox, LARGE_EVENT, Note};
use crate::shared::{Shared, is_too_large, sample_gap};

/// With the default capacity, posters of a type above [`LARGE_EVENT`] wait once its events take this much.
const DEFAULT_LANE_BYTES: usize = 64 << 20;

/// A post that has to be checked: its number of events, and what puts those into a batch.
struct Post<F> {
    count: usize,
    /// The poster's cause, if it is in a span.
    in_span: Option<Cause>,
    push: F,
}

impl Shared {
    #[inline]
    pub(crate) fn post<E: Send + 'static>(
        self: &Arc<Self>,
        event: E,
        wait: Wait,
    ) -> Result<(), Refused<E>> {
        // Passed by name, `Batch::push` is not inlined, which costs a post a quarter of its speed.
        self.post_with::<E, _>(
            event,
            1,
            wait,
            #[inline(always)]
            |batch, route, event| batch.push(route, event),
        )
    }

    /// As [`post`](Self::post), for a task.
    #[inline]
    pub(crate) async fn post_async<E: Send + 'static>(
        self: &Arc<Self>,
        event: E,
    ) -> Result<(), Refused<E>> {
        let in_span = Cause::current_if_in_span();
        if in_span.is_none() {
            let mut inbox = self.inbox.lock();
            if let Some(route) = Self::unchecked_route::<E>(&inbox, 1) {
                inbox.batch.push(route, event);
                return Ok(());
            }
        }
        self.post_checked_async::<E, _>(event, Post { count: 1, in_span, push: Batch::push }).await
    }

    pub(crate) fn post_all<E: Send + 'static>(
        self: &Arc<Self>,
        events: Vec<E>,
        wait: Wait,
    ) -> Result<(), Refused<Vec<E>>> {
        let count = events.len();
        self.post_with::<E, _>(events, count, wait, Batch::push_all)
    }

    pub(crate) async fn post_all_async<E: Send + 'static>(
        self: &Arc<Self>,
        events: Vec<E>,
    ) -> Result<(), Refused<Vec<E>>> {
        let (count, in_span) = (events.len(), Cause::current_if_in_span());
        self.post_checked_async::<E, _>(events, Post { count, in_span, push: Batch::push_all })
            .await
    }

    /// Posts an event, and has the consumer set `handled` right after it.
    pub(crate) fn post_marked<E: Send + 'static>(
        self: &Arc<Self>,
        event: E,
        handled: &Arc<AtomicBool>,
        wait: Wait,
    ) -> Result<(), Refused<E>> {
        let push = |batch: &mut Batch, route, event| {
            batch.push(route, event);
            batch.push(CONTROL, Control::Mark(handled.clone()));
        };
        let post = Post { count: 1, in_span: Cause::current_if_in_span(), push };
        self.post_checked::<E, _>(self.inbox.lock(), event, wait, post)
    }

    /// `value` is `count` events, which `push` puts into a batch.
    #[inline(always)]
    fn post_with<E: Send + 'static, T>(
        self: &Arc<Self>,
        value: T,
        count: usize,
        wait: Wait,
        push: impl Fn(&mut Batch, u32, T),
    ) -> Result<(), Refused<T>> {
        let in_span = Cause::current_if_in_span();
        let mut inbox = lock_in_turn(|| self.inbox.try_lock(), || self.inbox.lock());
        if let Some(route) = Self::unchecked_route::<E>(&inbox, count).filter(|_| in_span.is_none())
        {
            push(&mut inbox.batch, route, value);
            return Ok(());
        }
        self.post_checked::<E, _>(inbox, value, wait, Post { count, in_span, push })
    }

    /// The route for `count` events, if they need no check.
    #[inline(always)]
    fn unchecked_route<E: 'static>(inbox: &Inbox, count: usize) -> Option<u32> {
        let has_room = count > 0 && inbox.batch.len.saturating_add(count) <= inbox.unchecked_until;
        if has_room && size_of::<E>() <= LARGE_EVENT {
            inbox.directory.route_of::<E>()
        } else {
            None
        }
    }

    #[inline(never)]
    fn post_checked<E: Send + 'static, T>(
        self: &Arc<Self>,
        inbox: BriefGuard<'_, Inbox>,
        value: T,
        wait: Wait,
        post: Post<impl Fn(&mut Batch, u32, T)>,
    ) -> Result<(), Refused<T>> {
        let mut locked = Some(inbox);
        let room_needs = || self.room_needs_fn::<E>(post.count);
        let admitted =
            self.parts.gate.admit(type_name::<E>(), value, wait, room_needs, |value, admission| {
                let inbox = locked.take().unwrap_or_else(|| self.inbox.lock());
                self.attempt::<E, T>(inbox, value, admission, &post)
            });
        admitted.map_err(|refused| self.note_refusal::<E, _>(refused))
    }

    async fn post_checked_async<E: Send + 'static, T>(
        self: &Arc<Self>,
        value: T,
        post: Post<impl Fn(&mut Batch, u32, T)>,
    ) -> Result<(), Refused<T>> {
        let (name_and_lane, room_needs) =
            ((type_name::<E>(), TypeId::of::<E>()), || self.room_needs_fn::<E>(post.count));
        let admitted =
            self.parts.gate.admit_async(name_and_lane, value, room_needs, |value, admission| {
                self.attempt::<E, T>(self.inbox.lock(), value, admission, &post)
            });
        admitted.await.map_err(|refused| self.note_refusal::<E, _>(refused))
    }

    fn attempt<E: 'static, T>(
        &self,
        mut inbox: BriefGuard<'_, Inbox>,
        value: T,
        admission: Admission<'_>,
        post: &Post<impl Fn(&mut Batch, u32, T)>,
    ) -> Result<(), (T, Reason)> {
        let taken = self.taken(&inbox);
        let route = match self.check_room::<E>(&mut inbox, admission, taken, post.count) {
            Ok(route) => route,
            Err(reason) => return Err((value, reason)),
        };
        let cause = post.in_span.clone().unwrap_or_else(Cause::current_without_span);
        self.take_notes(&mut inbox, taken, post.count, &cause);
        (post.push)(&mut inbox.batch, route, value);
        self.unlock_and_wake(inbox);
        Ok(())
    }

    fn room_needs_fn<E: 'static>(self: &Arc<Self>, count: usize) -> NeedsFn {
        let own = self.clone();
        Box::new(move || own.room_needs::<E>(count))
    }

    /// Who makes room for `count` events. That changes during a wait, as queued events become held.
    fn room_needs<E: 'static>(&self, count: usize) -> Needs {
        let inbox = self.inbox.lock();
        let route = inbox.known_route::<E>();
        let is_held = route.is_some_and(|route| inbox.routes[route as usize].hold.is_some());
        // Only a successor makes room among held events, and it may be waiting for the poster.
        match is_held && inbox.holds.len + count > self.parts.gate.capacity() {
            true => Needs::Any(Vec::new()),
            false => self.consumer_needs(),
        }
    }

    fn check_room<E: 'static>(
        &self,
        inbox: &mut Inbox,
        admission: Admission<'_>,
        taken: usize,
        count: usize,
    ) -> Result<u32, Reason> {
        let route = self.route_for::<E>(inbox)?;
        // Held events take room only from their own types, so that other events go on.
        let waiting = inbox.routes[route as usize].hold.map_or(0, |_| inbox.holds.len);
        admission.check(taken + waiting + inbox.batch.len, count)?;
        if size_of::<E>() > LARGE_EVENT && self.limits_bytes && !admission.may_exceed() {
            let pending = inbox.unhandled(route);
            if pending > 0
                && (pending as usize + count).saturating_mul(size_of::<E>()) > DEFAULT_LANE_BYTES
            {
                return Err(Reason::Full);
            }
        }
        if admission.may_exceed() && is_too_large::<E>(inbox.batch.lane_len(route)) {
            return Err(Reason::Ceiling);
        }
        Ok(route)
    }

    /// Notes what has to be known of the next `count` events, and works out how many posts after
    /// them need no check.
    fn take_notes(&self, inbox: &mut Inbox, taken: usize, count: usize, cause: &Cause) {
        let Parts { identity, life, gate, .. } = &self.parts;
        let first = inbox.batch.len;
        let sampled = count > 0 && (first + count > inbox.next_sample || inbox.sleeping);
        if sampled {
            inbox.next_sample = first + count + sample_gap(first as u64);
        }
        let mut posted = sampled.then(|| life.now());
        let in_flush = inbox.flushing > 0 && identity.own_worker().is_some();
        let parent = in_flush.then(|| self.progress.done.load(Relaxed));
        let noted = if in_flush || cause.is_known() { count } else { usize::from(sampled) };
        for position in (first as u64..).take(noted) {
            let (posted, cause) = (posted.take(), cause.clone());
            inbox.notes.push(Note { position, posted, cause, parent });
        }
        let plain = life.is_started() && life.stage() == Stage::Open && inbox.holds.all.is_empty();
        let room = gate.capacity().saturating_sub(taken.saturating_add(gate.reserved()));
        inbox.unchecked_until = match plain && inbox.flushing == 0 && !identity.is_traced() {
            true => inbox.next_sample.min(room),
            false => 0,
        };
    }
}
