//! One state machine for each entity, driven by events that carry the entity's id.

use std::fmt::{self, Debug};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use creel_core::{drop_apart, erase, log_warn};
use creel_state::{Event, Kinds, Machine, Outcome, State, Table, TransitionError};
use foldhash::HashMap;

use crate::context::EventContext;
use crate::handler::EventHandler;
use crate::shared::Shared;
use crate::timer::Timer;
use crate::timers::{Kind, Once};

/// An event for the machine with this id. A [`Router`] handles it.
///
/// An alias makes posts short: with `type ToTask = To<TaskId, TaskEvent>`, they are
/// `cx.post(ToTask::new(id, Kill))`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct To<I, E> {
    /// Whom it is for.
    pub id: I,
    /// What happened.
    pub event: E,
}

impl<I, E> To<I, E> {
    /// Addresses an event, or one of its kinds.
    pub fn new(id: I, event: impl Into<E>) -> Self {
        Self { id, event: event.into() }
    }
}

/// An event that found no machine, or no arc in its machine's state.
#[derive(Debug)]
#[non_exhaustive]
pub struct Late<'a, I, S, E> {
    /// Whom it was for.
    pub id: &'a I,
    /// The event.
    pub event: &'a E,
    /// The machine's state, or `None` if there is no such machine (any more).
    pub state: Option<S>,
}

impl<I: Debug, S: State, E: Event> fmt::Display for Late<'_, I, S, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {:?} ", self.event.kind_name(), self.id)?;
        match self.state {
            Some(state) => write!(f, "has no arc in state {}", state.name()),
            None => write!(f, "found no machine"),
        }
    }
}

