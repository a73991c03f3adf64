//! How the tree ends what a service has added to the dispatcher.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::time::Duration;

use creel_core::sync::AtomicBool;
use creel_core::sync::Mutex;
use creel_core::sync::Ordering::SeqCst;
use creel_core::{Blocked, Owner, Party, Role, Tenancy};
use creel_engine::{NO_CALL, OTHER_CALL, Stage};

use crate::control::{CONTROL, Control};
use crate::hold::HoldKey;
use crate::inbox::{Inbox, Standing};
use crate::shared::Shared;
use crate::tenant::Tenant;

/// A stop does not wait for the consumer to come out of another service's call that has lasted this
/// long. The consumer looks for revocations before its next call.
const LONG_CALL: Duration = Duration::from_millis(100);

struct DispatcherTenancy {
    shared: Weak<Shared>,
    tenant: Arc<Tenant>,
    /// In an orderly stop: set once the consumer has come past the events that were queued at the last look.
    mark: Mutex<Option<Arc<AtomicBool>>>,
}

/// The tenant that owns what the calling thread adds. Outsiders and the dispatcher itself are none.
pub(crate) fn current_tenant(shared: &Arc<Shared>) -> Option<Arc<Tenant>> {
    let identity = &shared.parts.identity;
    let owner = Role::service().filter(|_| identity.is_tree_thread())?;
    if identity.owner().is_some_and(|own| Arc::ptr_eq(&own, &owner)) {
        return None;
    }
    let new = || -> Arc<dyn Tenancy> {
        let (shared, tenant) = (Arc::downgrade(shared), Tenant::new(&owner));
        Arc::new(DispatcherTenancy { shared, tenant, mark: Mutex::new(None) })
    };
    let tenancy: Arc<dyn Any> = owner.clone().tenancy(identity.number(), &new);
    Some(tenancy.downcast_ref::<DispatcherTenancy>()?.tenant.clone())
}

impl DispatcherTenancy {
    fn shared(&self) -> Option<Arc<Shared>> {
        self.shared.upgrade().filter(|shared| !shared.parts.life.is_closed())
    }

    /// Moves the tenant's handlers on to a later standing. Returns their routes.
    fn set_standing(&self, inbox: &mut Inbox, standing: Standing) -> Vec<u32> {
        let ids = self.tenant.added.lock().handlers.clone();
        ids.into_iter().filter_map(|id| inbox.set_standing(id, standing)).collect()
    }

    /// Whether the consumer is in a call that may be the tenant's.
    fn may_be_running(&self, shared: &Shared) -> bool {
        let call = shared.parts.meter.call_of(0);
        call == NO_CALL || call == OTHER_CALL || self.tenant.added.lock().handlers.contains(&call)
    }

    /// Whether the tenant's code has run for the last time, after its revocation.
    fn has_ended(&self, shared: &Shared) -> bool {
        let (meter, consumer) =
            (&shared.parts.meter, Party::Worker(shared.parts.identity.worker(0)));
        // The consumer's state is read before its call: a consumer that has moved on since has seen the revocation.
        let is_held_up =
            || Blocked::what(consumer).is_some() || meter.elapsed_in_call(0) >= LONG_CALL;
        self.tenant.is_gone.load(SeqCst)
            || (!self.may_be_running(shared) && is_held_up() && !self.may_be_running(shared))
    }
}

impl Tenancy for DispatcherTenancy {
    fn is_open(&self) -> bool {
        self.shared().is_some()
    }

    fn engine(&self) -> Option<Arc<dyn Owner>> {
        self.shared()?.parts.identity.owner()
    }

    fn set_owner(&self, owner: Weak<dyn Owner>) {
        *self.tenant.owner.lock() = owner;
    }

    fn refuse_outsiders(&self) {
        let Some(shared) = self.shared() else { return };
        let mut inbox = shared.inbox.lock();
        self.set_standing(&mut inbox, Standing::Closing);
        shared.unlock_and_wake(inbox);
    }

