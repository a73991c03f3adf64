//! The wait for engines to finish their accepted work, within the stop's budget.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Facts, Tenancy, Time, log_warn, wait_until};
use creel_engine::LifeCycle;

use crate::budget::Budget;
use crate::error::{Overrun, Phase};
use crate::node::{EngineTiming, Node};
use crate::tenancies;

/// How long the calls of an engine that overran have to return, before they are left behind.
const GRACE: Duration = Duration::from_millis(100);
/// The wait looks at its engines at least this many times, since one may have become busy unseen.
const LOOKS: u32 = 64;
/// A tenancy also counts as idle once its engine has been in another's call for a while.
const LOOK_AT_TENANCY: Duration = Duration::from_millis(50);

pub(crate) struct IdleWait {
    /// The one engine is closed as soon as it is idle.
    closes: bool,
    /// At the first look these two become `tenancies` and `engines`.
    top: Option<Arc<Node>>,
    nodes: Vec<Arc<Node>>,
    engines: Vec<AwaitedEngine>,
    overran: Vec<AwaitedEngine>,
    tenancies: Vec<AwaitedTenancy>,
    last_look: Option<Time>,
}

struct AwaitedTenancy {
    node: Arc<Node>,
    tenancy: Arc<dyn Tenancy>,
    budget: Arc<Budget>,
    was_busy: bool,
}

struct AwaitedEngine {
    node: Arc<Node>,
    engine: LifeCycle,
    budget: Arc<Budget>,
    was_busy: bool,
}

impl IdleWait {
    /// Waits until the engines of `nodes`, and what `top`'s subtree has in other engines, are idle at once.
    pub(crate) fn for_all(top: &Arc<Node>, nodes: &[Arc<Node>]) -> Box<Self> {
        let (engines, overran, tenancies, last_look) = Default::default();
        let (top, nodes) = (Some(top.clone()), nodes.to_vec());
        Box::new(Self { closes: false, top, nodes, engines, overran, tenancies, last_look })
    }

    /// Waits until the engine of `node` is idle, and closes it.
    pub(crate) fn to_close(node: &Arc<Node>) -> Box<Self> {
        Box::new(Self {
            closes: true,
            top: None,
            ..*Self::for_all(node, std::slice::from_ref(node))
        })
    }

    /// Looks once. Returns how long until the next look, or `None` if the wait is over.
    pub(crate) fn look(&mut self, now: Time) -> Option<Duration> {
        self.engines.extend(self.nodes.drain(..).filter_map(AwaitedEngine::new));
        let outside = self.top.take().map(|top| tenancies::outside(&top)).unwrap_or_default();
        self.tenancies.extend(
            outside.into_iter().filter_map(|(node, _, own)| AwaitedTenancy::new(node, own)),
        );
        let last_look = self.last_look.replace(now);
        let engines = self.engines.iter().map(|own| (&own.budget, &own.was_busy));
        for (budget, was_busy) in
            engines.chain(self.tenancies.iter().map(|own| (&own.budget, &own.was_busy)))
        {
            match last_look {
                None => budget.begin_wait(),
                Some(last_look) if *was_busy => budget.charge(last_look, now),
                Some(_) => {}
            }
        }
        self.find_busy();
        let overran = self.engines.extract_if(.., |awaited| awaited.overruns());
        let earlier = self.overran.len();
        self.overran.extend(overran);
        self.tenancies.retain(|awaited| !awaited.overruns());
        let tenancies = self.tenancies.iter().filter(|own| own.was_busy);
        let tenancies = tenancies.map(|own| own.budget.wait_left().0.min(LOOK_AT_TENANCY));
        let next_look = self.engines.iter().filter_map(AwaitedEngine::pace).chain(tenancies).min();
        self.engines.iter().for_each(AwaitedEngine::note_lack_of_time);
        // An engine that overran may have passed work on since the others were looked at.
        let next_look = (self.overran.len() > earlier).then_some(Duration::ZERO).or(next_look);
        if next_look.is_none() {
            self.overran.iter().for_each(AwaitedEngine::give_grace);
        }
        next_look
    }

