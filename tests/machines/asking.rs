//! Queries, counts, eviction and lingering.

use std::any::type_name;
use std::time::Duration;

use creel::testkit::Simulation;
use creel::{AsyncDispatcher, RequestError};

use crate::common::{Log, PATIENCE};
use crate::support::*;

fn three_jobs() -> Rig {
    let rig = Rig::new(router());
    send!(rig, 9, Open, Start, Note(1));
    send!(rig, 3, Open, Note(2));
    send!(rig, 5, Open, Start);
    rig
}

#[test]
fn a_request_reads_one_machine_all_machines_and_the_counts() {
    let rig = three_jobs();
    rig.sim.advance(SECOND * 20);
    let one = rig.ask(|jobs, cx| jobs.with(cx, &9, |state, notes, left| (state, notes[0], left)));
    assert_eq!((one, rig.job(4)), (Some((Running, 1, Some(SECOND * 40))), None));
    let all = rig.ask(|jobs, cx| {
        let mut all = Vec::new();
        jobs.for_each(cx, |&id, state, _| all.push((id, state)));
        all
    });
    assert_eq!(all, [(9, Running), (3, Waiting), (5, Running)]);
    let counts = rig.ask(|jobs, cx| [New, Waiting, Running].map(|state| jobs.count(cx, state)));
    assert_eq!(counts, [0, 1, 2]);
}

#[test]
fn another_handler_sees_the_state_that_the_event_has_led_to() {
    let (rig, seen) = (Rig::new(router()), Log::<Option<Job>>::new());
    let (jobs, log) = (rig.jobs.clone(), seen.clone());
    rig.events.on(move |to: &ToJob, cx| log.save(jobs.state(cx, &to.id)));
    send!(rig, 1, Open, Start, Finish);
    rig.sim.stop().unwrap();
    assert_eq!(seen.entries(), [Some(Waiting), Some(Running), None]);
}

#[test]
fn a_question_that_panics_is_unanswered_and_harms_nothing() {
    let rig = three_jobs();
    let jobs = rig.jobs.clone();
    let answer = rig.events.ask(PATIENCE, move |cx| jobs.with(cx, &5, |_, notes, _| notes[0]));
    assert!(matches!(answer, Err(RequestError::Unanswered)), "{answer:?}");
    assert_eq!(rig.job(9), Some((Running, vec![1])));
    rig.sim.stop().unwrap();
}

#[test]
fn the_status_counts_machines_by_state_and_each_event_once_by_kind() {
    let rig = three_jobs();
    send!(rig, 3, Start, Pause);
    send!(rig, 5, Finish);
    rig.sim.advance(LIMIT);
    let status = &rig.events.status().routers[type_name::<Job>()];
    let machines = ["New", "Waiting", "Running", "Done", "Lost"].map(|name| status.machines[name]);
    assert_eq!(machines, [0, 1, 0, 0, 0]);
    let events = ["Open", "Start", "Note", "Overdue", "Cancel"].map(|name| status.events[name]);
    assert_eq!(events, [3, 3, 2, 1, 0]);
}

#[test]
fn an_evicted_machine_leaves_no_timeout_and_its_postponed_events_are_unfinished() {
    let rig = three_jobs();
    let evicted = rig.ask(|jobs, cx| [9, 3, 4].map(|id| jobs.evict(cx, &id).unwrap()));
    assert_eq!(evicted, [Some((Running, vec![1])), Some((Waiting, vec![])), None]);
    rig.sim.advance(LIMIT);
    assert_eq!(rig.ended.entries(), ["5 Lost [] at 60s"]);
    assert_eq!((rig.unfinished.entries(), rig.events.status().late), (vec![to(3, Note(2))], 0));
}

#[test]
fn a_duplicate_does_not_bring_back_a_machine_that_lingers() {
    let late = Log::<String>::new();
    let log = late.clone();
    let rig = Rig::new(router().linger(SECOND * 10).on_late(move |l, _| log.save(l.to_string())));
    send!(rig, 1, Open, Start, Finish);
    rig.sim.advance(SECOND * 9);
    send!(rig, 1, Open, Finish);
    assert_eq!((rig.job(1), rig.ask(|jobs, cx| jobs.state(cx, &1))), (None, Some(Done)));
    assert_eq!(late.entries(), ["Open for 1 has no arc in state Done"]);
    rig.sim.advance(SECOND);
    send!(rig, 1, Open);
    assert_eq!(rig.job(1), Some((Waiting, vec![])));
}

#[test]
fn a_question_that_a_stop_discards_does_not_fail_the_stop() {
    let dispatcher = AsyncDispatcher::builder("jobs").discard_on_stop().build();
    let events = dispatcher.handle();
    let sim = Simulation::new(dispatcher);
    sim.init().unwrap();
    assert!(matches!(events.ask(Duration::ZERO, |_| ()), Err(RequestError::Wait(_))));
    sim.stop().unwrap();
    assert_eq!(events.status().totals.reported, 1);
}
