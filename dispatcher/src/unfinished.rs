//! What becomes of the events and timers that a dispatcher will not deliver.

use std::any::Any;
use std::mem;
use std::time::Duration;

use creel_core::Time;

use crate::alarm::Alarm;
use crate::callbacks::OnUnfinished;
use crate::control::{CONTROL, Control};
use crate::inbox::Inbox;
use crate::queue::Queue;
use crate::shared::Shared;

/// Gives one event, which has been counted as reported, to its callback.
pub(crate) fn give(shared: &Shared, event: Box<dyn Any + Send>, callbacks: &OnUnfinished) {
    let callback = callbacks.events.get((*event).type_id());
    let callback = callback.map(|callback| move |event| callback(event, Duration::ZERO));
    shared.parts.handover.give(event, callback);
}

/// Counts an event that a handler has kept as unfinished, and gives it to its callback.
pub(crate) fn give_kept(shared: &Shared, route: u32, event: Box<dyn Any + Send>) {
    let mut inbox = shared.inbox.lock();
    inbox.routes[route as usize].reported += 1;
    let callbacks = inbox.on_unfinished.clone();
    drop(inbox);
    give(shared, event, &callbacks);
}

/// Hands over, in order, the events of a halted dispatcher that are not in its consumer's hand.
pub(crate) fn hand_over_events(shared: &Shared, callbacks: &OnUnfinished) {
    let mut inbox = shared.inbox.lock();
    let backlog = mem::take(&mut *shared.backlog.lock());
    inbox.taken_back += backlog.returned.len + backlog.queue.len;
    let mut posted = Queue::default();
    inbox.move_batch(&mut posted);
    inbox.notes.clear();
    inbox.flushes.clear();
    let queues = [backlog.returned, backlog.queue, posted];
    for run in queues.iter().flat_map(|queue| &queue.log).filter(|run| run.route != CONTROL) {
        inbox.routes[run.route as usize].reported += u64::from(run.count);
        inbox.has_handed_over = true;
    }
    let postponed = mem::take(&mut inbox.postponed).into_values();
    let mut kept: Vec<_> = postponed.map(|(route, event, _)| (route, event)).collect();
    kept.extend(inbox.holds.take_events().into_iter().map(|held| (held.route, held.event)));
    for (route, _) in &kept {
        inbox.routes[*route as usize].reported += 1;
        inbox.has_handed_over = true;
    }
    let _spent = inbox.holds.take_spent_guards();
    drop(inbox);
    kept.into_iter().for_each(|(_, event)| give(shared, event, callbacks));
    // A cancelled timer has taken up room too, and reaches no callback that would announce it.
    if queues.iter().any(|queue| queue.len > 0) {
        shared.parts.life.note_hand_over();
    }
    for mut queue in queues {
        while let Some((_, item)) = queue.pop_boxed() {
            match item.downcast::<Control>().map(|control| *control) {
                Ok(Control::Timer(id)) => {
                    let due = shared.inbox.lock().timers.take_due(id);
                    due.into_iter().for_each(|(_, alarm)| give_due(shared, alarm, callbacks));
                }
                Ok(control) => shared.parts.handover.give(control, None::<fn(_) -> _>),
                Err(event) => give(shared, event, callbacks),
            }
        }
    }
}

/// The event of a timer that was due is unfinished like any other.
fn give_due(shared: &Shared, mut alarm: Box<Alarm>, callbacks: &OnUnfinished) {
    let event = alarm.period.is_none().then(|| alarm.source.boxed_event());
    let mut inbox = shared.inbox.lock();
    let Some(event) = event else {
        inbox.count_cancelled(&alarm);
        drop(inbox);
        return shared.parts.identity.dispose(alarm);
    };
    let route = &mut inbox.routes[alarm.route as usize];
    (route.accepted, route.reported) = (route.accepted + 1, route.reported + 1);
    inbox.has_handed_over = true;
    drop(inbox);
    give(shared, event, callbacks);
}

/// Whether a callback takes this timer's event, if a stop keeps the timer from firing.
pub(crate) fn is_wanted(alarm: &Alarm, callbacks: &OnUnfinished) -> bool {
    alarm.period.is_none() && callbacks.timers.get(alarm.source.event_type()).is_some()
}

/// Keeps the timers that are not due from firing. Returns those that no callback wants.
pub(crate) fn stop_timers(inbox: &mut Inbox) -> Vec<Box<Alarm>> {
    let unwanted = inbox.timers.stop_waiting(|alarm| is_wanted(alarm, &inbox.on_unfinished));
    unwanted.iter().for_each(|alarm| inbox.count_cancelled(alarm));
    unwanted
}

/// Hands over the timers of a closed dispatcher, the earliest first.
pub(crate) fn hand_over_timers(shared: &Shared, callbacks: &OnUnfinished) {
    let timers = shared.inbox.lock().timers.take_all();
    for (is_due, time, alarm) in timers {
        match is_due {
            true => give_due(shared, alarm, callbacks),
            false => give_timer(shared, time, alarm, callbacks),
        }
    }
}

/// Counts a timer that will not fire as cancelled, and gives it to its callback if it has one.
pub(crate) fn give_timer(
    shared: &Shared,
    time: Time,
    mut alarm: Box<Alarm>,
    callbacks: &OnUnfinished,
) {
    shared.inbox.lock().count_cancelled(&alarm);
    if alarm.period.is_none()
        && let Some(callback) = callbacks.timers.get(alarm.source.event_type())
    {
        let event = alarm.source.boxed_event();
        shared.parts.handover.give_state(|| callback(event, time - shared.parts.life.now()));
    }
    shared.parts.identity.dispose(alarm);
}
