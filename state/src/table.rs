use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::step::Step;
use crate::{Event, Machine, Outcome, State, TableBuilder};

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
    pub(crate) timeouts: Vec<Option<Timeout<E>>>,
}

pub(crate) struct Cell<S, E, D, C: ?Sized> {
    pub(crate) step: Step<S, E, D, C>,
    pub(crate) outcome: Outcome,
    /// Empty where the event is ignored.
    pub(crate) targets: Box<[S]>,
}

pub(crate) struct Timeout<E> {
    pub(crate) after: Duration,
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
    pub fn is_final(&self, state: S) -> bool {
        self.0.finals[state.index()]
    }

    /// The [`timeout`](TableBuilder::timeout) of `state`, and the function that makes its event.
    pub fn timeout(&self, state: S) -> Option<(Duration, &(dyn Fn() -> E + Send + Sync))> {
        self.0.timeouts[state.index()].as_ref().map(|timeout| (timeout.after, &*timeout.event))
    }

    /// The states and kinds that have no arc and are neither ignored nor forbidden, in the order of the states and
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

    /// Where `kind` can lead from `state`: nowhere if it is ignored or undeclared.
    #[doc(hidden)]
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
