//! One order, across threads, types and ways of posting.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::thread;

use creel::DispatcherHandle;

use crate::support::*;

struct Numbered<const TYPE: u8>(u32);

fn record_type<const TYPE: u8>(events: &DispatcherHandle, log: &Log<u32>) {
    let log = log.clone();
    events.on(move |event: &Numbered<TYPE>, _| {
        log.push(event.0);
        Ok(())
    });
}

fn record_numbers(events: &DispatcherHandle) -> Log<u32> {
    let log = Log::new();
    record_type::<0>(events, &log);
    record_type::<1>(events, &log);
    record_type::<2>(events, &log);
    log
}

/// Posts a number as one of three types, in one of four ways.
fn post_number(events: &DispatcherHandle, n: u32) {
    match n.wrapping_mul(0x9E37_79B9) >> 30 {
        0 => events.post(Numbered::<0>(n)).unwrap(),
        1 => events.sender().post(Numbered::<1>(n)).unwrap(),
        2 => events.post_all([Numbered::<2>(n)]).unwrap(),
        _ => events.post_timeout(Numbered::<1>(n), PATIENCE).unwrap(),
    }
}

#[test]
fn an_event_needs_no_clone_sync_or_debug() {
    struct Plain(Cell<u8>);
    let (tree, events) = running(builder());
    let log = Log::<u8>::new();
    let seen = log.clone();
    events.on(move |event: &Plain, _| {
        seen.push(event.0.get());
        Ok(())
    });
    events.post(Plain(Cell::new(7))).unwrap();
    tree.stop().unwrap();
    assert_eq!(log.entries(), [7]);
}

#[test]
fn posts_that_do_not_overlap_keep_their_order_across_threads_and_types() {
    for capacity in [1, 7, 1 << 16] {
        let (tree, events) = running(builder().capacity(capacity));
        let log = record_numbers(&events);
        let next = Arc::new(Mutex::new(0));
        let posters = [(); 4].map(|()| {
            let (events, next) = (events.clone(), next.clone());
            background(move || {
                for _ in 0..500 {
                    let mut next = next.lock().unwrap();
                    post_number(&events, *next);
                    *next += 1;
                }
            })
        });
        posters.into_iter().for_each(Background::join);
        tree.stop().unwrap();
        assert_eq!(log.entries(), Vec::from_iter(0..2000));
    }
}

#[test]
fn follow_ups_and_other_threads_posts_share_one_order() {
    struct Again(u32);
    let (tree, events) = running(builder().capacity(usize::MAX));
    let log = record_numbers(&events);
    let next = Arc::new(Mutex::new(0));
    let shared = next.clone();
    events.on(move |&Again(left), cx| {
        let mut next = shared.lock().unwrap();
        match left % 3 {
            0 => post_number(cx.handle(), *next),
            _ => cx.post(Numbered::<0>(*next))?,
        }
        *next += 1;
        if left > 1 {
            cx.post(Again(left - 1))?;
        }
        Ok(())
    });
    events.post(Again(10_000)).unwrap();
    for _ in 0..10_000 {
        let mut next = next.lock().unwrap();
        post_number(&events, *next);
        *next += 1;
    }
    tree.stop().unwrap();
    assert!(log.entries().into_iter().eq(0..20_000));
}

#[test]
fn a_follow_up_goes_to_the_tail_and_never_runs_inline() {
    let (dispatcher, events) = build(builder());
    let log: Log = Log::new();
    let seen = log.clone();
    events.on(move |&name: &&str, cx| {
        seen.push(format!("begin {name}"));
        if name == "first" {
            cx.post("follow-up")?;
        }
        seen.push("end");
        Ok(())
    });
    events.post_all(["first", "second"]).unwrap();
    started(dispatcher).stop().unwrap();
    let expected = ["begin first", "end", "begin second", "end", "begin follow-up", "end"];
    assert_eq!(log.entries(), expected);
}

#[test]
fn handlers_run_on_one_thread_that_has_the_dispatchers_name() {
    let (tree, events) = running(builder());
    let log = Log::<thread::Thread>::new();
    let seen = log.clone();
    events.on(move |(): &(), _| {
        seen.push(thread::current());
        Ok(())
    });
    events.post(()).unwrap();
    flush(&events);
    background(move || events.post(()).unwrap()).join();
    tree.stop().unwrap();
    let [first, second] = &log.entries()[..] else { panic!("{log:?}") };
    assert_eq!((first.id(), first.name()), (second.id(), Some("events")));
}

#[test]
fn nothing_gets_between_the_events_of_a_batch() {
    let (tree, events) = running(builder().capacity(20));
    let log = record::<(u32, u32)>(&events);
    let posters = [0, 1, 2].map(|poster| {
        let events = events.clone();
        let post = move |_| events.post_all((0..8).map(|n| (poster as u32, n as u32))).unwrap();
        background(move || (0..300).for_each(post))
    });
    posters.into_iter().for_each(Background::join);
    tree.stop().unwrap();
    assert_eq!(log.entries().len(), 3 * 300 * 8);
    for batch in log.entries().chunks(8) {
        assert_eq!(batch, Vec::from_iter((0..8).map(|n| (batch[0].0, n))));
    }
}
