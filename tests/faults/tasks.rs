//! The keyed task engines, with all their callbacks.

use std::sync::Arc;
use std::time::Duration;

use creel::{DelayEngine, ExecuteEngine, LivelinessMonitor, RetryPolicy, Service};

use crate::case::Case;
use crate::common::OnDrop;
use crate::ledger::{End, Ledger};
use crate::plan::{Kind, Site};
use crate::work::{Call, FAR, Item, Key, Port};

fn on_unfinished(
    case: &Arc<Case>,
    ledger: &Ledger,
) -> impl Fn(Key, Item) -> anyhow::Result<()> + Send + Sync + use<> {
    let (own, counts) = (case.track(Site::DropCallback), ledger.clone());
    move |key, item| {
        counts.add(|counts| &mut counts.reported);
        counts.hand_over(item.id, || {
            drop((key, item));
            own.case().visit(Site::OnUnfinished)
        })
    }
}

pub(crate) fn execute(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let (ledger, saves) = (Ledger::new(case), case.saves());
    let (own, counts) = (case.track(Site::DropCallback), ledger.clone());
    let hears_errors = case.wants(Site::OnError);
    let mut builder = ExecuteEngine::builder(&name)
        .workers(1 + case.pick(2))
        .capacity(1 + case.pick(6) + case.backlog(Kind::Execute))
        .processor(move |_: &Key, item: Item| {
            counts.finished(item.id);
            let hops = item.hops;
            drop(item);
            own.case().visit(Site::ExecuteProcessor)?;
            own.case().send_on(hops);
            if hears_errors { own.case().fail_at_times() } else { Ok(()) }
        });
    if saves {
        builder = builder.on_unfinished(on_unfinished(case, &ledger));
    }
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

    let (case, counts) = (case.clone(), ledger.clone());
    let (tasks, handle) = (engine.handle(), engine.handle());
    let send = move |call: Call| {
        let (hops, patience) = call.hops_and_patience(&case);
        let (key, task) = (Key::any(&case), case.item(Site::DropTask, hops));
        counts.submitted(
            task.id,
            match patience {
                None => tasks.try_submit(key, task),
                Some(timeout) => tasks.submit_timeout(key, task, timeout),
            },
        );
    };
    let stats = move || vec![handle.status().totals];
    (Box::new(engine), Port::new((name, Kind::Execute), (ledger, saves), send, stats))
}

fn processor(
    case: &Arc<Case>,
    ledger: &Ledger,
) -> impl Fn(&Key, &mut Item) -> anyhow::Result<()> + Send + Sync + use<> {
    let (own, counts) = (case.track(Site::DropCallback), ledger.clone());
    move |_, item| {
        // An error is not the task's end, but a panic is.
        let (id, retried) = (item.id, std::cell::Cell::new(false));
        counts.attempt(id);
        let _ended = OnDrop(|| _ = (!retried.get()).then(|| counts.finished(id)));
        let outcome = own.case().visit(Site::DelayProcessor).and_then(|()| {
            own.case().send_on(std::mem::take(&mut item.hops));
            own.case().fail_at_times()
        });
        // A cancel of its key during this attempt drops the task.
        outcome.inspect_err(|_| {
            retried.set(true);
            counts.set_terms(id, |terms| terms.may_end_unseen = true);
        })
    }
}

