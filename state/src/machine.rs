use std::fmt;

use crate::{Event, State, Table, TransitionError};

/// One entity's state and data, moved by a shared [`Table`]. Besides those two it holds a single pointer.
#[doc(alias = "StateMachine")]
pub struct Machine<S, E, D = (), C: ?Sized = ()> {
    table: Table<S, E, D, C>,
    state: S,
    data: D,
}

/// What a machine did with an event that it took.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It followed an arc and entered a state, which may be the one it left. That state's timeout starts afresh.
    Entered,
    /// It took no arc, and a timeout keeps running: the table ignores this kind in this state, or has only run the
    /// hook of a [`stay`](crate::TableBuilder::stay).
    Ignored,
}

impl<S: State, E: Event, D, C: ?Sized> Machine<S, E, D, C> {
    pub(crate) fn new(table: Table<S, E, D, C>, state: S, data: D) -> Self {
        Self { table, state, data }
    }

    /// Follows the arc for the current state and this event's kind, lending `cx` to the hooks.
    ///
    /// The order is: the arc's hook, the exit hooks, the entry hooks, the change of state, the listeners. The arc's
    /// hook comes first so that it can refuse the event before the state has been left.
    ///
    /// # Errors
    ///
    /// The first failure skips the rest and leaves the state as it was. So does a panic in a hook, which is not
    /// caught. What earlier hooks did to the data and the context is not undone.
    #[doc(alias = "doTransition")]
    #[inline]
    pub fn fire(&mut self, event: impl Into<E>, cx: &mut C) -> Result<Outcome, TransitionError> {
        self.table.fire(&mut self.state, &mut self.data, &mut Some(event.into()), cx)
    }

    /// Like [`fire`](Self::fire), for an event that the caller keeps.
    #[inline]
    pub fn fire_ref(&mut self, event: &E, cx: &mut C) -> Result<Outcome, TransitionError> {
        self.table.fire_ref(&mut self.state, &mut self.data, event, cx)
    }

    /// The current state.
    #[doc(alias = "getCurrentState")]
    pub fn state(&self) -> S {
        self.state
    }

    /// Whether the current state is final.
    pub fn is_finished(&self) -> bool {
        self.table.is_final(self.state)
    }

    /// The data that hooks work on.
    #[doc(alias = "operand")]
    pub fn data(&self) -> &D {
        &self.data
    }

    /// The data, to change outside a transition.
    pub fn data_mut(&mut self) -> &mut D {
        &mut self.data
    }

    /// Ends the machine and gives its data back. No exit hook runs.
    pub fn into_data(self) -> D {
        self.data
    }
}

impl<S: State, E, D: fmt::Debug, C: ?Sized> fmt::Debug for Machine<S, E, D, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine")
            .field("state", &self.state.name())
            .field("data", &self.data)
            .finish()
    }
}
