//! A plan on the public API alone: a queue of numbers, each with a time at which it is due.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use creel::engine::{
    Cause, Config, Engine, EngineHandle, Plan, PlanContext, Settings, Time, Wait, Worker,
};
use creel::{EngineStatus, Refused};

use crate::common::{Hold, Log};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// A method of [`Plan`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Method {
    Begin,
    Run,
    End,
    Drain,
    TakeUnfinished,
    NextTime,
    HasWork,
    CompleteStatus,
    Describe,
    Holdups,
    HasTimedOut,
    Shrink,
}

#[derive(Default)]
pub(crate) struct Queue {
    items: VecDeque<(u32, Time, Cause)>,
    /// This method panics, once.
    pub(crate) panics_in: Cell<Option<Method>>,
}

impl Queue {
    fn is_to_panic_in(&self, method: Method) -> bool {
        self.panics_in.get() == Some(method) && self.panics_in.take().is_some()
    }

    fn enter(&self, method: Method) {
        assert!(!self.is_to_panic_in(method), "a bug in the plan");
    }
}

#[derive(Default)]
pub(crate) struct Turn {
    item: Option<(u32, Time, Cause)>,
    panics: bool,
}

impl Plan for Queue {
    type Item = u32;
    type Turn = Turn;
    type Callbacks = Box<dyn Fn(u32) -> anyhow::Result<()> + Send + Sync>;

    fn next_time(&self) -> Time {
        self.enter(Method::NextTime);
        self.items.front().map_or(Time::NEVER, |&(_, due, _)| due)
    }

    fn begin(&mut self, turn: &mut Turn, cx: &mut PlanContext<u32>) -> bool {
        if !cx.has_reached(self.next_time()) {
            return false;
        }
        self.enter(Method::Begin);
        turn.item = self.items.pop_front();
        turn.panics = self.is_to_panic_in(Method::Run);
        cx.set_call(turn.item.as_ref().map_or(0, |&(item, ..)| item.into()));
        true
    }

    fn run(turn: &mut Turn, process: &Self::Callbacks, worker: &mut Worker<'_>) {
        assert!(!turn.panics, "a bug in the plan");
        let (item, due, cause) = turn.item.take().unwrap();
        let _entry = worker.trace(&item, &cause);
        let result = worker.call(Some(due), || process(item));
        worker.guard("an item", || result);
    }

    fn end(&mut self, _: &mut Turn, cx: &mut PlanContext<u32>) {
        self.enter(Method::End);
        cx.count_finished(1);
    }

    fn drain(&mut self, horizon: Time, _: &mut PlanContext<u32>) {
        self.enter(Method::Drain);
        let in_time = self.items.iter_mut().filter(|(_, due, _)| *due <= horizon);
        in_time.for_each(|(_, due, _)| *due = Time::ZERO);
    }

    fn take_unfinished(&mut self, cx: &mut PlanContext<u32>) {
        self.enter(Method::TakeUnfinished);
        self.items.drain(..).for_each(|(item, ..)| cx.leave_unfinished(item));
    }

    fn describe(&self, call: u64) -> String {
        self.enter(Method::Describe);
        format!("item {call}")
    }

    fn has_work(&self, cx: &PlanContext<u32>) -> bool {
        self.enter(Method::HasWork);
        cx.pending() > 0
    }

    fn complete_status(&self, _: &mut EngineStatus, _: Time) {
        self.enter(Method::CompleteStatus);
    }

    fn holdups(&self) -> Vec<String> {
        self.enter(Method::Holdups);
        Vec::new()
    }

    fn has_timed_out(&self, _: u64) -> bool {
        self.enter(Method::HasTimedOut);
        false
    }

    fn shrink(&mut self) {
        self.enter(Method::Shrink);
    }
}

/// Reaches an engine called `queue`, which has one worker and room for three items.
#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) handle: EngineHandle<Queue>,
    pub(crate) ran: Log<u32>,
    pub(crate) saved: Log<u32>,
    /// Item [`HELD`] stays here.
    pub(crate) hold: Hold,
}

pub(crate) const HELD: u32 = 100;
pub(crate) const FAILING: u32 = 101;

impl Rig {
    pub(crate) fn new() -> (Engine<Queue>, Self) {
        Self::with(|_| {})
    }

    pub(crate) fn with(change: impl FnOnce(&mut Settings)) -> (Engine<Queue>, Self) {
        let (ran, saved, hold) = (Log::new(), Log::new(), Hold::new());
        let (log, unfinished, held) = (ran.clone(), saved.clone(), hold.clone());
        let process = move |item| {
            anyhow::ensure!(item != FAILING, "no disk");
            if item == HELD {
                held.here();
            }
            log.save(item)
        };
        let mut settings = Settings::new(3, 0);
        settings.workers = 1;
        change(&mut settings);
        let mut config = Config::<Queue>::new(settings, Box::new(process));
        config.set_on_unfinished(move |item| unfinished.save(item));
        let engine = Engine::new("queue", Queue::default(), config);
        let handle = engine.handle();
        (engine, Self { handle, ran, saved, hold })
    }

    pub(crate) fn submit(
        &self,
        item: u32,
        delay: Duration,
        wait: Wait,
    ) -> Result<(), Refused<u32>> {
        self.handle.submit(item, wait, |plan, item, cx| {
            plan.items.push_back((item, cx.now() + delay, Cause::current()));
        })
    }

    #[track_caller]
    pub(crate) fn add<const N: usize>(&self, items: [u32; N]) {
        items.into_iter().for_each(|item| self.submit(item, Duration::ZERO, Wait::None).unwrap());
    }
}

/// Accepted, finished, pending and reported.
pub(crate) fn counts(status: &EngineStatus) -> [u64; 4] {
    let totals = &status.totals;
    [totals.accepted, totals.finished, totals.pending, totals.reported]
}