pub(crate) fn delay(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let (ledger, saves) = (Ledger::new(case), case.saves());
    let (own, counts) = (case.track(Site::DropCallback), ledger.clone());
    let (retries, merges) = (case.pick(2), case.wants(Site::Merge));
    let retry = RetryPolicy::backoff(case.moment(), case.moment()).max_retries(retries as u32);
    // A supervised child stops while this engine runs on. If far tasks could fill the engine, the
    // child's thread would wait an hour for room.
    let spare = usize::from(case.plan.kinds.contains(&Kind::Supervisor));
    let mut builder = DelayEngine::builder(&name)
        .workers(1 + case.pick(2))
        .capacity(1 + case.pick(3) + case.backlog(Kind::Delay) + spare)
        .processor(processor(case, &ledger))
        .retry(retry)
        .on_give_up(move |key, task, error| {
            counts.finished(task.id);
            own.case().handle(&error);
            drop((error, task, key));
            own.case().visit(Site::OnGiveUp)
        });
    if saves {
        let unfinished = on_unfinished(case, &ledger);
        builder = builder.on_unfinished(move |key, task, _| unfinished(key, task));
    }
    if merges {
        let (own, counts) = (case.track(Site::DropCallback), ledger.clone());
        builder = builder.merge(move |older: &mut Item, newer: Item| {
            counts.note_end(newer.id, End::Merged);
            own.case().pass(Site::Merge);
            older.hops = older.hops.max(newer.hops);
            drop(newer);
            counts.add(|counts| counts.merged.get_or_insert(0));
        });
    }
    let engine = if case.discards() { builder.discard_on_stop() } else { builder }.build();

    let (case, counts) = (case.clone(), ledger.clone());
    let (tasks, handle) = (engine.handle(), engine.handle());
    let send = move |call: Call| {
        let (hops, patience) = call.hops_and_patience(&case);
        let add = |key, delay| {
            let task = case.item(Site::DropTask, hops);
            counts.set_terms(task.id, |terms| {
                // Without a merge function, a newer task replaces it.
                (terms.may_end_unseen, terms.is_far) = (!merges, delay == FAR);
                terms.max_attempts = Some(1 + retries);
            });
            counts.submitted(
                task.id,
                match patience {
                    None => tasks.try_add(key, task, delay),
                    Some(timeout) => tasks.add_timeout(key, task, delay, timeout),
                },
            );
        };
        let cancel = |key: &Key| tasks.cancel(key).inspect(|task| counts.cancelled(task.id));
        match (call, case.pick(12)) {
            // Far tasks have keys of their own, since a merge keeps the earlier time.
            (Call::Backlog(place), 0) => add(Key::numbered(&case, 4 + place), FAR),
            (Call::Backlog(place), _) => add(Key::numbered(&case, 4 + place), case.moment()),
            (_, 0) => Key::any(&case).lend(cancel),
            (_, 1) => tasks.set_processor(Key::any(&case), processor(&case, &counts)),
            (_, 2) if patience.is_none() => Key::any(&case).lend(|key| tasks.remove_processor(key)),
            (_, 3) => add(Key::numbered(&case, 3), FAR),
            _ => add(Key::any(&case), case.moment()),
        }
    };
    let stats = move || vec![handle.status().totals];
    (Box::new(engine), Port::new((name, Kind::Delay), (ledger, saves), send, stats))
}

pub(crate) fn monitor(case: &Arc<Case>, name: String) -> (Box<dyn Service>, Port) {
    let (ledger, saves) = (Ledger::new(case), false);
    let (own, counts) = (case.track(Site::DropCallback), ledger.clone());
    let engine = LivelinessMonitor::builder(&name, case.moment() + Duration::from_micros(50))
        .capacity(1 + case.pick(3))
        .on_expire(move |key: &Key| {
            counts.finished(key.id());
            own.case().visit(Site::OnExpire)?;
            own.case().send_on(own.case().one_in(3).into());
            Ok(())
        })
        .build();

    let (case, counts) = (case.clone(), ledger.clone());
    let (keys, handle) = (engine.handle(), engine.handle());
    let send = move |_| {
        let key = Key::any(&case);
        let id = key.id();
        // A registration may be merged into an earlier one, and the stop cancels the rest.
        counts.set_terms(id, |terms| terms.may_end_unseen = true);
        match (case.pick(6), case.patience()) {
            (0, _) => {
                key.lend(|key| keys.unregister(key).then(|| counts.add(|c| &mut c.cancelled)))
            }
            (1, _) => key.lend(|key| keys.ping(key).then(|| counts.add(|c| &mut c.accepted))),
            (_, None) => _ = counts.submitted(id, keys.try_register(key)),
            (_, Some(timeout)) => _ = counts.submitted(id, keys.register_timeout(key, timeout)),
        }
    };
    let stats = move || vec![handle.status().totals];
    (Box::new(engine), Port::new((name, Kind::Monitor), (ledger, saves), send, stats))
}
