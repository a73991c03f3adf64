//! What a router gets, and what it tells.

use std::fmt::{self, Debug};
use std::time::Duration;

use creel_state::{Event, State};

/// An event for the machine with this id. A [`Router`](crate::Router) handles it.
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
    /// The machine's state, or `None` if there is no such machine (any more). A finished one that
    /// lingers has its last state.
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

/// A machine has been made, has taken an arc or a stay, or is gone.
#[derive(Debug)]
#[non_exhaustive]
pub struct Change<'a, I, S, D> {
    /// Its id.
    pub id: &'a I,
    /// Its state.
    pub state: S,
    /// Its data.
    pub data: &'a D,
    /// What is left of its state's timeout. To save a deadline, add this to the wall clock's time.
    pub timeout: Option<Duration>,
    /// It has finished, failed or been evicted, and there will be no more changes.
    pub is_gone: bool,
}
