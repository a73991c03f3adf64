//! The handlers, timers and locals that one service has added to the dispatcher.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use creel_core::sync::Ordering::{Relaxed, SeqCst};
use creel_core::sync::{AtomicBool, Mutex};
use creel_core::{DeadlineKey, Owner};

pub(crate) struct Tenant {
    pub(crate) owner: Mutex<Weak<dyn Owner>>,
    /// Set under the inbox's lock. From then on nothing is added.
    is_revoked: AtomicBool,
    /// The consumer has dropped all that the tenant had.
    pub(crate) is_gone: AtomicBool,
    /// Taken after the inbox's lock.
    pub(crate) added: Mutex<Added>,
}

#[derive(Default)]
pub(crate) struct Added {
    pub(crate) handlers: BTreeSet<u64>,
    /// These include timers that have fired or been cancelled since the list was last pruned.
    pub(crate) timers: Vec<DeadlineKey>,
    pub(crate) timers_after_pruning: usize,
    pub(crate) locals: BTreeSet<usize>,
}

impl Tenant {
    pub(crate) fn new(owner: &Arc<dyn Owner>) -> Arc<Self> {
        let (is_revoked, is_gone, added) = Default::default();
        Arc::new(Self { owner: Mutex::new(Arc::downgrade(owner)), is_revoked, is_gone, added })
    }

    pub(crate) fn owner(&self) -> Option<Arc<dyn Owner>> {
        self.owner.lock().upgrade()
    }

    #[inline]
    pub(crate) fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    /// False if it has been revoked before.
    pub(crate) fn set_revoked(&self) -> bool {
        !self.is_revoked.swap(true, SeqCst)
    }
}
