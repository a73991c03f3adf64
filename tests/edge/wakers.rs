//! A waker is user code.

use std::sync::Arc;

use crate::common::{Log, eventually};
use crate::subject::{FILLER, KINDS, Subject};
use crate::task::Task;

#[test]
fn a_waker_can_call_its_engine_and_its_tree() {
    for kind in KINDS {
        let (tree, engine) = Subject::full(kind);
        let returned = Log::<&str>::new();
        let call = |name: &'static str| {
            let (tree, engine, returned) = (tree.clone(), engine.clone(), returned.clone());
            move || {
                let _ = ((engine.try_submit)(FILLER * 2), (engine.status)(), tree.status());
                tree.request_stop();
                returned.push(name);
            }
        };
        let mut first = Task::new((engine.submit_async)(1));
        let mut second = Task::new((engine.submit_async)(2));
        let (mut idle, mut end) = (Task::new((engine.wait_async)()), Task::new(tree.wait_async()));
        assert!(first.poll_with(call("first")).is_pending());
        assert!(second.poll_with(call("second")).is_pending());
        assert!(idle.poll_with(call("idle")).is_pending());
        assert!(end.poll_with(call("end")).is_pending());
        engine.hold.release();
        ["first", "second", "idle", "end"].into_iter().for_each(|name| returned.wait_for(name));
        end.finish().unwrap();
    }
}

#[test]
fn a_waker_that_panics_harms_neither_the_engine_nor_other_tasks() {
    for kind in KINDS {
        let (tree, engine) = Subject::full(kind);
        let mut room = Task::new((engine.submit_async)(1));
        assert!(room.poll_with(|| panic!("in a waker")).is_pending());
        let idle = Task::pending((engine.wait_async)());
        engine.hold.release();
        idle.finish().unwrap();
        room.finish().unwrap();
        engine.assert_ran(&tree, [1]);
    }
}

#[test]
fn only_the_waker_of_the_last_poll_is_kept() {
    for kind in KINDS {
        let (tree, engine) = Subject::full(kind);
        let (mut room, alive) = (Task::new((engine.submit_async)(1)), Arc::new(()));
        let in_waker = alive.clone();
        assert!(room.poll_with(move || drop(in_waker.clone())).is_pending());
        assert!(room.poll().is_pending());
        eventually(|| (Arc::strong_count(&alive) == 1).then_some(()));
        engine.hold.release();
        room.finish().unwrap();
        engine.assert_ran(&tree, [1]);
    }
}
