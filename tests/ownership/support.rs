//! What the tests of this binary share.

pub(crate) use std::sync::Arc;
pub(crate) use std::sync::atomic::Ordering::SeqCst;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32};
pub(crate) use std::time::Duration;

pub(crate) use anyhow::ensure;
pub(crate) use creel::testkit::Simulation;
pub(crate) use creel::*;

pub(crate) use crate::common::*;
pub(crate) use crate::probe::{Boom, Probe, failure, places};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct Work(pub(crate) u32);

/// An event whose handler fails.
#[derive(Debug)]
pub(crate) struct Poison;

/// An event for a handler that no service owns.
#[derive(Debug)]
pub(crate) struct Other(pub(crate) u32);

/// A closure to run in a handler that no service owns.
pub(crate) struct Call(Box<dyn FnOnce() + Send>);

pub(crate) fn app() -> CompositeService {
    CompositeService::new("app")
}

/// A probe whose hooks nobody reads.
pub(crate) fn part(name: &str) -> Probe {
    Log::<String>::new().probe(name)
}

pub(crate) fn simulate(root: impl Service) -> Simulation {
    Simulation::new(root).started().unwrap()
}

/// A dispatcher that runs [`Call`]s, and logs its unfinished [`Work`].
pub(crate) struct Desk {
    pub(crate) events: DispatcherHandle,
    pub(crate) handled: Log<u32>,
    pub(crate) unfinished: Log<u32>,
}

impl Desk {
    pub(crate) fn new(capacity: usize) -> (CompositeService, Arc<Self>) {
        let (handled, unfinished) = (Log::new(), Log::new());
        let log = unfinished.clone();
        let dispatcher = AsyncDispatcher::builder("events")
            .capacity(capacity)
            .on_unfinished(move |Work(n)| log.save(n))
            .build();
        let events = dispatcher.handle();
        let run = |Call(call), _: &mut EventContext| {
            call();
            Ok(())
        };
        events.on_owned(run).unwrap();
        (app().with(dispatcher), Arc::new(Self { events, handled, unfinished }))
    }

    /// Adds a handler that logs [`Work`], and one that fails on [`Poison`].
    pub(crate) fn add_handlers(&self) {
        let handled = self.handled.clone();
        self.events.on(move |&Work(n): &Work, _| handled.save(n));
        self.events.on(|_: &Poison, _| Err(Boom.into()));
    }

    /// A service that adds those handlers in its `init`.
    pub(crate) fn worker(self: &Arc<Self>) -> Probe {
        let desk = self.clone();
        part("worker").on(Phase::Init, move |_| {
            desk.add_handlers();
            Ok(())
        })
    }

    pub(crate) fn supervised_worker(self: &Arc<Self>) -> Supervisor {
        let desk = self.clone();
        Supervisor::new("sup", move || desk.worker()).backoff(SECOND, SECOND)
    }

    /// Runs `call` in a handler. The log gets its answer.
    pub(crate) fn in_handler<T: Clone + std::fmt::Debug + Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Log<T> {
        let answer = Log::new();
        let log = answer.clone();
        // A timer does not compete with a flood for room.
        self.events.post_after(Call(Box::new(move || log.push(call()))), Duration::ZERO).unwrap();
        answer
    }
}

impl<T: Clone + std::fmt::Debug> Log<T> {
    /// Waits for the first entry.
    #[track_caller]
    pub(crate) fn first(&self) -> T {
        self.wait_until(|entries| !entries.is_empty()).remove(0)
    }
}

/// The status of the supervisor `app/sup`.
pub(crate) fn supervision(tree: &ServiceHandle) -> SupervisorStatus {
    tree.status().find("app/sup").unwrap().supervisor.clone().unwrap()
}
