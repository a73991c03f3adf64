//! What runs when an event is fired.
//!
//! Each arc is compiled into one closure with the user's hook inlined in it. Only the closures of arcs that meet an
//! entry hook, an exit hook or a listener look for them, so the others pay nothing for those features.

use std::sync::Arc;

use anyhow::anyhow;

use crate::{Event, Kinds, State, TransitionError};

/// The error is boxed so that the result fits in a register.
type Stepped = Result<(), Box<TransitionError>>;
/// Takes one arc, and writes the state only on success. Calling through an `Arc` would be a tenth slower.
pub(crate) type Step<S, E, D, C> = Box<dyn Fn(&mut S, &mut D, &E, &mut C) -> Stepped + Send + Sync>;
/// Makes a step once the whole table is declared, and it is known whether anything observes the arc.
pub(crate) type Recipe<S, E, D, C> =
    Arc<dyn Fn(Option<Arc<Observers<S, E, D, C>>>) -> Step<S, E, D, C> + Send + Sync>;
/// As `Step`, for a hook that takes its payload by value.
pub(crate) type OwnedStep<S, E, D, C> =
    Arc<dyn Fn(&mut S, &mut D, E, &mut C, &Observers<S, E, D, C>) -> Stepped + Send + Sync>;
pub(crate) type StateHook<D, C> = Arc<dyn Fn(&mut D, &mut C) -> anyhow::Result<()> + Send + Sync>;
pub(crate) type Listener<S, E, D> = Box<dyn Fn(&D, S, &E, S) + Send + Sync>;

/// For steps to the state that `hook` returns, if `is_declared` allows it.
pub(crate) fn from_hook<S: State, E: Event, D: 'static, C: ?Sized + 'static, K: Kinds<E>>(
    hook: impl Fn(&mut D, &K::Payload, &mut C) -> anyhow::Result<S> + Send + Sync + 'static,
    is_declared: impl Fn(S) -> bool + Send + Sync + 'static,
) -> Recipe<S, E, D, C> {
    let target = Arc::new(move |from: &S, data: &mut D, event: &E, cx: &mut C| {
        let Some(payload) = K::payload(event) else {
            return Err(no_payload(*from, event.kind_name()));
        };
        match hook(data, payload, cx) {
            Ok(to) if is_declared(to) => Ok(to),
            Ok(to) => Err(undeclared_target(*from, event.kind_name(), to)),
            Err(cause) => Err(hook_failed(*from, event.kind_name(), cause)),
        }
    });
    Arc::new(move |observers| {
        let target = Arc::clone(&target);
        match observers {
            None => Box::new(move |state, data, event, cx| {
                target(state, data, event, cx).map(|to| *state = to)
            }),
            Some(observers) => Box::new(move |state, data, event, cx| {
                let to = target(state, data, event, cx)?;
                let from = *state;
                observers.change_state(state, to, data, event.kind_name(), cx)?;
                observers.listeners.iter().for_each(|listener| listener(data, from, event, to));
                Ok(())
            }),
        }
    })
}

/// For steps that run `hook` and keep the state.
pub(crate) fn staying<S: State, E: Event, D: 'static, C: ?Sized + 'static, K: Kinds<E>>(
    hook: impl Fn(&mut D, &K::Payload, &mut C) -> anyhow::Result<()> + Send + Sync + 'static,
) -> Recipe<S, E, D, C> {
    let hook = Arc::new(hook);
    Arc::new(move |_| {
        let hook = Arc::clone(&hook);
        Box::new(move |state, data, event, cx| {
            let payload = K::payload(event).ok_or_else(|| no_payload(*state, event.kind_name()))?;
            hook(data, payload, cx).map_err(|cause| hook_failed(*state, event.kind_name(), cause))
        })
    })
}

/// For a step whose hook takes its payload by value, and returns one of `targets` or `None` to stay.
pub(crate) fn owned<S: State, E: Event, D, C: ?Sized, K: Kinds<E, Payload: Sized>>(
    hook: impl Fn(&mut D, K::Payload, &mut C) -> anyhow::Result<Option<S>> + Send + Sync + 'static,
    targets: Box<[S]>,
) -> OwnedStep<S, E, D, C> {
    Arc::new(move |state, data, event, cx, observers| {
        let (from, kind) = (*state, event.kind_name());
        let payload = K::into_payload(event).ok_or_else(|| no_payload(from, kind))?;
        match hook(data, payload, cx).map_err(|cause| hook_failed(from, kind, cause))? {
            Some(to) if targets.contains(&to) => observers.change_state(state, to, data, kind, cx),
            Some(to) => Err(undeclared_target(from, kind, to)),
            None => Ok(()),
        }
    })
}

/// For steps that do nothing.
pub(crate) fn ignoring<S, E, D, C: ?Sized>() -> Recipe<S, E, D, C> {
    Arc::new(|_| Box::new(|_, _, _, _| Ok(())))
}

/// For steps that run no hook and return an error, which gets the names of the state and the kind.
pub(crate) fn refusing<S: State, E: Event, D, C: ?Sized>(
    error: fn(&'static str, &'static str) -> TransitionError,
) -> Recipe<S, E, D, C> {
    Arc::new(move |_| {
        Box::new(move |state, _, event, _| Err(Box::new(error(state.name(), event.kind_name()))))
    })
}

/// The hooks and listeners that run around a table's arcs.
pub(crate) struct Observers<S, E, D, C: ?Sized> {
    /// Indexed by state, as is `entry`.
    exit: Vec<Vec<StateHook<D, C>>>,
    entry: Vec<Vec<StateHook<D, C>>>,
    listeners: Vec<Listener<S, E, D>>,
}

impl<S: State, E: Event, D, C: ?Sized> Observers<S, E, D, C> {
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

    /// Whether anything observes an arc from `from` to one of `targets`.
    pub(crate) fn observe(&self, from: S, targets: &[S]) -> bool {
        !self.listeners.is_empty()
            || !self.exit[from.index()].is_empty()
            || targets.iter().any(|to| !self.entry[to.index()].is_empty())
    }

    fn change_state(
        &self,
        state: &mut S,
        to: S,
        data: &mut D,
        kind: &'static str,
        cx: &mut C,
    ) -> Stepped {
        let from = *state;
        for hook in &self.exit[from.index()] {
            hook(data, cx)
                .map_err(|cause| state_hook_failed(from, kind, cause, "exit from", from))?;
        }
        for hook in &self.entry[to.index()] {
            hook(data, cx).map_err(|cause| state_hook_failed(from, kind, cause, "entry to", to))?;
        }
        *state = to;
        Ok(())
    }
}

#[cold]
#[inline(never)]
fn state_hook_failed<S: State>(
    state: S,
    kind: &'static str,
    cause: anyhow::Error,
    on: &str,
    owner: S,
) -> Box<TransitionError> {
    hook_failed(state, kind, cause.context(format!("on {on} {}", owner.name())))
}

#[cold]
#[inline(never)]
fn hook_failed(
    state: impl State,
    kind: &'static str,
    cause: anyhow::Error,
) -> Box<TransitionError> {
    Box::new(TransitionError::HookFailed { state: state.name(), kind, cause })
}

#[cold]
#[inline(never)]
fn no_payload(state: impl State, kind: &'static str) -> Box<TransitionError> {
    hook_failed(state, kind, anyhow!("Kinds gave no payload for an event of its own kind"))
}

#[cold]
#[inline(never)]
fn undeclared_target<S: State>(state: S, kind: &'static str, target: S) -> Box<TransitionError> {
    Box::new(TransitionError::UndeclaredTarget { state: state.name(), kind, target: target.name() })
}
