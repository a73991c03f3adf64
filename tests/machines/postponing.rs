//! Events that wait for a change of state: their order, their bound and their accounting.

use creel::AsyncDispatcher;
use creel::testkit::Simulation;

use crate::common::{Log, PATIENCE, started};
use crate::support::*;

#[test]
fn an_early_event_waits_and_comes_ahead_of_newer_ones() {
    let rig = Rig::new(router());
    send!(rig, 1, Open, Note(10), Start, Note(20));
    rig.sim.advance(SECOND * 50);
    send!(rig, 1, Note(30));
    rig.sim.advance(SECOND * 50);
    assert_eq!(rig.ended.entries(), ["1 Lost [10, 20, 30] at 60s"]);
    rig.sim.stop().unwrap();
}

#[test]
fn postponed_events_are_pending_and_keep_their_order_when_postponed_again() {
    let rig = Rig::new(router());
    send!(rig, 1, Open, Note(1), Pause, Note(2), Note(3));
    assert_eq!(rig.account(), [1, 4, 0]);
    send!(rig, 1, Start, Note(4));
    assert_eq!((rig.job(1), rig.account()), (Some((Waiting, vec![1])), [4, 3, 0]));
    send!(rig, 1, Start);
    assert_eq!((rig.job(1), rig.account()), (Some((Running, vec![1, 2, 3, 4])), [8, 0, 0]));
}

#[test]
fn those_that_a_machines_end_leaves_are_unfinished() {
    let rig = Rig::new(router());
    send!(rig, 1, Open, Note(1), Finish, Note(2), Start);
    send!(rig, 2, Open, Note(3), Cancel);
    assert_eq!(rig.account(), [6, 0, 2]);
    assert_eq!(rig.unfinished.entries(), [to(1, Note(2)), to(2, Note(3))]);
    rig.sim.stop().unwrap();
}

#[test]
fn on_real_threads_they_hold_up_neither_a_flush_nor_a_stop_and_are_handed_over() {
    let unfinished = Log::<ToJob>::new();
    let saved = unfinished.clone();
    let dispatcher =
        AsyncDispatcher::builder("jobs").on_unfinished(move |to: ToJob| saved.save(to)).build();
    let events = dispatcher.handle();
    events.register(router());
    let tree = started(dispatcher);
    for event in [to(1, Open), to(1, Note(1)), to(1, Note(2))] {
        events.post(event).unwrap();
    }
    events.flush_timeout(PATIENCE).unwrap();
    assert_eq!(events.status().totals.pending, 2);
    tree.stop().unwrap();
    assert_eq!(unfinished.entries(), [to(1, Note(1)), to(1, Note(2))]);
    let totals = events.status().totals;
    assert_eq!([totals.accepted, totals.finished, totals.pending, totals.reported], [3, 1, 0, 2]);
}

#[test]
fn without_a_callback_they_fail_the_stop() {
    let dispatcher = AsyncDispatcher::new("jobs");
    let events = dispatcher.handle();
    events.register(router());
    let sim = Simulation::new(dispatcher).started().unwrap();
    events.post(to(1, Open)).unwrap();
    events.post(to(1, Note(1))).unwrap();
    assert!(sim.stop().is_err());
    assert_eq!(events.status().totals.reported, 1);
}

#[test]
fn removing_the_router_hands_them_over() {
    let mut registration = None;
    let rig = Rig::with(router(), |events, router| registration = Some(events.register(router)));
    send!(rig, 1, Open, Note(1));
    registration.unwrap().remove();
    assert_eq!((rig.account(), rig.unfinished.entries()), ([1, 0, 1], vec![to(1, Note(1))]));
}

#[test]
fn one_too_many_fails_that_machine_and_none_is_lost() {
    let errors = Log::<String>::new();
    let log = errors.clone();
    let rig = Rig::new(
        router().max_postponed(2).on_error(move |id, _, _, e, _| log.save(format!("{id}: {e}"))),
    );
    send!(rig, 2, Open, Note(9));
    send!(rig, 1, Open, Note(1), Note(2), Note(3));
    assert_eq!(rig.account(), [2, 1, 3]);
    assert_eq!(errors.entries(), ["1: Note cannot be postponed: 2 events are already"]);
    assert_eq!(rig.unfinished.entries(), [1, 2, 3].map(|note| to(1, Note(note))));
}

#[test]
fn a_logged_error_of_one_does_not_let_newer_events_overtake_the_rest() {
    let rig = Rig::with(router(), |events, router| _ = events.logging_failures().register(router));
    send!(rig, 1, Open, Note(BAD), Note(1), Note(BAD), Note(2), Start, Note(3));
    assert_eq!((rig.job(1), rig.account()), (Some((Running, vec![1, 2, 3])), [7, 0, 0]));
    assert_eq!(rig.events.status().totals.failed, 2);
}

#[test]
fn one_whose_machine_another_handler_evicts_is_unfinished() {
    let rig = Rig::new(router());
    send!(rig, 1, Open);
    let jobs = rig.jobs.clone();
    rig.events.on(move |to: &ToJob, cx| jobs.evict(cx, &to.id).map(drop));
    send!(rig, 1, Note(1));
    assert_eq!((rig.account(), rig.unfinished.entries()), ([1, 0, 1], vec![to(1, Note(1))]));
}
