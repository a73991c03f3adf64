//! The dispatcher as its life cycle sees it.

use std::mem;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};

use creel_core::sync::Ordering::Acquire;
use creel_core::sync::{BriefMutex, Deferral, Mutex};
use creel_core::{FindTenant, Role, Time, catch_panic};
use creel_engine::{Details, EngineStatus, Executor, FoundMachine, Load, Parts, Stage};
use creel_service::ServiceContext;
use derive_where::derive_where;

use crate::consumer::{Consumer, call};
use crate::context::EventContext;
use crate::control::{CONTROL, Control};
use crate::cursor::Cursor;
use crate::handle::DispatcherHandle;
use crate::shared::Shared;
use crate::{thread, unfinished};

/// The cause of a failed start: events were posted before it, and their type has no handler.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{event_type}` was posted, and has no handler")]
#[non_exhaustive]
pub struct NoHandler {
    /// The type's full name.
    pub event_type: &'static str,
}

#[derive_where(Debug)]
pub(crate) struct DispatcherEngine {
    pub(crate) shared: Arc<Shared>,
    /// From `init` until the start.
    pub(crate) service: Mutex<Option<ServiceContext>>,
    /// Here while no thread runs it.
    #[derive_where(skip)]
    pub(crate) consumer: BriefMutex<Option<Box<Consumer>>>,
}

impl DispatcherEngine {
    fn with_consumer(&self, run: impl FnOnce(&mut Consumer)) {
        let Some(mut consumer) = self.consumer.lock().take() else { return };
        // The thread's role also says whose handler it is in.
        let mut role = consumer.role.take().or_else(|| {
            let shared = self.shared.clone();
            let tenant: Arc<FindTenant> = Arc::new(move || shared.running_tenant());
            Role::with(|role| Role { tenant: Some(tenant), ..role.clone() })
        });
        Role::swap(&mut role);
        let ran = catch_panic(|| run(&mut consumer));
        Role::swap(&mut role);
        consumer.role = role;
        *self.consumer.lock() = Some(consumer);
        if let Err(panic) = ran {
            self.parts().identity.fail(panic);
            self.parts().life.advance(Stage::Halted);
        }
    }
}

impl Executor for DispatcherEngine {
    fn parts(&self) -> &Parts {
        &self.shared.parts
    }

    fn threads(&self) -> Vec<String> {
        vec![self.parts().identity.name().to_owned()]
    }

    fn start(&self) -> anyhow::Result<()> {
        let Some(service) = self.service.lock().take() else { return Ok(()) };
        let mut inbox = self.shared.inbox.lock();
        let timers = inbox.timers.waiting().map(|alarm| alarm.route);
        let posted =
            inbox.batch.touched.iter().copied().chain(timers).filter(|&route| route != CONTROL);
        // What was posted for a service that has ended since is unfinished, and no mistake.
        let ended = inbox.revoked.iter().flat_map(|tenant| tenant.added.lock().handlers.clone());
        let ended: Vec<_> = ended.filter_map(|id| Some(inbox.handlers.get(&id)?.route)).collect();
        let posted = posted.filter(|route| !ended.contains(route));
        let entries = posted.map(|route| &inbox.routes[route as usize]);
        if let Some(entry) = { entries }.find(|entry| entry.handlers == 0 && entry.hold.is_none()) {
            return Err(NoHandler { event_type: entry.counters.name }.into());
        }
        self.shared.parts.life.start();
        let setup = mem::take(&mut inbox.setup);
        self.shared.unlock_and_wake(inbox);
        let (identity, own) = (&self.parts().identity, Arc::downgrade(&self.shared));
        identity.runtime().map(|runtime| runtime.queues.lock().insert(identity.number(), own));
        let handle = DispatcherHandle::new(self.shared.clone());
        let mut consumer = Consumer::new(EventContext::new(handle, service));
        // Handlers that are told of their registration may post, and reach their locals.
        consumer.cx.cursor.pull(|_| ());
        setup.into_iter().for_each(|control| consumer.apply(control));
        *self.consumer.lock() = Some(consumer);
        Ok(())
    }

    fn work(&self, _: usize) {
        self.with_consumer(|consumer| thread::work(consumer, &self.shared));
    }

    fn with_load(&self, decide: &mut dyn FnMut(Load)) {
        let _deferral = Deferral::begin();
        let mut inbox = self.shared.inbox.lock();
        decide(if self.shared.is_empty(&inbox) { Load::None } else { Load::Work });
        inbox.unchecked_until = 0;
    }

