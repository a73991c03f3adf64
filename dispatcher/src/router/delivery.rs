//! What an event does to its machine.

use std::any::type_name;
use std::time::Duration;

use anyhow::Result;
use creel_core::catch_panic;
use creel_state::{Event, Outcome, State, TransitionError};

use super::messages::{Change, Late, To};
use super::routing::{Condition, Current, Id, Routing};
use crate::context::EventContext;
use crate::handler::MachineFailed;
use crate::unfinished;

/// What is left to do for an event that was only lent.
#[derive(PartialEq)]
pub(super) enum Left {
    Nothing,
    /// It has to be [routed by value](Routing::route_owned).
    NeedsValue,
    Unfinished,
}

impl<I: Id, S: State, E: Event + Send, D: Send + 'static> Routing<I, S, E, D> {
    /// Gives a lent event to its machine.
    #[inline(always)]
    pub(super) fn route(&mut self, to: &To<I, E>, cx: &mut EventContext) -> Result<Left> {
        self.home().counters.events[to.event.kind()].1.raise();
        let routed = self.route_lent(&to.id, &to.event, cx);
        routed.map_err(|error| error.context(MachineFailed(format!("{:?}", to.id))))
    }

    #[inline(always)]
    fn route_lent(&mut self, id: &I, event: &E, cx: &mut EventContext) -> Result<Left> {
        let Some(entity) = self.entities.get_mut(id) else { return self.create(id, event, cx) };
        if entity.condition == Condition::Failed {
            return Ok(Left::Unfinished);
        }
        let (from, table, has_timeouts) = (entity.state, &self.table, self.has_timeouts);
        let fired = Self::fire(&self.current, id, from, cx, |cx| {
            let outcome = table.fire_ref(&mut entity.state, &mut entity.data, event, cx)?;
            Ok(Fired::new(outcome, || {
                has_timeouts.then(|| table.timeout_for(entity.state, &entity.data))?
            }))
        });
        self.counts.settle(self.home.as_ref(), &mut entity.state, from, fired.is_ok());
        match fired {
            // The usual case, without another look-up.
            Ok(outcome) if entity.condition == Condition::Usual && !self.is_observed => {
                // First, because the timeout has a copy of the id, and both could panic when dropped.
                if has_timeouts && let Fired::Entered { timeout } = outcome {
                    Self::set_timeout(
                        &mut self.timeouts,
                        self.home.as_ref(),
                        id,
                        &mut entity.deadline,
                        timeout,
                    );
                }
                if table.is_final(entity.state) {
                    self.finish(id, cx)?;
                }
                Ok(Left::Nothing)
            }
            fired => self.after_lent((id, event), from, fired, false, cx),
        }
    }

    /// Deals with what has come of lending an event to a machine that was in state `from`.
    #[inline(never)]
    fn after_lent(
        &mut self,
        (id, event): (&I, &E),
        from: S,
        fired: Result<Fired, Refusal>,
        is_new: bool,
        cx: &mut EventContext,
    ) -> Result<Left> {
        match fired {
            Err(Refusal::Postponed | Refusal::NeedsValue) => {
                self.announce_if(is_new, id, cx).map(|()| Left::NeedsValue)
            }
            Err(Refusal::NoArc) => {
                is_new.then(|| self.remove(id));
                self.late(id, event, Some(from), cx).map(|()| Left::Nothing)
            }
            Err(Refusal::Failed) => self.fail(id, is_new, cx).map(|()| Left::Nothing),
            Ok(outcome) => {
                let recorded = self.after_fire(id, from, event.kind(), outcome, is_new, cx);
                recorded.and(self.deliver_postponed(id, from, cx)).map(|()| Left::Nothing)
            }
        }
    }

    #[inline(always)]
    fn fire(
        current: &Option<Current<I, S>>,
        id: &I,
        state: S,
        cx: &mut EventContext,
        fire: impl FnOnce(&mut EventContext) -> Result<Fired, TransitionError>,
    ) -> Result<Fired, Refusal> {
        current.iter().for_each(|current| _ = current.lock().replace((id.clone(), state)));
        let fired = match catch_panic(|| fire(cx)) {
            Ok(fired) => fired.map_err(|error| Refusal::of(error, cx)),
            Err(panic) => Err(Refusal::failed(panic, cx)),
        };
        current.iter().for_each(|current| _ = current.lock().take());
        fired
    }

    #[inline(never)]
    fn create(&mut self, id: &I, event: &E, cx: &mut EventContext) -> Result<Left> {
        let (kind, lingering) = (event.kind(), self.lingering.get(id).map(|(state, _)| *state));
        let creator = self.creators.iter_mut().find(|(kinds, _)| kinds.contains(&kind));
        let Some((_, create)) = creator.filter(|_| lingering.is_none()) else {
            let is_ignored = lingering.is_some_and(|state| self.table.ignores(state, kind));
            return if is_ignored {
                Ok(Left::Nothing)
            } else {
                self.late(id, event, lingering, cx).map(|()| Left::Nothing)
            };
        };
        let (restored, data) = create(id, event, cx)?;
        let Some(state) = restored else { return self.begin(id, data, event, cx) };
        self.restore(id, state, data, None);
        match self.table.is_final(state) {
            true => self.finish(id, cx).map(|()| Left::Nothing),
            false => self.announce_if(true, id, cx).map(|()| Left::Nothing),
        }
    }

    /// Gives a new machine its first event, and only then adds it: a look-up right after that would wait for memory.
    #[inline]
    fn begin(&mut self, id: &I, mut data: D, event: &E, cx: &mut EventContext) -> Result<Left> {
        let (table, initial) = (&self.table, self.table.initial());
        let (mut state, mut timeout) = (initial, None);
        let fired = Self::fire(&self.current, id, initial, cx, |cx| {
            timeout = table.timeout_for(initial, &data);
            let outcome = table.fire_ref(&mut state, &mut data, event, cx)?;
            Ok(Fired::new(outcome, || table.timeout_for(state, &data)))
        });
        match fired {
            Ok(Fired::Entered { timeout }) => self.insert(id, state, data, timeout),
            _ => self.insert(id, initial, data, timeout),
        }
        if fired.is_ok() && !self.is_observed && !self.table.is_final(state) {
            return Ok(Left::Nothing);
        }
        self.after_lent((id, event), initial, fired, true, cx)
    }

    /// Records an event that a machine has taken.
    fn after_fire(
        &mut self,
        id: &I,
        from: S,
        kind: usize,
        outcome: Fired,
        is_new: bool,
        cx: &mut EventContext,
    ) -> Result<()> {
        let Some(entity) = self.entities.get_mut(id) else { return Ok(()) };
        let to = entity.state;
        if let Fired::Entered { timeout } = outcome {
            cx.cursor.shared.parts.identity.simulator().inspect(|own| {
                own.note_arc([type_name::<S>(), from.name(), E::KINDS[kind], to.name()], true)
            });
            Self::set_timeout(
                &mut self.timeouts,
                self.home.as_ref(),
                id,
                &mut entity.deadline,
                timeout,
            );
        }
        if self.table.is_final(to) {
            return self.finish(id, cx);
        }
        self.announce_if(is_new || outcome != Fired::Stayed || self.table.stays(from, kind), id, cx)
    }

    fn announce_if(&mut self, has_changed: bool, id: &I, cx: &mut EventContext) -> Result<()> {
        let entity =
            (has_changed && self.on_change.is_some()).then(|| self.entities.get(id)).flatten();
        let change = entity.map(|own| Change {
            id,
            state: own.state,
            data: &own.data,
            timeout: self.time_left(own),
            is_gone: false,
        });
        change
            .zip(self.on_change.as_mut())
            .map_or(Ok(()), |(change, on_change)| on_change(change, cx))
    }

    fn finish(&mut self, id: &I, cx: &mut EventContext) -> Result<()> {
        let Some((id, state, data)) = self.remove(id) else { return Ok(()) };
        self.let_linger(&id, state);
        let announced = self.announce_end(&id, state, &data, cx);
        announced
            .and(self.on_finish.as_mut().map_or(Ok(()), |on_finish| on_finish(id, state, data, cx)))
    }

    #[cold]
    fn late(&mut self, id: &I, event: &E, state: Option<S>, cx: &mut EventContext) -> Result<()> {
        self.home().route_counters.late.raise();
        (self.on_late)(Late { id, event, state }, cx)
    }

    /// A hook of a machine has failed with `cx.hook_error`.
    #[cold]
    pub(super) fn fail(&mut self, id: &I, is_new: bool, cx: &mut EventContext) -> Result<()> {
        let logs_failures = self.home().logs_failures;
        let Some(entity) = self.entities.get_mut(id) else {
            return cx.hook_error.take().map_or(Ok(()), Err);
        };
        if self.on_error.is_none() {
            if !logs_failures {
                entity.condition = Condition::Failed;
                // Now, so that they are handed over ahead of the machine's later events.
                self.postponed.remove(&entity.number).inspect(|keys| self.home().give_up(keys));
            } else if is_new {
                self.remove(id);
            }
            return cx.hook_error.take().map_or(Ok(()), Err);
        }
        self.home().route_counters.failed.raise();
        let Some((id, state, data)) = self.remove(id) else {
            return cx.hook_error.take().map_or(Ok(()), Err);
        };
        self.let_linger(&id, state);
        let announced = self.announce_end(&id, state, &data, cx);
        let on_error = self.on_error.as_mut().zip(cx.hook_error.take());
        announced
            .and(on_error.map_or(Ok(()), |(on_error, error)| on_error(id, state, data, error, cx)))
    }

    /// Gives a machine an event that [needs it](Left::NeedsValue) by value, and counts that event.
    pub(super) fn route_owned(&mut self, to: To<I, E>, cx: &mut EventContext) -> Result<()> {
        let id = to.id.clone();
        let from = self.entities.get(&id).map(|entity| entity.state);
        let fired = self.fire_owned(to, None, cx);
        let routed = fired.and(from.map_or(Ok(()), |from| self.deliver_postponed(&id, from, cx)));
        routed.map_err(|error| error.context(MachineFailed(format!("{id:?}"))))
    }

    /// `place` is the event's key, if it has been postponed before.
    pub(super) fn fire_owned(
        &mut self,
        To { id, event }: To<I, E>,
        place: Option<u64>,
        cx: &mut EventContext,
    ) -> Result<()> {
        let Some(entity) = self.entities.get_mut(&id) else {
            // Another handler of this event has evicted the machine.
            let home = self.home();
            unfinished::give_kept(&home.shared, home.route, Box::new(To { id, event }));
            return Ok(());
        };
        let (from, kind, table, mut event) = (entity.state, event.kind(), &self.table, Some(event));
        let fired = Self::fire(&self.current, &id, from, cx, |cx| {
            let outcome = table.fire(&mut entity.state, &mut entity.data, &mut event, cx)?;
            Ok(Fired::new(outcome, || table.timeout_for(entity.state, &entity.data)))
        });
        self.counts.settle(self.home.as_ref(), &mut entity.state, from, fired.is_ok());
        if let Some(event) = event.take_if(|_| matches!(fired, Err(Refusal::Postponed))) {
            return self.postpone(To { id, event }, place, cx);
        }
        self.home().route_counters.finished_later.raise();
        match (fired, event) {
            (Ok(outcome), _) => self.after_fire(&id, from, kind, outcome, false, cx),
            (Err(Refusal::Failed), _) => self.fail(&id, false, cx),
            (Err(_), event) => event.map_or(Ok(()), |event| self.late(&id, &event, Some(from), cx)),
        }
    }
}

