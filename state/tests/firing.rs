//! What a machine does with events that succeed.

mod common;

use std::rc::Rc;
use std::sync::mpsc;

use common::TaskState::*;
use common::*;
use creel_state::{Event, Machine, Outcome, State, Table};

#[test]
fn a_hook_gets_the_data_the_typed_event_and_the_context() {
    let table = TaskTable::builder(New)
        .on::<Schedule>(New, Running, |count, schedule, log| {
            *count += 1;
            log.push(schedule.0.clone());
            Ok(())
        })
        .arc::<Kill>(New, Killed)
        .arc::<Finish>(Running, Done)
        .build()
        .unwrap();
    let (mut task, mut log) = (table.machine(0), Log::new());
    *task.data_mut() = 40;

    assert_eq!(task.fire(Schedule("a.txt".into()), &mut log).unwrap(), Outcome::Entered);
    assert_eq!(task.state(), Running);
    assert_eq!(task.into_data(), 41);
    assert_eq!(log, ["a.txt"]);
}

#[test]
fn a_choice_goes_where_its_hook_says() {
    let table = skeleton()
        .choose::<Kill>(Running, [Running, Killed], |asked, _, _| {
            *asked += 1;
            Ok(if *asked < 2 { Running } else { Killed })
        })
        .build()
        .unwrap();
    let mut task = table.machine_in(Running, 0);
    for expected in [Running, Killed] {
        assert_eq!(task.fire(Kill, &mut Log::new()).unwrap(), Outcome::Entered);
        assert_eq!(task.state(), expected);
    }
}

#[test]
fn one_line_covers_several_states_and_kinds_and_its_hook_gets_the_whole_event() {
    let table = skeleton()
        .on::<(Kill, Silence)>([Running, Done], Killed, |_, event, log| {
            log.push(event.kind_name().into());
            Ok(())
        })
        .build()
        .unwrap();
    let mut log = Log::new();
    for from in [Running, Done] {
        for event in [TaskEvent::from(Kill), Silence.into()] {
            let mut task = table.machine_in(from, 0);
            task.fire_ref(&event, &mut log).unwrap();
            assert_eq!(task.state(), Killed);
        }
    }
    assert_eq!(log, ["Kill", "Silence", "Kill", "Silence"]);
}

#[test]
fn the_arcs_hook_runs_then_exit_hooks_then_entry_hooks_each_in_the_order_added() {
    let table = skeleton()
        .on_entry(Killed, note("enter 1"))
        .on_exit(Running, note("exit 1"))
        .on::<Kill>(Running, Killed, |count, _, log| note("arc")(count, log))
        .on_entry([Done, Killed], note("enter 2"))
        .on_exit(Running, note("exit 2"))
        .on_entry(Running, note("wrong entry"))
        .on_exit(Killed, note("wrong exit"))
        .build()
        .unwrap();
    let mut log = Log::new();
    table.machine_in(Running, 0).fire(Kill, &mut log).unwrap();
    assert_eq!(log, ["arc", "exit 1", "exit 2", "enter 1", "enter 2"]);
}

#[test]
fn an_exit_hook_runs_when_nothing_else_observes_the_arc() {
    let table = skeleton().on_exit(New, note("exit")).build().unwrap();
    let mut log = Log::new();
    table.machine(0).fire(Kill, &mut log).unwrap();
    assert_eq!(log, ["exit"]);
}

#[test]
fn a_choice_runs_the_entry_hook_of_the_chosen_state_only() {
    let table = skeleton()
        .choose::<Kill>(Running, [Done, Killed], |count, _, _| {
            Ok(if *count == 0 { Done } else { Killed })
        })
        .on_entry(Killed, note("killed"))
        .build()
        .unwrap();
    let mut log = Log::new();
    table.machine_in(Running, 0).fire(Kill, &mut log).unwrap();
    assert!(log.is_empty());
    table.machine_in(Running, 1).fire(Kill, &mut log).unwrap();
    assert_eq!(log, ["killed"]);
}