/// Makes a machine's data and, if it is restored, its state.
type Create<I, S, E, D> = dyn FnMut(&I, &E, &mut EventContext) -> Result<(Option<S>, D)> + Send;
/// The kinds that create a machine, and how.
type Creator<I, S, E, D> = (Vec<usize>, Box<Create<I, S, E, D>>);
type OnLate<I, S, E> = dyn FnMut(Late<'_, I, S, E>, &mut EventContext) -> Result<()> + Send;
type OnFinish<I, S, D> = dyn FnMut(I, S, D, &mut EventContext) -> Result<()> + Send;
type OnUnfinished<I, S, D> = dyn FnMut(I, S, D, Option<Duration>) -> Result<()> + Send;

/// A handler that routes each [`To`] event to the machine with its id, runs the timeouts of the
/// machines' states, and forgets a machine once it is in a final state.
///
/// The table's hooks get the [`EventContext`]. A hook's error or a
/// [forbidden](creel_state::TableBuilder::forbid) event fails the handler; a [late](Late) event does not.
///
/// ```
/// # use creel_dispatcher::{AsyncDispatcher, EventContext, Router, To};
/// # use creel_service::ServiceHandle;
/// # use creel_state::{Table, events, states};
/// states! { enum Door { Shut, Open } }
/// struct Push;
/// events! { enum DoorEvent { Push } }
///
/// let table = Table::<Door, DoorEvent, (), EventContext>::builder(Door::Shut)
///     .arc::<Push>(Door::Shut, Door::Open)
///     .build()?;
/// let dispatcher = AsyncDispatcher::new("doors");
/// let events = dispatcher.handle();
/// events.register(Router::new(table).create_on::<Push>(|_id: &u32, _push, _cx| Ok(())));
///
/// let tree = ServiceHandle::new(dispatcher);
/// tree.init()?;
/// tree.start()?;
/// events.post(To::<u32, DoorEvent>::new(7, Push))?;
/// events.post(To::<u32, DoorEvent>::new(7, Push))?; // Door 7 is open, and has no arc for it.
/// tree.stop()?;
/// assert_eq!(events.status().late, 1);
/// # anyhow::Ok(())
/// ```
pub struct Router<I, S: State, E: Event, D> {
    table: Table<S, E, D, EventContext>,
    entities: HashMap<I, Entity<S, E, D>>,
    creators: Vec<Creator<I, S, E, D>>,
    on_late: Box<OnLate<I, S, E>>,
    on_finish: Box<OnFinish<I, S, D>>,
    on_unfinished: Option<Box<OnUnfinished<I, S, D>>>,
    /// The dispatcher, from the first machine on, and how many machines have been made.
    made: Option<(Arc<Shared>, u64)>,
}

struct Entity<S, E, D> {
    machine: Machine<S, E, D, EventContext>,
    timeout: Timeout,
    /// The machine's place in the order of creation.
    number: u64,
}

/// Cancels a state's timer when it is replaced or dropped.
struct Timeout(Option<Timer>);

impl Drop for Timeout {
    #[inline]
    fn drop(&mut self) {
        self.0.as_ref().map(Timer::cancel);
    }
}

impl<I, S, E, D> Router<I, S, E, D>
where
    I: Hash + Eq + Clone + Debug + Send + 'static,
    S: State,
    E: Event + Send,
    D: Send + 'static,
{
    /// A router without machines. Say which events make one, with [`create_on`](Self::create_on).
    pub fn new(table: Table<S, E, D, EventContext>) -> Self {
        Self {
            table,
            entities: HashMap::default(),
            creators: Vec::new(),
            on_late: Box::new(|late, cx| {
                log_warn!("`{}`: {late}", cx.service().path());
                Ok(())
            }),
            on_finish: Box::new(|_, _, _, _| Ok(())),
            on_unfinished: None,
            made: None,
        }
    }

    /// Events of kind `K` for an unknown id make a machine in the table's initial state, with the
    /// data that `create` returns. The machine then gets the event.
    #[must_use]
    pub fn create_on<K: Kinds<E>>(
        self,
        mut create: impl FnMut(&I, &K::Payload, &mut EventContext) -> Result<D> + Send + 'static,
    ) -> Self {
        self.creator::<K>(move |id, payload, cx| Ok((None, create(id, payload, cx)?)))
    }

    /// Events of kind `K` for an unknown id bring a saved machine back, in the state and with the
    /// data that `restore` returns. No hook runs, and that state's timeout starts afresh.
    #[must_use]
    pub fn restore_on<K: Kinds<E>>(
        self,
        mut restore: impl FnMut(&I, &K::Payload, &mut EventContext) -> Result<(S, D)> + Send + 'static,
    ) -> Self {
        self.creator::<K>(move |id, payload, cx| {
            restore(id, payload, cx).map(|(s, d)| (Some(s), d))
        })
    }

    fn creator<K: Kinds<E>>(
        mut self,
        mut create: impl FnMut(&I, &K::Payload, &mut EventContext) -> Result<(Option<S>, D)>
        + Send
        + 'static,
    ) -> Self {
        let create = move |id: &I, event: &E, cx: &mut EventContext| match K::payload(event) {
            Some(payload) => create(id, payload, cx),
            None => anyhow::bail!("`Kinds::payload` gave none for {}", event.kind_name()),
        };
        self.creators.push((K::kinds(), Box::new(create)));
        self
    }

    /// Gets the late events, which by default are logged as warnings. They are counted either way.
    #[must_use]
    pub fn on_late(
        mut self,
        callback: impl FnMut(Late<'_, I, S, E>, &mut EventContext) -> Result<()> + Send + 'static,
    ) -> Self {
        self.on_late = Box::new(callback);
        self
    }

    /// Gets the id, the final state and the data of each machine that is forgotten.
    #[must_use]
    pub fn on_finish(
        mut self,
        callback: impl FnMut(I, S, D, &mut EventContext) -> Result<()> + Send + 'static,
    ) -> Self {
        self.on_finish = Box::new(callback);
        self
    }

    /// Gets each machine that is not final when the dispatcher stops or the router is removed: its
    /// id, state and data, and what is left of its state's timeout. The oldest machine comes first.
    ///
    /// Such machines are counted, and are no failure. An error of the callback is one.
    #[must_use]
    pub fn on_unfinished(
        mut self,
        callback: impl FnMut(I, S, D, Option<Duration>) -> Result<()> + Send + 'static,
    ) -> Self {
        self.on_unfinished = Some(Box::new(callback));
        self
    }

    #[cold]
    fn late(&mut self, to: &To<I, E>, state: Option<S>, cx: &mut EventContext) -> Result<()> {
        cx.cursor.shared.count::<To<I, E>>(|route| route.counters.late.raise());
        (self.on_late)(Late { id: &to.id, event: &to.event, state }, cx)
    }

    #[cold]
    fn failed(
        &mut self,
        to: &To<I, E>,
        state: S,
        error: TransitionError,
        cx: &mut EventContext,
    ) -> Result<()> {
        match error {
            TransitionError::MissingArc { .. } => self.late(to, Some(state), cx),
            error => Err(anyhow::Error::new(error).context(format!("machine {:?}", to.id))),
        }
    }

    fn create(&mut self, to: &To<I, E>, cx: &mut EventContext) -> Result<()> {
        let kind = to.event.kind();
        let Some((_, create)) = self.creators.iter_mut().find(|(kinds, _)| kinds.contains(&kind))
        else {
            return self.late(to, None, cx);
        };
        let (restored, data) = create(&to.id, &to.event, cx)?;
        let mut machine = self.table.machine_in(restored.unwrap_or(self.table.initial()), data);
        let fired = restored.is_none().then(|| machine.fire_ref(&to.event, cx));
        let state = machine.state();
        let outcome = match fired {
            Some(Err(error)) => self.failed(to, state, error, cx),
            _ if machine.is_finished() => {
                return (self.on_finish)(to.id.clone(), state, machine.into_data(), cx);
            }
            _ => match Self::timeout(&self.table, &to.id, state, cx) {
                Ok(timeout) => {
                    let (_, made) = self.made.get_or_insert_with(|| (cx.cursor.shared.clone(), 0));
                    *made += 1;
                    self.entities.insert(to.id.clone(), Entity { machine, timeout, number: *made });
                    return Ok(());
                }
                Err(error) => Err(error),
            },
        };
        // Not left to the end of the scope, where its panic would leak the error.
        drop(machine);
        outcome
    }

    #[inline]
    fn timeout(
        table: &Table<S, E, D, EventContext>,
        id: &I,
        state: S,
        cx: &EventContext,
    ) -> Result<Timeout> {
        let Some((delay, event)) = table.timeout(state) else { return Ok(Timeout(None)) };
        let (to, shared) = (To { id: id.clone(), event: event() }, &cx.cursor.shared);
        let timer = Timer::set::<To<I, E>, _, _>(shared, to, delay, Kind::StateTimeout, Once::new);
        Ok(Timeout(Some(timer?)))
    }

    fn forget(&mut self, id: &I, cx: &mut EventContext) -> Result<()> {
        let Some((id, Entity { machine, .. })) = self.entities.remove_entry(id) else {
            return Ok(());
        };
        if self.entities.capacity() > 8 * self.entities.len().max(128) {
            self.entities.shrink_to(2 * self.entities.len());
        }
        (self.on_finish)(id, machine.state(), machine.into_data(), cx)
    }
}

impl<I, S, E, D> EventHandler<To<I, E>> for Router<I, S, E, D>
where
    I: Hash + Eq + Clone + Debug + Send + 'static,
    S: State,
    E: Event + Send,
    D: Send + 'static,
{
    fn handle(&mut self, to: &To<I, E>, cx: &mut EventContext) -> Result<()> {
        let Some(entity) = self.entities.get_mut(&to.id) else { return self.create(to, cx) };
        let fired = entity.machine.fire_ref(&to.event, cx);
        let state = entity.machine.state();
        match fired {
            Ok(Outcome::Entered) if entity.machine.is_finished() => {
                // First, because the timer has a copy of the id, and both could panic when dropped.
                entity.timeout = Timeout(None);
                self.forget(&to.id, cx)
            }
            Ok(Outcome::Entered) => {
                entity.timeout = Self::timeout(&self.table, &to.id, state, cx)?;
                Ok(())
            }
            Ok(Outcome::Ignored) => Ok(()),
            Err(error) => self.failed(to, state, error, cx),
        }
    }
}

impl<I, S: State, E: Event, D> Drop for Router<I, S, E, D> {
    fn drop(&mut self) {
        self.hand_over_machines();
        let callbacks = [
            erase(std::mem::replace(&mut self.on_late, Box::new(|_, _| Ok(())))),
            erase(std::mem::replace(&mut self.on_finish, Box::new(|_, _, _, _| Ok(())))),
            erase(self.on_unfinished.take()),
        ];
        drop_apart(self.creators.drain(..).map(erase).chain(callbacks));
    }
}

impl<I, S: State, E: Event, D> Router<I, S, E, D> {
    fn hand_over_machines(&mut self) {
        let Some((shared, _)) = self.made.take() else { return };
        let parts = &shared.parts;
        shared.inbox.lock().unfinished_machines += self.entities.len() as u64;
        let mut entities: Vec<_> = self.entities.drain().collect();
        entities.sort_unstable_by_key(|(_, entity)| entity.number);
        for (id, Entity { machine, timeout, .. }) in entities {
            let left = timeout.0.as_ref().map(|timer| timer.due() - parts.life.now());
            parts.identity.dispose(timeout);
            if let Some(callback) = &mut self.on_unfinished {
                let state = machine.state();
                parts.handover.give_state(|| callback(id, state, machine.into_data(), left));
            } else {
                parts.identity.dispose(id);
                parts.identity.dispose(machine);
            }
        }
    }
}

impl<I, S: State, E: Event, D> Debug for Router<I, S, E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("machines", &self.entities.len()).finish_non_exhaustive()
    }
}
