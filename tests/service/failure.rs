use std::io;

use anyhow::{Context, anyhow};
use creel::Phase::{self, Drain, Init, Run, Start, Stop};
use creel::ServiceState::{Started, Stopped};
use creel::{AsyncDispatcher, Panic, ServiceHandle};

use crate::common::{Log, OnDrop, PATIENCE, started};
use crate::probe::{Boom, Probe, failure, places};

/// A nested tree, in the order of starting.
const PATHS: [&str; 8] = ["r", "r/a", "r/b", "r/b/c", "r/b/d", "r/b/d/e", "r/b/f", "r/g"];

fn name(path: &str) -> &str {
    &path[path.len() - 1..]
}

fn nested(log: &Log, path: &str, script: &impl Fn(&str, Probe) -> Probe) -> Probe {
    let children = PATHS.iter().filter(|p| p.rsplit_once('/').is_some_and(|(up, _)| up == path));
    let probe = script(path, log.probe(name(path)));
    children.fold(probe, |probe, child| probe.with(nested(log, child, script)))
}

fn rolls_back_at_every_position(phase: Phase, panics: bool) {
    for (position, culprit) in PATHS.into_iter().enumerate() {
        let log = Log::new();
        let tree = ServiceHandle::new(nested(&log, "r", &|path, probe| match path == culprit {
            true if panics => probe.on(phase, |_| panic!("boom")),
            true => probe.failing(phase),
            false => probe,
        }));
        let failure = failure(tree.init().and_then(|()| tree.start()));
        assert_eq!(places(&failure), [(culprit, phase)]);
        match panics {
            true => assert_eq!(failure.cause().downcast_ref::<Panic>().unwrap().message, "boom"),
            false => assert!(failure.cause().is::<Boom>()),
        }

        let entered = &PATHS[..=position];
        let (inited, begun) =
            if phase == Init { (entered, &[][..]) } else { (&PATHS[..], entered) };
        // The culprit's ancestors never became started, since a service below them did not.
        let up: Vec<_> = begun.iter().filter(|path| !culprit.starts_with(**path)).collect();
        let mut expected = Vec::new();
        expected.extend(inited.iter().map(|path| format!("init {}", name(path))));
        expected.extend(begun.iter().map(|path| format!("start {}", name(path))));
        expected.extend(up.iter().rev().map(|path| format!("drain {}", name(path))));
        expected.extend(inited.iter().rev().map(|path| format!("stop {}", name(path))));
        assert_eq!(log.entries(), expected, "{culprit}");
        for path in &PATHS {
            let service = tree.find(path).unwrap();
            assert_eq!(service.state(), Stopped, "{path}");
            assert_eq!(service.start_time().is_some(), up.contains(&path), "{path}");
        }
    }
}

#[test]
fn an_error_in_init_rolls_back_from_every_position() {
    rolls_back_at_every_position(Init, false);
}

#[test]
fn a_panic_in_init_rolls_back_from_every_position() {
    rolls_back_at_every_position(Init, true);
}

#[test]
fn an_error_in_start_rolls_back_from_every_position() {
    rolls_back_at_every_position(Start, false);
}

#[test]
fn a_panic_in_start_rolls_back_from_every_position() {
    rolls_back_at_every_position(Start, true);
}

#[test]
fn a_stop_goes_on_past_an_error_or_a_panic_in_every_hook() {
    let log = Log::new();
    let script = |_: &str, probe: Probe| probe.failing(Drain).on(Stop, |_| panic!("boom"));
    let failure = failure(started(nested(&log, "r", &script)).stop());
    let in_reverse = |phase| PATHS.into_iter().rev().map(move |path| (path, phase));
    assert_eq!(places(&failure), in_reverse(Drain).chain(in_reverse(Stop)).collect::<Vec<_>>());
}

