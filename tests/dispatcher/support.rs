//! What several topics share.

use std::fmt::Debug;
use std::time::Duration;

use creel::testkit::Simulation;
use creel::{AsyncDispatcher, DispatcherBuilder, DispatcherHandle, Failure, ServiceHandle};

pub(crate) use crate::common::*;

pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn builder() -> DispatcherBuilder {
    AsyncDispatcher::builder("events")
}

pub(crate) fn build(builder: DispatcherBuilder) -> (AsyncDispatcher, DispatcherHandle) {
    let dispatcher = builder.build();
    let events = dispatcher.handle();
    (dispatcher, events)
}

pub(crate) fn running(builder: DispatcherBuilder) -> (ServiceHandle, DispatcherHandle) {
    let (dispatcher, events) = build(builder);
    (started(dispatcher), events)
}

pub(crate) fn simulated(builder: DispatcherBuilder) -> (Simulation, DispatcherHandle) {
    let (dispatcher, events) = build(builder);
    (Simulation::new(dispatcher).started().unwrap(), events)
}

/// Adds a handler that logs each event of type `E`.
pub(crate) fn record<E: Clone + Debug + Send + 'static>(events: &DispatcherHandle) -> Log<E> {
    let log = Log::<E>::new();
    let entries = log.clone();
    events.on(move |event: &E, _| {
        entries.push(event.clone());
        Ok(())
    });
    log
}

#[track_caller]
pub(crate) fn flush(events: &DispatcherHandle) {
    events.flush_timeout(PATIENCE).unwrap();
}

/// The event that [`occupy`] posts.
pub(crate) struct Busy;

/// Keeps the dispatcher in a handler, with nothing else in its queue, until the release.
#[track_caller]
pub(crate) fn occupy(events: &DispatcherHandle) -> Hold {
    let hold = Hold::new();
    let held = hold.clone();
    events.on(move |_: &Busy, _| {
        held.here();
        Ok(())
    });
    events.post_timeout(Busy, PATIENCE).unwrap();
    hold.reached();
    hold
}

/// Waits for a tree that is to fail.
#[track_caller]
pub(crate) fn failure_of(tree: &ServiceHandle) -> Failure {
    let error = tree.wait_timeout(PATIENCE).unwrap_err();
    error.failure().unwrap_or_else(|| panic!("{error}")).clone()
}
