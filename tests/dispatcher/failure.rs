//! Handlers and destructors that fail.

use std::io;

use anyhow::{Result, bail};
use creel::{
    AsyncDispatcher, CompositeService, EventContext, MultiListenerHandler, Panic, Phase,
    ServiceState, Unfinished,
};

use crate::support::*;

#[test]
fn an_error_fails_the_tree_naming_the_event_type_and_the_registration() {
    struct Save;
    let (dispatcher, events) = build(builder());
    let line = line!() + 1;
    events.on(|_: &Save, _| Err(io::Error::from(io::ErrorKind::StorageFull).into()));
    let tree = started(CompositeService::new("master").with(dispatcher));
    events.post(Save).unwrap();
    let failure = failure_of(&tree);
    assert_eq!((failure.path(), failure.phase()), ("master/events", Phase::Run));
    assert_eq!(failure.find::<io::Error>().unwrap().kind(), io::ErrorKind::StorageFull);
    let expected = format!("`Save` registered at {}:{line}:", file!());
    assert!(failure.to_string().contains(&expected), "{failure}");
    assert!(tree.stop().is_err());
}

#[test]
fn a_handler_that_panics_is_not_called_again_and_the_others_miss_nothing() {
    let (tree, events) = running(builder());
    let before = record::<u32>(&events);
    events.on(|n: &u32, _| panic!("cannot take {n}"));
    let after = record::<u32>(&events);
    events.post_all([1u32, 2, 3]).unwrap();
    let failure = failure_of(&tree);
    assert_eq!(failure.find::<Panic>().unwrap().message, "cannot take 1");
    assert_eq!((before.entries(), after.entries()), (vec![1, 2, 3], vec![1, 2, 3]));
    let status = events.status();
    assert_eq!((status.totals.finished, status.totals.failed, status.missed), (1, 1, 2));
    assert_eq!((status.totals.reported, failure.find::<Unfinished>().unwrap().count), (2, 2));
}

#[test]
fn a_failed_listener_of_a_multi_listener_does_not_silence_the_next() {
    let (tree, events) = running(builder());
    let log = Log::<u32>::new();
    let seen = log.clone();
    events.register(MultiListenerHandler::new().on(|_: &u32, _| bail!("no")).on(move |&n, _| {
        seen.push(n);
        Ok(())
    }));
    events.post_all([1u32, 2]).unwrap();
    let failure = failure_of(&tree);
    assert!(matches!(failure.later(), [later] if later.cause().is::<Unfinished>()), "{failure}");
    assert_eq!((log.entries(), events.status().missed), (vec![1, 2], 1));
}

#[test]
fn a_handler_can_opt_to_log_its_failures_and_go_on() {
    fn handle(&n: &u32, _: &mut EventContext) -> Result<()> {
        assert!(n != 1, "a panic at one");
        bail!("an error at {n}")
    }
    logged();
    let (tree, events) = running(AsyncDispatcher::builder("tolerant"));
    events.logging_failures().on(handle);
    events.post_all([1u32, 2]).unwrap();
    flush(&events);
    assert_eq!(tree.state(), ServiceState::Started);
    tree.stop().unwrap();
    let lines = logged_about("tolerant");
    assert!(lines[0].ends_with("a panic at one") && lines[1].ends_with("at 2"), "{lines:?}");
    assert_eq!((events.status().totals.failed, events.status().missed), (2, 0));
}

#[test]
fn logging_failures_reaches_the_listeners_inside_a_multi_listener() {
    let (tree, events) = running(builder());
    let failing = || MultiListenerHandler::new().on(|_: &u32, _| bail!("no"));
    events.logging_failures().register(failing().with(failing()));
    events.post_all([1u32, 2]).unwrap();
    tree.stop().unwrap();
    assert_eq!((events.status().totals.failed, events.status().missed), (4, 0));
}

#[test]
fn a_local_survives_a_panic_of_the_handler_that_borrowed_it() {
    let (tree, events) = running(builder());
    let log = record::<u32>(&events);
    let count = events.local(0u32);
    events.logging_failures().on_with(count, |count, (): &(), cx| {
        *count += 1;
        cx.post(*count)?;
        panic!("after counting")
    });
    events.post_all([(), ()]).unwrap();
    tree.stop().unwrap();
    assert_eq!(log.entries(), [1, 2]);
}

#[test]
fn a_panic_in_an_events_destructor_fails_the_tree_and_loses_no_event() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("boom");
        }
    }
    let (tree, events) = running(builder());
    events.on(|_: &Bomb, _| Ok(()));
    events.post_all([Bomb, Bomb]).unwrap();
    let failure = failure_of(&tree);
    assert!(failure.to_string().contains("the destructor of `Bomb`: panicked: boom"), "{failure}");
    assert_eq!(events.status().totals.finished, 2);
}

#[test]
fn a_panic_in_a_timers_function_fails_the_tree() {
    let (sim, events) = simulated(builder());
    record::<u32>(&events);
    events.post_every(SECOND, || -> u32 { panic!("no tick") }).unwrap();
    assert_eq!(failure_of(&sim).find::<Panic>().unwrap().message, "no tick");
}
