//! What reaches a router other than through its handler: its timeouts, and events that it has kept.

use std::sync::{Arc, Weak};

use anyhow::Result;
use creel_core::sync::BriefMutex;
use creel_core::{Cause, EventQueue, Time, catch};
use creel_engine::{OTHER_CALL, Stage};
use creel_state::{Event, State};

use super::delivery::Left;
use super::messages::To;
use super::routing::{Home, Id, Routing};
use crate::consumer::{Consumer, call};
use crate::context::EventContext;
use crate::control::Control;
use crate::shared::Shared;
use crate::unfinished;

/// How many deadlines a router looks at before other events have a turn.
const AT_ONCE: usize = 1024;

/// A router's machines, where more than its handler has to reach them. Only the dispatcher's thread takes
/// this lock, and never waits for it. It holds `None` before the router is registered, and after.
pub(super) type SharedRouting<I, S, E, D> = BriefMutex<Option<Box<Routing<I, S, E, D>>>>;

/// Gives a machine an event that no handler of the router's route has counted.
pub(super) fn route_uncounted<I: Id, S: State, E: Event + Send, D: Send + 'static>(
    routing: &mut Routing<I, S, E, D>,
    to: To<I, E>,
    cx: &mut EventContext,
) -> Result<()> {
    let Home { shared, route, route_counters, .. } = routing.home();
    let (shared, route, counters) = (shared.clone(), *route, route_counters.clone());
    counters.direct.raise();
    match routing.route(&to, cx) {
        Ok(Left::NeedsValue) => routing.route_owned(to, cx),
        Ok(Left::Unfinished) => {
            unfinished::give_kept(&shared, route, Box::new(to));
            Ok(())
        }
        routed => {
            counters.finished_later.raise();
            routed.map(drop)
        }
    }
}

/// Runs a router's code outside its handler's call, with the same outcome for an error.
pub(super) fn run_as_handler<I: Id, S: State, E: Event + Send, D: Send + 'static>(
    own: &Arc<SharedRouting<I, S, E, D>>,
    cx: &mut EventContext,
    work: impl FnOnce(&mut Routing<I, S, E, D>, &mut EventContext) -> Result<()>,
) {
    let Some(routing) = &mut *own.lock() else { return };
    let &Home { handler, logs_failures, .. } = routing.home();
    cx.cursor.stopwatch.set_call(handler);
    if let Err(error) = catch(|| work(routing, cx)) {
        routing.home().route_counters.failed.raise();
        let error = error.context(cx.cursor.shared.describe(handler));
        cx.fail_handler(error, logs_failures);
    }
    plan_look(own, routing);
}

/// Has the dispatcher wake the router when it next has to look at its timeouts.
#[inline]
pub(super) fn plan_look<I: Id, S: State, E: Event + Send, D: Send + 'static>(
    own: &Arc<SharedRouting<I, S, E, D>>,
    routing: &mut Routing<I, S, E, D>,
) {
    let Some(home) =
        routing.home.as_mut().filter(|_| std::mem::take(&mut routing.timeouts.has_changed))
    else {
        return;
    };
    let time = routing.timeouts.silence.next_look(routing.timeouts.queue.next_time());
    // To wake too early is harmless on real threads, but would move a simulation's clock.
    let may_be_early = time != Time::NEVER && !home.shared.parts.identity.is_simulated();
    let planned = home.wake_up.map_or(Time::NEVER, |key| key.time());
    if planned == time || (planned < time && may_be_early) {
        return;
    }
    let (own, mut inbox) = (Arc::downgrade(own), home.shared.inbox.lock());
    home.wake_up.take().map(|key| inbox.wake_ups.remove(key));
    if time != Time::NEVER && home.shared.parts.life.stage() == Stage::Open {
        home.wake_up =
            Some(inbox.wake_ups.insert(time, call(move |consumer| look(&own, None, consumer))));
    }
    home.shared.unlock_and_wake(inbox);
}

/// What a router finds at the front of its queue of deadlines.
enum Finding<I, E> {
    Nothing,
    /// It has dealt with an entry by itself.
    More,
    /// A deadline has come. The dispatcher has to catch up with this time first.
    Ask(Time),
    Expired(To<I, E>, Cause),
}

/// Brings the router back once the dispatcher has caught up, which is when this is dropped.
struct Answer<I: Id, S: State, E: Event + Send, D: Send + 'static>(
    Arc<Shared>,
    Weak<SharedRouting<I, S, E, D>>,
    Time,
);

