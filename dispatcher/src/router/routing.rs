//! The machines that a router keeps: how one comes, is counted and goes.

use std::any::{TypeId, type_name};
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::hash::Hash;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use creel_core::sync::BriefMutex;
use creel_core::{DeadlineKey, catch_panic, log_warn};
use creel_engine::TableShape;
use creel_state::{Event, State, Table};
use foldhash::HashMap;

use super::messages::{Change, Late, To};
use super::timeouts::{Deadline, Timeouts};
use crate::context::EventContext;
use crate::counters::{Count, RouteCounters, RouterCounters};
use crate::shared::Shared;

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
pub(super) type Current<I, S> = Arc<BriefMutex<Option<(I, S)>>>;

pub(super) struct Routing<I, S: State, E: Event, D> {
    pub(super) table: Table<S, E, D, EventContext>,
    /// Whether any state of the table has a timeout.
    pub(super) has_timeouts: bool,
    /// `on_change` or a simulation has to hear of each arc. This is set when the router moves in.
    pub(super) is_observed: bool,
    pub(super) entities: HashMap<I, Entity<S, D>>,
    /// The last state of each machine that is gone, while it lingers.
    pub(super) lingering: HashMap<I, (S, Option<Box<Deadline>>)>,
    /// For each machine that has postponed events: their keys in `Inbox::postponed`, in order.
    pub(super) postponed: BTreeMap<Number, VecDeque<u64>>,
    pub(super) timeouts: Timeouts<I>,
    pub(super) counts: Counts,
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

/// How many machines are in each state, by its index.
pub(super) struct Counts(pub(super) Vec<usize>);

impl Counts {
    /// An event has been fired at a machine in state `from`. This comes before any more of the user's code, which may panic.
    #[inline]
    pub(super) fn settle<S: State>(
        &mut self,
        home: Option<&Home>,
        state: &mut S,
        from: S,
        is_taken: bool,
    ) {
        if is_taken {
            self.change(home, Some(from), Some(*state));
        } else {
            // A table's listener may have panicked after the change of state.
            *state = from;
        }
    }

