//! The master: Job, Task and TaskAttempt machines on one dispatcher, and the services around them.

mod attempt;
mod job;
mod launcher;
mod model;
mod speculator;
mod task;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use creel::testkit::{Recorder, RecorderBuilder};
use creel::{
    AsyncDispatcher, Completion, CompositeService, DispatcherHandle, LivelinessMonitor, Service,
    ServiceContext,
};

use crate::count::Counts;
pub(crate) use attempt::{AttemptEvent, ToAttempt};
pub(crate) use job::{Finished, JobEvent, ToJob};
pub(crate) use launcher::Assignment;
use launcher::Launcher;
pub(crate) use model::{AttemptId, Input, InputFile, TaskId};
use model::{Kill, TheJob};
use speculator::Speculator;
pub(crate) use task::{TaskEvent, ToTask};

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) workers: usize,
    pub(crate) reducers: u32,
    /// How long a running attempt may stay silent.
    pub(crate) timeout: Duration,
}

pub(crate) struct Master {
    /// Its job begins when it starts, and is killed when it stops.
    pub(crate) tree: CompositeService,
    /// The caller registers a handler for [`Finished`] here.
    pub(crate) events: DispatcherHandle,
}

impl Master {
    /// `work` is given each attempt on a worker thread, and completes it then or later.
    pub(crate) fn new(
        files: Vec<InputFile>,
        settings: Settings,
        work: impl Fn(Assignment, Completion<Counts>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let dispatcher = AsyncDispatcher::new("dispatcher");
        let events = dispatcher.handle();
        let scheduler = launcher::scheduler(settings.workers);
        let launcher = Launcher::new(scheduler.handle(), events.sender(), work);
        let expired = events.sender();
        let monitor = LivelinessMonitor::builder("liveliness", settings.timeout)
            .on_expire(move |&id| Ok(expired.post(ToAttempt::new(id, attempt::Expired))?))
            .build();
        let speculator = Speculator::register(&events, launcher.clone())?;

        events.register(job::router()?);
        events.register(task::router()?);
        let shared = attempt::Shared { launcher, monitor: monitor.handle(), speculator };
        events.register(attempt::router(shared)?);

        let init = job::Init { files: files.into(), reducers: settings.reducers };
        let tree = CompositeService::new("master")
            .with(scheduler)
            .with(monitor)
            .with(dispatcher)
            .with(Client { events: events.clone(), init });
        Ok(Self { tree, events })
    }
}

/// Ties the job's life to the tree's.
struct Client {
    events: DispatcherHandle,
    init: job::Init,
}

impl Service for Client {
    fn name(&self) -> &str {
        "client"
    }

    fn start(&mut self, _: &ServiceContext) -> Result<()> {
        Ok(self.events.post(ToJob::new(TheJob, self.init.clone()))?)
    }

    /// A stop finishes accepted work, so all that the kill sets off is handled too.
    fn drain(&mut self, _: &ServiceContext) -> Result<()> {
        Ok(self.events.post(ToJob::new(TheJob, Kill))?)
    }
}

/// A recorder that names the master's events: `Commit for map_3_0`.
pub(crate) fn recorder() -> RecorderBuilder {
    Recorder::builder()
        .routed::<TheJob, JobEvent>()
        .routed::<TaskId, TaskEvent>()
        .routed::<AttemptId, AttemptEvent>()
}

/// The three machines, as Markdown with Mermaid diagrams.
pub(crate) fn diagrams() -> Result<String> {
    let machines = [
        ("Job", job::table()?.to_mermaid()),
        ("Task", task::table()?.to_mermaid()),
        ("TaskAttempt", attempt::table()?.to_mermaid()),
    ];
    let section = |(name, text)| format!("### {name}\n\n```mermaid\n{text}```\n");
    Ok(machines.map(section).join("\n"))
}