impl<I: Id, S: State, E: Event + Send, D: Send + 'static> Drop for Answer<I, S, E, D> {
    fn drop(&mut self) {
        let (own, asked, inbox) = (self.1.clone(), self.2, self.0.inbox.lock());
        if self.0.parts.life.stage() == Stage::Open {
            let look = call(move |consumer| look(&own, Some(asked), consumer));
            self.0.queue_control(inbox, Control::Call(look));
        }
    }
}

/// Delivers the timeouts that have passed. `caught_up` is the time that the dispatcher was asked about.
fn look<I: Id, S: State, E: Event + Send, D: Send + 'static>(
    own: &Weak<SharedRouting<I, S, E, D>>,
    mut caught_up: Option<Time>,
    consumer: &mut Consumer,
) {
    let (Some(own), shared) = (own.upgrade(), consumer.cx.cursor.shared.clone()) else { return };
    for _ in 0..AT_ONCE {
        consumer.cx.cursor.stopwatch.set_call(OTHER_CALL);
        consumer.evict_revoked(&shared);
        let mut locked = own.lock();
        let Some(routing) = &mut *locked else { return };
        let &Home { route, is_on_route, handler, .. } = routing.home();
        let tenant = shared.tenants.lock().get(&handler).and_then(|tenant| tenant.owner());
        let silence = &mut routing.timeouts.silence;
        caught_up.take().into_iter().for_each(|asked| silence.caught_up(asked));
        silence.look(shared.parts.life.moment());
        if shared.parts.life.is_stopping() || tenant.is_some_and(|tenant| tenant.is_stopping()) {
            silence.stop();
        }
        let finding = find(routing);
        drop(locked);
        match finding {
            Finding::Nothing => break,
            Finding::More => {}
            Finding::Ask(asked) if consumer.has_caught_up(&shared) => caught_up = Some(asked),
            Finding::Ask(asked) => {
                shared.clone().keep_until_caught_up(Arc::new(Answer(
                    shared.clone(),
                    Arc::downgrade(&own),
                    asked,
                )));
            }
            Finding::Expired(to, cause) if is_on_route => {
                consumer.deliver_now(route, Box::new(to), &cause)
            }
            Finding::Expired(to, cause) => {
                let _entry = shared.parts.identity.trace(&to, &cause);
                let _span = consumer.cx.cursor.stopwatch.enter_span(&cause);
                consumer.open_batch();
                run_as_handler(&own, &mut consumer.cx, |routing, cx| {
                    route_uncounted(routing, to, cx)
                });
            }
        }
    }
    if let Some(routing) = &mut *own.lock() {
        caught_up.into_iter().for_each(|asked| routing.timeouts.silence.caught_up(asked));
        let planned = routing.home.as_mut().and_then(|home| home.wake_up.take());
        planned.map(|key| shared.inbox.lock().wake_ups.remove(key));
        routing.timeouts.has_changed = true;
        plan_look(&own, routing);
    }
}

fn find<I: Id, S: State, E: Event + Send, D: Send + 'static>(
    routing: &mut Routing<I, S, E, D>,
) -> Finding<I, E> {
    let Routing { entities, lingering, timeouts, table, home, .. } = &mut *routing;
    let Some((place, id)) =
        timeouts.queue.first().filter(|(place, _)| timeouts.silence.has_come(place.time()))
    else {
        return Finding::Nothing;
    };
    let Some(entity) = entities.get_mut(id) else {
        let id = id.clone();
        match lingering.get_mut(&id).and_then(|(_, deadline)| deadline.as_mut()) {
            Some(deadline) if deadline.due != place => timeouts.requeue_first(deadline),
            _ => routing.forget_lingering(&id),
        }
        return Finding::More;
    };
    let deadline = entity.deadline.as_mut().expect("a queued machine has a deadline");
    if deadline.due != place {
        timeouts.requeue_first(deadline);
        return Finding::More;
    } else if !timeouts.silence.has_passed(place.time()) {
        return timeouts
            .silence
            .ask(std::time::Duration::MAX)
            .map_or(Finding::Nothing, Finding::Ask);
    }
    let (id, cause) = (id.clone(), std::mem::take(&mut deadline.cause));
    Routing::<I, S, E, D>::set_timeout(timeouts, home.as_ref(), &id, &mut entity.deadline, None);
    table
        .timeout(entity.state)
        .map_or(Finding::More, |(_, event)| Finding::Expired(To { id, event: event() }, cause))
}
