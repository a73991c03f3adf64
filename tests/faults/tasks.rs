//! The keyed task engines, with all their callbacks.

use std::sync::Arc;
use std::time::Duration;

use creel::{DelayEngine, ExecuteEngine, LivelinessMonitor, RetryPolicy, Service};

use crate::case::Case;
use crate::common::OnDrop;
use crate::plan::{Kind, Site};
use crate::work::{Item, Key, Port, Tally};

fn on_unfinished(
    case: &Arc<Case>,
    tally: &Tally,
) -> impl Fn(Key, Item) -> anyhow::Result<()> + Send + Sync + use<> {
    let (own, counts) = (case.track(Site::DropCallback), tally.clone());
    move |key, item| {
        counts.add(|counts| &mut counts.reported);
        drop((key, item));
        own.case().visit(Site::OnUnfinished)
    }
}

pub(crate) fn execute(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let tally = Tally::default();
    let (own, counts) = (case.track(Site::DropCallback), tally.clone());
    let hears_errors = case.wants(Site::OnError);
    let mut builder = ExecuteEngine::builder(&name)
        .workers(1 + case.pick(2))
        .capacity(1 + case.pick(6))
        .on_unfinished(on_unfinished(case, &tally))
        .processor(move |_: &Key, item: Item| {
            counts.add(|counts| &mut counts.finished);
            let hops = item.hops;
            drop(item);
            own.case().visit(Site::ExecuteProcessor)?;
            own.case().send_on(hops);
            if hears_errors { own.case().fail_at_times() } else { Ok(()) }
        });
    if hears_errors {
        let own = case.track(Site::DropCallback);
        builder = builder.on_error(move |_, error| {
            own.case().handle(&error);
            // Rust leaks a function's result if dropping its arguments panics, so they go first.
            drop(error);
            own.case().visit(Site::OnError)
        });
    }
    let engine = if case.discards() { builder.discard_on_stop() } else { builder }.build();

    let (case, counts) = (case.clone(), tally.clone());
    let (tasks, handle) = (engine.handle(), engine.handle());
    let send = move |hops| {
        let (key, task) = (Key::any(&case), case.item(Site::DropTask, hops));
        counts.submitted(match case.patience() {
            None => tasks.try_submit(key, task),
            Some(timeout) => tasks.submit_timeout(key, task, timeout),
        });
    };
    let (send, stats) = (Box::new(send), Box::new(move || vec![handle.status().totals]));
    (Box::new(engine), Port { name, kind: Kind::Execute, tally, send, stats })
}

fn processor(
    case: &Arc<Case>,
    tally: &Tally,
) -> impl Fn(&Key, &mut Item) -> anyhow::Result<()> + Send + Sync + use<> {
    let (own, counts) = (case.track(Site::DropCallback), tally.clone());
    move |_, item| {
        // An error is not the task's end, but a panic is.
        let retried = std::cell::Cell::new(false);
        let _ended = OnDrop(|| _ = (!retried.get()).then(|| counts.add(|c| &mut c.finished)));
        let outcome = own.case().visit(Site::DelayProcessor).and_then(|()| {
            own.case().send_on(std::mem::take(&mut item.hops));
            own.case().fail_at_times()
        });
        outcome.inspect_err(|_| retried.set(true))
    }
}

pub(crate) fn delay(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let tally = Tally::default();
    let (own, counts) = (case.track(Site::DropCallback), tally.clone());
    let retry = RetryPolicy::backoff(case.moment(), case.moment()).max_retries(case.pick(2) as u32);
    let unfinished = on_unfinished(case, &tally);
    let mut builder = DelayEngine::builder(&name)
        .workers(1 + case.pick(2))
        .capacity(1 + case.pick(3))
        .processor(processor(case, &tally))
        .retry(retry)
        .on_unfinished(move |key, task, _| unfinished(key, task))
        .on_give_up(move |key, task, error| {
            counts.add(|counts| &mut counts.finished);
            own.case().handle(&error);
            drop((error, task, key));
            own.case().visit(Site::OnGiveUp)
        });
    if case.wants(Site::Merge) {
        let (own, counts) = (case.track(Site::DropCallback), tally.clone());
        builder = builder.merge(move |older: &mut Item, newer: Item| {
            own.case().pass(Site::Merge);
            older.hops = older.hops.max(newer.hops);
            drop(newer);
            counts.add(|counts| counts.merged.get_or_insert(0));
        });
    }
    let engine = if case.discards() { builder.discard_on_stop() } else { builder }.build();

    let (case, counts) = (case.clone(), tally.clone());
    let (tasks, handle) = (engine.handle(), engine.handle());
    let send = move |hops| {
        let (key, delay) = (Key::any(&case), case.moment());
        let task = || case.item(Site::DropTask, hops);
        match (case.pick(12), case.patience()) {
            (0, _) => key.lend(|key| tasks.cancel(key).map(|_| counts.add(|c| &mut c.cancelled))),
            (1, _) => tasks.set_processor(key, processor(&case, &counts)),
            (2, None) => key.lend(|key| tasks.remove_processor(key)),
            (_, None) => _ = counts.submitted(tasks.try_add(key, task(), delay)),
            (_, Some(wait)) => _ = counts.submitted(tasks.add_timeout(key, task(), delay, wait)),
        }
    };
    let (send, stats) = (Box::new(send), Box::new(move || vec![handle.status().totals]));
    (Box::new(engine), Port { name, kind: Kind::Delay, tally, send, stats })
}

pub(crate) fn monitor(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let tally = Tally::default();
    let (own, counts) = (case.track(Site::DropCallback), tally.clone());
    let engine = LivelinessMonitor::builder(&name, case.moment() + Duration::from_micros(50))
        .capacity(1 + case.pick(3))
        .on_expire(move |_: &Key| {
            counts.add(|counts| &mut counts.finished);
            own.case().visit(Site::OnExpire)?;
            own.case().send_on(own.case().one_in(3).into());
            Ok(())
        })
        .build();

    let (case, counts) = (case.clone(), tally.clone());
    let (keys, handle) = (engine.handle(), engine.handle());
    let send = move |_| {
        let key = Key::any(&case);
        match (case.pick(6), case.patience()) {
            (0, _) => {
                key.lend(|key| keys.unregister(key).then(|| counts.add(|c| &mut c.cancelled)))
            }
            (1, _) => key.lend(|key| keys.ping(key).then(|| counts.add(|c| &mut c.accepted))),
            (_, None) => _ = counts.submitted(keys.try_register(key)),
            (_, Some(timeout)) => _ = counts.submitted(keys.register_timeout(key, timeout)),
        }
    };
    let (send, stats) = (Box::new(send), Box::new(move || vec![handle.status().totals]));
    (Box::new(engine), Port { name, kind: Kind::Monitor, tally, send, stats })
}
