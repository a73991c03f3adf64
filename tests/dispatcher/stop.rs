//! What becomes of accepted events at stop.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use creel::{
    AsyncDispatcher, CompositeService, DispatcherBuilder, DispatcherHandle, Overrun, Reason,
    Service, ServiceContext, ServiceHandle, Unfinished,
};

use crate::support::*;

fn keeping_unfinished(builder: DispatcherBuilder) -> (DispatcherBuilder, Log<u32>) {
    let log = Log::new();
    let left = log.clone();
    (builder.on_unfinished(move |n: u32| left.save(n)), log)
}

/// Waits until a stop has got as far as refusing outsiders.
fn await_refusals(events: &DispatcherHandle) {
    struct Unhandled;
    eventually(|| events.post(Unhandled).err().filter(|e| e.reason() == Reason::Stopped));
}

/// Posts from three threads until they are refused, and returns the sum of what was accepted.
fn race_with_stop(tree: &ServiceHandle, events: &DispatcherHandle, head_start: u64) -> u64 {
    let posters = [0, 1, 2].map(|way| {
        let (events, sender) = (events.clone(), events.sender::<u32>());
        let post = move |n: u32| match way {
            0 => events.post(n).map_err(|refused| refused.reason()),
            1 => sender.post(n).map_err(|refused| refused.reason()),
            _ => events.post_all([n, 0]).map_err(|refused| refused.reason()),
        };
        let accepted =
            move |&n: &u32| post(n).map_err(|reason| assert_eq!(reason, Reason::Stopped)).is_ok();
        background(move || (1..).take_while(accepted).map(u64::from).sum::<u64>())
    });
    eventually(|| (events.status().totals.accepted >= head_start).then_some(()));
    tree.request_stop();
    posters.map(Background::join).iter().sum()
}

fn summing(events: &DispatcherHandle) -> Arc<AtomicU64> {
    let sum = Arc::new(AtomicU64::new(0));
    let handled = sum.clone();
    events.on(move |&n: &u32, _| {
        handled.fetch_add(n.into(), SeqCst);
        Ok(())
    });
    sum
}

#[test]
fn accepted_equals_handled_when_posts_race_with_stop() {
    for round in 0..60 {
        let (tree, events) = running(builder().capacity([2, 16, 4096][round % 3]));
        let handled = summing(&events);
        let accepted = race_with_stop(&tree, &events, round as u64 * 5);
        tree.wait_timeout(PATIENCE).unwrap();
        assert_eq!(handled.load(SeqCst), accepted);
        let totals = events.status().totals;
        assert_eq!((totals.finished, totals.pending, totals.refused), (totals.accepted, 0, 3));
    }
}

#[test]
fn accepted_equals_handled_and_reported_when_posts_race_with_a_discarding_stop() {
    for round in 0..60 {
        let (builder, left) = keeping_unfinished(builder().capacity(512).discard_on_stop());
        let (tree, events) = running(builder);
        let handled = summing(&events);
        let accepted = race_with_stop(&tree, &events, round * 5);
        tree.wait_timeout(PATIENCE).unwrap();
        let left = left.entries();
        assert_eq!(handled.load(SeqCst) + left.iter().map(|&n| n as u64).sum::<u64>(), accepted);
        let totals = events.status().totals;
        assert_eq!(totals.reported, left.len() as u64);
        assert_eq!(totals.accepted, totals.finished + totals.reported);
    }
}

#[test]
fn a_thousand_events_with_a_follow_up_each_make_two_thousand_by_stop() {
    let (tree, events) = running(builder());
    events.on(|&first: &bool, cx| if first { Ok(cx.post(false)?) } else { Ok(()) });
    let log = record::<bool>(&events);
    let hold = occupy(&events);
    (0..1000).for_each(|_| events.post(true).unwrap());
    tree.request_stop();
    await_refusals(&events);
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(log.entries().len(), 2000);
}

#[test]
fn stop_from_a_handler_returns_at_once_and_later_events_are_still_handled() {
    let ways: [fn(&creel::EventContext); 2] =
        [|cx| cx.request_stop(), |cx| cx.service().root().stop().unwrap()];
    for stop in ways {
        let (tree, events) = running(builder());
        let log = record::<bool>(&events);
        events.on(move |(): &(), cx| {
            cx.post(cx.is_stopping())?;
            stop(cx);
            Ok(cx.post(cx.is_stopping())?)
        });
        events.post(()).unwrap();
        tree.wait_timeout(PATIENCE).unwrap();
        assert_eq!(log.entries(), [false, true]);
    }
}

