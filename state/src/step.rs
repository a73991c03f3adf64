//! What runs when an event is fired.
//!
//! Each arc is compiled into one closure with the user's hook inlined in it. Only arcs that meet an entry hook, an
//! exit hook or a listener are wrapped in a second closure, so the others pay nothing for those features.

use std::sync::Arc;

use anyhow::{Context, anyhow};

use crate::{Event, Kinds, State, TransitionError};

/// Takes one arc. It writes the state only on success. The error is boxed so that the result fits in a register.
pub(crate) type Step<S, E, D, C> =
    Arc<dyn Fn(&mut S, &mut D, &E, &mut C) -> Result<(), Box<TransitionError>> + Send + Sync>;
pub(crate) type StateHook<D, C> = Arc<dyn Fn(&mut D, &mut C) -> anyhow::Result<()> + Send + Sync>;
pub(crate) type Listener<S, E, D> = Box<dyn Fn(&D, S, &E, S) + Send + Sync>;

/// A step to the state that `hook` returns, if `is_declared` allows it.
pub(crate) fn from_hook<S: State, E: Event, D, C: ?Sized, K: Kinds<E>>(
    hook: impl Fn(&mut D, &K::Payload, &mut C) -> anyhow::Result<S> + Send + Sync + 'static,
    is_declared: impl Fn(S) -> bool + Send + Sync + 'static,
) -> Step<S, E, D, C> {
    Arc::new(move |state, data, event, cx| {
        let Some(payload) = K::payload(event) else { return Err(no_payload(*state, event)) };
        match hook(data, payload, cx) {
            Ok(to) if is_declared(to) => {
                *state = to;
                Ok(())
            }
            Ok(to) => Err(undeclared_target(*state, event, to)),
            Err(cause) => Err(hook_failed(*state, event, cause)),
        }
    })
}

/// The hooks and listeners that run around a table's arcs.
pub(crate) struct Observers<S, E, D, C: ?Sized> {
    /// Indexed by state, as is `entry`.
    exit: Vec<Vec<StateHook<D, C>>>,
    entry: Vec<Vec<StateHook<D, C>>>,
    listeners: Vec<Listener<S, E, D>>,
}

impl<S: State, E: Event, D: 'static, C: ?Sized + 'static> Observers<S, E, D, C> {
    pub(crate) fn new(
        exit: Vec<(S, StateHook<D, C>)>,
        entry: Vec<(S, StateHook<D, C>)>,
        listeners: Vec<Listener<S, E, D>>,
    ) -> Arc<Self> {
        let by_state = |hooks: Vec<(S, StateHook<D, C>)>| {
            let mut lists = vec![Vec::new(); S::ALL.len()];
            for (state, hook) in hooks {
                lists[state.index()].push(hook);
            }
            lists
        };
        Arc::new(Self { exit: by_state(exit), entry: by_state(entry), listeners })
    }

    /// `step` with whatever observes an arc from `from` to one of `targets`, or `step` itself if nothing does.
    pub(crate) fn wrap(
        self: &Arc<Self>,
        step: Step<S, E, D, C>,
        from: S,
        targets: &[S],
    ) -> Step<S, E, D, C> {
        if self.listeners.is_empty()
            && self.exit[from.index()].is_empty()
            && targets.iter().all(|to| self.entry[to.index()].is_empty())
        {
            return step;
        }
        let this = Arc::clone(self);
        Arc::new(move |state, data, event, cx| {
            // The step moves a copy, because a later hook may still fail or panic.
            let mut to = from;
            step(&mut to, data, event, cx)?;
            let failed = |cause| hook_failed(from, event, cause);
            for hook in &this.exit[from.index()] {
                hook(data, cx)
                    .with_context(|| format!("on exit from {}", from.name()))
                    .map_err(failed)?;
            }
            for hook in &this.entry[to.index()] {
                hook(data, cx)
                    .with_context(|| format!("on entry to {}", to.name()))
                    .map_err(failed)?;
            }
            *state = to;
            for listener in &this.listeners {
                listener(data, from, event, to);
            }
            Ok(())
        })
    }
}

#[cold]
#[inline(never)]
fn hook_failed(
    state: impl State,
    event: &impl Event,
    cause: anyhow::Error,
) -> Box<TransitionError> {
    Box::new(TransitionError::HookFailed { state: state.name(), kind: event.kind_name(), cause })
}

#[cold]
#[inline(never)]
fn no_payload(state: impl State, event: &impl Event) -> Box<TransitionError> {
    hook_failed(state, event, anyhow!("Kinds::payload gave None for an event of its own kind"))
}

#[cold]
#[inline(never)]
fn undeclared_target<S: State>(state: S, event: &impl Event, target: S) -> Box<TransitionError> {
    Box::new(TransitionError::UndeclaredTarget {
        state: state.name(),
        kind: event.kind_name(),
        target: target.name(),
    })
}
