//! A router's machines, and what each event does to one.

use std::any::{TypeId, type_name};
use std::collections::VecDeque;
use std::fmt::Debug;
use std::hash::Hash;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use creel_core::sync::Mutex;
use creel_core::{DeadlineKey, catch_panic};
use creel_state::{Event, Outcome, State, Table, TransitionError};
use foldhash::HashMap;

use super::messages::{Change, Late, To};
use super::timeouts::{Deadline, Timeouts};
use crate::context::EventContext;
use crate::counters::{Count, RouteCounters, RouterCounters};
use crate::handler::MachineFailed;
use crate::shared::Shared;
use crate::unfinished;

/// What a machine's id has to be.
pub(super) trait Id: Hash + Eq + Clone + Debug + Send + 'static {}

impl<I: Hash + Eq + Clone + Debug + Send + 'static> Id for I {}

/// Makes a machine's data and, if it is restored, its state.
pub(super) type Create<I, S, E, D> =
    dyn FnMut(&I, &E, &mut EventContext) -> Result<(Option<S>, D)> + Send;
/// The kinds that create a machine, and how.
type Creator<I, S, E, D> = (Vec<usize>, Box<Create<I, S, E, D>>);
type OnLate<I, S, E> = dyn FnMut(Late<'_, I, S, E>, &mut EventContext) -> Result<()> + Send;
type OnFinish<I, S, D> = dyn FnMut(I, S, D, &mut EventContext) -> Result<()> + Send;
type OnError<I, S, D> = dyn FnMut(I, S, D, anyhow::Error, &mut EventContext) -> Result<()> + Send;
type OnChange<I, S, D> = dyn FnMut(Change<'_, I, S, D>, &mut EventContext) -> Result<()> + Send;
type OnUnfinished<I, S, D> = dyn FnMut(I, S, D, Option<Duration>) -> Result<()> + Send;
/// The id and the state of the machine whose hook is running.
pub(super) type Current<I, S> = Arc<Mutex<Option<(I, S)>>>;

pub(super) struct Routing<I, S: State, E: Event, D> {
    pub(super) table: Table<S, E, D, EventContext>,
    pub(super) entities: HashMap<I, Entity<S, D>>,
    /// The last state of each machine that is gone, while it lingers.
    pub(super) lingering: HashMap<I, (S, Option<Deadline>)>,
    pub(super) timeouts: Timeouts<I>,
    /// By the state's index.
    pub(super) counts: Vec<usize>,
    pub(super) ever_made: u64,
    pub(super) home: Option<Home>,
    pub(super) current: Option<Current<I, S>>,
    /// Saved machines, until the router is registered.
    pub(super) restored: Vec<(I, S, D, Option<Duration>)>,
    pub(super) linger: Duration,
    pub(super) max_postponed: usize,
    pub(super) creators: Vec<Creator<I, S, E, D>>,
    pub(super) on_late: Box<OnLate<I, S, E>>,
    pub(super) on_finish: Option<Box<OnFinish<I, S, D>>>,
    pub(super) on_error: Option<Box<OnError<I, S, D>>>,
    pub(super) on_change: Option<Box<OnChange<I, S, D>>>,
    pub(super) on_unfinished: Option<Box<OnUnfinished<I, S, D>>>,
}

/// A router's place in its dispatcher.
pub(super) struct Home {
    pub(super) shared: Arc<Shared>,
    /// The id of the handler that is, or wraps, the router.
    pub(super) handler: u64,
    pub(super) logs_failures: bool,
    /// The route of the router's own type of events, and whether that handler is registered for it.
    pub(super) route: u32,
    pub(super) is_on_route: bool,
    pub(super) route_counters: Arc<RouteCounters>,
    pub(super) counters: Arc<RouterCounters>,
    /// When the router next looks at its timeouts.
    pub(super) wake_up: Option<DeadlineKey>,
}

pub(super) struct Entity<S, D> {
    pub(super) state: S,
    pub(super) data: D,
    pub(super) deadline: Option<Deadline>,
    /// The machine's place in the order of creation.
    pub(super) number: u64,
    rare: Option<Box<Rare>>,
}

#[derive(Default)]
struct Rare {
    /// Keys of `Inbox::postponed`, in order.
    postponed: VecDeque<u64>,
    /// A hook has failed the service, so the machine's later events are unfinished.
    has_failed: bool,
}

/// What is left to do for an event that was only lent.
#[derive(PartialEq)]
pub(super) enum Left {
    Nothing,
    /// It has to be [routed by value](Routing::route_owned).
    NeedsValue,
    Unfinished,
}

impl<I: Id, S: State, E: Event + Send, D: Send + 'static> Routing<I, S, E, D> {
    /// Finds the router's place, and brings the saved machines back.
    #[cold]
    pub(super) fn move_in(&mut self, cx: &mut EventContext) {
        let shared = cx.cursor.shared.clone();
        let (handler, mut inbox) = (shared.parts.meter.call_of(0), shared.inbox.lock());
        let route = inbox.route_of::<To<I, E>>();
        let entry = inbox.handlers.get(&handler);
        let (logs_failures, is_on_route) = entry
            .map(|own| (own.logs_failures, own.route == route && !own.owns))
            .unwrap_or_default();
        let counters = inbox.routers.entry(TypeId::of::<(S, E)>()).or_insert_with(|| {
            let machines = S::ALL.iter().map(|state| (state.name(), Count::default())).collect();
            let events = E::KINDS.iter().map(|&kind| (kind, Count::default())).collect();
            Arc::new(RouterCounters {
                name: type_name::<S>(),
                machines,
                events,
                timeouts: Count::default(),
            })
        });
        let (counters, route_counters) =
            (counters.clone(), inbox.routes[route as usize].counters.clone());
        drop(inbox);
        self.home = Some(Home {
            shared,
            handler,
            logs_failures,
            route,
            is_on_route,
            route_counters,
            counters,
            wake_up: None,
        });
        for (id, state, data, timeout) in mem::take(&mut self.restored) {
            match self.table.is_final(state) {
                true => self.let_linger(&id, state),
                false => self.insert(&id, state, data, timeout),
            }
        }
    }

    #[inline]
    pub(super) fn home(&self) -> &Home {
        self.home.as_ref().expect("a router moves in before it has machines")
    }

    fn count(&mut self, state: S, is_entered: bool) {
        let shown = &self.home.as_ref().expect("a router moves in first").counters.machines
            [state.index()]
        .1;
        let own = &mut self.counts[state.index()];
        *own = if is_entered { *own + 1 } else { *own - 1 };
        if is_entered { shown.raise() } else { shown.lower() }
    }

    /// Adds a machine, whose timeout has `left` or starts afresh.
    fn insert(&mut self, id: &I, state: S, data: D, left: Option<Duration>) {
        let _earlier = self.remove(id);
        self.ever_made += 1;
        let mut entity = Entity { state, data, deadline: None, number: self.ever_made, rare: None };
        let timeout =
            self.table.timeout_for(state, &entity.data).map(|afresh| left.unwrap_or(afresh));
        Self::set_timeout(
            &mut self.timeouts,
            self.home.as_ref(),
            id,
            &mut entity.deadline,
            timeout,
        );
        self.entities.insert(id.clone(), entity);
        self.count(state, true);
    }

    #[inline]
    pub(super) fn set_timeout(
        timeouts: &mut Timeouts<I>,
        home: Option<&Home>,
        id: &I,
        deadline: &mut Option<Deadline>,
        after: Option<Duration>,
    ) {
        let Some(Home { shared, counters, .. }) =
            home.filter(|_| after.is_some() || deadline.is_some())
        else {
            return;
        };
        let others = counters.timeouts.get() - u64::from(deadline.is_some());
        counters.timeouts.set(others + u64::from(after.is_some()));
        match after {
            Some(after) => timeouts.set(id, deadline, after, shared.parts.life.moment()),
            None => timeouts.clear(deadline),
        }
    }

    pub(super) fn time_left(&self, entity: &Entity<S, D>) -> Option<Duration> {
        entity
            .deadline
            .map(|deadline| deadline.due.time() - self.home().shared.parts.life.moment().awake)
    }

    /// Takes a machine out. Its postponed events are unfinished.
    pub(super) fn remove(&mut self, id: &I) -> Option<(I, S, D)> {
        let (id, mut entity) = self.entities.remove_entry(id)?;
        if self.entities.capacity() > 8 * self.entities.len().max(128) {
            self.entities.shrink_to(2 * self.entities.len());
        }
        Self::set_timeout(&mut self.timeouts, self.home.as_ref(), &id, &mut entity.deadline, None);
        self.count(entity.state, false);
        entity.rare.iter().for_each(|rare| self.home().give_up(&rare.postponed));
        Some((id, entity.state, entity.data))
    }

    /// Takes a machine out for good, and tells the listener.
    pub(super) fn end(&mut self, id: &I, cx: &mut EventContext) -> Result<Option<(I, S, D)>> {
        let Some((id, state, data)) = self.remove(id) else { return Ok(None) };
        if let Some(on_change) = &mut self.on_change {
            on_change(Change { id: &id, state, data: &data, timeout: None, is_gone: true }, cx)?;
        }
        Ok(Some((id, state, data)))
    }

    fn let_linger(&mut self, id: &I, state: S) {
        if !self.linger.is_zero() {
            let moment = self.home().shared.parts.life.moment();
            let (last, deadline) = self.lingering.entry(id.clone()).or_insert((state, None));
            *last = state;
            self.timeouts.set(id, deadline, self.linger, moment);
        }
    }

    pub(super) fn forget_lingering(&mut self, id: &I) {
        self.lingering
            .remove(id)
            .into_iter()
            .for_each(|(_, mut deadline)| self.timeouts.clear(&mut deadline));
        if self.lingering.capacity() > 8 * self.lingering.len().max(128) {
            self.lingering.shrink_to(2 * self.lingering.len());
        }
    }

    /// Gives a lent event to its machine.
    #[inline]
    pub(super) fn route(&mut self, to: &To<I, E>, cx: &mut EventContext) -> Result<Left> {
        self.home().counters.events[to.event.kind()].1.raise();
        let routed = self.route_lent(&to.id, &to.event, false, cx);
        routed.map_err(|error| error.context(MachineFailed(format!("{:?}", to.id))))
    }

    #[inline]
    fn route_lent(
        &mut self,
        id: &I,
        event: &E,
        is_new: bool,
        cx: &mut EventContext,
    ) -> Result<Left> {
        let Some(entity) = self.entities.get_mut(id) else { return self.create(id, event, cx) };
        if entity.rare.as_ref().is_some_and(|rare| rare.has_failed) {
            return Ok(Left::Unfinished);
        }
        let (from, table) = (entity.state, &self.table);
        let fired = Self::fire(&self.current, id, from, || {
            table.fire_ref(&mut entity.state, &mut entity.data, event, cx)
        });
        match fired {
            // The usual case, without another look-up.
            Ok(outcome)
                if !is_new
                    && entity.rare.is_none()
                    && self.on_change.is_none()
                    && !table.is_final(entity.state) =>
            {
                let to = entity.state;
                if outcome == Outcome::Entered {
                    let timeout = table.timeout_for(to, &entity.data);
                    Self::set_timeout(
                        &mut self.timeouts,
                        self.home.as_ref(),
                        id,
                        &mut entity.deadline,
                        timeout,
                    );
                }
                if to != from {
                    self.count(from, false);
                    self.count(to, true);
                }
                Ok(Left::Nothing)
            }
            Err(Refusal::Postponed | Refusal::NeedsValue) => {
                self.announce_if(is_new, id, cx).map(|()| Left::NeedsValue)
            }
            Err(Refusal::NoArc) => {
                is_new.then(|| self.remove(id));
                self.late(id, event, Some(from), cx).map(|()| Left::Nothing)
            }
            Err(Refusal::Failed(error)) => {
                self.fail(id, from, is_new, error, cx).map(|()| Left::Nothing)
            }
            Ok(outcome) => {
                let has_moved = self.after_fire(id, from, event.kind(), outcome, is_new, cx)?;
                if has_moved {
                    self.deliver_postponed(id, cx)?;
                }
                Ok(Left::Nothing)
            }
        }
    }

    #[inline]
    fn fire(
        current: &Option<Current<I, S>>,
        id: &I,
        state: S,
        fire: impl FnOnce() -> Result<Outcome, TransitionError>,
    ) -> Result<Outcome, Refusal> {
        current.iter().for_each(|current| _ = current.lock().replace((id.clone(), state)));
        let fired = catch_panic(fire);
        current.iter().for_each(|current| _ = current.lock().take());
        fired.map_err(Refusal::Failed)?.map_err(Refusal::of)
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
        self.insert(id, restored.unwrap_or(self.table.initial()), data, None);
        match restored {
            Some(state) if self.table.is_final(state) => {
                self.finish(id, cx).map(|()| Left::Nothing)
            }
            Some(_) => Ok(Left::Nothing),
            None => self.route_lent(id, event, true, cx),
        }
    }

    /// Records an event that a machine has taken. True if that has changed the state of a machine that goes on.
    fn after_fire(
        &mut self,
        id: &I,
        from: S,
        kind: usize,
        outcome: Outcome,
        is_new: bool,
        cx: &mut EventContext,
    ) -> Result<bool> {
        let Some(entity) = self.entities.get_mut(id) else { return Ok(false) };
        let to = entity.state;
        if outcome == Outcome::Entered {
            let timeout = self.table.timeout_for(to, &entity.data);
            Self::set_timeout(
                &mut self.timeouts,
                self.home.as_ref(),
                id,
                &mut entity.deadline,
                timeout,
            );
        }
        self.count(from, false);
        self.count(to, true);
        if self.table.is_final(to) {
            return self.finish(id, cx).map(|()| false);
        }
        self.announce_if(
            is_new || outcome == Outcome::Entered || self.table.stays(from, kind),
            id,
            cx,
        )?;
        Ok(to != from)
    }

    fn announce_if(&mut self, has_changed: bool, id: &I, cx: &mut EventContext) -> Result<()> {
        let entity = self.entities.get(id).filter(|_| has_changed && self.on_change.is_some());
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
        let Some((id, state, data)) = self.end(id, cx)? else { return Ok(()) };
        self.let_linger(&id, state);
        self.on_finish.as_mut().map_or(Ok(()), |on_finish| on_finish(id, state, data, cx))
    }

    #[cold]
    fn late(&mut self, id: &I, event: &E, state: Option<S>, cx: &mut EventContext) -> Result<()> {
        self.home().route_counters.late.raise();
        (self.on_late)(Late { id, event, state }, cx)
    }

    /// A hook of a machine that was in state `from` has failed.
    #[cold]
    fn fail(
        &mut self,
        id: &I,
        from: S,
        is_new: bool,
        error: anyhow::Error,
        cx: &mut EventContext,
    ) -> Result<()> {
        let logs_failures = self.home().logs_failures;
        let Some(entity) = self.entities.get_mut(id) else { return Err(error) };
        // A table's listener may have panicked after the change of state.
        entity.state = from;
        if self.on_error.is_none() {
            match is_new {
                true => drop(self.remove(id)),
                false if !logs_failures => entity.rare.get_or_insert_default().has_failed = true,
                false => {}
            }
            return Err(error);
        }
        self.home().route_counters.failed.raise();
        let Some((id, state, data)) = self.end(id, cx)? else { return Ok(()) };
        self.let_linger(&id, state);
        self.on_error.as_mut().map_or(Ok(()), |on_error| on_error(id, state, data, error, cx))
    }

    /// Gives a machine an event that [needs it](Left::NeedsValue) by value, and counts that event.
    pub(super) fn route_owned(&mut self, to: To<I, E>, cx: &mut EventContext) -> Result<()> {
        let id = to.id.clone();
        let routed = self.fire_owned(to, None, cx);
        let routed = routed
            .and_then(|has_moved| if has_moved { self.deliver_postponed(&id, cx) } else { Ok(()) });
        routed.map_err(|error| error.context(MachineFailed(format!("{id:?}"))))
    }

    /// `place` is the event's key, if it has been postponed before. True if the state has changed.
    fn fire_owned(
        &mut self,
        To { id, event }: To<I, E>,
        place: Option<u64>,
        cx: &mut EventContext,
    ) -> Result<bool> {
        let Some(entity) = self.entities.get_mut(&id) else { return Ok(false) };
        let (from, kind, table, mut event) = (entity.state, event.kind(), &self.table, Some(event));
        let fired = Self::fire(&self.current, &id, from, || {
            table.fire(&mut entity.state, &mut entity.data, &mut event, cx)
        });
        if let (Err(Refusal::Postponed), Some(event)) =
            (&fired, event.take_if(|_| matches!(fired, Err(Refusal::Postponed))))
        {
            return self.postpone(To { id, event }, place, cx).map(|()| false);
        }
        self.home().route_counters.finished_later.raise();
        match (fired, event) {
            (Ok(outcome), _) => self.after_fire(&id, from, kind, outcome, false, cx),
            (Err(Refusal::Failed(error)), _) => {
                self.fail(&id, from, false, error, cx).map(|()| false)
            }
            (Err(_), event) => {
                event.map_or(Ok(()), |event| self.late(&id, &event, Some(from), cx)).map(|()| false)
            }
        }
    }

    fn postpone(&mut self, to: To<I, E>, place: Option<u64>, cx: &mut EventContext) -> Result<()> {
        let (Some(home), Some(entity)) = (&self.home, self.entities.get_mut(&to.id)) else {
            return Ok(());
        };
        let (keys, mut inbox) =
            (&mut entity.rare.get_or_insert_default().postponed, home.shared.inbox.lock());
        if keys.len() >= self.max_postponed
            || inbox.postponed.len() >= home.shared.parts.gate.ceiling()
        {
            drop(inbox);
            let error = anyhow!(
                "{} cannot be postponed: {} events are already",
                to.event.kind_name(),
                keys.len()
            );
            let (id, state) = (to.id.clone(), entity.state);
            let failed = self.fail(&id, state, false, error, cx);
            unfinished::give_kept(&self.home().shared, self.home().route, Box::new(to));
            return failed;
        }
        inbox.ever_postponed += 1;
        let key = place.unwrap_or(inbox.ever_postponed);
        inbox.postponed.insert(key, (home.route, Box::new(to)));
        keys.insert(keys.partition_point(|&other| other < key), key);
        home.route_counters.postponed.raise();
        Ok(())
    }

    /// After a change of state: tries each postponed event, and begins again after each further change.
    fn deliver_postponed(&mut self, id: &I, cx: &mut EventContext) -> Result<()> {
        let mut tried = 0;
        loop {
            let Some(Entity { rare, .. }) = self.entities.get_mut(id) else { return Ok(()) };
            rare.take_if(|rare| rare.postponed.is_empty() && !rare.has_failed);
            let Some(keys) =
                rare.as_mut().filter(|rare| !rare.has_failed).map(|rare| &mut rare.postponed)
            else {
                return Ok(());
            };
            let Some(key) = keys.remove(keys.partition_point(|&key| key <= tried)) else {
                return Ok(());
            };
            tried = key;
            if let Some(to) =
                self.home().take_postponed(key).and_then(|event| event.downcast().ok())
                && self.fire_owned(*to, Some(key), cx)?
            {
                tried = 0;
            }
        }
    }
}

/// Why a machine has not taken an event.
enum Refusal {
    NoArc,
    Postponed,
    NeedsValue,
    Failed(anyhow::Error),
}

impl Refusal {
    #[cold]
    fn of(error: TransitionError) -> Self {
        match error {
            TransitionError::MissingArc { .. } => Self::NoArc,
            TransitionError::Postponed { .. } => Self::Postponed,
            TransitionError::NeedsValue { .. } => Self::NeedsValue,
            error => Self::Failed(error.into()),
        }
    }
}

impl Home {
    /// `None` if a stop has handed the event over.
    fn take_postponed(&self, key: u64) -> Option<Box<dyn std::any::Any + Send>> {
        self.route_counters.postponed.lower();
        Some(self.shared.inbox.lock().postponed.remove(&key)?.1)
    }

    fn give_up(&self, keys: &VecDeque<u64>) {
        let events = keys.iter().filter_map(|&key| self.take_postponed(key));
        events.for_each(|event| unfinished::give_kept(&self.shared, self.route, event));
    }
}

impl<I, S: State, E: Event, D> Drop for Routing<I, S, E, D> {
    /// Hands the machines over, the oldest first.
    fn drop(&mut self) {
        let Some(home) = self.home.take() else {
            // The router never came to a dispatcher's thread, and the saved machines are as they were.
            return;
        };
        let (parts, mut inbox) = (&home.shared.parts, home.shared.inbox.lock());
        inbox.unfinished_machines += self.entities.len() as u64;
        let _wake_up = home.wake_up.map(|key| inbox.wake_ups.remove(key));
        home.shared.unlock_and_wake(inbox);
        let mut entities: Vec<_> = self.entities.drain().collect();
        entities.sort_unstable_by_key(|(_, entity)| entity.number);
        for (id, Entity { state, data, deadline, rare, .. }) in entities {
            home.counters.machines[state.index()].1.lower();
            deadline.inspect(|_| home.counters.timeouts.lower());
            rare.iter().for_each(|rare| home.give_up(&rare.postponed));
            let left = deadline.map(|deadline| deadline.due.time() - parts.life.moment().awake);
            if let Some(callback) = &mut self.on_unfinished {
                parts.handover.give_state(|| callback(id, state, data, left));
            } else {
                parts.identity.dispose(id);
                parts.identity.dispose(data);
            }
        }
    }
}
