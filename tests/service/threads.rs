use std::thread;
use std::time::Duration;

use creel::Phase::{Drain, Run, Start, Stop};
use creel::{
    AsyncDispatcher, CompositeService, Panic, ServiceContext, ServiceError, ServiceHandle,
};
use crossbeam_channel::{RecvTimeoutError, select};

use crate::common::{Hold, Log, PATIENCE, started};
use crate::probe::{Boom, Probe, failure, places};

fn start_with_context(probe: Probe) -> (ServiceHandle, ServiceContext) {
    let contexts = Log::new();
    (started(probe.lending(&contexts)), contexts.take().remove(0))
}

#[test]
fn a_thread_has_its_name_and_a_token_to_poll_wait_for_and_select_on() {
    let log = Log::new();
    let (tree, cx) = start_with_context(log.probe("a"));
    let seen = log.clone();
    cx.spawn("worker", move |stop| {
        assert!(!stop.is_fired() && !stop.wait_timeout(Duration::ZERO));
        assert_eq!(stop.receiver().recv_timeout(Duration::ZERO), Err(RecvTimeoutError::Timeout));
        seen.push(thread::current().name().unwrap());
        select! {
            recv(stop.receiver()) -> _ => stop.wait(),
            default(PATIENCE) => panic!("the receiver did not fire"),
        }
        assert!(stop.is_fired() && stop.wait_timeout(Duration::MAX));
        Ok(())
    })
    .unwrap();
    log.wait_for("worker");
    tree.stop().unwrap();
}

#[test]
fn a_thread_is_joined_after_its_services_stop_hook_and_before_the_next() {
    let log = Log::new();
    let seen = log.clone();
    let a = log.probe("a").on(Start, |cx| {
        Ok(cx.spawn("slow", move |_| {
            seen.wait_for("stop a");
            seen.push("ended");
            Ok(())
        })?)
    });
    started(log.probe("r").with(a)).stop().unwrap();
    assert_eq!(log.entries()[6..], ["stop a", "ended", "stop r"]);
}

#[test]
fn a_late_token_fires_only_at_its_services_stop_hook() {
    let (log, contexts, tokens, hold) = (Log::new(), Log::new(), Log::new(), Hold::new());
    let a = log.probe("a").lending(&contexts).on(Stop, {
        let log = log.clone();
        move |_| {
            log.wait_for("fired");
            Ok(())
        }
    });
    let tree = started(log.probe("r").with(a).with(log.probe("b").held(Stop, &hold)));
    let lent = tokens.clone();
    let body = move |stop: creel::StopToken| {
        lent.push(stop.clone());
        stop.wait();
        log.push("fired");
        Ok(())
    };
    contexts.entries()[0].spawn_late("writer", body).unwrap();
    let tokens: Vec<creel::StopToken> = tokens.wait_until(|tokens| !tokens.is_empty());
    tree.request_stop();
    hold.reached();
    assert!(!tokens[0].is_fired());
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
}

#[test]
fn a_threads_error_fails_its_service() {
    let (tree, cx) = start_with_context(Log::new().probe("a"));
    cx.spawn("worker", |_| Err(Boom.into())).unwrap();
    let failure = failure(tree.wait_timeout(PATIENCE));
    assert_eq!(failure.to_string(), "`a` failed in its work: thread `worker`: boom");
    assert!(failure.cause().is::<Boom>());
}

#[test]
fn a_threads_panic_fails_its_service_even_as_it_is_joined() {
    let (tree, cx) = start_with_context(Log::new().probe("a"));
    cx.spawn_late("worker", |stop| {
        stop.wait();
        panic!("boom")
    })
    .unwrap();
    let failure = failure(tree.stop());
    assert_eq!(places(&failure), [("a", Run)]);
    assert_eq!(failure.find::<Panic>().unwrap().message, "boom");
}

#[test]
fn a_thread_that_ends_on_a_refusal_during_a_stop_has_ended_cleanly() {
    let dispatcher = AsyncDispatcher::new("events");
    let events = dispatcher.handle();
    events.on(|(): &(), _| Ok(()));
    let (tree, cx) = start_with_context(Log::new().probe("r").with(dispatcher));
    cx.spawn_late("poster", move |stop| {
        stop.wait();
        Err(anyhow::Error::new(events.post(()).unwrap_err()).context("cannot report"))
    })
    .unwrap();
    let own = cx.clone();
    cx.spawn("adder", move |stop| {
        stop.wait();
        Err(own.add_child(CompositeService::new("late")).unwrap_err().into())
    })
    .unwrap();
    tree.stop().unwrap();
}

#[test]
fn a_stopped_refusal_outside_a_stop_is_a_failure() {
    let dispatcher = AsyncDispatcher::new("events");
    let events = dispatcher.handle();
    let (tree, cx) = start_with_context(Log::new().probe("r").with(dispatcher));
    events.on(|(): &(), _| Ok(()));
    tree.children()[0].stop().unwrap();
    cx.spawn("poster", move |_| Ok(events.post(())?)).unwrap();
    assert_eq!(places(&failure(tree.wait_timeout(PATIENCE))), [("r", Run)]);
}

#[test]
fn threads_spawned_during_the_stop_are_joined_and_later_ones_refused() {
    let log = Log::new();
    let seen = log.clone();
    let (tree, cx) = start_with_context(log.probe("a").on(Drain, |cx| {
        let own = cx.clone();
        Ok(cx.spawn("first", move |_| {
            seen.wait_for("stop a");
            Ok(own.spawn("second", move |stop| {
                seen.push(format!("fired {}", stop.is_fired()));
                Ok(())
            })?)
        })?)
    }));
    tree.stop().unwrap();
    assert_eq!(log.entries().last().unwrap(), "fired true");
    assert!(matches!(cx.spawn("third", |_| Ok(())), Err(ServiceError::Stopping { .. })));
}