    /// Work could slip from an engine that is not yet looked at to one that was seen idle. Two scans
    /// that agree show that all were idle at once, between the scans.
    fn find_busy(&mut self) {
        let first: Vec<_> = self.engines.iter().map(|awaited| awaited.engine.idle()).collect();
        let first_of_tenancies: Vec<_> =
            self.tenancies.iter().map(|own| own.tenancy.idle()).collect();
        for (own, first) in self.tenancies.iter_mut().zip(first_of_tenancies) {
            own.was_busy = first.is_none() || own.tenancy.idle() != first;
        }
        for (AwaitedEngine { engine, was_busy, .. }, first) in self.engines.iter_mut().zip(first) {
            *was_busy = match self.closes {
                true => !engine.try_close(),
                false => first.is_none() || engine.idle() != first,
            };
        }
    }
}

impl AwaitedTenancy {
    fn new(node: Arc<Node>, tenancy: Arc<dyn Tenancy>) -> Option<Self> {
        Some(Self { budget: node.budget()?.clone(), node, tenancy, was_busy: false })
    }

    /// If the service's handlers are busy at the end of their share, fails it and ends them.
    fn overruns(&self) -> bool {
        let (left, share) = self.budget.wait_left();
        if !self.was_busy || !left.is_zero() {
            return false;
        }
        let overrun = Overrun { deadline: share, blockers: self.tenancy.holdups() };
        self.tenancy.revoke(None);
        self.node
            .record
            .lock()
            .extras()
            .tenancies
            .retain(|_, other| !Arc::ptr_eq(other, &self.tenancy));
        self.node.fail(Phase::Idle, overrun.into());
        true
    }
}

impl AwaitedEngine {
    fn new(node: Arc<Node>) -> Option<Self> {
        let (engine, budget) = (node.engine()?, node.budget()?.clone());
        let has_overrun =
            matches!(node.record.lock().extras().engine_timing, EngineTiming::Overran(_));
        (!has_overrun).then_some(Self { node, engine, budget, was_busy: false })
    }

    /// If the engine is busy at the end of its share, fails it and interrupts its work.
    fn overruns(&self) -> bool {
        let (left, share) = self.budget.wait_left();
        if !self.was_busy || !left.is_zero() {
            return false;
        }
        let threads = self.engine.running().into_iter().map(|call| call.thread).collect();
        let overrun = Overrun { deadline: share, blockers: self.engine.holdups() };
        self.engine.finish_within(Duration::ZERO);
        if self.engine.idle().is_some() {
            self.note(overrun);
            return false;
        }
        self.engine.interrupt();
        self.node.record.lock().extras().engine_timing = EngineTiming::Overran(threads);
        self.node.fail(Phase::Idle, overrun.into());
        true
    }

    /// Tells the engine how much time it has. If it is busy, returns when to look at it again.
    fn pace(&self) -> Option<Duration> {
        if !self.was_busy {
            self.engine.finish_within(Duration::MAX);
            return None;
        }
        let (left, share) = self.budget.wait_left();
        let halts_in = self.engine.finish_within(left.saturating_sub(share / LOOKS * 2));
        Some(halts_in.unwrap_or(left).min((share / LOOKS).max(Duration::from_nanos(1))))
    }

    fn note_lack_of_time(&self) {
        let is_noted = || self.node.record.lock().extras().engine_timing != EngineTiming::InTime;
        if self.engine.parts().life.ran_out_of_time() && !is_noted() {
            let blockers = self.engine.holdups();
            self.note(Overrun { deadline: self.budget.wait_left().1, blockers });
        }
    }

    /// An engine that has halted for lack of time fails only if its unfinished work is not saved.
    fn note(&self, overrun: Overrun) {
        let timing = EngineTiming::Halted(overrun);
        let before = mem::replace(&mut self.node.record.lock().extras().engine_timing, timing);
        if before == EngineTiming::InTime {
            log_warn!(facts = Facts::of(self.node.path()); "`{}` starts no more work: its stop is out of time", self.node.path());
        }
    }

    fn give_grace(&self) {
        let (runtime, parts) = (self.node.runtime(), self.engine.parts());
        let (grace, began) = (GRACE.min(self.budget.next_share() / 4), runtime.deadline_now());
        let has_returned = || (!parts.meter.is_busy()).then_some(());
        let _ = wait_until(
            "an engine's calls to return",
            Some(runtime),
            &parts.life.changed,
            grace,
            has_returned,
        );
        self.budget.charge(began, runtime.deadline_now());
    }
}
