//! Events that are posted later.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use creel::testkit::Simulation;
use creel::{DispatcherHandle, Reason, Timer};

use crate::support::*;

/// Logs each name with the second in which it is delivered.
fn record_times(events: &DispatcherHandle) -> Log<(&'static str, u64)> {
    let log = Log::new();
    let seen = log.clone();
    events.on(move |&name: &&'static str, cx| {
        seen.push((name, cx.now().as_secs()));
        Ok(())
    });
    log
}

#[test]
fn on_the_real_clock_a_timer_wakes_the_dispatcher_and_is_never_early() {
    let (tree, events) = running(builder());
    let log = Log::<Instant>::new();
    let seen = log.clone();
    events.on(move |(): &(), _| {
        seen.push(Instant::now());
        Ok(())
    });
    events.post_after((), Duration::MAX).unwrap();
    events.post_after((), PATIENCE * 9).unwrap();
    flush(&events);
    let set = Instant::now();
    events.post_after((), BRIEF).unwrap();
    assert!(log.wait_until(|log| log.len() == 1)[0] >= set + BRIEF);
    events.post_every(BRIEF, || ()).unwrap();
    assert!(log.wait_until(|log| log.len() >= 4)[3] >= set + 4 * BRIEF);
    tree.stop().unwrap();
}

#[test]
fn timers_fire_at_their_times_and_ties_in_the_order_they_were_set() {
    let (sim, events) = simulated(builder());
    let log = record_times(&events);
    for (name, seconds) in [("c", 2), ("a", 1), ("d", 2), ("now", 0), ("b", 1)] {
        events.post_after(name, SECOND * seconds).unwrap();
    }
    sim.advance(SECOND - Duration::from_nanos(1));
    assert_eq!(log.take(), [("now", 0)]);
    assert_eq!((events.status().timers, events.status().totals.accepted), (4, 1));
    sim.advance(SECOND * 9);
    assert_eq!(log.take(), [("a", 1), ("b", 1), ("c", 2), ("d", 2)]);
    assert_eq!((events.status().timers, events.status().totals.finished), (0, 5));
}

#[test]
fn thousands_of_ties_keep_their_order() {
    let (sim, events) = simulated(builder());
    let log = record::<u32>(&events);
    (0..5000u32).for_each(|n| drop(events.post_after(n, SECOND).unwrap()));
    sim.advance(SECOND);
    assert!(log.entries().into_iter().eq(0..5000));
}

#[test]
fn a_handler_sets_timers_from_the_trees_time() {
    let (sim, events) = simulated(builder());
    let log = record_times(&events);
    events.on(|(): &(), cx| {
        cx.post_after("once", SECOND * 3)?;
        cx.post_every(SECOND * 2, || "beat")?;
        Ok(())
    });
    events.post_after((), SECOND * 10).unwrap();
    sim.advance(SECOND * 14);
    assert_eq!(log.entries(), [("beat", 12), ("once", 13), ("beat", 14)]);
}

#[test]
fn a_delay_given_before_start_counts_from_start() {
    let (dispatcher, events) = build(builder());
    let log = record_times(&events);
    events.post_after("early", SECOND * 2).unwrap();
    let sim = Simulation::new(dispatcher);
    sim.advance(SECOND * 5);
    let sim = sim.started().unwrap();
    sim.advance(SECOND * 5);
    assert_eq!(log.entries(), [("early", 7)]);
}

#[test]
fn cancel_says_whether_it_came_in_time() {
    let (sim, events) = simulated(builder());
    let log = record_times(&events);
    let cancelled = events.post_after("cancelled", SECOND).unwrap();
    let delivered = events.post_after("delivered", SECOND).unwrap();
    let periodic = events.post_every(SECOND * 2, || "beat").unwrap();
    assert!(cancelled.cancel() && !cancelled.cancel());
    sim.advance(SECOND * 5);
    assert!(!delivered.cancel() && periodic.cancel() && !periodic.cancel());
    sim.advance(SECOND * 5);
    assert_eq!(log.entries(), [("delivered", 1), ("beat", 2), ("beat", 4)]);
}

#[test]
fn a_cancel_from_a_handler_stops_a_timer_that_is_already_queued() {
    let (sim, events) = simulated(builder());
    let log = record_times(&events);
    let (sender, timers) = mpsc::channel::<Timer>();
    events.on(move |(): &(), _| {
        assert!(timers.try_iter().all(|timer| timer.cancel()));
        Ok(())
    });
    events.post_after((), SECOND).unwrap();
    sender.send(events.post_after("once", SECOND).unwrap()).unwrap();
    sender.send(events.post_every(SECOND, || "beat").unwrap()).unwrap();
    events.post_after("kept", SECOND).unwrap();
    sim.advance(SECOND * 5);
    sim.stop().unwrap();
    assert_eq!(log.entries(), [("kept", 1)]);
}

