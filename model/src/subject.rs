//! The engines behind one face, so that a scenario of the life cycle is written once.

use std::sync::Arc;
use std::time::Duration;

use creel::{
    AsyncDispatcher, CompositeService, DelayEngine, EngineStatus, ExecuteEngine, GroupLimits, Job,
    Reason, Scheduler, WaitError,
};

use crate::harness::{Log, Outcome};

/// Each is set up to run its items one after the other, in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Dispatcher,
    Execute,
    Delay,
    Scheduler,
}

pub const KINDS: [Kind; 4] = [Kind::Dispatcher, Kind::Execute, Kind::Delay, Kind::Scheduler];

#[derive(Clone, Copy)]
pub struct Setup {
    pub kind: Kind,
    pub name: &'static str,
    pub capacity: usize,
    pub discards: bool,
}

/// An engine whose items are numbers.
#[derive(Clone)]
pub struct Subject {
    pub submit: Arc<dyn Fn(u32) -> Result<(), Reason> + Send + Sync>,
    /// Waits for all that has been submitted.
    pub wait: Arc<dyn Fn() -> Result<(), WaitError> + Send + Sync>,
    status: Arc<dyn Fn() -> EngineStatus + Send + Sync>,
    /// The items whose callback has begun.
    pub run: Log<u32>,
    pub unfinished: Log<u32>,
}

impl Setup {
    pub fn new(kind: Kind, name: &'static str) -> Self {
        Self { kind, name, capacity: 64, discards: false }
    }

    /// Adds the engine to `root`. It calls `work` for each item.
    pub fn add(
        self,
        root: CompositeService,
        work: impl Fn(u32) -> Outcome + Send + Sync + 'static,
    ) -> (CompositeService, Subject) {
        let (run, unfinished) = (Log::new(), Log::new());
        let (begun, saved) = (run.clone(), unfinished.clone());
        let work = move |n| {
            begun.push(n);
            work(n)
        };
        let save = move |n: u32| {
            saved.push(n);
            Ok(())
        };
        // The builders and handles share the names of their methods, but no trait.
        macro_rules! finish {
            ($builder:expr, $wait:ident, |$handle:ident| $submit:expr) => {{
                let builder = $builder.capacity(self.capacity);
                let engine =
                    if self.discards { builder.discard_on_stop() } else { builder }.build();
                let [$handle, waiter, observer] = [(); 3].map(|()| engine.handle());
                let (submit, wait) = (Arc::new($submit), Arc::new(move || waiter.$wait()));
                let status = Arc::new(move || observer.status());
                (root.with(engine), Subject { submit, wait, status, run, unfinished })
            }};
        }
        match self.kind {
            Kind::Dispatcher => {
                let builder = AsyncDispatcher::builder(self.name).on_unfinished(save);
                finish!(builder, flush, |events| {
                    events.on(move |&n: &u32, _| work(n));
                    move |n: u32| events.post(n).map_err(|refused| refused.reason())
                })
            }
            Kind::Execute => {
                let builder = ExecuteEngine::builder(self.name).workers(2);
                let builder = builder.processor(move |_: &char, n| work(n));
                finish!(builder.on_unfinished(move |_, n| save(n)), wait_idle, |tasks| {
                    move |n| tasks.submit('k', n).map_err(|refused| refused.reason())
                })
            }
            Kind::Delay => {
                let builder = DelayEngine::builder(self.name).workers(1);
                let builder = builder.processor(move |&n: &u32, (): &mut ()| work(n));
                finish!(builder.on_unfinished(move |n, (), _| save(n)), wait_idle, |tasks| {
                    move |n: u32| tasks.add(n, (), Duration::ZERO).map_err(|no| no.reason())
                })
            }
            Kind::Scheduler => {
                let (work, serial) = (Arc::new(work), GroupLimits::default().max_running(1));
                let builder =
                    Scheduler::builder(self.name).workers(1).group_limits(move |_| serial);
                let builder = builder.on_unfinished(move |_, labels| save(labels["n"].parse()?));
                finish!(builder, wait_idle, |jobs| move |n: u32| {
                    let work = work.clone();
                    let job = Job::new(move |_| work(n)).label("n", n.to_string());
                    jobs.submit_job(job).map(drop).map_err(|refused| refused.reason())
                })
            }
        }
    }
}

impl Subject {
    /// Submits 0, 1 and so on below `most`, until a stop refuses one. Gives those accepted.
    pub fn until_stopped(&self, most: u32) -> Vec<u32> {
        let submit = |n| (self.submit)(n).inspect_err(|&why| assert_eq!(why, Reason::Stopped));
        (0..most).take_while(|&n| submit(n).is_ok()).collect()
    }

    /// Asserts that the first of `accepted` were run and the rest handed over, and counted so.
    #[track_caller]
    pub fn assert_accounts_for(&self, accepted: &[u32]) {
        let (run, unfinished) = (self.run.all(), self.unfinished.all());
        assert_eq!([&run[..], &unfinished].concat(), accepted, "{run:?} were run");
        let totals = (self.status)().totals;
        assert_eq!(
            [totals.accepted, totals.finished, totals.reported, totals.pending],
            [accepted.len(), run.len(), unfinished.len(), 0].map(|count| count as u64)
        );
    }
}
