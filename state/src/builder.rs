use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::step::{self, Listener, Observers, OwnedStep, Recipe, StateHook};
use crate::table::{Cell, Grid, Line, Timeout, TimeoutOf, pairs, position};
use crate::{BuildError, Event, Kinds, Outcome, State, States, Table, TransitionError, check};

/// A [`Table`] being declared; see [`Table::builder`].
///
/// Wherever a method takes [`States`], give one state or an array. Its `K` is one kind of event or a tuple of them
/// (see [`Kinds`]). Mistakes are reported by [`build`](Self::build).
#[must_use = "a builder does nothing until it is built"]
pub struct TableBuilder<S, E, D = (), C: ?Sized = ()> {
    initial: S,
    cells: Vec<Declared<S, E, D, C>>,
    entry: Vec<(S, StateHook<D, C>)>,
    exit: Vec<(S, StateHook<D, C>)>,
    listeners: Vec<Listener<S, E, D>>,
    timeouts: Vec<(S, Timeout<E, D>)>,
    finals: Vec<S>,
    /// For the pairs that no other line declares.
    rest: Option<(Line, Recipe<S, E, D, C>)>,
}

struct Declared<S, E, D, C: ?Sized> {
    from: S,
    kind: usize,
    targets: Box<[S]>,
    line: Line,
    recipe: Recipe<S, E, D, C>,
    owned: Option<OwnedStep<S, E, D, C>>,
}

impl<S: State, E: Event, D: 'static, C: ?Sized + 'static> TableBuilder<S, E, D, C> {
    pub(crate) fn new(initial: S) -> Self {
        let (cells, entry, exit, listeners, timeouts, finals, rest) = Default::default();
        Self { initial, cells, entry, exit, listeners, timeouts, finals, rest }
    }

    /// Adds an arc with no hook.
    ///
    /// An arc from a state to itself leaves and re-enters it: exit and entry hooks run, and its timeout restarts.
    pub fn arc<K: Kinds<E>>(self, from: impl States<S>, to: S) -> Self {
        self.on::<K>(from, to, |_, _, _| Ok(()))
    }

    /// Adds an arc whose hook gets the machine's data, the event and the context. If the hook fails, the machine
    /// stays where it was.
    #[doc(alias = "addTransition", alias = "SingleArcTransition")]
    pub fn on<K: Kinds<E>>(
        self,
        from: impl States<S>,
        to: S,
        hook: impl Fn(&mut D, &K::Payload, &mut C) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let recipe = step::from_hook::<S, E, D, C, K>(
            move |data, event, cx| hook(data, event, cx).map(|()| to),
            |_| true,
        );
        self.declare::<K>(from, &[to], Line::Arc, recipe, None)
    }

    /// Adds an arc whose hook picks one of `targets`. Picking any other state is an error.
    #[doc(alias = "MultipleArcTransition")]
    pub fn choose<K: Kinds<E>>(
        self,
        from: impl States<S>,
        targets: impl States<S>,
        hook: impl Fn(&mut D, &K::Payload, &mut C) -> anyhow::Result<S> + Send + Sync + 'static,
    ) -> Self {
        let targets = targets.as_states();
        let declared: Box<[bool]> = S::ALL.iter().map(|state| targets.contains(state)).collect();
        let recipe = step::from_hook::<S, E, D, C, K>(hook, move |to| {
            declared.get(to.index()) == Some(&true)
        });
        self.declare::<K>(from, targets, Line::Arc, recipe, None)
    }

    /// Runs `hook` and keeps the state: no exit hook, entry hook or listener runs, and a timeout keeps running.
    pub fn stay<K: Kinds<E>>(
        self,
        states: impl States<S>,
        hook: impl Fn(&mut D, &K::Payload, &mut C) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.declare::<K>(states, &[], Line::Stay, step::staying::<S, E, D, C, K>(hook), None)
    }

    /// As [`on`](Self::on), for a hook that takes its payload by value. A table with such an arc can have
    /// no [`listener`](Self::listener).
    pub fn on_owned<K: Kinds<E, Payload: Sized>>(
        self,
        from: impl States<S>,
        to: S,
        hook: impl Fn(&mut D, K::Payload, &mut C) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.choose_owned::<K>(from, [to], move |data, payload, cx| {
            hook(data, payload, cx).map(|()| to)
        })
    }

    /// As [`choose`](Self::choose), for a hook that takes its payload by value.
    pub fn choose_owned<K: Kinds<E, Payload: Sized>>(
        self,
        from: impl States<S>,
        targets: impl States<S>,
        hook: impl Fn(&mut D, K::Payload, &mut C) -> anyhow::Result<S> + Send + Sync + 'static,
    ) -> Self {
        let targets = targets.as_states();
        let owned = step::owned::<S, E, D, C, K>(
            move |data, payload, cx| hook(data, payload, cx).map(Some),
            targets.into(),
        );
        self.declare::<K>(from, targets, Line::Arc, needing_value(), Some(owned))
    }

