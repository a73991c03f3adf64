use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::step::{Observers, OwnedStep, Step};
use crate::{Event, Machine, Outcome, State, TableBuilder, TransitionError};

/// What each kind of event `E` does in each state `S`, for machines that hold data `D` and are lent a context `C`.
///
/// A table never changes once built. It is cheap to clone, and `Send + Sync` whatever `E`, `D` and `C` are.
///
/// ```
/// use creel::{Table, events, states};
///
/// states! { enum Gate { Locked, Open } }
/// struct Coin(u32);
/// struct Pass;
/// events! { enum GateEvent { Coin, Pass } }
///
/// let table = Table::<Gate, GateEvent, u32>::builder(Gate::Locked)
///     .on::<Coin>(Gate::Locked, Gate::Open, |takings, Coin(cents), _cx| Ok(*takings += cents))
///     .arc::<Pass>(Gate::Open, Gate::Locked)
///     .build()?;
///
/// let mut gate = table.machine(0);
/// assert!(gate.fire(Pass, &mut ()).is_err());
/// gate.fire(Coin(50), &mut ())?;
/// assert_eq!((gate.state(), *gate.data()), (Gate::Open, 50));
/// # anyhow::Ok(())
/// ```
#[doc(alias = "StateMachineFactory")]
pub struct Table<S, E, D = (), C: ?Sized = ()>(pub(crate) Arc<Grid<S, E, D, C>>);

pub(crate) struct Grid<S, E, D, C: ?Sized> {
    pub(crate) initial: S,
    /// One for each state and kind, at [`position`]; `None` where the pair is undeclared.
    pub(crate) cells: Vec<Option<Cell<S, E, D, C>>>,
    /// Indexed by state, as is `timeouts`.
    pub(crate) finals: Vec<bool>,
    pub(crate) timeouts: Vec<Option<Timeout<E, D>>>,
    /// At the cells' positions, for the hooks that take their payload by value.
    pub(crate) owned_steps: BTreeMap<usize, OwnedStep<S, E, D, C>>,
    pub(crate) observers: Arc<Observers<S, E, D, C>>,
}

pub(crate) struct Cell<S, E, D, C: ?Sized> {
    pub(crate) step: Step<S, E, D, C>,
    pub(crate) outcome: Outcome,
    pub(crate) line: Line,
    /// Empty unless the line is an arc.
    pub(crate) targets: Box<[S]>,
}

/// What a table declares for one state and kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Line {
    Arc,
    Stay,
    Postpone,
    Ignore,
    Forbid,
}

pub(crate) type TimeoutOf<D> = Arc<dyn Fn(&D) -> Duration + Send + Sync>;

pub(crate) struct Timeout<E, D> {
    pub(crate) after: Duration,
    /// Takes the place of `after`.
    pub(crate) from_data: Option<TimeoutOf<D>>,
    pub(crate) kind: usize,
    pub(crate) event: Arc<dyn Fn() -> E + Send + Sync>,
}

#[inline]
pub(crate) fn position<E: Event>(state: impl State, kind: usize) -> usize {
    // A larger kind would land in another state's row. For an `events!` enum the compiler drops this check.
    assert!(kind < E::KINDS.len(), "Event::kind is past the end of Event::KINDS");
    state.index() * E::KINDS.len() + kind
}

/// Every state and kind, in the order of the cells.
pub(crate) fn pairs<S: State, E: Event>() -> impl Iterator<Item = (S, usize)> {
    S::ALL.iter().flat_map(|&state| (0..E::KINDS.len()).map(move |kind| (state, kind)))
}

impl<S: State, E: Event, D: 'static, C: ?Sized + 'static> Table<S, E, D, C> {
    /// Begins a table whose machines start in `initial`.
    ///
    /// Name the types here, as in `Table::<S, E, D, C>::builder(..)` or through a type alias, so that the hooks need
    /// no annotations. A type on the `let` comes too late for the compiler to see inside them.
    pub fn builder(initial: S) -> TableBuilder<S, E, D, C> {
        TableBuilder::new(initial)
    }
}

impl<S: State, E: Event, D, C: ?Sized> Table<S, E, D, C> {
    /// A machine in the initial state. No entry hook runs.
    #[doc(alias = "make")]
    pub fn machine(&self, data: D) -> Machine<S, E, D, C> {
        self.machine_in(self.initial(), data)
    }

    /// A machine in any state, as when recovering one that was saved. No entry hook runs.
    pub fn machine_in(&self, state: S, data: D) -> Machine<S, E, D, C> {
        Machine::new(self.clone(), state, data)
    }

    /// The state in which [`machine`](Self::machine) starts a machine.
    pub fn initial(&self) -> S {
        self.0.initial
    }

    /// Whether `state` is one of the [`finals`](TableBuilder::finals).
    #[inline]
    pub fn is_final(&self, state: S) -> bool {
        self.0.finals[state.index()]
    }

