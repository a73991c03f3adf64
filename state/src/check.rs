//! The checks that a table passes when it is built.

use std::collections::BTreeSet;

use crate::table::pairs;
use crate::{BuildError, Event, Outcome, State, Table};

/// Checks hand-written trait impls. Everything after this indexes by state and kind, so it goes first.
pub(crate) fn numbering<S: State, E: Event>(
    states: impl Iterator<Item = S>,
    kinds: impl Iterator<Item = usize>,
) -> Result<(), BuildError> {
    let misplaced = S::ALL
        .iter()
        .enumerate()
        .filter(|(at, state)| state.index() != *at)
        .map(|(_, &state)| state);
    let unlisted = states.filter(|state| S::ALL.get(state.index()) != Some(state));
    reject(
        BuildError::MisnumberedStates,
        misplaced.chain(unlisted).map(S::name).collect::<BTreeSet<_>>(),
    )?;
    reject(
        BuildError::UnknownKinds,
        kinds.filter(|&kind| kind >= E::KINDS.len()).collect::<BTreeSet<_>>(),
    )
}

pub(crate) fn no_duplicates<S: State, E: Event>(
    declared: impl Iterator<Item = (S, usize)>,
    timed: impl Iterator<Item = S>,
) -> Result<(), BuildError> {
    let declared = repeated(declared.map(|(state, kind)| (state.index(), kind)));
    reject(
        BuildError::DuplicateArcs,
        declared.map(|(state, kind)| names::<E>((S::ALL[state], kind))),
    )?;
    reject(
        BuildError::DuplicateTimeouts,
        repeated(timed.map(S::index)).map(|state| S::ALL[state].name()),
    )
}

pub(crate) fn shape<S: State, E: Event, D, C: ?Sized>(
    table: &Table<S, E, D, C>,
) -> Result<(), BuildError> {
    let targetless = pairs::<S, E>().filter(|&(state, kind)| {
        table
            .cell(state, kind)
            .is_some_and(|cell| cell.outcome == Outcome::Entered && cell.targets.is_empty())
    });
    reject(BuildError::NoTargets, targetless.map(names::<E>))?;

    let leaving = pairs::<S, E>().filter(|&(state, kind)| {
        table.is_final(state) && table.targets(state, kind).iter().any(|&to| to != state)
    });
    reject(BuildError::LeavesFinalState, leaving.map(names::<E>))?;

    let timeouts = S::ALL
        .iter()
        .filter_map(|&state| Some((state, table.0.timeouts[state.index()].as_ref()?.kind)));
    let in_final = timeouts.clone().filter(|&(state, _)| table.is_final(state));
    reject(BuildError::TimeoutInFinalState, in_final.map(|(state, _)| state.name()))?;
    let arcless = timeouts.filter(|&(state, kind)| table.targets(state, kind).is_empty());
    reject(BuildError::TimeoutWithoutArc, arcless.map(names::<E>))?;

    reject(BuildError::UnreachableStates, unreachable_states(table).map(S::name))
}

fn unreachable_states<S: State, E: Event, D, C: ?Sized>(
    table: &Table<S, E, D, C>,
) -> impl Iterator<Item = S> {
    let mut reached = vec![false; S::ALL.len()];
    let mut pending = vec![table.initial()];
    while let Some(state) = pending.pop() {
        if !std::mem::replace(&mut reached[state.index()], true) {
            pending.extend((0..E::KINDS.len()).flat_map(|kind| table.targets(state, kind)));
        }
    }
    S::ALL.iter().copied().filter(move |state| !reached[state.index()])
}

/// The items that occur more than once, each once and in order.
fn repeated<T: Ord + Copy>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = BTreeSet::new();
    items.filter(|&item| !seen.insert(item)).collect::<BTreeSet<_>>().into_iter()
}

pub(crate) fn names<E: Event>((state, kind): (impl State, usize)) -> (&'static str, &'static str) {
    (state.name(), E::KINDS[kind])
}

pub(crate) fn reject<T>(
    error: fn(Vec<T>) -> BuildError,
    faults: impl IntoIterator<Item = T>,
) -> Result<(), BuildError> {
    let faults: Vec<T> = faults.into_iter().collect();
    if faults.is_empty() { Ok(()) } else { Err(error(faults)) }
}