    fn revoke(&self, supervisor: Option<&Arc<dyn Owner>>) {
        let Some(shared) = self.shared() else { return };
        let (life, mut inbox) = (&shared.parts.life, shared.inbox.lock());
        if !self.tenant.set_revoked() {
            return;
        }
        let hold =
            supervisor.filter(|_| life.stage() == Stage::Open).map(|own| inbox.holds.open(own));
        for route in self.set_standing(&mut inbox, Standing::Removed) {
            let entry = &mut inbox.routes[route as usize];
            entry.hold = entry.hold.or(hold);
            inbox.update_directory(route);
        }
        inbox.revoked.push(self.tenant.clone());
        inbox.unchecked_until = 0;
        shared.has_revoked.store(true, SeqCst);
        life.request_attention();
        if life.is_started() {
            // This wakes a consumer that has nothing to do.
            inbox.batch.push(CONTROL, Control::WakeRunners(Arc::default()));
        }
        shared.unlock_and_wake(inbox);
    }

    fn pass_held(&self, from: &Arc<dyn Owner>, to: &Arc<dyn Owner>) {
        let Some(shared) = self.shared() else { return };
        let (from, mut inbox) = (HoldKey::of(from), shared.inbox.lock());
        // A dispatcher that is stopping has queued the release of each hold.
        if shared.parts.life.stage() == Stage::Open
            && let Some(to) = inbox.holds.pass(from, to)
        {
            let routes = inbox.routes.iter_mut().filter(|route| route.hold == Some(from));
            routes.for_each(|route| route.hold = Some(to));
        }
    }

    fn release_held(&self, supervisor: &Arc<dyn Owner>) {
        let Some(shared) = self.shared() else { return };
        let mut inbox = shared.inbox.lock();
        inbox.release_held(HoldKey::of(supervisor));
        shared.unlock_and_wake(inbox);
    }

    fn idle(&self) -> Option<u64> {
        let Some(shared) = self.shared() else { return Some(0) };
        let life = &shared.parts.life;
        if !life.is_started() || (life.is_halted() && !shared.parts.meter.is_busy()) {
            return Some(0);
        } else if self.tenant.is_revoked() {
            return self.has_ended(&shared).then_some(0);
        }
        let (inbox, mut mark) = (shared.inbox.lock(), self.mark.lock());
        let handlers = self.tenant.added.lock().handlers.clone();
        let routes = handlers.iter().filter_map(|id| Some(inbox.handlers.get(id)?.route));
        // Others' handlers go on, so their types need never be without events.
        let own = routes
            .filter(|&route| inbox.routes[route as usize].handlers == 0)
            .map(|route| (inbox.unhandled(route), inbox.stats(route).finished));
        let (pending, finished) = own.fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
        let is_past = mark.as_ref().map(|is_past| is_past.load(SeqCst));
        if handlers.is_empty() || (is_past == Some(true) && pending == 0) {
            return Some(finished);
        } else if is_past != Some(false) {
            shared.queue_control(inbox, Control::WakeRunners(mark.insert(Arc::default()).clone()));
        }
        None
    }

    fn needs(&self) -> Vec<Party> {
        let Some(shared) = self.shared().filter(|shared| shared.parts.life.is_started()) else {
            return Vec::new();
        };
        let is_needed = !self.tenant.is_revoked()
            || (!self.tenant.is_gone.load(SeqCst) && self.may_be_running(&shared));
        is_needed.then(|| Party::Worker(shared.parts.identity.worker(0))).into_iter().collect()
    }

    fn holdups(&self) -> Vec<String> {
        let Some(shared) = self.shared() else { return Vec::new() };
        let running = shared.status().running.into_iter().map(|call| call.to_string());
        running.chain([format!("its handlers in `{}`", shared.parts.identity.path())]).collect()
    }
}
