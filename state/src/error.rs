/// Why a machine did not take an event. In every case its state is what it was before.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransitionError {
    /// The table neither has an arc for this state and kind nor ignores them. No hook ran.
    #[doc(alias = "InvalidStateTransitionException")]
    #[error("state {state} has no arc for {kind}")]
    MissingArc {
        /// The name of the machine's state.
        state: &'static str,
        /// The name of the event's kind.
        kind: &'static str,
    },
    /// The table [forbids](crate::TableBuilder::forbid) this kind in this state. No hook ran.
    #[error("{kind} must not happen in state {state}")]
    Forbidden {
        /// The name of the machine's state.
        state: &'static str,
        /// The name of the event's kind.
        kind: &'static str,
    },
    /// The table [postpones](crate::TableBuilder::postpone) this kind in this state. No hook ran. A router
    /// keeps the event; without one, fire it again once the state has changed.
    #[error("{kind} is postponed in state {state}")]
    Postponed {
        /// The name of the machine's state.
        state: &'static str,
        /// The name of the event's kind.
        kind: &'static str,
    },
    /// The hook takes its payload by value, and the event was only lent. No hook ran.
    #[error("the hook for {kind} in state {state} takes its payload by value")]
    NeedsValue {
        /// The name of the machine's state.
        state: &'static str,
        /// The name of the event's kind.
        kind: &'static str,
    },
    /// The hook of a [`choose`](crate::TableBuilder::choose) picked a state that is not among its targets.
    #[error("the hook for {kind} in state {state} chose {target}, which is not one of its targets")]
    UndeclaredTarget {
        /// The name of the machine's state.
        state: &'static str,
        /// The name of the event's kind.
        kind: &'static str,
        /// The name of the state that the hook picked.
        target: &'static str,
    },
    /// The arc's hook, an exit hook or an entry hook returned an error.
    #[error("a hook failed on {kind} in state {state}")]
    HookFailed {
        /// The name of the machine's state.
        state: &'static str,
        /// The name of the event's kind.
        kind: &'static str,
        /// The hook's error, which can be downcast. That of an exit or entry hook has context saying which it was.
        #[source]
        cause: anyhow::Error,
    },
}

/// Why a table could not be built. Each case lists every place with that fault; a pair is (state, event kind).
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// These pairs are declared more than once, as arcs or as ignored.
    #[error("declared more than once: {}", pairs(.0))]
    DuplicateArcs(Vec<(&'static str, &'static str)>),
    /// The [`choose`](crate::TableBuilder::choose) for these pairs has an empty list of targets.
    #[error("no targets to choose from: {}", pairs(.0))]
    NoTargets(Vec<(&'static str, &'static str)>),
    /// No path leads from the initial state to these.
    #[error("unreachable from the initial state: {}", .0.join(", "))]
    UnreachableStates(Vec<&'static str>),
    /// The arcs for these pairs lead from a final state to another state.
    #[error("arcs leave a final state: {}", pairs(.0))]
    LeavesFinalState(Vec<(&'static str, &'static str)>),
    /// These states time out with a kind for which they have no arc, or which they ignore.
    #[error("timeouts have no arc to take: {}", pairs(.0))]
    TimeoutWithoutArc(Vec<(&'static str, &'static str)>),
    /// The table has a listener, which could not see the events that these arcs take by value.
    #[error("a listener cannot see events that are taken by value: {}", pairs(.0))]
    ListenerMissesEvents(Vec<(&'static str, &'static str)>),
    /// These states have more than one timeout.
    #[error("more than one timeout in: {}", .0.join(", "))]
    DuplicateTimeouts(Vec<&'static str>),
    /// These states are final, so their timeouts could never fire.
    #[error("final states cannot time out: {}", .0.join(", "))]
    TimeoutInFinalState(Vec<&'static str>),
    /// A hand-written [`State`](crate::State) does not have these states at their `index()` in `ALL`.
    #[error("State::index is not the position in State::ALL for: {}", .0.join(", "))]
    MisnumberedStates(Vec<&'static str>),
    /// A hand-written [`Kinds`](crate::Kinds) gave these positions, which are past the end of `Event::KINDS`.
    #[error("kinds past the end of Event::KINDS: {0:?}")]
    UnknownKinds(Vec<usize>),
}

fn pairs(pairs: &[(&str, &str)]) -> String {
    pairs.iter().map(|(state, kind)| format!("{kind} in {state}")).collect::<Vec<_>>().join(", ")
}
