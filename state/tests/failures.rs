//! What a machine does with events that fail.

mod common;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use anyhow::bail;
use common::TaskState::*;
use common::*;
use creel_state::TransitionError;

/// Fires `Kill` in `Running`, which must fail unheard and change no state. Gives the error and the hooks that ran.
fn failed_kill(builder: Builder) -> (TransitionError, Log) {
    let (tx, heard) = mpsc::channel();
    let table = builder
        .on_exit(Running, note("exit"))
        .on_entry(Killed, note("enter"))
        .listener(move |_, _, _, to| tx.send(to).unwrap())
        .build()
        .unwrap();
    let (mut task, mut log) = (table.machine_in(Running, 0), Log::new());
    let error = task.fire(Kill, &mut log).unwrap_err();
    assert_eq!(task.state(), Running);
    assert_eq!(heard.try_recv().ok(), None);
    (error, log)
}

fn chain(error: TransitionError) -> String {
    format!("{:#}", anyhow::Error::from(error))
}

#[test]
fn a_missing_arc_names_the_state_and_kind_and_runs_nothing() {
    let (error, ran) = failed_kill(skeleton());
    assert!(matches!(error, TransitionError::MissingArc { state: "Running", kind: "Kill" }));
    assert_eq!(chain(error), "state Running has no arc for Kill");
    assert!(ran.is_empty());
}

#[test]
fn an_undeclared_target_is_named_and_the_state_is_not_left() {
    let (error, ran) =
        failed_kill(skeleton().choose::<Kill>(Running, [Running, Done], |_, _, _| Ok(Killed)));
    assert!(matches!(
        error,
        TransitionError::UndeclaredTarget { state: "Running", kind: "Kill", target: "Killed" }
    ));
    assert_eq!(
        chain(error),
        "the hook for Kill in state Running chose Killed, which is not one of its targets"
    );
    assert!(ran.is_empty());
}

#[test]
fn a_failed_hook_keeps_its_cause_and_the_state_is_not_left() {
    let (error, ran) = failed_kill(
        skeleton()
            .on::<Kill>(Running, Killed, |_, _, _| Err(io::Error::from(io::ErrorKind::TimedOut))?),
    );
    let TransitionError::HookFailed { state: "Running", kind: "Kill", cause } = error else {
        panic!("{error:?}")
    };
    assert_eq!(cause.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
    assert!(ran.is_empty());
}

#[test]
fn a_failed_exit_hook_is_named_and_skips_the_hooks_after_it() {
    let (error, ran) =
        failed_kill(skeleton().arc::<Kill>(Running, Killed).on_exit(Running, |_, _| bail!("busy")));
    assert_eq!(chain(error), "a hook failed on Kill in state Running: on exit from Running: busy");
    assert!(ran.is_empty());
}

#[test]
fn a_failed_entry_hook_is_named_and_its_cause_can_be_downcast() {
    let (error, ran) = failed_kill(
        skeleton()
            .arc::<Kill>(Running, Killed)
            .on_entry(Killed, |_, _| Err(io::Error::other("full"))?),
    );
    assert!(matches!(&error, TransitionError::HookFailed { cause, .. } if cause.is::<io::Error>()));
    assert_eq!(chain(error), "a hook failed on Kill in state Running: on entry to Killed: full");
    assert_eq!(ran, ["exit"]);
}

#[test]
fn failures_leave_the_state_when_nothing_observes_the_arc() {
    let table = skeleton()
        .on::<Kill>(Running, Killed, |_, _, _| bail!("no"))
        .choose::<Silence>(Running, Done, |_, _, _| Ok(Killed))
        .build()
        .unwrap();
    let (mut task, mut log) = (table.machine_in(Running, 0), Log::new());
    assert!(matches!(task.fire(Kill, &mut log), Err(TransitionError::HookFailed { .. })));
    assert!(matches!(task.fire(Silence, &mut log), Err(TransitionError::UndeclaredTarget { .. })));
    assert_eq!(task.state(), Running);
}

#[test]
fn a_panic_in_any_hook_leaves_the_state_and_the_machine_usable() {
    for builder in [
        skeleton().on::<Kill>(Running, Killed, |_, _, _| panic!("arc")),
        skeleton().choose::<Kill>(Running, Killed, |_, _, _| panic!("choice")),
        skeleton().arc::<Kill>(Running, Killed).on_exit(Running, |_, _| panic!("exit")),
        skeleton().arc::<Kill>(Running, Killed).on_entry(Killed, |_, _| panic!("entry")),
    ] {
        let mut task = builder.ignore::<Silence>(Running).build().unwrap().machine_in(Running, 0);
        assert!(catch_unwind(AssertUnwindSafe(|| task.fire(Kill, &mut Log::new()))).is_err());
        assert_eq!(task.state(), Running);
        task.fire(Silence, &mut Log::new()).unwrap();
    }
}

#[test]
fn a_panic_in_a_listener_does_not_undo_the_transition() {
    let mut task = skeleton().listener(|_, _, _, _| panic!("listener")).build().unwrap().machine(0);
    assert!(catch_unwind(AssertUnwindSafe(|| task.fire(Kill, &mut Log::new()))).is_err());
    assert_eq!(task.state(), Killed);
}
