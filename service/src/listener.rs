use std::fmt;
use std::sync::{Arc, Weak};

use creel_core::sync::Mutex;
use creel_core::{contain, log_error};

use crate::node::Node;
use crate::runner::{InCharge, Locked, Turn};
use crate::{Phase, ServiceState};

type Callback = Box<dyn FnMut(&StateChange<'_>) + Send>;

pub(crate) struct Listener {
    subtree: bool,
    /// The callback is taken out for each call. `None` outside, once it is removed.
    slot: Mutex<Option<Option<Callback>>>,
}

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
#[derive(Clone)]
pub struct Subscription(Weak<Listener>);

impl Subscription {
    pub(crate) fn new(node: &Arc<Node>, subtree: bool, callback: Callback) -> Self {
        let listener = Arc::new(Listener { subtree, slot: Mutex::new(Some(Some(callback))) });
        let mut agenda = node.tree.agenda.lock();
        let mut life = node.life.lock();
        if !life.retired {
            agenda.has_listeners = true;
            let listeners = &mut life.extras().listeners;
            listeners.retain(|other| other.slot.lock().is_some());
            listeners.push(listener.clone());
        }
        Self(Arc::downgrade(&listener))
    }

    /// Removes the listener. A call that has begun is its last.
    pub fn remove(&self) {
        self.0.upgrade().as_deref().map(Listener::remove);
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

impl Listener {
    /// Those who listen to `node`: its own first, then its ancestors'.
    pub(crate) fn of(node: &Arc<Node>) -> Vec<Arc<Listener>> {
        let mut found = Vec::new();
        for (distance, ancestor) in node.ancestry().enumerate() {
            let life = ancestor.life.lock();
            let listeners = life.extras.iter().flat_map(|x| &x.listeners);
            found.extend(listeners.filter(|listener| distance == 0 || listener.subtree).cloned());
        }
        found
    }

    fn remove(&self) -> Option<Callback> {
        self.slot.lock().take().flatten()
    }
}

impl<'a> Turn<'a> {
    pub(crate) fn notify(
        &self,
        agenda: Locked<'a>,
        listener: &Arc<Listener>,
        from: ServiceState,
        to: ServiceState,
    ) -> InCharge {
        self.call_listener(agenda, || {
            let Some(mut callback) = listener.slot.lock().as_mut().and_then(Option::take) else {
                return;
            };
            let (path, subscription) = (&self.node.path(), &Subscription(Arc::downgrade(listener)));
            self.log_panic(|| callback(&StateChange { path, from, to, subscription }));
            if let Some(slot) = &mut *listener.slot.lock() {
                *slot = Some(callback);
            }
        })
    }

    pub(crate) fn drop_listeners(&self, agenda: Locked<'a>) -> InCharge {
        let listeners = std::mem::take(&mut self.node.life.lock().extras().listeners);
        self.call_listener(agenda, || {
            listeners.iter().for_each(|listener| self.log_panic(|| drop(listener.remove())));
        })
    }

    fn call_listener(&self, agenda: Locked<'a>, call: impl FnOnce()) -> InCharge {
        self.call(agenda, Phase::Listener, || contain(|| self.log_panic(call))).map(drop)
    }

    fn log_panic(&self, call: impl FnOnce()) {
        if let Err(panic) = contain(call) {
            log_error!("a listener of `{}` {panic}", self.node.path());
        }
    }
}
