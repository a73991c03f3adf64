use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use creel_core::{Facts, log_warn, prune_before_growing};
use creel_engine::FoundMachine;
use creel_state::{Event, Kinds, State, Table};
use derive_where::derive_where;

use super::delivery::Left;
use super::expiry::{SharedRouting, plan_look, route_uncounted, run_as_handler};
use super::machines::Machines;
use super::messages::{Change, Late, To};
use super::routing::{Counts, Id, Routing};
use crate::context::EventContext;
use crate::handler::{EventHandler, address_of};
use crate::machine_search::OwnRouter;
use crate::unfinished;

/// A handler that routes each [`To`] event to the machine with its id, runs the timeouts of the
/// machines' states, and forgets a machine once it is in a final state.
///
/// The table's hooks get the [`EventContext`]. A hook's error or a
/// [forbidden](creel_state::TableBuilder::forbid) event fails its machine, as [`on_error`](Self::on_error) says; a
/// [late](Late) event does not.
///
/// A timeout does not fire during a stop, does not count a pause of the process, and does not overtake an event that
/// is on its way. It comes as a `To` event or, if the router is wrapped in a handler of another type, directly.
///
/// ```
/// use creel::{AsyncDispatcher, EventContext, Router, ServiceHandle, Table, To, events, states};
///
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
#[derive_where(Debug)]
#[derive_where(skip_inner)]
pub struct Router<I, S: State, E: Event, D> {
    /// Until the router is registered, and after that too if only its handler has to reach it.
    own: Option<Box<Routing<I, S, E, D>>>,
    shared: Arc<SharedRouting<I, S, E, D>>,
    /// The router is a handler itself, so the dispatcher can reach `own`.
    is_reachable: bool,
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
        let routing = Routing {
            has_timeouts: S::ALL.iter().any(|&state| table.timeout(state).is_some()),
            is_observed: false,
            table,
            entities: Default::default(),
            lingering: Default::default(),
            postponed: Default::default(),
            timeouts: Default::default(),
            counts: Counts(vec![0; S::ALL.len()]),
            ever_made: 0,
            home: None,
            current: None,
            restored: Vec::new(),
            linger: Duration::ZERO,
            max_postponed: 1024,
            creators: Vec::new(),
            on_late: Box::new(|late, cx| {
                let path = cx.service().path();
                log_warn!(facts = Facts { key: Some(format!("{:?}", late.id)), ..Facts::of(&path) }; "`{path}`: {late}");
                Ok(())
            }),
            on_finish: None,
            on_error: None,
            on_change: None,
            on_unfinished: None,
        };
        Self { own: Some(Box::new(routing)), shared: Arc::default(), is_reachable: false }
    }

    fn building(&mut self) -> &mut Routing<I, S, E, D> {
        self.own
            .as_mut()
            .filter(|own| own.home.is_none())
            .expect("a router is set up before it gets events")
    }

    /// Events of kind `K` for an unknown id make a machine in the table's initial state, with the
    /// data that `create` returns. The machine then gets the event.
    ///
    /// An error of `create` fails the service: there is no machine yet to give to [`on_error`](Self::on_error).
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
        self.building().creators.push((K::kinds(), Box::new(create)));
        self
    }

    /// Gets the late events, which by default are logged as warnings. They are counted either way.
    #[must_use]
    pub fn on_late(
        mut self,
        callback: impl FnMut(Late<'_, I, S, E>, &mut EventContext) -> Result<()> + Send + 'static,
    ) -> Self {
        self.building().on_late = Box::new(callback);
        self
    }

    /// Gets the id, the final state and the data of each machine that reaches a final state.
    #[must_use]
    pub fn on_finish(
        mut self,
        callback: impl FnMut(I, S, D, &mut EventContext) -> Result<()> + Send + 'static,
    ) -> Self {
        self.building().on_finish = Some(Box::new(callback));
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
        self.building().on_unfinished = Some(Box::new(callback));
        self
    }

    /// Gets the id, the state, the data and the error of each machine whose hook fails or panics, or that gets
    /// a forbidden event. That machine is gone, and the others go on.
    ///
    /// Without `on_error` the error fails the service, and the machine's postponed and later events are
    /// unfinished. The other machines still get theirs.
    #[must_use]
    pub fn on_error(
        mut self,
        callback: impl FnMut(I, S, D, anyhow::Error, &mut EventContext) -> Result<()> + Send + 'static,
    ) -> Self {
        self.building().on_error = Some(Box::new(callback));
        self
    }

    /// Hears of each change of a machine, with all that [`restore`](Self::restore) needs. Collect the changes, and
    /// save them in [`on_batch_end`](crate::DispatcherHandle::on_batch_end).
    #[must_use]
    pub fn on_change(
        mut self,
        listener: impl FnMut(Change<'_, I, S, D>, &mut EventContext) -> Result<()> + Send + 'static,
    ) -> Self {
        self.building().on_change = Some(Box::new(listener));
        self
    }

    /// Brings a saved machine back, with what is left of its state's timeout; with `None` that starts afresh.
    /// No hook or listener runs, and a machine in a final state only [lingers](Self::linger).
    /// The last call for an id counts.
    #[must_use]
    pub fn restore(mut self, id: I, state: S, data: D, timeout: Option<Duration>) -> Self {
        self.building().restored.push((id, state, data, timeout));
        self
    }

    /// Remembers the id and the last state of a machine for this long after it has finished or failed, so that
    /// a duplicate does not bring it back. Its events are late, unless the table ignores them in that state.
    #[must_use]
    pub fn linger(mut self, duration: Duration) -> Self {
        self.building().linger = duration;
        self
    }

    /// How many events one machine may have postponed. One more is unfinished, and an error of that machine.
    /// The default is 1,024.
    #[must_use]
    pub fn max_postponed(mut self, events: usize) -> Self {
        self.building().max_postponed = events;
        self
    }

    /// Lets `machines` answer for this router.
    #[must_use]
    pub fn share(mut self, machines: &Machines<I, S, E, D>) -> Self {
        self.building().current = Some(machines.current.clone());
        self.shared = machines.routing.clone();
        self
    }

    /// As [`handle`](EventHandler::handle), for a wrapper that has the event by value. A router that is
    /// wrapped in a handler of another type needs this to postpone an event, or to give a hook its payload.
    pub fn handle_owned(&mut self, to: To<I, E>, cx: &mut EventContext) -> Result<()> {
        self.with_routing(cx, |routing, cx| route_uncounted(routing, to, cx))
    }

    #[inline]
    fn with_routing<R>(
        &mut self,
        cx: &mut EventContext,
        work: impl FnOnce(&mut Routing<I, S, E, D>, &mut EventContext) -> Result<R>,
    ) -> Result<R> {
        if self.own.as_ref().is_some_and(|own| own.home.is_none()) {
            self.move_in(cx)?;
        }
        let mut locked;
        let routing = match &mut self.own {
            Some(own) => own,
            None => {
                locked = self.shared.lock();
                locked.as_mut().ok_or_else(|| anyhow!("the router's machines are gone"))?
            }
        };
        let answer = work(routing, cx);
        if routing.timeouts.has_changed {
            plan_look(&self.shared, routing);
        }
        answer
    }

    #[cold]
    fn move_in(&mut self, cx: &mut EventContext) -> Result<()> {
        let (is_reachable, routing) = (self.is_reachable, self.building());
        let is_shared = !is_reachable
            || routing.has_timeouts
            || routing.table.keeps_events()
            || routing.current.is_some()
            || !routing.linger.is_zero();
        let mut slot = self.shared.lock();
        anyhow::ensure!(slot.is_none(), "another router shares the same `Machines`");
        self.own.iter_mut().for_each(|routing| routing.move_in(cx));
        *slot = self.own.take_if(|_| is_shared);
        prune_before_growing(&mut cx.shared_routers, |other| other.strong_count() > 0);
        cx.shared_routers.push(Arc::downgrade(&self.shared) as _);
        Ok(())
    }

    /// Asks for the event by value, once the other handlers have had it.
    #[cold]
    fn keep(&self, to: &To<I, E>, left: Left, cx: &mut EventContext) -> Result<()> {
        let (own, id, kind) = (self.shared.clone(), to.id.clone(), to.event.kind_name());
        anyhow::ensure!(cx.keeper.is_none(), "two routers cannot both keep {kind} for {id:?}");
        let keeper = move |event: Option<Box<dyn std::any::Any + Send>>, cx: &mut EventContext| {
            match (left, event) {
                (Left::NeedsValue, event) => run_as_handler(&own, cx, |routing, cx| {
                    match event.and_then(|to| to.downcast().ok()) {
                        Some(to) => routing.route_owned(*to, cx),
                        None => Err(anyhow!(
                            "the router needs {kind} for {id:?} by value: wrap it with `on_owned` and `handle_owned`"
                        )),
                    }
                }),
                (_, Some(event)) => {
                    let route = cx.cursor.shared.inbox.lock().route_of::<To<I, E>>();
                    unfinished::give_kept(&cx.cursor.shared, route, event);
                }
                (_, None) => {
                    cx.cursor.shared.count::<To<I, E>>(|route| route.counters.missed.raise())
                }
            }
        };
        cx.keeper = Some((address_of(to), Box::new(keeper)));
        Ok(())
    }
}

impl<I, S, E, D> EventHandler<To<I, E>> for Router<I, S, E, D>
where
    I: Hash + Eq + Clone + Debug + Send + 'static,
    S: State,
    E: Event + Send,
    D: Send + 'static,
{
    #[inline]
    fn handle(&mut self, to: &To<I, E>, cx: &mut EventContext) -> Result<()> {
        match self.with_routing(cx, |routing, cx| routing.route(to, cx))? {
            Left::Nothing => Ok(()),
            left => self.keep(to, left, cx),
        }
    }

    fn registered(&mut self, cx: &mut EventContext) -> Result<()> {
        self.with_routing(cx, |_, _| Ok(()))
    }

    fn as_router(&mut self) -> Option<&mut dyn OwnRouter> {
        Some(self)
    }
}

impl<I: Id, S: State, E: Event + Send, D: Send + 'static> OwnRouter for Router<I, S, E, D> {
    fn note_reachable(&mut self) {
        self.is_reachable = true;
    }

    fn find(&self, id: &str) -> Vec<FoundMachine> {
        self.own.as_ref().map(|routing| routing.find(id)).unwrap_or_default()
    }
}

impl<I, S: State, E: Event, D> Drop for Router<I, S, E, D> {
    /// A hook may hold the [`Machines`], which hold the hook.
    fn drop(&mut self) {
        let _routing = self.own.is_none().then(|| self.shared.lock().take());
    }
}
