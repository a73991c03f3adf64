//! Listeners to changes of state.

use std::sync::{Arc, Weak};

use creel_core::sync::Mutex;
use creel_core::{catch_panic, dispose_or_log, log_error};

use crate::state::ServiceState;

/// What a listener hears: a service has changed its state.
#[derive(Debug)]
#[non_exhaustive]
pub struct StateChange<'a> {
    /// The service's path.
    pub path: &'a str,
    /// The state it had.
    pub from: ServiceState,
    /// The state it has.
    pub to: ServiceState,
    /// The subscription of the listener that is being called, with which it can remove itself.
    pub subscription: &'a Subscription,
}

/// Removes a listener. Dropping it does not.
#[derive(Clone, Debug)]
pub struct Subscription(pub(crate) Weak<Listener>);

impl Subscription {
    /// Removes the listener. A call that has begun is its last.
    pub fn remove(&self) {
        self.0.upgrade().as_deref().map(Listener::remove);
    }
}

pub(crate) type Callback = Box<dyn FnMut(&StateChange<'_>) + Send>;

pub(crate) struct Listener {
    /// It hears of the services below its own too.
    pub(crate) hears_subtree: bool,
    /// `None` once the listener is removed. The callback is taken out for each call.
    slot: Mutex<Option<Option<Callback>>>,
}

impl Listener {
    pub(crate) fn new(hears_subtree: bool, callback: Callback) -> Arc<Self> {
        Arc::new(Self { hears_subtree, slot: Mutex::new(Some(Some(callback))) })
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.slot.lock().is_none()
    }

    pub(crate) fn remove(&self) {
        let callback = self.slot.lock().take();
        dispose_or_log(callback);
    }

    pub(crate) fn notify(self: &Arc<Self>, path: &str, from: ServiceState, to: ServiceState) {
        let mut callback = self.slot.lock().as_mut().and_then(Option::take);
        let change =
            StateChange { path, from, to, subscription: &Subscription(Arc::downgrade(self)) };
        if let Err(panic) = catch_panic(|| callback.as_mut().map(|callback| callback(&change))) {
            log_error!("a listener of `{path}` {panic}");
        }
        if let Some(slot) = self.slot.lock().as_mut().filter(|_| callback.is_some()) {
            *slot = callback.take();
        }
        dispose_or_log(callback);
    }
}
