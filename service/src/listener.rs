//! Listeners to changes of state.

use std::collections::VecDeque;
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
    /// No user code runs under this lock.
    inner: Mutex<Inner>,
}

struct Inner {
    /// Taken out by the runner that is calling it, which then delivers all the changes.
    callback: Option<Callback>,
    changes: VecDeque<(String, ServiceState, ServiceState)>,
    is_removed: bool,
}

impl Listener {
    pub(crate) fn new(hears_subtree: bool, callback: Callback) -> Arc<Self> {
        let inner = Inner { callback: Some(callback), changes: VecDeque::new(), is_removed: false };
        Arc::new(Self { hears_subtree, inner: Mutex::new(inner) })
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.inner.lock().is_removed
    }

    pub(crate) fn remove(&self) {
        let mut inner = self.inner.lock();
        inner.is_removed = true;
        inner.changes.clear();
        let callback = inner.callback.take();
        drop(inner);
        dispose_or_log(callback);
    }

    /// Its service has stopped: it hears the changes that are queued, and is then dropped.
    pub(crate) fn close(self: &Arc<Self>) {
        self.inner.lock().is_removed = true;
        self.deliver();
    }

    /// Changes are queued under the agenda's lock, so that they keep their order across runners.
    pub(crate) fn enqueue(&self, path: String, from: ServiceState, to: ServiceState) {
        let mut inner = self.inner.lock();
        if !inner.is_removed {
            inner.changes.push_back((path, from, to));
        }
    }

    pub(crate) fn deliver(self: &Arc<Self>) {
        let mut inner = self.inner.lock();
        let Some(mut callback) = inner.callback.take() else { return };
        while let Some((path, from, to)) = inner.changes.pop_front() {
            drop(inner);
            let subscription = &Subscription(Arc::downgrade(self));
            if let Err(panic) =
                catch_panic(|| callback(&StateChange { path: &path, from, to, subscription }))
            {
                log_error!("a listener of `{path}` {panic}");
            }
            inner = self.inner.lock();
        }
        if inner.is_removed {
            drop(inner);
            dispose_or_log(callback);
        } else {
            inner.callback = Some(callback);
        }
    }
}
