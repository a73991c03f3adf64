//! A supervisor whose children own handlers, timers and locals on a dispatcher that outlives them.
//! Half of these supervisors have a switch, which all kinds of threads flip.

use std::any::type_name;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use creel::{CompositeService, DispatcherHandle, Service, ServiceContext, Supervisor};

use crate::case::Case;
use crate::dispatcher::{self, Tick, Timed};
use crate::ledger::{End, Ledger};
use crate::plan::{Kind, Site};
use crate::tracked::Tracked;
use crate::tree;
use crate::work::{Call, Item, Port};

/// What all children of one supervisor share.
#[derive(Clone)]
struct House {
    events: DispatcherHandle,
    ledger: Ledger,
    /// How many children are between their `init` and their `stop`.
    living: Arc<AtomicUsize>,
}

struct Tenant {
    house: House,
    has_stopped: Arc<AtomicBool>,
    own: Tracked,
}

impl Service for Tenant {
    fn name(&self) -> &str {
        "tenant"
    }

    fn init(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        let (case, House { events, ledger, living }) = (self.own.case(), &self.house);
        if living.fetch_add(1, SeqCst) > 0 {
            case.record().overlaps.push("two children of one supervisor");
        }
        let (own, counts) = (case.track(Site::DropHandler), ledger.clone());
        let has_stopped = self.has_stopped.clone();
        events.on(move |item: &Item, _| {
            counts.finished(item.id);
            own.case().visit(Site::TenantHandler)?;
            own.case().send_on(item.hops);
            // A dispatcher that stops with the child delivers until its own turn.
            if has_stopped.load(SeqCst) && !own.case().is_root_stopping() {
                own.case().record().overlaps.push("a handler and its service's `stop` hook");
            }
            Ok(())
        });
        let counts = ledger.clone();
        events.on(move |Timed(item): &Timed, _| {
            counts.note_end(item.id, End::Ran);
            Ok(())
        });
        events.local(case.track(Site::DropHandler));
        dispatcher::set_ticks(case, events);
        dispatcher::set_timer(case, events, ledger);
        case.visit(Site::TenantHook)
    }

    fn start(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.own.case().visit(Site::TenantHook).map(|()| self.own.case().send(1))
    }

    fn stop(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.has_stopped.store(true, SeqCst);
        self.house.living.fetch_sub(1, SeqCst);
        self.own.case().visit(Site::TenantHook)
    }
}

/// Comes after the dispatcher, whose start would fail for an event without a handler.
struct Opener(Arc<AtomicBool>);

impl Service for Opener {
    fn name(&self) -> &str {
        "opener"
    }

    fn start(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        self.0.store(true, SeqCst);
        Ok(())
    }
}

pub(crate) fn house(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let (ledger, saves, is_open) = (Ledger::new(case), case.saves(), Arc::<AtomicBool>::default());
    let engine = dispatcher::engine(case, &name, &ledger, saves);
    let events = engine.handle();
    events.on(|_: &Tick, _| Ok(()));
    let house = House { events: events.clone(), ledger: ledger.clone(), living: Arc::default() };
    let (own, leaf) =
        (case.track(Site::DropCallback), case.one_in(2).then(|| tree::any_leaf(case)));
    let factory = move || {
        let (case, house, has_stopped) = (own.case(), house.clone(), Arc::default());
        case.pass(Site::Factory);
        let child = tree::in_any_order(case, "child");
        let child = child.with(Tenant { house, has_stopped, own: case.track(Site::DropService) });
        leaf.iter().fold(child, |child, &kind| child.with(tree::service(case, kind)))
    };
    let (supervisor, switch) = match case.one_in(2) {
        true => (Supervisor::new("Supervisor", factory), None),
        false => {
            let (supervisor, switch) = Supervisor::standby("Supervisor", factory);
            (supervisor, Some(switch))
        }
    };
    let supervisor = supervisor.backoff(case.moment(), case.moment());
    let supervisor = supervisor.budget(case.pick(6) as u32, Duration::MAX);
    let whole = CompositeService::new(format!("around-{name}")).with(engine);
    let whole = whole.with(Opener(is_open.clone())).with(supervisor);

    // A new term sends work, which may flip the switch again, so the flips are limited.
    let (case, counts, handle, flips) =
        (case.clone(), ledger.clone(), events.clone(), AtomicUsize::new(0));
    let send = move |call: Call| {
        let flips_now = || case.one_in(2) && flips.fetch_add(1, SeqCst) < 12;
        if let Some(switch) = switch.as_ref().filter(|_| flips_now()) {
            let flipped = if case.one_in(3) { switch.off() } else { switch.on() };
            flipped.unwrap_or_else(|error| case.handle(&error));
        }
        if is_open.load(SeqCst) {
            let (hops, patience) = call.hops_and_patience(&case);
            dispatcher::post(&case, &events, &counts, hops, patience);
        }
    };
    let stats = move || {
        let mut status = handle.status();
        vec![status.event_types.remove(type_name::<Item>()).unwrap_or_default(), status.totals]
    };
    (Box::new(whole), Port::new((name, Kind::Dispatcher), (ledger, saves), send, stats))
}