    /// As [`stay`](Self::stay), for a hook that takes its payload by value.
    pub fn stay_owned<K: Kinds<E, Payload: Sized>>(
        self,
        states: impl States<S>,
        hook: impl Fn(&mut D, K::Payload, &mut C) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let owned = step::owned::<S, E, D, C, K>(
            move |data, payload, cx| hook(data, payload, cx).map(|()| None),
            [].into(),
        );
        self.declare::<K>(states, &[], Line::Stay, needing_value(), Some(owned))
    }

    /// Keeps these kinds, in these states, until the machine's state has changed. A router then gives them to
    /// the machine in their order, ahead of newer events. No hook runs now, and a timeout keeps running.
    pub fn postpone<K: Kinds<E>>(self, states: impl States<S>) -> Self {
        let recipe = step::refusing(|state, kind| TransitionError::Postponed { state, kind });
        self.declare::<K>(states, &[], Line::Postpone, recipe, None)
    }

    /// [Ignores](Self::ignore) all pairs of a state and a kind that no other line declares.
    pub fn ignore_rest(self) -> Self {
        Self { rest: Some((Line::Ignore, step::ignoring())), ..self }
    }

    /// [Forbids](Self::forbid) all pairs of a state and a kind that no other line declares.
    pub fn forbid_rest(self) -> Self {
        Self { rest: Some((Line::Forbid, forbidding())), ..self }
    }

    /// Accepts these kinds in these states and does nothing: no hook or listener runs, and a timeout keeps running.
    pub fn ignore<K: Kinds<E>>(self, states: impl States<S>) -> Self {
        self.declare::<K>(states, &[], Line::Ignore, step::ignoring(), None)
    }

    /// Declares that these kinds cannot reach these states. If one does, that is a bug, and the error is
    /// [`Forbidden`](crate::TransitionError::Forbidden).
    ///
    /// It completes a table, so that nothing is [`undeclared`](Table::undeclared), without hiding the bug as
    /// [`ignore`](Self::ignore) would. Diagrams leave it out.
    pub fn forbid<K: Kinds<E>>(self, states: impl States<S>) -> Self {
        self.declare::<K>(states, &[], Line::Forbid, forbidding(), None)
    }

    /// Runs `hook` whenever an arc enters one of `states`, after the entry hooks added before it.
    ///
    /// Creating a machine in a state does not enter it.
    pub fn on_entry(
        mut self,
        states: impl States<S>,
        hook: impl Fn(&mut D, &mut C) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        attach(&mut self.entry, states, Arc::new(hook));
        self
    }

    /// Runs `hook` whenever an arc leaves one of `states`, after the exit hooks added before it.
    pub fn on_exit(
        mut self,
        states: impl States<S>,
        hook: impl Fn(&mut D, &mut C) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        attach(&mut self.exit, states, Arc::new(hook));
        self
    }

    /// Declares that a machine which stays in one of `states` for `after` is sent the result of `event`.
    ///
    /// Each of the states needs an arc for that kind; a stay is not enough. A [`Machine`](crate::Machine) has no clock: whatever routes
    /// events to it reads [`Table::timeout`] and sets the timer.
    pub fn timeout<K: Kinds<E> + Into<E>>(
        self,
        states: impl States<S>,
        after: Duration,
        event: impl Fn() -> K + Send + Sync + 'static,
    ) -> Self {
        self.add_timeout(states, after, None, event)
    }

    /// As [`timeout`](Self::timeout), for a time that comes from the machine's data when it enters the state.
    pub fn timeout_from<K: Kinds<E> + Into<E>>(
        self,
        states: impl States<S>,
        after: impl Fn(&D) -> Duration + Send + Sync + 'static,
        event: impl Fn() -> K + Send + Sync + 'static,
    ) -> Self {
        self.add_timeout(states, Duration::MAX, Some(Arc::new(after)), event)
    }

    fn add_timeout<K: Kinds<E> + Into<E>>(
        mut self,
        states: impl States<S>,
        after: Duration,
        from_data: Option<TimeoutOf<D>>,
        event: impl Fn() -> K + Send + Sync + 'static,
    ) -> Self {
        let event = Arc::new(move || event().into());
        for &state in states.as_states() {
            for kind in K::kinds() {
                self.timeouts.push((
                    state,
                    Timeout { after, from_data: from_data.clone(), kind, event: event.clone() },
                ));
            }
        }
        self
    }

    /// Marks the states in which a machine is finished, so that a router can forget it.
    ///
    /// A final state may ignore events or have arcs to itself, but no arc to another state and no timeout.
    pub fn finals(mut self, states: impl States<S>) -> Self {
        self.finals.extend(states.as_states());
        self
    }

