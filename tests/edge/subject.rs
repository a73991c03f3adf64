//! The engines that run work, behind one face.

use std::sync::Arc;
use std::time::Duration;

use creel::{AsyncDispatcher, CompositeService, DelayEngine, EngineStatus, ExecuteEngine};
use creel::{Reason, Scheduler, ServiceHandle, WaitError};

use crate::common::{Hold, Log, started};
use crate::task::Boxed;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Dispatcher,
    Execute,
    Delay,
    Scheduler,
}

pub(crate) const KINDS: [Kind; 4] = [Kind::Dispatcher, Kind::Execute, Kind::Delay, Kind::Scheduler];

type Call<A, T> = Arc<dyn Fn(A) -> T + Send + Sync>;

/// An engine with one worker and room for one item. Its items are numbers.
#[derive(Clone)]
pub(crate) struct Subject {
    pub(crate) submit: Call<u32, Result<(), Reason>>,
    pub(crate) try_submit: Call<u32, Result<(), Reason>>,
    pub(crate) submit_async: Call<u32, Boxed<'static, Result<(), Reason>>>,
    pub(crate) wait_async: Arc<dyn Fn() -> Boxed<'static, Result<(), WaitError>> + Send + Sync>,
    pub(crate) status: Arc<dyn Fn() -> EngineStatus + Send + Sync>,
    /// The items from 1 up that have been run.
    pub(crate) run: Log<u32>,
    /// Holds the item 0.
    pub(crate) hold: Hold,
}

/// Items from here up only fill the engine, and are not logged.
pub(crate) const FILLER: u32 = 1_000_000;

impl Subject {
    pub(crate) fn new(kind: Kind) -> (CompositeService, Self) {
        eprintln!("with {kind:?}");
        let (run, hold) = (Log::new(), Hold::new());
        let (log, held) = (run.clone(), hold.clone());
        let work = move |n: u32| {
            match n {
                0 => held.here(),
                1..FILLER => log.push(n),
                _ => {}
            }
            anyhow::Ok(())
        };
        // The handles have no trait in common.
        macro_rules! subject {
            ($builder:expr, $wait:ident, |$h:ident, $n:ident, $w:ident| $($form:ident),+ => $args:tt) => {
                subject!(@ $builder, $wait, $h, $n, $w, $args, $($form),+)
            };
            (@ $builder:expr, $wait:ident, $h:ident, $n:ident, $w:ident, $args:tt,
                $sync:ident, $try:ident, $async:ident) => {{
                let engine = $builder.capacity(1).build();
                let [a, b, c, d, e] = [(); 5].map(|()| (engine.handle(), work.clone()));
                let subject = Self {
                    submit: Arc::new(move |$n| {
                        let ($h, $w) = a.clone();
                        $h.$sync $args.map(drop).map_err(|no| no.reason())
                    }),
                    try_submit: Arc::new(move |$n| {
                        let ($h, $w) = b.clone();
                        $h.$try $args.map(drop).map_err(|no| no.reason())
                    }),
                    submit_async: Arc::new(move |$n| {
                        let ($h, $w) = c.clone();
                        Box::pin(async move { $h.$async $args.await.map(drop).map_err(|no| no.reason()) })
                    }),
                    wait_async: Arc::new(move || {
                        let handle = d.0.clone();
                        Box::pin(async move { handle.$wait().await })
                    }),
                    status: Arc::new(move || e.0.status()),
                    run,
                    hold,
                };
                (engine.handle(), (CompositeService::new("root").with(engine), subject))
            }};
        }
        let own = work.clone();
        match kind {
            Kind::Dispatcher => {
                let (events, built) = subject!(AsyncDispatcher::builder("engine"), flush_async,
                    |h, n, _w| post, try_post, post_async => (n));
                events.on(move |&n: &u32, _| own(n));
                built
            }
            Kind::Execute => {
                let builder = ExecuteEngine::builder("engine").workers(1);
                subject!(builder.processor(move |_: &char, n| own(n)), wait_idle_async,
                    |h, n, _w| submit, try_submit, submit_async => ('k', n))
                .1
            }
            Kind::Delay => {
                let builder = DelayEngine::builder("engine").workers(1);
                subject!(builder.processor(move |&n: &u32, (): &mut ()| own(n)), wait_idle_async,
                    |h, n, _w| add, try_add, add_async => (n, (), Duration::ZERO))
                .1
            }
            Kind::Scheduler => {
                subject!(Scheduler::builder("engine").workers(1), wait_idle_async,
                    |h, n, work| submit, try_submit, submit_async => ("group", move |_| work(n)))
                .1
            }
        }
    }

    /// A started engine that has no room until its hold is released.
    pub(crate) fn full(kind: Kind) -> (ServiceHandle, Self) {
        let (root, subject) = Self::new(kind);
        let tree = started(root);
        (subject.submit)(0).unwrap();
        subject.hold.reached();
        subject.fill();
        (tree, subject)
    }

    pub(crate) fn fill(&self) {
        let refusal = (FILLER..).find_map(|n| (self.try_submit)(n).err());
        assert_eq!(refusal, Some(Reason::Full));
    }

    /// Stops the tree, and asserts that just these items were run, and all that were accepted.
    #[track_caller]
    pub(crate) fn assert_ran(&self, tree: &ServiceHandle, items: impl IntoIterator<Item = u32>) {
        tree.stop().unwrap();
        assert_eq!(self.run.entries(), Vec::from_iter(items));
        let totals = (self.status)().totals;
        assert_eq!((totals.finished, totals.pending), (totals.accepted, 0));
    }
}