#[test]
fn the_first_failure_is_kept_and_prints_its_causes_and_the_later_ones() {
    let log = Log::new();
    let taken = io::Error::new(io::ErrorKind::AddrInUse, "port taken");
    let listener = log.probe("listener").on(Start, |_| Err(taken).context("cannot bind"));
    let rpc = log.probe("rpc").failing(Stop).with(listener);
    let tree = ServiceHandle::new(log.probe("master").with(rpc));
    tree.init().unwrap();
    let first = failure(tree.start());
    assert_eq!(
        first.to_string(),
        "`master/rpc/listener` failed in start: cannot bind: port taken\n\
         then `master/rpc` failed in stop: boom"
    );
    assert_eq!(first.find::<io::Error>().unwrap().kind(), io::ErrorKind::AddrInUse);
    assert!(first.find::<Boom>().is_some());
    for again in [failure(tree.stop()), failure(tree.wait()), tree.failure().unwrap()] {
        assert_eq!(again.to_string(), first.to_string());
    }
}

#[test]
fn a_running_service_that_fails_itself_stops_the_tree_in_order() {
    let (log, contexts) = (Log::new(), Log::new());
    let tree = started(log.probe("r").with(log.probe("a").lending(&contexts)).with(log.probe("b")));
    log.take();
    contexts.entries()[0].fail(Boom);
    assert_eq!(places(&failure(tree.wait_timeout(PATIENCE))), [("r/a", Run)]);
    assert_eq!(log.entries(), ["drain b", "drain a", "drain r", "stop b", "stop a", "stop r"]);
    assert!(tree.find("r/b").unwrap().failure().is_none());
}

#[test]
fn a_service_that_has_stopped_can_no_longer_fail_its_tree() {
    let (log, contexts) = (Log::new(), Log::new());
    let tree = started(log.probe("r").with(log.probe("a").lending(&contexts)));
    tree.find("r/a").unwrap().stop().unwrap();
    contexts.entries()[0].fail(Boom);
    assert_eq!(tree.state(), Started);
    tree.stop().unwrap();
}

#[test]
fn a_storm_of_failures_keeps_a_bounded_number() {
    let probe = Log::new().probe("a").on(Drain, |cx| {
        (0..1000).for_each(|n| cx.fail(anyhow!("failure {n}")));
        Ok(())
    });
    let failure = failure(started(probe).stop());
    assert_eq!((failure.cause().to_string(), failure.later().len()), ("failure 0".into(), 100));
}

#[test]
fn a_panic_in_a_services_destructor_is_a_failure_of_its_stop() {
    let log = Log::new();
    let bomb = log.probe("b").owning(OnDrop(|| panic!("boom")));
    let failure = failure(started(log.probe("r").with(log.probe("a")).with(bomb)).stop());
    assert_eq!(places(&failure), [("r/b", Stop)]);
    assert_eq!(log.of(Stop), ["b", "a", "r"]);
}

#[test]
fn a_handlers_panic_reaches_the_caller_of_wait() {
    let dispatcher = AsyncDispatcher::new("events");
    let events = dispatcher.handle();
    events.on(|_: &u8, _| panic!("boom"));
    let tree = started(Log::new().probe("r").with(dispatcher));
    events.post(1u8).unwrap();
    let failure = failure(tree.wait_timeout(PATIENCE));
    assert_eq!(places(&failure), [("r/events", Run)]);
    assert_eq!(failure.find::<Panic>().unwrap().message, "boom");
}

#[test]
fn work_for_an_engine_that_never_starts_is_reported_and_not_run() {
    let (log, left) = (Log::new(), Log::<u8>::new());
    let sink = left.clone();
    let dispatcher = AsyncDispatcher::builder("events").on_unfinished(move |n: u8| sink.save(n));
    let dispatcher = dispatcher.build();
    dispatcher.handle().on(|_: &u8, _| panic!("it must not run"));
    dispatcher.handle().post_all([1u8, 2]).unwrap();
    let tree = ServiceHandle::new(log.probe("r").failing(Start).with(dispatcher));
    tree.init().unwrap();
    let failure = failure(tree.start());
    assert_eq!(places(&failure), [("r", Start)]);
    assert_eq!(left.entries(), [1, 2]);
}

#[test]
fn a_failures_source_is_its_cause() {
    let failure = failure(ServiceHandle::new(Log::new().probe("r").failing(Init)).init());
    assert!(std::error::Error::source(&failure).unwrap().is::<Boom>());
}
