//! Routing events to one state machine for each entity.

use std::time::Duration;

use anyhow::ensure;
use creel::testkit::Simulation;
use creel::{AsyncDispatcher, DispatcherHandle, EventContext, Router, Table, To, events, states};

use crate::support::*;
use Lease::*;

states! { enum Lease { New, Held, Released, Expired } }

struct Acquire;
struct Restore(u32);
struct Renew;
struct Peek;
struct Release;
struct Expire;
events! { enum LeaseEvent { Acquire, Restore, Renew, Peek, Release, Expire } }

type ToLease = To<&'static str, LeaseEvent>;

/// A lease expires after ten silent seconds, and can be renewed five times.
fn router() -> Router<&'static str, Lease, LeaseEvent, u32> {
    let table = Table::<Lease, LeaseEvent, u32, EventContext>::builder(New)
        .arc::<Acquire>(New, Held)
        .on::<Renew>(Held, Held, |renewals, _, _| {
            *renewals += 1;
            ensure!(*renewals <= 5, "renewed too often");
            Ok(())
        })
        .ignore::<Peek>(Held)
        .arc::<Release>(Held, Released)
        .arc::<Expire>(Held, Expired)
        .timeout(Held, SECOND * 10, || Expire)
        .finals([Released, Expired]);
    Router::new(table.build().unwrap())
        .create_on::<Acquire>(|_, _, _| Ok(0))
        .restore_on::<Restore>(|_, saved, _| Ok((Held, saved.0)))
}

/// The log has the late events, and the end of each lease.
fn leases() -> (Simulation, DispatcherHandle, Log) {
    let (sim, events) = simulated(builder());
    let log = Log::new();
    let (late, ended) = (log.clone(), log.clone());
    let router = router().on_late(move |event, _| {
        late.push(event.to_string());
        Ok(())
    });
    events.register(router.on_finish(move |id, state, renewals, cx| {
        ended.push(format!("{id} {state:?} at {:?}, renewed {renewals}", cx.now()));
        Ok(())
    }));
    (sim, events, log)
}

fn send(events: &DispatcherHandle, id: &'static str, event: impl Into<LeaseEvent>) {
    events.post(ToLease::new(id, event)).unwrap();
}

#[test]
fn each_id_has_its_own_machine_which_is_forgotten_when_it_ends() {
    let (sim, events, log) = leases();
    send(&events, "a", Acquire);
    send(&events, "b", Acquire);
    send(&events, "a", Renew);
    send(&events, "b", Release);
    send(&events, "a", Release);
    send(&events, "a", Acquire);
    send(&events, "a", Release);
    sim.stop().unwrap();
    let ends = [("b", 0), ("a", 1), ("a", 0)];
    assert_eq!(log.entries(), ends.map(|(id, n)| format!("{id} Released at 0ns, renewed {n}")));
}

#[test]
fn late_events_are_counted_and_passed_on_and_create_nothing() {
    let (sim, events, log) = leases();
    send(&events, "a", Renew);
    send(&events, "a", Release);
    send(&events, "b", Acquire);
    send(&events, "b", Acquire);
    sim.stop().unwrap();
    let expected = [
        r#"Renew for "a" found no machine"#,
        r#"Release for "a" found no machine"#,
        r#"Acquire for "b" has no arc in state Held"#,
    ];
    assert_eq!(log.entries(), expected);
    assert_eq!((events.status().late, events.status().totals.failed), (3, 0));
}

#[test]
fn by_default_a_late_event_is_a_warning() {
    logged();
    let (sim, events) = simulated(AsyncDispatcher::builder("leases"));
    events.register(router());
    send(&events, "a", Renew);
    sim.stop().unwrap();
    assert_eq!(logged_about("leases"), [r#"WARN `leases`: Renew for "a" found no machine"#]);
}

#[test]
fn entering_a_state_again_restarts_its_timeout_and_other_events_do_not() {
    let (sim, events, log) = leases();
    send(&events, "renewed", Acquire);
    send(&events, "peeked", Acquire);
    sim.advance(SECOND * 7);
    send(&events, "renewed", Renew);
    send(&events, "peeked", Peek);
    send(&events, "peeked", Acquire);
    sim.advance(SECOND * 60);
    let ends = ["peeked Expired at 10s, renewed 0", "renewed Expired at 17s, renewed 1"];
    assert_eq!((&log.entries()[1..], events.status().late), (&ends.map(String::from)[..], 1));
}

#[test]
fn leaving_a_state_cancels_its_timeout_even_if_that_is_already_queued() {
    let (sim, events, log) = leases();
    events.post_after(ToLease::new("left", Release), SECOND * 10).unwrap();
    events.post_after(ToLease::new("renewed", Renew), SECOND * 10).unwrap();
    send(&events, "left", Acquire);
    send(&events, "renewed", Acquire);
    sim.advance(SECOND * 60);
    let ends = ["left Released at 10s, renewed 0", "renewed Expired at 20s, renewed 1"];
    assert_eq!(log.entries(), ends);
}

#[test]
fn a_restored_machine_has_its_data_and_a_fresh_timeout() {
    let (sim, events, log) = leases();
    sim.advance(SECOND);
    send(&events, "a", Restore(4));
    sim.advance(SECOND * 60);
    assert_eq!(log.entries(), ["a Expired at 11s, renewed 4"]);
}

#[test]
fn a_failed_hook_fails_the_tree_naming_the_machine() {
    let (sim, events, _) = leases();
    send(&events, "greedy", Restore(5));
    send(&events, "greedy", Renew);
    let text = failure_of(&sim).to_string();
    assert!(text.contains(r#"machine "greedy""#) && text.contains("renewed too often"), "{text}");
}

#[test]
fn removing_a_router_cancels_its_timeouts() {
    let (sim, events) = simulated(builder());
    let registration = events.register(router());
    send(&events, "a", Acquire);
    sim.run_until_idle();
    assert_eq!(events.status().timers, 1);
    send(&events, "b", Acquire);
    registration.remove();
    sim.run_until_idle();
    assert_eq!(events.status().timers, 0);
    sim.stop().unwrap();
}

#[test]
fn a_states_timeout_may_be_zero_or_the_longest_duration() {
    for (timeout, expected) in [(Duration::ZERO, &[SECOND][..]), (Duration::MAX, &[])] {
        let table = Table::<Lease, LeaseEvent, (), EventContext>::builder(New)
            .arc::<Acquire>(New, Held)
            .arc::<Release>(Held, Released)
            .arc::<Expire>(Held, Expired)
            .timeout(Held, timeout, || Expire)
            .finals([Released, Expired]);
        let router =
            Router::new(table.build().unwrap()).create_on::<Acquire>(|_: &&str, _, _| Ok(()));
        let (sim, events) = simulated(builder());
        let ends = record::<Duration>(&events);
        events.register(router.on_finish(|_, _, (), cx| Ok(cx.post(cx.now())?)));
        sim.advance(SECOND);
        send(&events, "a", Acquire);
        sim.advance(Duration::MAX);
        sim.stop().unwrap();
        assert_eq!(ends.entries(), expected);
    }
}