#[test]
fn a_self_arc_re_enters_the_state_and_an_ignored_event_does_not() {
    let (tx, heard) = mpsc::channel();
    let table = skeleton()
        .arc::<Silence>(Running, Running)
        .ignore::<Kill>(Running)
        .on_exit(Running, note("exit"))
        .on_entry(Running, note("enter"))
        .listener(move |_, _, event, _| tx.send(event.kind_name()).unwrap())
        .build()
        .unwrap();
    let (mut task, mut log) = (table.machine_in(Running, 0), Log::new());

    assert_eq!(task.fire(Kill, &mut log).unwrap(), Outcome::Ignored);
    assert!(log.is_empty());
    assert_eq!(task.fire(Silence, &mut log).unwrap(), Outcome::Entered);
    assert_eq!(log, ["exit", "enter"]);
    assert_eq!(task.state(), Running);
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), ["Silence"]);
}

#[test]
fn listeners_see_each_transition_in_order_with_the_data_as_the_hooks_left_it() {
    let (tx, heard) = mpsc::channel();
    let listener = |name: &'static str| {
        let tx = tx.clone();
        move |count: &u64, from, event: &TaskEvent, to| {
            tx.send((name, *count, from, event.kind_name(), to)).unwrap()
        }
    };
    let table = skeleton()
        .listener(listener("first"))
        .listener(listener("second"))
        .on_entry(Done, |count, _| {
            *count += 1;
            Ok(())
        })
        .build()
        .unwrap();
    let mut task = table.machine(7);
    task.fire(Schedule("a".into()), &mut Log::new()).unwrap();
    task.fire(Finish(0), &mut Log::new()).unwrap();
    assert_eq!(
        heard.try_iter().collect::<Vec<_>>(),
        [
            ("first", 7, New, "Schedule", Running),
            ("second", 7, New, "Schedule", Running),
            ("first", 8, Running, "Finish", Done),
            ("second", 8, Running, "Finish", Done),
        ]
    );
}

#[test]
fn a_machine_can_begin_in_any_state_and_knows_when_it_is_finished() {
    let table = skeleton().finals([Done, Killed]).build().unwrap();
    let begun: Vec<_> = TaskState::ALL.iter().map(|&state| table.machine_in(state, 0)).collect();
    assert_eq!(
        begun.iter().map(|task| (task.state(), task.is_finished())).collect::<Vec<_>>(),
        [(New, false), (Running, false), (Done, true), (Killed, true)]
    );
}

#[test]
fn machines_on_many_threads_share_a_table_even_if_their_data_cannot_cross_threads() {
    let table = Table::<TaskState, TaskEvent, Rc<u64>>::builder(New)
        .arc::<Schedule>(New, Running)
        .choose::<Finish>(Running, [Done, Killed], |limit, used, ()| {
            Ok(if used.0 <= **limit { Done } else { Killed })
        })
        .build()
        .unwrap();
    let run = |limit| {
        let mut task = table.machine(Rc::new(limit));
        task.fire(Schedule("a".into()), &mut ()).unwrap();
        task.fire(Finish(5), &mut ()).unwrap();
        task.state()
    };
    let ends = std::thread::scope(|scope| {
        [1, 9].map(|n| scope.spawn(move || run(n))).map(|t| t.join().unwrap())
    });
    assert_eq!(ends, [Killed, Done]);
}

#[test]
fn the_context_can_be_a_trait_object() {
    let table = Table::<TaskState, TaskEvent, (), dyn std::fmt::Write>::builder(New)
        .choose::<Finish>(New, TaskState::ALL, |(), finish, out| {
            write!(out, "{} words", finish.0)?;
            Ok(Done)
        })
        .build()
        .unwrap();
    let mut out = String::new();
    table.machine(()).fire(Finish(3), &mut out).unwrap();
    assert_eq!(out, "3 words");
}

#[test]
fn a_machine_adds_only_a_pointer_to_its_state_and_data() {
    assert_eq!(
        size_of::<Machine<TaskState, TaskEvent, u32>>(),
        size_of::<(usize, TaskState, u32)>()
    );
}
