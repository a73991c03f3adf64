//! What building rejects, and what a built table says of itself.

mod common;

use std::time::Duration;

use common::TaskState::*;
use common::*;
use creel_state::{BuildError, State};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn every_duplicate_is_named_once_whether_it_is_an_arc_or_ignored() {
    let error =
        skeleton().ignore::<Finish>(Running).arc::<Kill>([New, New], Done).build().unwrap_err();
    assert_eq!(error, BuildError::DuplicateArcs(vec![("New", "Kill"), ("Running", "Finish")]));
    assert_eq!(error.to_string(), "declared more than once: Kill in New, Finish in Running");
}

#[test]
fn states_that_only_reach_each_other_are_unreachable() {
    let error = TaskTable::builder(New)
        .arc::<Kill>([New, Running], Killed)
        .arc::<Finish>(Running, Done)
        .arc::<Schedule>(Done, Running)
        .build()
        .unwrap_err();
    assert_eq!(error, BuildError::UnreachableStates(vec!["Running", "Done"]));
    assert_eq!(error.to_string(), "unreachable from the initial state: Running, Done");
}

#[test]
fn a_choice_needs_a_target() {
    let error = skeleton().choose::<Kill>(Running, [], |_, _, _| Ok(Killed)).build().unwrap_err();
    assert_eq!(error, BuildError::NoTargets(vec![("Running", "Kill")]));
}

#[test]
fn no_arc_may_lead_out_of_a_final_state() {
    let error = skeleton()
        .finals([Done, Killed])
        .arc::<Kill>(Done, Killed)
        .choose::<Schedule>(Killed, [Killed, New], |_, _, _| Ok(Killed))
        .build()
        .unwrap_err();
    assert_eq!(error, BuildError::LeavesFinalState(vec![("Done", "Kill"), ("Killed", "Schedule")]));
}

#[test]
fn a_final_state_may_ignore_events_and_loop() {
    let table =
        skeleton().finals(Done).ignore::<Kill>(Done).arc::<Finish>(Done, Done).build().unwrap();
    assert!(table.is_final(Done));
    assert!(!table.is_final(Killed));
}

#[test]
fn a_timeout_gives_its_duration_and_an_event_that_the_state_takes() {
    let table = skeleton()
        .arc::<Silence>(Running, Killed)
        .timeout(Running, SECOND, || Silence)
        .timeout(New, Duration::MAX, || Schedule("late".into()))
        .build()
        .unwrap();
    assert!(table.timeout(Done).is_none());
    for (from, duration, to) in [(Running, SECOND, Killed), (New, Duration::MAX, Running)] {
        let (after, event) = table.timeout(from).unwrap();
        let mut task = table.machine_in(from, 0);
        task.fire(event(), &mut Log::new()).unwrap();
        assert_eq!((after, task.state()), (duration, to));
    }
}

#[test]
fn a_timeout_whose_kind_is_undeclared_or_ignored_is_rejected() {
    let error = skeleton()
        .ignore::<Silence>(New)
        .timeout([New, Running], SECOND, || Silence)
        .build()
        .unwrap_err();
    assert_eq!(
        error,
        BuildError::TimeoutWithoutArc(vec![("New", "Silence"), ("Running", "Silence")])
    );
}

#[test]
fn a_state_has_at_most_one_timeout() {
    let builder = skeleton()
        .timeout(New, SECOND, || Kill)
        .timeout(New, 2 * SECOND, || Schedule("late".into()));
    assert_eq!(builder.build().unwrap_err(), BuildError::DuplicateTimeouts(vec!["New"]));
}

#[test]
fn a_final_state_has_no_timeout() {
    let builder =
        skeleton().arc::<Silence>(Done, Done).timeout(Done, SECOND, || Silence).finals(Done);
    assert_eq!(builder.build().unwrap_err(), BuildError::TimeoutInFinalState(vec!["Done"]));
}

#[test]
fn a_table_lists_its_undeclared_pairs_until_there_are_none() {
    let partial = || {
        skeleton()
            .ignore::<(Schedule, (Kill, Finish))>([Done, Killed])
            .ignore::<Silence>(TaskState::ALL)
    };
    assert_eq!(
        partial().build().unwrap().undeclared(),
        [(New, "Finish"), (Running, "Schedule"), (Running, "Kill")]
    );

    let complete = partial().ignore::<Finish>(New).ignore::<(Schedule, Kill)>(Running);
    assert_eq!(complete.build().unwrap().undeclared(), []);
}
