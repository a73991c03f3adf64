//! A dispatcher with each kind of handler, a router and timers.

use std::any::type_name;
use std::sync::Arc;
use std::time::Duration;

use creel::{
    AsyncDispatcher, EventContext, MultiListenerHandler, Router, Service, Table, To, events, states,
};

use crate::case::{Case, Tracked};
use crate::plan::{Kind, Site};
use crate::work::{Item, Key, Port, Tally};

states! { enum Lease { New, Held, Over } }

struct Take;
struct End;
events! { enum LeaseEvent { Take, End } }

struct Tick(#[expect(dead_code, reason = "it is there to be dropped")] Tracked);

fn router(case: &Arc<Case>) -> Router<Key, Lease, LeaseEvent, Tracked> {
    let table = Table::<Lease, LeaseEvent, Tracked, EventContext>::builder(Lease::New)
        .on::<Take>(Lease::New, Lease::Held, |data, _, _| data.case().visit(Site::RouterHook))
        .arc::<End>(Lease::Held, Lease::Over)
        .timeout(Lease::Held, case.moment() * 10, || End)
        .finals([Lease::Over]);
    let (create, late) = (case.clone(), case.track(Site::DropHandler));
    Router::new(table.build().unwrap())
        .create_on::<Take>(move |_, _, _| {
            create.visit(Site::RouterCreate).map(|()| create.track(Site::DropMachine))
        })
        .on_late(move |_, _| late.case().visit(Site::RouterLate))
        .on_finish(|key, _, data, _| {
            drop(key);
            data.into_case().visit(Site::RouterFinish)
        })
}

pub(crate) fn dispatcher(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let tally = Tally::default();
    let (own, counts) = (case.track(Site::DropCallback), tally.clone());
    let builder = AsyncDispatcher::builder(&name).capacity(1 + case.pick(4));
    let builder = builder.on_unfinished(move |_: Item| {
        counts.add(|counts| &mut counts.reported);
        own.case().visit(Site::OnUnfinished)
    });
    let engine = if case.discards() { builder.discard_on_stop() } else { builder }.build();
    let events = engine.handle();

    // This one cannot fail, so it sees each event.
    let counts = tally.clone();
    events.on(move |_: &Item, _| {
        counts.add(|counts| &mut counts.finished);
        Ok(())
    });
    let (own, counts) = (case.track(Site::DropHandler), tally.clone());
    events.on(move |item: &Item, cx| {
        let case = own.case();
        case.visit(Site::Handler)?;
        if item.hops > 0 && case.one_in(3) {
            counts.submitted(cx.post(case.item(Site::DropEvent, item.hops - 1)));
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
    events.register(router(case));
    events.local(case.track(Site::DropHandler));
    events.on(|_: &Tick, _| Ok(()));
    let own = case.track(Site::DropCallback);
    let tick = move || {
        own.case().pass(Site::TimerFunction);
        Tick(own.case().track(Site::DropEvent))
    };
    events.post_every(Duration::from_millis(3), tick).unwrap();

    let (case, counts, handle) = (case.clone(), tally.clone(), events.clone());
    let send = move |hops| {
        let item = || case.item(Site::DropEvent, hops);
        let route = |event| drop(events.post(To::<_, LeaseEvent> { id: Key::any(&case), event }));
        match (case.pick(12), case.patience()) {
            (0..=2, _) => route(Take.into()),
            (3 | 4, _) => route(End.into()),
            (5, _) => {
                let tick = Tick(case.track(Site::DropEvent));
                let timer = events.post_after(tick, case.moment() * 10);
                timer.ok().filter(|_| case.one_in(3)).map(|timer| timer.cancel());
            }
            (6, None) => _ = removable.remove(),
            (_, None) => _ = counts.submitted(events.try_post(item())),
            (_, Some(timeout)) => _ = counts.submitted(events.post_timeout(item(), timeout)),
        }
    };
    let stats = move || {
        let mut status = handle.status();
        vec![status.event_types.remove(type_name::<Item>()).unwrap(), status.totals]
    };
    let (kind, send, stats) = (Kind::Dispatcher, Box::new(send), Box::new(stats));
    (Box::new(engine), Port { name, kind, tally, send, stats })
}
