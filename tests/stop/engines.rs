//! The four engines that take work, behind one interface, so that a test can cover them all.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use creel::{
    AsyncDispatcher, DelayEngine, DelayHandle, DispatcherHandle, EngineStatus, ExecuteEngine,
    ExecuteHandle, GroupLimits, Job, Reason, RetryPolicy, Scheduler, SchedulerHandle, Service,
    WaitError,
};

use crate::support::{HOUR, Hold, Log, PATIENCE, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Dispatcher,
    Execute,
    Delay,
    Scheduler,
}

/// Each kind, printed so that a failed test shows which it was.
pub(crate) fn kinds() -> impl Iterator<Item = Kind> {
    let all = [Kind::Dispatcher, Kind::Execute, Kind::Delay, Kind::Scheduler];
    all.into_iter().inspect(|kind| println!("{kind:?}"))
}

pub(crate) fn pairs() -> impl Iterator<Item = (Kind, Kind)> {
    kinds().flat_map(|first| kinds().map(move |second| (first, second)))
}

impl Kind {
    /// The settings of an engine with one worker, whose items are numbers.
    pub(crate) fn named(self, name: &str) -> Settings {
        let (name, save) = (name.to_owned(), Some(Arc::new(|_| Ok(())) as Callback));
        Settings { kind: self, name, capacity: 1 << 16, discards: false, warn_after: HOUR, save }
    }

    /// What creel calls the run of item 0, if that was the first to be submitted.
    pub(crate) fn first_call(self) -> &'static str {
        match self {
            Kind::Dispatcher => "the handler of `u32` registered at tests/stop/engines",
            Kind::Execute => "a task of key `all`",
            Kind::Delay => "a task of key `0`",
            Kind::Scheduler => "job `g_1`",
        }
    }
}

type Callback = Arc<dyn Fn(u32) -> Result<()> + Send + Sync>;

pub(crate) struct Settings {
    kind: Kind,
    name: String,
    capacity: usize,
    discards: bool,
    warn_after: Duration,
    save: Option<Callback>,
}

impl Settings {
    pub(crate) fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    pub(crate) fn discarding(self) -> Self {
        Self { discards: true, ..self }
    }

    pub(crate) fn warn_after(self, warn_after: Duration) -> Self {
        Self { warn_after, ..self }
    }

    pub(crate) fn without_on_unfinished(self) -> Self {
        Self { save: None, ..self }
    }

    pub(crate) fn on_unfinished(
        self,
        save: impl Fn(u32) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { save: Some(Arc::new(save)), ..self }
    }

    pub(crate) fn build(self) -> (Box<dyn Service>, Engine) {
        let (ran, saved, work) = (Log::new(), Log::new(), Arc::<OnceLock<Callback>>::default());
        let (log, body) = (ran.clone(), work.clone());
        let run: Callback = Arc::new(move |item| {
            log.push(item);
            body.get().map_or(Ok(()), |body| body(item))
        });
        let log = saved.clone();
        let save = self.save.map(|save| move |item: u32| save(item).and_then(|()| log.save(item)));
        macro_rules! build {
            ($builder:expr, $on_unfinished:expr) => {{
                let builder = $builder.capacity(self.capacity).warn_after(self.warn_after);
                let builder = if self.discards { builder.discard_on_stop() } else { builder };
                let engine = match save.map($on_unfinished) {
                    Some(callback) => builder.on_unfinished(callback).build(),
                    None => builder.build(),
                };
                let handle = engine.handle();
                (Box::new(engine) as Box<dyn Service>, handle)
            }};
        }
        let (service, handle) = match self.kind {
            Kind::Dispatcher => {
                let (service, events) = build!(AsyncDispatcher::builder(self.name), |save| save);
                events.on(move |&item: &u32, _| run(item));
                (service, Handle::Dispatcher(events))
            }
            Kind::Execute => {
                let builder = ExecuteEngine::builder(self.name).workers(1);
                let builder = builder.processor(move |(), item| run(item));
                let builder = builder.key_name(|()| "all".to_owned());
                let (service, tasks) = build!(builder, |save| move |(), item| save(item));
                (service, Handle::Execute(tasks))
            }
            Kind::Delay => {
                let builder = DelayEngine::builder(self.name).workers(1).key_name(u32::to_string);
                let builder = builder.processor(move |&item, ()| run(item));
                let builder = builder.retry(RetryPolicy::default().max_retries(0));
                let builder = builder.on_give_up(|_, (), error| Err(error));
                let (service, tasks) = build!(builder, |save| move |item, (), _| save(item));
                (service, Handle::Delay(tasks))
            }
            Kind::Scheduler => {
                type Labels = std::collections::BTreeMap<String, String>;
                let builder = Scheduler::builder(self.name).workers(1);
                let builder = builder.group_limits(|_| GroupLimits::default().max_queued(1 << 20));
                let (service, jobs) =
                    build!(builder, |save| move |_, labels: Labels| save(labels["item"].parse()?));
                (service, Handle::Scheduler(jobs, run))
            }
        };
        (service, Engine { handle, work, ran, saved })
    }
}