#[test]
fn a_stop_wakes_a_blocked_poster_with_a_refusal() {
    let (tree, events) = running(builder().capacity(1));
    record::<u32>(&events);
    let hold = occupy(&events);
    let poster = events.clone();
    let blocked = background(move || poster.post(7u32));
    assert_eq!(events.post_timeout(8u32, BRIEF).unwrap_err().reason(), Reason::Full);
    tree.request_stop();
    let refused = blocked.join().unwrap_err();
    assert_eq!((refused.reason(), refused.into_inner()), (Reason::Stopped, 7));
    hold.release();
    tree.stop().unwrap();
}

#[test]
fn a_stop_hook_can_post_until_the_dispatchers_own_turn() {
    struct Farewell(&'static str, DispatcherHandle, Log<Reason>);
    impl Service for Farewell {
        fn name(&self) -> &str {
            self.0
        }

        fn stop(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
            self.1.post(self.0).unwrap_or_else(|refused| self.2.push(refused.reason()));
            Ok(())
        }
    }
    let (dispatcher, events) = build(builder());
    let (log, refusals) = (record::<&str>(&events), Log::new());
    let farewell = |name| Farewell(name, events.clone(), refusals.clone());
    let master = CompositeService::new("master").with(farewell("first")).with(dispatcher);
    started(master.with(farewell("last"))).stop().unwrap();
    assert_eq!((log.entries(), refusals.entries()), (vec!["last"], vec![Reason::Stopped]));
}

#[test]
fn events_of_a_dispatcher_that_never_starts_are_reported_not_run() {
    let (builder, left) = keeping_unfinished(builder());
    let (dispatcher, events) = build(builder);
    let log = record::<u32>(&events);
    events.post_all([1u32, 2]).unwrap();
    events.post("no callback").unwrap();
    let error = ServiceHandle::new(dispatcher).stop().unwrap_err();
    assert_eq!(error.failure().unwrap().find::<Unfinished>().unwrap().count, 1);
    assert_eq!((left.entries(), log.entries()), (vec![1, 2], vec![]));
}

#[test]
fn a_dispatcher_dropped_outside_a_tree_reports_its_events_and_refuses_more() {
    logged();
    let (builder, left) = keeping_unfinished(AsyncDispatcher::builder("orphan"));
    let (dispatcher, events) = build(builder);
    events.post(1u32).unwrap();
    events.post("no callback").unwrap();
    drop(dispatcher);
    assert_eq!(events.post(2u32).unwrap_err().reason(), Reason::Stopped);
    assert_eq!((left.entries(), logged_about("orphan").len()), (vec![1], 1));
}

#[test]
fn discarding_hands_the_queued_events_over_in_order() {
    let (builder, left) = keeping_unfinished(builder().discard_on_stop());
    let (tree, events) = running(builder);
    let log = record::<u32>(&events);
    let hold = occupy(&events);
    events.post_all([1u32, 2, 3]).unwrap();
    tree.request_stop();
    await_refusals(&events);
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!((left.entries(), log.entries()), (vec![1, 2, 3], vec![]));
}

#[test]
fn stop_names_a_stuck_handler_at_its_deadline_and_loses_no_event() {
    let (builder, left) = keeping_unfinished(builder());
    let (dispatcher, events) = build(builder);
    let hold = Hold::new();
    let held = hold.clone();
    events.on(move |_: &u32, _| {
        held.here();
        Ok(())
    });
    events.post_all([1u32, 2]).unwrap();
    let tree = ManualTree::started(dispatcher);
    hold.reached();
    events.post(3u32).unwrap();
    assert_eq!(tree.stop_with_overrun().len(), 2);
    let failure = failure_of(&tree);
    let blocker = &failure.find::<Overrun>().unwrap().blockers[0];
    assert!(blocker.contains("`u32`") && blocker.contains(file!()), "{failure}");
    assert_eq!((failure.find::<Unfinished>().unwrap().count, left.entries()), (2, vec![3]));
    hold.release();
    assert_eq!(left.wait_until(|left| left.len() == 2), [3, 2]);
}
