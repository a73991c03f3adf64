//! Waiting for accepted events and their follow-ups.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use creel::{ServiceHandle, WaitError};

use crate::support::*;

#[test]
fn flush_waits_for_follow_ups_at_any_depth() {
    let (tree, events) = running(builder());
    let log = record::<u32>(&events);
    let captured = events.clone();
    events.on(move |&left: &u32, cx| match left {
        0 => Ok(()),
        _ if left % 3 == 0 => Ok(captured.post(left - 1)?),
        _ => Ok(cx.post(left - 1)?),
    });
    events.post(5000u32).unwrap();
    flush(&events);
    assert_eq!(log.entries().len(), 5001);
    tree.stop().unwrap();
}

/// Each event of the flood has a child and a grandchild, posted as `through_handle` says.
fn flush_under_a_flood(through_handle: [bool; 2]) {
    struct Generation(usize);
    let (tree, events) = running(builder().capacity(256));
    let (posted, ended) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let (captured, count) = (events.clone(), ended.clone());
    events.on(move |&Generation(n), cx| {
        match through_handle.get(n) {
            Some(true) => captured.post(Generation(n + 1))?,
            Some(false) => cx.post(Generation(n + 1))?,
            None => drop(count.fetch_add(1, SeqCst)),
        }
        Ok(())
    });
    let (poster, count) = (events.clone(), posted.clone());
    let flood = background(move || {
        while poster.post(Generation(0)).is_ok() {
            count.fetch_add(1, SeqCst);
        }
    });
    let flushers = [(); 2].map(|()| {
        let (events, posted, ended) = (events.clone(), posted.clone(), ended.clone());
        background(move || {
            let mut before = 0;
            for _ in 0..20 {
                before = eventually(|| Some(posted.load(SeqCst)).filter(|&now| now > before));
                flush(&events);
                assert!(ended.load(SeqCst) >= before);
            }
        })
    });
    flushers.into_iter().for_each(Background::join);
    tree.stop().unwrap();
    flood.join();
    assert_eq!(ended.load(SeqCst), posted.load(SeqCst));
}

#[test]
fn flush_ends_under_a_flood_with_follow_ups_through_the_context() {
    flush_under_a_flood([false, false]);
}

#[test]
fn flush_ends_under_a_flood_with_follow_ups_through_a_captured_handle() {
    flush_under_a_flood([true, true]);
}

#[test]
fn flush_ends_under_a_flood_with_follow_ups_of_both_kinds() {
    flush_under_a_flood([true, false]);
    flush_under_a_flood([false, true]);
}

#[test]
fn flush_does_not_wait_for_what_others_post_after_it_began() {
    let (sim, events) = simulated(builder());
    let log = record::<u32>(&events);
    let (other, others) = build(creel::AsyncDispatcher::builder("other"));
    let target = events.clone();
    others.on(move |(): &(), _| Ok(target.post(0u32)?));
    sim.add_child(other).unwrap();
    // An even number never ends its cascade, and an odd one counts down to 1.
    events.on(|&n: &u32, cx| match n {
        1 => Ok(()),
        _ if cx.is_stopping() => Ok(()),
        _ => Ok(cx.post(n.saturating_sub(2))?),
    });
    events.post(201u32).unwrap();
    others.post(()).unwrap();
    flush(&events);
    assert!(log.entries().contains(&1) && log.entries().contains(&0));
    assert_eq!(events.status().totals.pending, 1);
}

#[test]
fn a_flush_that_timed_out_does_not_disturb_the_next() {
    let (tree, events) = running(builder());
    assert_eq!(events.flush_timeout(Duration::ZERO), Ok(()));
    let hold = occupy(&events);
    assert_eq!(events.flush_timeout(Duration::ZERO), Err(WaitError::TimedOut));
    assert_eq!(events.flush_timeout(BRIEF), Err(WaitError::TimedOut));
    hold.release();
    background(move || events.flush()).join().unwrap();
    tree.stop().unwrap();
}

#[test]
fn flush_covers_timers_that_are_due_and_no_others() {
    let (sim, events) = simulated(builder());
    let log = record::<&str>(&events);
    flush(&events);
    events.post_after("due", Duration::ZERO).unwrap();
    events.post_after("later", SECOND).unwrap();
    flush(&events);
    assert_eq!((log.entries(), sim.now()), (vec!["due"], Duration::ZERO));
}

#[test]
fn flush_in_ones_own_handler_is_an_error() {
    let (tree, events) = running(builder());
    events.on(|(): &(), cx| Ok(cx.handle().flush()?));
    events.post(()).unwrap();
    assert_eq!(failure_of(&tree).find(), Some(&WaitError::Deadlock));
}

#[test]
fn flush_is_an_error_before_start_and_after_a_stop_that_never_ran_the_events() {
    let (dispatcher, events) = build(builder());
    events.post(()).unwrap();
    assert_eq!(events.flush_timeout(PATIENCE), Err(WaitError::NotStarted));
    ServiceHandle::new(dispatcher).stop().unwrap_err();
    assert_eq!(events.flush_timeout(PATIENCE), Err(WaitError::Stopped));
}

#[test]
fn a_stop_that_discards_ends_a_flush_with_an_error() {
    let (tree, events) = running(builder().discard_on_stop());
    let hold = occupy(&events);
    events.post(Busy).unwrap();
    let flusher = events.clone();
    let flushing = background(move || flusher.flush());
    // Meanwhile the other flush, as a rule, falls asleep.
    assert_eq!(events.flush_timeout(BRIEF), Err(WaitError::TimedOut));
    tree.request_stop();
    assert_eq!(flushing.join(), Err(WaitError::Stopped));
    hold.release();
    failure_of(&tree);
}

#[test]
fn a_flush_that_races_with_a_clean_stop_succeeds() {
    for _ in 0..100 {
        let (tree, events) = running(builder());
        let log = record::<u32>(&events);
        events.post_all(0..50u32).unwrap();
        tree.request_stop();
        flush(&events);
        assert_eq!(log.entries().len(), 50);
        tree.stop().unwrap();
        flush(&events);
    }
}