#[derive(Clone)]
enum Handle {
    Dispatcher(DispatcherHandle),
    Execute(ExecuteHandle<(), u32>),
    Delay(DelayHandle<u32, ()>),
    Scheduler(SchedulerHandle, Callback),
}

#[derive(Clone)]
pub(crate) struct Engine {
    handle: Handle,
    work: Arc<OnceLock<Callback>>,
    /// The items whose run has begun.
    pub(crate) ran: Log<u32>,
    /// The items that `on_unfinished` has saved.
    pub(crate) saved: Log<u32>,
}

impl Engine {
    /// Says what the run of an item does.
    pub(crate) fn on(&self, work: impl Fn(u32) -> Result<()> + Send + Sync + 'static) {
        assert!(self.work.set(Arc::new(work)).is_ok());
    }

    /// Makes the run of one item wait for the test.
    pub(crate) fn hold_at(&self, held: u32) -> Hold {
        let hold = Hold::new();
        let inside = hold.clone();
        self.on(move |item| {
            (item == held).then(|| inside.here());
            Ok(())
        });
        hold
    }

    pub(crate) fn submit(&self, item: u32) -> Result<(), Reason> {
        match &self.handle {
            Handle::Dispatcher(events) => events.post(item).map_err(|no| no.reason()),
            Handle::Execute(tasks) => tasks.submit((), item).map_err(|no| no.reason()),
            Handle::Delay(tasks) => tasks.add(item, (), Duration::ZERO).map_err(|no| no.reason()),
            Handle::Scheduler(jobs, run) => {
                let run = run.clone();
                let job = Job::new(move |_| run(item)).group("g").label("item", item.to_string());
                jobs.submit_job(job).map(drop).map_err(|no| no.reason())
            }
        }
    }

    #[track_caller]
    pub(crate) fn submit_all(&self, items: impl IntoIterator<Item = u32>) {
        items.into_iter().try_for_each(|item| self.submit(item)).unwrap();
    }

    pub(crate) fn wait_idle(&self) -> Result<(), WaitError> {
        match &self.handle {
            Handle::Dispatcher(events) => events.flush_timeout(PATIENCE),
            Handle::Execute(tasks) => tasks.wait_idle_timeout(PATIENCE),
            Handle::Delay(tasks) => tasks.wait_idle_timeout(PATIENCE),
            Handle::Scheduler(jobs, _) => jobs.wait_idle_timeout(PATIENCE),
        }
    }

    pub(crate) fn status(&self) -> EngineStatus {
        match &self.handle {
            Handle::Dispatcher(events) => events.status(),
            Handle::Execute(tasks) => tasks.status(),
            Handle::Delay(tasks) => tasks.status(),
            Handle::Scheduler(jobs, _) => jobs.status(),
        }
    }

    /// The counts of finished, unfinished and pending items.
    pub(crate) fn counts(&self) -> [u64; 3] {
        let totals = self.status().totals;
        [totals.finished, totals.reported, totals.pending]
    }

    /// Waits until a callback is blocked in one of creel's waits, and returns what it waits for.
    #[track_caller]
    pub(crate) fn blocked(&self) -> String {
        eventually(|| self.status().running.into_iter().find_map(|call| call.waits_for))
    }
}