#[test]
fn a_periodic_timer_can_be_cancelled_by_its_own_event() {
    let (sim, events) = simulated(builder());
    let log = record_times(&events);
    let timer = events.post_every(SECOND, || "beat").unwrap();
    events.on(move |_: &&str, cx| {
        assert!(cx.now() < SECOND * 2 || timer.cancel());
        Ok(())
    });
    sim.advance(SECOND * 9);
    assert_eq!((log.entries(), events.status().timers), (vec![("beat", 1), ("beat", 2)], 0));
    sim.stop().unwrap();
}

#[test]
fn a_timer_is_either_cancelled_or_delivered_when_the_two_race() {
    let (tree, events) = running(builder());
    let log = record::<u32>(&events);
    let timers = (0..5000u32).map(|n| (n, events.post_after(n, Duration::ZERO).unwrap()));
    let too_late = timers.filter(|(n, timer)| {
        if n % 100 == 0 {
            std::thread::yield_now();
        }
        !timer.cancel()
    });
    let too_late: Vec<_> = too_late.map(|(n, _)| n).collect();
    tree.stop().unwrap();
    assert_eq!(log.entries(), too_late);
}

#[test]
fn the_longest_delay_never_fires_and_a_zero_period_is_refused() {
    let (sim, events) = simulated(builder());
    let log = record_times(&events);
    sim.advance(SECOND);
    let once = events.post_after("once", Duration::MAX).unwrap();
    let periodic = events.post_every(Duration::MAX, || "beat").unwrap();
    let refused = events.post_every(Duration::ZERO, || "flood").unwrap_err();
    assert_eq!(refused.reason(), Reason::ZeroPeriod);
    sim.advance(Duration::MAX);
    assert!(log.entries().is_empty() && once.cancel() && periodic.cancel());
}

#[test]
fn stop_delivers_the_timers_that_are_due_and_cancels_the_rest() {
    let (tree, events) = running(builder());
    let log = record::<&str>(&events);
    events.on(|_: &&str, cx| Ok(cx.post_after("set during stop", PATIENCE * 9).map(drop)?));
    let hold = occupy(&events);
    events.post_after("due", Duration::ZERO).unwrap();
    let later = events.post_after("later", PATIENCE * 9).unwrap();
    events.post_every(PATIENCE * 9, || "beat").unwrap();
    tree.request_stop();
    eventually(|| (events.status().timers == 1).then_some(()));
    assert_eq!(events.post_after("late", SECOND).unwrap_err().reason(), Reason::Stopped);
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!((log.entries(), later.cancel(), events.status().timers), (vec!["due"], false, 0));
}

#[test]
fn a_timer_that_is_always_due_starves_neither_posts_nor_stop() {
    let (tree, events) = running(builder().capacity(4));
    let log = record::<u32>(&events);
    events.on(|(): &(), _| Ok(()));
    events.post_every(Duration::from_nanos(1), || ()).unwrap();
    (0..20u32).for_each(|n| events.post_timeout(n, PATIENCE).unwrap());
    flush(&events);
    assert_eq!(log.entries().len(), 20);
    tree.stop().unwrap();
}

#[test]
fn an_event_whose_handler_has_gone_by_its_time_is_counted_as_missed() {
    let (sim, events) = simulated(builder());
    let registration = events.on(|(): &(), _| Ok(()));
    events.post_after((), SECOND).unwrap();
    registration.remove();
    sim.advance(SECOND);
    assert_eq!(events.status().missed, 1);
    sim.stop().unwrap();
}

#[test]
fn a_dispatcher_that_falls_behind_skips_beats() {
    let (tree, events) = running(builder());
    let log = record::<Instant>(&events);
    let hold = occupy(&events);
    events.post_every(BRIEF, Instant::now).unwrap();
    events.flush_timeout(BRIEF * 5).unwrap_err();
    hold.release();
    // A beat is due only after the one before was made, so a whole period lies within any three.
    let beats = log.wait_until(|beats| beats.len() >= 3);
    assert!(beats[2] - beats[0] >= BRIEF, "{beats:?}");
    tree.stop().unwrap();
}
