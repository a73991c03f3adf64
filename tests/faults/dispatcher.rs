//! A dispatcher with each kind of handler, a router and timers.

use std::any::type_name;
use std::sync::Arc;
use std::time::Duration;

use creel::{
    AsyncDispatcher, DispatcherHandle, EventContext, MultiListenerHandler, Router, Service, Table,
    To, events, states,
};

use crate::case::Case;
use crate::ledger::{End, Ledger};
use crate::plan::{Kind, Site};
use crate::tracked::Tracked;
use crate::work::{Call, FAR, Item, Key, Port};

states! { enum Lease { New, Held, Over } }

struct Take;
struct Quit;
events! { enum LeaseEvent { Take, Quit } }

pub(crate) struct Tick(#[expect(dead_code, reason = "it is there to be dropped")] Tracked);

/// The event of a timer that fires once.
pub(crate) struct Timed(pub(crate) Item);

fn router(case: &Arc<Case>, ledger: &Ledger) -> Router<Key, Lease, LeaseEvent, Tracked> {
    let table = Table::<Lease, LeaseEvent, Tracked, EventContext>::builder(Lease::New)
        .on::<Take>(Lease::New, Lease::Held, |data, _, _| data.case().visit(Site::RouterHook))
        .arc::<Quit>(Lease::Held, Lease::Over)
        .timeout(Lease::Held, case.moment() * 10, || Quit)
        .finals([Lease::Over]);
    let (create, late) = (case.clone(), case.track(Site::DropHandler));
    let (own, ledger) = (case.track(Site::DropHandler), ledger.clone());
    Router::new(table.build().unwrap())
        .create_on::<Take>(move |_, _, _| {
            create.visit(Site::RouterCreate).map(|()| create.track(Site::DropMachine))
        })
        .on_late(move |_, _| late.case().visit(Site::RouterLate))
        .on_finish(|key, _, data, _| {
            drop(key);
            data.into_case().visit(Site::RouterFinish)
        })
        .on_unfinished(move |key, _, data, _| {
            ledger.hand_over_state(
                |counts| &mut counts.lost_machines,
                || {
                    drop((key, data));
                    own.case().visit(Site::OnUnfinished)
                },
            )
        })
}

pub(crate) fn engine(
    case: &Arc<Case>,
    name: &str,
    ledger: &Ledger,
    saves: bool,
) -> AsyncDispatcher {
    let capacity = 1 + case.pick(4) + case.backlog(Kind::Dispatcher);
    let saver = || {
        let own = case.track(Site::DropCallback);
        let save = move |item: Item| {
            drop(item);
            own.case().visit(Site::OnUnfinished)
        };
        (ledger.clone(), save)
    };
    let mut builder = AsyncDispatcher::builder(name).capacity(capacity);
    if saves {
        let (ledger, save) = saver();
        builder = builder.on_unfinished(move |item: Item| {
            ledger.add(|counts| &mut counts.reported);
            ledger.hand_over(item.id, || save(item))
        });
    }
    let (ledger, save) = saver();
    builder = builder.on_unfinished(move |Timed(item)| ledger.hand_over(item.id, || save(item)));
    let (ledger, save) = saver();
    builder = builder.on_unfinished_timer(move |Timed(item), _| {
        ledger.note_end(item.id, End::HandedOver);
        ledger.hand_over_state(|counts| &mut counts.lost_timers, || save(item))
    });
    if case.discards() { builder.discard_on_stop() } else { builder }.build()
}

pub(crate) fn post(
    case: &Arc<Case>,
    events: &DispatcherHandle,
    ledger: &Ledger,
    hops: u8,
    patience: Option<Duration>,
) {
    let item = case.item(Site::DropEvent, hops);
    let id = item.id;
    let outcome = match patience {
        None => events.try_post(item),
        Some(timeout) => events.post_timeout(item, timeout),
    };
    ledger.submitted(id, outcome);
}

/// The timer is refused if its service has been stopped already.
pub(crate) fn set_ticks(case: &Arc<Case>, events: &DispatcherHandle) {
    let own = case.track(Site::DropCallback);
    let tick = move || {
        own.case().pass(Site::TimerFunction);
        Tick(own.case().track(Site::DropEvent))
    };
    drop(events.post_every(Duration::from_millis(3), tick));
}

pub(crate) fn set_timer(case: &Arc<Case>, events: &DispatcherHandle, ledger: &Ledger) {
    let (item, is_far) = (case.item(Site::DropEvent, 0), case.one_in(3));
    let id = item.id;
    ledger.set_terms(id, |terms| (terms.is_timer, terms.is_far) = (true, is_far));
    let timer = events.post_after(Timed(item), if is_far { FAR } else { case.moment() * 10 });
    ledger.answered(id, timer.is_ok());
    if let Some(timer) = timer.ok().filter(|_| case.one_in(3)) {
        // A cancel that panics does so as it drops the event.
        if case.catch(|| timer.cancel()) != Some(false) {
            ledger.note_end(id, End::Cancelled);
        }
    }
}

pub(crate) fn dispatcher(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let (ledger, saves) = (Ledger::new(case), case.saves());
    let engine = engine(case, &name, &ledger, saves);
    let events = engine.handle();

    // This one cannot fail, so it sees each event.
    let counts = ledger.clone();
    events.on(move |_: &Item, _| {
        counts.add(|counts| &mut counts.finished);
        Ok(())
    });
    let (own, counts) = (case.track(Site::DropHandler), ledger.clone());
    events.on(move |item: &Item, cx| {
        let case = own.case();
        // An event that this handler misses after its failure has not been run.
        counts.note_end(item.id, End::Ran);
        case.visit(Site::Handler)?;
        if item.hops > 0 && case.one_in(3) {
            let next = case.item(Site::DropEvent, item.hops - 1);
            counts.submitted(next.id, cx.post(next));
        }
        case.send_on(item.hops);
        Ok(())
    });
    let own = case.track(Site::DropHandler);
    let handler = move |_: &Item, _: &mut EventContext| own.case().visit(Site::LoggingHandler);
    let removable = events.logging_failures().on(handler);
    if case.wants(Site::OwningHandler) {
        let own = case.track(Site::DropHandler);
        events
            .on_owned(move |item: Item, _| {
                drop(item);
                own.case().visit(Site::OwningHandler)
            })
            .unwrap();
    }
    let listeners = [(); 2].map(|()| case.track(Site::DropHandler));
    events.register(listeners.into_iter().fold(MultiListenerHandler::new(), |all, own| {
        all.on(move |_: &Item, _| own.case().visit(Site::Handler))
    }));
    events.register(router(case, &ledger));
    events.local(case.track(Site::DropHandler));
    let counts = ledger.clone();
    events.on(move |Timed(item): &Timed, _| {
        counts.note_end(item.id, End::Ran);
        Ok(())
    });
    events.on(|_: &Tick, _| Ok(()));
    set_ticks(case, &events);

    let (case, counts, handle) = (case.clone(), ledger.clone(), events.clone());
    let send = move |call| {
        let post = |hops, patience| post(&case, &events, &counts, hops, patience);
        let Call::Any(hops) = call else { return post(0, None) };
        let route = |event| drop(events.post(To::<_, LeaseEvent> { id: Key::any(&case), event }));
        match (case.pick(12), case.patience()) {
            (0..=2, _) => route(Take.into()),
            (3 | 4, _) => route(Quit.into()),
            (5, _) => set_timer(&case, &events, &counts),
            (6, None) => _ = removable.remove(),
            (_, patience) => post(hops, patience),
        }
    };
    let stats = move || {
        let mut status = handle.status();
        vec![status.event_types.remove(type_name::<Item>()).unwrap(), status.totals]
    };
    (Box::new(engine), Port::new((name, Kind::Dispatcher), (ledger, saves), send, stats))
}