    fn drain(&self, _: Time) {
        let (life, mut inbox) = (&self.shared.parts.life, self.shared.inbox.lock());
        // No state times out during a stop.
        inbox.wake_ups = Default::default();
        if life.is_started() {
            inbox.queue_due_timers(life.now(), usize::MAX);
        }
        // No successor is waited for any more.
        let mut holds: Vec<_> =
            inbox.holds.all.iter().map(|(&key, hold)| (hold.epoch, key)).collect();
        holds.sort_unstable();
        holds.into_iter().for_each(|(_, key)| inbox.release_held(key));
        let waiting = unfinished::stop_timers(&mut inbox);
        inbox.unchecked_until = 0;
        self.shared.unlock_and_wake(inbox);
        waiting.into_iter().for_each(|alarm| self.parts().identity.dispose(alarm));
    }

    fn wake(&self) {
        let mut inbox = self.shared.inbox.lock();
        inbox.unchecked_until = 0;
        self.shared.unlock_and_wake(inbox);
    }

    fn hand_over(&self, force: bool) {
        let Parts { identity, life, meter, .. } = self.parts();
        if !life.is_halted() || (meter.is_busy() && !force) {
            return;
        }
        // A simulated consumer has events in hand between its steps.
        if identity.is_simulated() {
            let _deferral = Deferral::begin();
            self.consumer.lock().iter_mut().for_each(|consumer| consumer.give_back());
        }
        // A hand-over that is left behind still has its callbacks when it goes on.
        let callbacks = self.shared.inbox.lock().on_unfinished.clone();
        unfinished::hand_over_events(&self.shared, &callbacks);
        if life.is_closed() {
            unfinished::hand_over_timers(&self.shared, &callbacks);
        }
    }

    fn release(&self) {
        let identity = &self.parts().identity;
        identity.runtime().map(|runtime| runtime.queues.lock().remove(&identity.number()));
        let (_service, consumer) = (self.service.lock().take(), self.consumer.lock().take());
        consumer.into_iter().for_each(|consumer| consumer.release(&self.shared));
        let mut inbox = self.shared.inbox.lock();
        let (setup, locals) = (mem::take(&mut inbox.setup), mem::take(&mut inbox.new_locals));
        let callbacks = mem::take(&mut inbox.on_unfinished);
        drop(inbox);
        setup.into_iter().for_each(|control| identity.dispose(control));
        locals.into_iter().for_each(|local| identity.dispose(local));
        identity.dispose(callbacks);
    }

    fn status(&self) -> EngineStatus {
        self.shared.counters()
    }

    fn details(&self) -> Details {
        let tables =
            self.shared.inbox.lock().routers.values().map(|own| own.shape.clone()).collect();
        Details { tables, ..Details::default() }
    }

    fn find_machines(&self, id: &str, found: &Sender<Vec<FoundMachine>>) {
        let (id, found, inbox) = (id.to_owned(), found.clone(), self.shared.inbox.lock());
        if inbox.routers.is_empty() || self.parts().life.stage() != Stage::Open {
            return;
        }
        let search = call(move |Consumer { routes, cx, .. }| {
            let shared =
                cx.shared_routers.iter().filter_map(Weak::upgrade).flat_map(|own| own.find(&id));
            // A look must not fail the service, whatever an id's `Debug` does.
            let machines = catch_panic(|| shared.chain(routes.find_machines(&id)).collect());
            let _ = found.send(machines.unwrap_or_default());
        });
        self.shared.queue_control(inbox, Control::Call(search));
    }

    fn runs_handlers(&self) -> bool {
        true
    }

    fn describe(&self, call: u64) -> String {
        self.shared.describe(call)
    }

    fn sample(&self) -> bool {
        let mut inbox = self.shared.inbox.lock();
        let has_work = !self.shared.is_empty(&inbox);
        if has_work {
            (inbox.next_sample, inbox.unchecked_until) = (0, 0);
            // This notes when the events so far had come by.
            inbox.counters(self.parts().life.now());
        }
        has_work
    }

    fn is_ready(&self) -> bool {
        self.consumer.lock().as_deref().is_some_and(|consumer| {
            let Cursor { done, tail, next_timer, ref shared, .. } = consumer.cx.cursor;
            done < tail || shared.has_news.load(Acquire) || next_timer <= shared.parts.life.now()
        })
    }

    fn step(&self, _: usize, _: u64) -> bool {
        let (shared, mut stepped) = (&*self.shared, false);
        self.with_consumer(|consumer| {
            thread::while_busy(consumer, shared, |consumer| {
                // A pull is what tells the consumer of a timer, which may be due already.
                let is_due =
                    |consumer: &Consumer| consumer.cx.cursor.next_timer <= shared.parts.life.now();
                stepped = consumer.gather(shared) || (is_due(consumer) && consumer.gather(shared));
                if stepped {
                    consumer.run(1, shared);
                }
            });
        });
        stepped
    }

    fn next_time(&self) -> Time {
        self.shared.inbox.lock().next_time()
    }
}