/// How a machine has taken an event.
#[derive(Clone, Copy, PartialEq)]
enum Fired {
    Entered { timeout: Option<Duration> },
    Stayed,
}

impl Fired {
    /// `timeout` may run the user's code, so call this where a hook's panic is caught.
    #[inline]
    fn new(outcome: Outcome, timeout: impl FnOnce() -> Option<Duration>) -> Self {
        match outcome {
            Outcome::Entered => Self::Entered { timeout: timeout() },
            Outcome::Ignored => Self::Stayed,
        }
    }
}

/// Why a machine has not taken an event.
enum Refusal {
    NoArc,
    Postponed,
    NeedsValue,
    /// The error is in `EventContext::hook_error`.
    Failed,
}

impl Refusal {
    #[cold]
    fn failed(error: anyhow::Error, cx: &mut EventContext) -> Self {
        cx.hook_error = Some(error);
        Self::Failed
    }

    #[cold]
    fn of(error: TransitionError, cx: &mut EventContext) -> Self {
        match error {
            TransitionError::MissingArc { .. } => Self::NoArc,
            TransitionError::Postponed { .. } => Self::Postponed,
            TransitionError::NeedsValue { .. } => Self::NeedsValue,
            error => Self::failed(error.into(), cx),
        }
    }
}
