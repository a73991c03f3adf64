//! Declaring the pairs that have no arc.

mod common;

use common::TaskState::*;
use common::*;
use creel_state::{BuildError, Outcome, TransitionError};

#[test]
fn a_forbidden_pair_is_declared_but_is_an_error_and_is_not_drawn() {
    let plain = skeleton().build().unwrap();
    let table = skeleton().forbid::<Silence>(New).on_exit(New, note("left")).build().unwrap();
    assert!(plain.undeclared().contains(&(New, "Silence")));
    assert!(!table.undeclared().contains(&(New, "Silence")));
    assert_eq!(table.to_mermaid(), plain.to_mermaid());

    let (mut task, mut log) = (table.machine(0), Log::new());
    let error = task.fire(Silence, &mut log).unwrap_err();
    assert!(matches!(error, TransitionError::Forbidden { state: "New", kind: "Silence" }));
    assert_eq!((task.state(), log), (New, Log::new()));
}

#[test]
fn a_pair_with_an_arc_cannot_be_forbidden() {
    let error = skeleton().forbid::<Kill>(New).build().unwrap_err();
    assert_eq!(error, BuildError::DuplicateArcs(vec![("New", "Kill")]));
}

#[test]
fn the_event_enum_stands_for_all_its_kinds() {
    let table = skeleton().ignore::<TaskEvent>(Done).build().unwrap();
    assert!(table.undeclared().iter().all(|&(state, _)| state != Done));
    let outcome = table.machine_in(Done, 0).fire(Finish(1), &mut Log::new());
    assert_eq!(outcome.unwrap(), Outcome::Ignored);
}
