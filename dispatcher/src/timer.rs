use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::lock_in_turn;
use creel_core::{Cause, Reason, Refused};
use creel_engine::Stage;

use crate::alarm::Alarm;
use crate::shared::Shared;
use crate::tenancy::current_tenant;
use crate::timers::{Phase, TimerId};
use crate::unfinished;

/// Cancels a timer. Dropping it does not.
#[derive(Clone, Debug)]
pub struct Timer {
    shared: Arc<Shared>,
    id: TimerId,
}

impl Timer {
    /// Sets a timer for events of type `E`, which `source` makes of `value`.
    pub(crate) fn set<E: Send + 'static, T, S: FnMut() -> E + Send + 'static>(
        shared: &Arc<Shared>,
        value: T,
        (delay, period): (Duration, Option<Duration>),
        source: impl FnOnce(T) -> S,
    ) -> Result<Timer, Refused<T>> {
        let time = shared.parts.life.now() + delay;
        let (tenant, cause) = (current_tenant(shared), Cause::current());
        let mut inbox = lock_in_turn(|| shared.inbox.try_lock(), || shared.inbox.lock());
        let has_room = inbox.timers.len() < shared.parts.gate.ceiling();
        let route = shared.route_for::<E>(&mut inbox);
        let route = match route.and_then(|route| has_room.then_some(route).ok_or(Reason::Ceiling)) {
            Ok(route) => route,
            Err(reason) => {
                drop(inbox);
                return Err(shared.refuse::<E, _>(reason, value));
            }
        };
        let alarm =
            Box::new(Alarm { route, period: period.map(Box::new), cause, source: source(value) });
        let mut id = TimerId::default();
        if tenant.as_ref().is_some_and(|tenant| tenant.is_revoked()) {
            let callbacks = inbox.on_unfinished.clone();
            drop(inbox);
            unfinished::give_timer(shared, time, alarm, &callbacks);
        } else if shared.parts.life.stage() == Stage::Open {
            let is_first = time < inbox.next_time();
            id = inbox.timers.insert(time, Phase::Waiting, alarm);
            tenant.iter().for_each(|tenant| inbox.note_timer(tenant, id));
            if is_first {
                shared.unlock_and_wake(inbox);
            }
        } else if unfinished::is_wanted(&*alarm, &inbox.on_unfinished) {
            id = inbox.timers.insert(time, Phase::Stopped, alarm);
        } else {
            inbox.count_cancelled(&*alarm);
            drop(inbox);
            drop(alarm);
        }
        Ok(Timer { shared: shared.clone(), id })
    }

    /// Cancels the timer and frees it. False if it has been delivered or cancelled before.
    ///
    /// After a cancel from a handler the event is never delivered, even if it was due and queued.
    /// From another thread, a periodic timer's delivery that has begun still ends.
    pub fn cancel(&self) -> bool {
        let mut inbox = self.shared.inbox.lock();
        let Some((time, _alarm)) = inbox.timers.cancel(self.id) else { return false };
        // The thread would wake for nothing at the old time.
        if inbox.sleeping && time < inbox.next_time() {
            self.shared.unlock_and_wake(inbox);
        } else {
            drop(inbox);
        }
        true
    }
}
