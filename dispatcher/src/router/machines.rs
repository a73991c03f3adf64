use std::borrow::Borrow;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use creel_state::{Event, State};
use derive_where::derive_where;

use super::expiry::{SharedRouting, plan_look};
use super::routing::{Current, Routing};
use crate::context::EventContext;

/// Asks a [`Router`](crate::Router) about its machines. It is cheap to clone.
///
/// Make it before the table, for hooks to capture, and give it to [`Router::share`](crate::Router::share).
/// The methods that take a context are for the other handlers of the router's dispatcher, and for
/// [`ask`](crate::DispatcherHandle::ask). The router has no machines before it is registered, or after.
///
/// # Panics
///
/// In the router's own hooks and callbacks, and inside the closure of [`with`](Self::with) or
/// [`for_each`](Self::for_each), all methods but [`current`](Self::current) panic.
#[derive_where(Clone, Default, Debug)]
#[derive_where(skip_inner(Debug))]
pub struct Machines<I, S: State, E: Event, D> {
    pub(super) routing: Arc<SharedRouting<I, S, E, D>>,
    pub(super) current: Current<I, S>,
}

impl<I, S, E, D> Machines<I, S, E, D>
where
    I: Hash + Eq + Clone + Debug + Send + 'static,
    S: State,
    E: Event + Send,
    D: Send + 'static,
{
    /// A handle that is yet to be given to a router.
    pub fn new() -> Self {
        Self::default()
    }

    /// In one of the table's hooks: the id of its machine, and the state that the event found it in.
    ///
    /// # Panics
    ///
    /// Anywhere else.
    #[track_caller]
    pub fn current(&self) -> (I, S) {
        self.current
            .lock()
            .clone()
            .expect("`current` is for the hooks of a router that shares these machines")
    }

    #[track_caller]
    fn open<R>(&self, work: impl FnOnce(&mut Routing<I, S, E, D>) -> R) -> Option<R> {
        let locked = self.routing.try_lock();
        let mut locked = locked
            .expect("a router cannot be asked from its own hooks, or from another dispatcher");
        locked.as_deref_mut().map(work)
    }

    /// The state of a machine, or the last state of one that lingers.
    #[track_caller]
    pub fn state<Q: Hash + Eq + ?Sized>(&self, _cx: &EventContext, id: &Q) -> Option<S>
    where
        I: Borrow<Q>,
    {
        self.open(|own| {
            own.entities
                .get(id)
                .map(|entity| entity.state)
                .or_else(|| Some(own.lingering.get(id)?.0))
        })?
    }

    /// Shows `look` the state and the data of a machine, and what is left of its timeout.
    #[track_caller]
    pub fn with<Q: Hash + Eq + ?Sized, R>(
        &self,
        _cx: &EventContext,
        id: &Q,
        look: impl FnOnce(S, &D, Option<Duration>) -> R,
    ) -> Option<R>
    where
        I: Borrow<Q>,
    {
        self.open(|own| {
            own.entities
                .get(id)
                .map(|entity| look(entity.state, &entity.data, own.time_left(entity)))
        })?
    }

    /// Shows `look` each machine, the oldest first.
    #[track_caller]
    pub fn for_each(&self, _cx: &EventContext, mut look: impl FnMut(&I, S, &D)) {
        self.open(|own| {
            let mut all: Vec<_> = own.entities.iter().collect();
            all.sort_unstable_by_key(|(_, entity)| entity.number);
            all.into_iter().for_each(|(id, entity)| look(id, entity.state, &entity.data));
        });
    }

    /// How many machines are in a state. Finished ones that linger are not counted.
    #[track_caller]
    pub fn count(&self, _cx: &EventContext, state: S) -> usize {
        self.open(|own| own.counts.0[state.index()]).unwrap_or(0)
    }

    /// Forgets a machine, or one that lingers, and returns a live one's state and data. No hook runs, and its
    /// postponed events are unfinished. The error is that of [`on_change`](crate::Router::on_change).
    #[track_caller]
    pub fn evict(&self, cx: &mut EventContext, id: &I) -> anyhow::Result<Option<(S, D)>> {
        let evicted = self.open(|own| {
            own.forget_lingering(id);
            let ended = own.remove(id).map(|(id, state, data)| {
                own.announce_end(&id, state, &data, cx).map(|()| (state, data))
            });
            plan_look(&self.routing, own);
            ended
        });
        evicted.flatten().transpose()
    }
}