    /// Counts a machine that comes, changes its state or goes, here and in the status.
    #[inline]
    pub(super) fn change<S: State>(&mut self, home: Option<&Home>, from: Option<S>, to: Option<S>) {
        let Some(home) = home.filter(|_| from != to) else { return };
        if let Some(from) = from.map(|state| state.index()) {
            self.0[from] -= 1;
            home.counters.machines[from].1.lower();
        }
        if let Some(to) = to.map(|state| state.index()) {
            self.0[to] += 1;
            home.counters.machines[to].1.raise();
        }
    }
}

pub(super) struct Entity<S, D> {
    pub(super) state: S,
    pub(super) data: D,
    pub(super) deadline: Option<Box<Deadline>>,
    pub(super) number: Number,
    pub(super) condition: Condition,
}

/// A machine's place in the order of creation, big-endian. Six bytes share a word with the state and the condition,
/// and the size of an [`Entity`] sets the speed of a large router.
pub(super) type Number = [u8; 6];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Condition {
    Usual,
    /// The machine has an entry in [`Routing::postponed`].
    HasPostponed,
    /// A hook has failed the service, so the machine's later events are unfinished.
    Failed,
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
                shape: Arc::new(shape_of(&self.table)),
                machines,
                events,
                timeouts: Count::default(),
            })
        });
        let (counters, route_counters) =
            (counters.clone(), inbox.routes[route as usize].counters.clone());
        drop(inbox);
        if let Some(simulator) = shared.parts.identity.simulator().filter(|own| own.counts_arcs()) {
            let TableShape { name, states, arcs, .. } = shape_of(&self.table);
            arcs.iter().for_each(|&(from, to, kind)| {
                simulator.note_arc([name, states[from].0, kind, states[to].0], false)
            });
            self.is_observed = true;
        }
        self.is_observed |= self.on_change.is_some();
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
            // The last one for an id counts: no id is both live and lingering.
            self.remove(&id);
            self.forget_lingering(&id);
            match self.table.is_final(state) {
                true => self.let_linger(&id, state),
                false => self.restore(&id, state, data, timeout),
            }
        }
    }

    #[inline]
    pub(super) fn home(&self) -> &Home {
        self.home.as_ref().expect("a router moves in before it has machines")
    }

    /// Adds a saved machine, whose timeout has `left` or starts afresh.
    pub(super) fn restore(&mut self, id: &I, state: S, data: D, left: Option<Duration>) {
        let timeout = self.table.timeout_for(state, &data).map(|afresh| left.unwrap_or(afresh));
        self.insert(id, state, data, timeout);
    }

    #[inline]
    pub(super) fn insert(&mut self, id: &I, state: S, data: D, timeout: Option<Duration>) {
        self.ever_made += 1;
        let [_, _, number @ ..] = self.ever_made.to_be_bytes();
        let entity = Entity { state, data, deadline: None, number, condition: Condition::Usual };
        let entity = self.entities.entry(id.clone()).insert_entry(entity).into_mut();
        self.counts.change(self.home.as_ref(), None, Some(state));
        // A look at the entity that has just been written would wait for memory.
        if timeout.is_some() {
            Self::set_timeout(
                &mut self.timeouts,
                self.home.as_ref(),
                id,
                &mut entity.deadline,
                timeout,
            );
        }
    }

    #[inline]
    pub(super) fn set_timeout(
        timeouts: &mut Timeouts<I>,
        home: Option<&Home>,
        id: &I,
        deadline: &mut Option<Box<Deadline>>,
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
            .as_ref()
            .map(|deadline| deadline.due.time() - self.home().shared.parts.life.moment().awake)
    }

    /// Takes a machine out. Its postponed events are unfinished.
    pub(super) fn remove(&mut self, id: &I) -> Option<(I, S, D)> {
        let (id, mut entity) = self.entities.remove_entry(id)?;
        self.counts.change(self.home.as_ref(), Some(entity.state), None);
        Self::set_timeout(&mut self.timeouts, self.home.as_ref(), &id, &mut entity.deadline, None);
        if entity.condition != Condition::Usual {
            self.postponed.remove(&entity.number).inspect(|keys| self.home().give_up(keys));
        }
        if self.entities.capacity() > 8 * self.entities.len().max(128) {
            self.entities.shrink_to(2 * self.entities.len());
        }
        Some((id, entity.state, entity.data))
    }

    /// Tells the listener of a machine that has been taken out for good.
    pub(super) fn announce_end(
        &mut self,
        id: &I,
        state: S,
        data: &D,
        cx: &mut EventContext,
    ) -> Result<()> {
        let change = Change { id, state, data, timeout: None, is_gone: true };
        self.on_change.as_mut().map_or(Ok(()), |on_change| on_change(change, cx))
    }

    pub(super) fn let_linger(&mut self, id: &I, state: S) {
        if !self.linger.is_zero() {
            let moment = self.home().shared.parts.life.moment();
            let (last, deadline) = self.lingering.entry(id.clone()).or_insert((state, None));
            *last = state;
            self.timeouts.set(id, deadline, self.linger, moment);
            deadline.iter_mut().for_each(|deadline| deadline.cause = Default::default());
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
}

impl<I, S: State, E: Event, D> Drop for Routing<I, S, E, D> {
    /// Hands the machines over, the oldest first.
    fn drop(&mut self) {
        let Some(home) = self.home.take() else {
            // The router never came to a dispatcher's thread, so there is no service to fail.
            for (id, state, data, left) in self.restored.drain(..) {
                let Some(callback) = &mut self.on_unfinished else { return };
                if let Err(error) = catch_panic(|| callback(id, state, data, left)).flatten() {
                    log_warn!("a restored machine could not be handed over: {error:#}");
                }
            }
            return;
        };
        let (parts, mut inbox) = (&home.shared.parts, home.shared.inbox.lock());
        inbox.unfinished_machines += self.entities.len() as u64;
        let _wake_up = home.wake_up.map(|key| inbox.wake_ups.remove(key));
        home.shared.unlock_and_wake(inbox);
        let mut entities: Vec<_> = self.entities.drain().collect();
        entities.sort_unstable_by_key(|(_, entity)| entity.number);
        for (id, Entity { state, data, deadline, number, .. }) in entities {
            home.counters.machines[state.index()].1.lower();
            deadline.as_ref().inspect(|_| home.counters.timeouts.lower());
            self.postponed.get(&number).inspect(|keys| home.give_up(keys));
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

fn shape_of<S: State, E: Event, D>(table: &Table<S, E, D, EventContext>) -> TableShape {
    let arcs_from = |&from: &S| {
        let targets = move |(kind, &name)| {
            table.targets(from, kind).iter().map(move |to| (from.index(), to.index(), name))
        };
        E::KINDS.iter().enumerate().flat_map(targets)
    };
    TableShape {
        name: type_name::<S>(),
        states: S::ALL.iter().map(|&state| (state.name(), table.is_final(state))).collect(),
        initial: table.initial().index(),
        arcs: S::ALL.iter().flat_map(arcs_from).collect(),
    }
}