    /// Calls `listener(data, from, event, to)` after every arc that any of the table's machines completes.
    ///
    /// Listeners run in the order they were added. The state has changed by then, even if one of them panics.
    #[doc(alias = "StateTransitionListener")]
    pub fn listener(mut self, listener: impl Fn(&D, S, &E, S) + Send + Sync + 'static) -> Self {
        self.listeners.push(Box::new(listener));
        self
    }

    /// Checks the declarations and makes the table. [`BuildError`] lists what is rejected.
    #[doc(alias = "installTopology")]
    pub fn build(self) -> Result<Table<S, E, D, C>, BuildError> {
        self.check_numbering()?;
        check::no_duplicates::<S, E>(
            self.cells.iter().map(|declared| (declared.from, declared.kind)),
            self.timeouts.iter().map(|(state, _)| *state),
        )?;

        let consuming =
            self.cells.iter().filter(|own| own.owned.is_some() && own.line == Line::Arc);
        let unseen = consuming.filter(|_| !self.listeners.is_empty());
        check::reject(
            BuildError::ListenerMissesEvents,
            unseen.map(|own| check::names::<E>((own.from, own.kind))),
        )?;

        let observers = Observers::new(self.exit, self.entry, self.listeners);
        let rest = |(line, recipe): &(Line, Recipe<S, E, D, C>)| Cell {
            step: recipe(None),
            outcome: Outcome::Ignored,
            line: *line,
            targets: [].into(),
        };
        let mut cells: Vec<_> = pairs::<S, E>().map(|_| self.rest.as_ref().map(rest)).collect();
        let mut owned_steps = BTreeMap::new();
        for Declared { from, kind, targets, line, recipe, owned } in self.cells {
            let outcome = if line == Line::Arc { Outcome::Entered } else { Outcome::Ignored };
            owned_steps.extend(owned.map(|step| (position::<E>(from, kind), step)));
            let step = recipe(observers.observe(from, &targets).then(|| Arc::clone(&observers)));
            cells[position::<E>(from, kind)] = Some(Cell { step, outcome, line, targets });
        }
        let mut timeouts: Vec<_> = S::ALL.iter().map(|_| None).collect();
        for (state, timeout) in self.timeouts {
            timeouts[state.index()] = Some(timeout);
        }
        let finals = S::ALL.iter().map(|state| self.finals.contains(state)).collect();

        let table = Table(Arc::new(Grid {
            initial: self.initial,
            cells,
            finals,
            timeouts,
            owned_steps,
            observers,
        }));
        check::shape(&table)?;
        Ok(table)
    }

    fn check_numbering(&self) -> Result<(), BuildError> {
        let states = (self
            .cells
            .iter()
            .flat_map(|declared| declared.targets.iter().chain([&declared.from])))
        .chain(self.entry.iter().chain(&self.exit).map(|(state, _)| state))
        .chain(self.timeouts.iter().map(|(state, _)| state))
        .chain(&self.finals)
        .chain([&self.initial]);
        let kinds = self.cells.iter().map(|declared| declared.kind);
        check::numbering::<S, E>(
            states.copied(),
            kinds.chain(self.timeouts.iter().map(|(_, timeout)| timeout.kind)),
        )
    }

    fn declare<K: Kinds<E>>(
        mut self,
        from: impl States<S>,
        targets: &[S],
        line: Line,
        recipe: Recipe<S, E, D, C>,
        owned: Option<OwnedStep<S, E, D, C>>,
    ) -> Self {
        for &from in from.as_states() {
            for kind in K::kinds() {
                self.cells.push(Declared {
                    from,
                    kind,
                    targets: targets.into(),
                    line,
                    recipe: Arc::clone(&recipe),
                    owned: owned.clone(),
                });
            }
        }
        self
    }
}

fn forbidding<S: State, E: Event, D, C: ?Sized>() -> Recipe<S, E, D, C> {
    step::refusing(|state, kind| TransitionError::Forbidden { state, kind })
}

fn needing_value<S: State, E: Event, D, C: ?Sized>() -> Recipe<S, E, D, C> {
    step::refusing(|state, kind| TransitionError::NeedsValue { state, kind })
}

fn attach<S: State, D, C: ?Sized>(
    hooks: &mut Vec<(S, StateHook<D, C>)>,
    to: impl States<S>,
    hook: StateHook<D, C>,
) {
    hooks.extend(to.as_states().iter().map(|&state| (state, Arc::clone(&hook))));
}

impl<S: State, E, D, C: ?Sized> fmt::Debug for TableBuilder<S, E, D, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableBuilder")
            .field("initial", &self.initial.name())
            .finish_non_exhaustive()
    }
}