    /// The [`timeout`](TableBuilder::timeout) of `state`, and the function that makes its event. One that
    /// comes from the data is `Duration::MAX` here; see [`timeout_for`](Self::timeout_for).
    pub fn timeout(&self, state: S) -> Option<(Duration, &(dyn Fn() -> E + Send + Sync))> {
        self.0.timeouts[state.index()].as_ref().map(|timeout| (timeout.after, &*timeout.event))
    }

    /// How long a machine with this data may stay in `state`, if that has a timeout.
    #[inline]
    pub fn timeout_for(&self, state: S, data: &D) -> Option<Duration> {
        let timeout = self.0.timeouts[state.index()].as_ref()?;
        Some(timeout.from_data.as_ref().map_or(timeout.after, |of| of(data)))
    }

    /// Whether the table has a [`stay`](TableBuilder::stay) for this state and [kind](Event::kind).
    pub fn stays(&self, state: S, kind: usize) -> bool {
        self.cell(state, kind).is_some_and(|cell| cell.line == Line::Stay)
    }

    /// Whether the table [ignores](TableBuilder::ignore) this [kind](Event::kind) in this state.
    pub fn ignores(&self, state: S, kind: usize) -> bool {
        self.cell(state, kind).is_some_and(|cell| cell.line == Line::Ignore)
    }

    /// Whether any event is postponed, or taken by value.
    pub fn keeps_events(&self) -> bool {
        !self.0.owned_steps.is_empty()
            || self.0.cells.iter().flatten().any(|cell| cell.line == Line::Postpone)
    }

    /// As [`Machine::fire_ref`], for a state and data that the caller keeps.
    #[inline]
    pub fn fire_ref(
        &self,
        state: &mut S,
        data: &mut D,
        event: &E,
        cx: &mut C,
    ) -> Result<Outcome, TransitionError> {
        let Some(cell) = self.cell(*state, event.kind()) else {
            return Err(missing_arc(*state, event));
        };
        match (cell.step)(state, data, event, cx) {
            Ok(()) => Ok(cell.outcome),
            Err(error) => Err(unbox(error)),
        }
    }

    /// As [`Machine::fire`], for a state and data that the caller keeps. Only a hook that takes its payload
    /// by value takes the event out of `event`.
    #[inline]
    pub fn fire(
        &self,
        state: &mut S,
        data: &mut D,
        event: &mut Option<E>,
        cx: &mut C,
    ) -> Result<Outcome, TransitionError> {
        let Some(lent) = event else { return Ok(Outcome::Ignored) };
        match self.fire_ref(state, data, lent, cx) {
            Err(TransitionError::NeedsValue { .. }) => {
                self.fire_owned(state, data, event.take(), cx)
            }
            fired => fired,
        }
    }

    #[cold]
    fn fire_owned(
        &self,
        state: &mut S,
        data: &mut D,
        event: Option<E>,
        cx: &mut C,
    ) -> Result<Outcome, TransitionError> {
        let Some(event) = event else { return Ok(Outcome::Ignored) };
        let outcome =
            if self.stays(*state, event.kind()) { Outcome::Ignored } else { Outcome::Entered };
        let step = &self.0.owned_steps[&position::<E>(*state, event.kind())];
        step(state, data, event, cx, &self.0.observers).map(|()| outcome).map_err(unbox)
    }

    /// The states and kinds that no line declares, in the order of the states and
    /// then the kinds.
    ///
    /// A test that asserts this is empty rules out [`MissingArc`](crate::TransitionError::MissingArc).
    pub fn undeclared(&self) -> Vec<(S, &'static str)> {
        pairs::<S, E>()
            .filter(|&(state, kind)| self.cell(state, kind).is_none())
            .map(|(state, kind)| (state, E::KINDS[kind]))
            .collect()
    }

    #[inline]
    pub(crate) fn cell(&self, state: S, kind: usize) -> Option<&Cell<S, E, D, C>> {
        self.0.cells[position::<E>(state, kind)].as_ref()
    }

    /// The states that an arc for this [kind](Event::kind) can lead to from `state`.
    pub fn targets(&self, state: S, kind: usize) -> &[S] {
        self.cell(state, kind).map_or(&[], |cell| &cell.targets)
    }
}

impl<S, E, D, C: ?Sized> Clone for Table<S, E, D, C> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S: State, E: Event, D, C: ?Sized> fmt::Debug for Table<S, E, D, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("initial", &self.initial().name())
            .field("kinds", &E::KINDS)
            .finish_non_exhaustive()
    }
}

#[cold]
#[inline(never)]
#[expect(clippy::boxed_local, reason = "keeps the copy and the freeing out of the caller's loop")]
fn unbox(error: Box<TransitionError>) -> TransitionError {
    *error
}

#[cold]
fn missing_arc(state: impl State, event: &impl Event) -> TransitionError {
    TransitionError::MissingArc { state: state.name(), kind: event.kind_name() }
}
