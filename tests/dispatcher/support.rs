//! What several topics share.

use std::fmt::Debug;
use std::sync::{LazyLock, Once};
use std::time::Duration;

use creel::testkit::Simulation;
use creel::{AsyncDispatcher, DispatcherBuilder, DispatcherHandle, Failure, ServiceHandle};

pub(crate) use crate::common::*;

/// A timeout that is meant to pass.
pub(crate) const BRIEF: Duration = Duration::from_millis(10);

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

/// The warnings and errors that any test logs from now on.
pub(crate) fn logged() -> &'static Log {
    static LINES: LazyLock<Log> = LazyLock::new(Log::new);
    static INSTALL: Once = Once::new();
    struct Logger;

    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            LINES.push(format!("{} {}", record.level(), record.args()));
        }

        fn flush(&self) {}
    }

    INSTALL.call_once(|| {
        log::set_logger(&Logger).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
    });
    &LINES
}

/// The lines logged so far about the dispatcher with this name.
pub(crate) fn logged_about(name: &str) -> Vec<String> {
    logged().entries().into_iter().filter(|line| line.contains(&format!("`{name}`"))).collect()
}
