//! Carries out the agenda's steps: the frame around each hook, and the steps that bring services up.

use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::MutexGuard;
use creel_core::{Duty, Time, catch};

use crate::agenda::{Agenda, Running, Step};
use crate::idle::IdleWait;
use crate::node::Node;
use crate::simulated::Simulated;
use crate::tree::Tree;
use crate::{Phase, Service, ServiceContext, ServiceState, stopping};

pub(crate) type Locked<'a> = MutexGuard<'a, Agenda>;

pub(crate) enum Progress {
    Made,
    /// There is nothing to do before this time, unless the runner is woken.
    NoneUntil(Time),
    /// The tree has finished, or the runner has been replaced.
    Over,
}

/// One step by one runner.
pub(crate) struct Turn<'a> {
    pub(crate) tree: &'a Tree,
    pub(crate) cx: &'a ServiceContext,
    pub(crate) node: &'a Arc<Node>,
    pub(crate) now: Time,
    runner: u64,
}

impl Tree {
    pub(crate) fn step(&self, runner: u64) -> Progress {
        // Declared before the lock, to be dropped after it: they may own a user's values.
        let (cx, step);
        let mut agenda = self.agenda.lock();
        if agenda.runner != runner {
            return Progress::Over;
        }
        let Some(next) = agenda.steps.pop_front() else {
            return if agenda.finished { Progress::Over } else { Progress::NoneUntil(Time::NEVER) };
        };
        (cx, step) = (ServiceContext(next.0), next.1);
        let now = agenda.returned.take().unwrap_or_else(|| self.runtime.deadline_now());
        let _role = cx.0.role(Duty::Hooks).enter();
        let turn = Turn { tree: self, cx: &cx, node: &cx.0, now, runner };
        if let Step::AwaitIdle(wait) = step {
            return turn.await_idle(agenda, wait);
        }
        let in_charge = match &step {
            Step::CatchUp => turn.catch_up(agenda),
            Step::Init => turn.init(agenda),
            Step::Start => turn.start(agenda),
            Step::Reach(state) => turn.reach(agenda, *state),
            Step::Shut => turn.shut(agenda),
            Step::Drain => turn.drain(agenda),
            Step::Seal => turn.seal(agenda),
            Step::Quiesce(nodes) => return turn.await_idle(agenda, IdleWait::for_all(nodes)),
            Step::Close => return turn.await_idle(agenda, IdleWait::to_close(turn.node)),
            Step::AwaitIdle(_) => unreachable!("handled above"),
            Step::HandOver { force } => turn.hand_over(agenda, |engine| engine.hand_over(*force)),
            Step::HandOverAll => turn.hand_over(agenda, |engine| engine.close()),
            Step::Stop => turn.stop(agenda),
            Step::Retire => turn.retire(agenda),
            Step::Rebuild => turn.rebuild(agenda),
            Step::Notify(listener, from, to) => turn.notify(agenda, listener, *from, *to),
            Step::DropListeners => turn.drop_listeners(agenda),
            Step::Done => turn.done(agenda),
        };
        if in_charge.is_some() { Progress::Made } else { Progress::Over }
    }
}

/// `None` if the step overran, and another runner has gone on without this one.
pub(crate) type InCharge = Option<()>;

impl<'a> Turn<'a> {
    /// Marks the step as under way, which puts it under its deadline.
    fn begin(&self, agenda: &mut Agenda, phase: Phase) {
        let deadlines = self.node.deadlines;
        let share = self.node.is_stopping().then(|| self.node.budget()).flatten();
        let share = share.map(|budget| budget.next_share());
        let allowed = match phase {
            Phase::Init | Phase::Start => deadlines.start.min(share.unwrap_or(Duration::MAX)),
            _ => share.unwrap_or(deadlines.stop),
        };
        let deadline = self.now + allowed;
        let node = self.node.clone();
        agenda.running = Some(Running { node, phase, since: self.now, allowed, deadline });
        if deadline < agenda.keeper_wakes {
            agenda.keeper_wakes = deadline;
            self.tree.runtime.keeper.notify();
        }
    }

    /// Runs user code under a deadline and outside the lock. Its error fails the node.
    pub(crate) fn call(
        &self,
        mut agenda: Locked<'a>,
        phase: Phase,
        code: impl FnOnce() -> anyhow::Result<()>,
    ) -> Option<Locked<'a>> {
        self.begin(&mut agenda, phase);
        drop(agenda);
        if let Err(cause) = catch(code) {
            self.tree.fail(self.node, phase, cause);
        }
        let mut agenda = self.tree.agenda.lock();
        (agenda.runner == self.runner).then(|| {
            let now = self.tree.runtime.deadline_now();
            self.node.charge(self.now, now);
            (agenda.running, agenda.returned) = (None, Some(now));
            agenda
        })
    }

    /// Runs a hook. If it overruns and returns only after its service's turn to stop, that is
    /// stopped here.
    pub(crate) fn hook(
        &self,
        agenda: Locked<'a>,
        phase: Phase,
        service: Option<Box<dyn Service>>,
        hook: impl FnOnce(&mut dyn Service) -> anyhow::Result<()>,
    ) -> Option<Locked<'a>> {
        let Some(mut service) = service else { return Some(agenda) };
        let agenda = self.call(agenda, phase, || hook(&mut *service));
        let mut life = self.node.life.lock();
        if life.stop_entered {
            drop(life);
            stopping::stop_service(self.cx, service, true);
        } else {
            life.service = Some(service);
        }
        agenda
    }

    /// Whether a stop cuts bringing this node up short.
    fn is_cut(&self, agenda: &Agenda) -> bool {
        let deferred = || {
            let root = self.node.root().life.lock().stopped_by;
            // A late child's failure goes only to its caller, which leaves the stop deferred.
            let has_failed = || self.node.ancestry().any(|node| node.failure().is_some());
            let with_root = self.node.life.lock().stopped_by == root;
            agenda.deferred && with_root && !has_failed()
        };
        self.node.is_stopping() && !deferred()
    }

    fn catch_up(&self, mut agenda: Locked<'a>) -> InCharge {
        match self.node.parent().map(|parent| parent.state()) {
            Some(ServiceState::Inited) => agenda.next(self.node, Step::Init),
            Some(ServiceState::Started) => agenda.next(self.node, Step::Start),
            _ => {}
        }
        Some(())
    }

    fn init(&self, agenda: Locked<'a>) -> InCharge {
        if self.is_cut(&agenda) {
            return Some(());
        }
        let service = {
            let mut life = self.node.life.lock();
            if std::mem::replace(&mut life.init_entered, true) {
                return Some(());
            }
            life.service.take()
        };
        let agenda = self.hook(agenda, Phase::Init, service, |service| {
            self.node.engine().map_or(Ok(()), |engine| engine.check())?;
            service.init(self.cx)
        })?;
        self.raise_children(agenda, ServiceState::Inited)
    }

    fn start(&self, mut agenda: Locked<'a>) -> InCharge {
        if self.is_cut(&agenda) {
            return Some(());
        }
        let (service, engine) = {
            let mut life = self.node.life.lock();
            if !life.init_entered {
                agenda.next(self.node, Step::Start);
                agenda.next(self.node, Step::Init);
            }
            if life.state != ServiceState::Inited {
                return Some(());
            }
            (life.service.take(), life.extras.as_ref().and_then(|x| x.engine.clone()))
        };
        agenda.engines.extend(engine.as_ref().map(|_| self.node.clone()));
        let agenda = self.hook(agenda, Phase::Start, service, |service| {
            let Some(engine) = engine else { return service.start(self.cx) };
            engine.start()?;
            if let Some(simulator) = self.tree.runtime.simulator() {
                let actor: Arc<dyn creel_core::Actor> =
                    Arc::new(Simulated::new(engine, self.node.clone()));
                simulator.add(Arc::downgrade(&actor));
                self.node.life.lock().extras().actor = Some(actor);
            }
            Ok(())
        })?;
        self.raise_children(agenda, ServiceState::Started)
    }

    /// After a node's own hook: its children follow, and then it takes the state.
    fn raise_children(&self, mut agenda: Locked<'a>, state: ServiceState) -> InCharge {
        let (children, failed) = {
            let mut life = self.node.life.lock();
            (life.init_returned, life.grew) = (true, false);
            let failure = life.extras.as_ref().and_then(|x| x.failure.as_ref());
            (life.children(), failure.is_some())
        };
        if children.is_empty() && !failed {
            let now = agenda.returned.unwrap_or(self.now);
            agenda.set_state(self.node, state, now);
            return Some(());
        }
        agenda.next(self.node, Step::Reach(state));
        for child in children.into_iter().rev() {
            let step = if state == ServiceState::Inited { Step::Init } else { Step::Start };
            agenda.steps.push_front((child, step));
        }
        Some(())
    }

    fn reach(&self, mut agenda: Locked<'a>, state: ServiceState) -> InCharge {
        if self.is_cut(&agenda) {
            // It has still come up, if the stop came only after the last hook below it had finished.
            let children = self.node.life.lock().children();
            let failure = self.node.failure();
            let hook_failed = failure
                .iter()
                .flat_map(|f| f.later().iter().chain([f]))
                .any(|f| matches!(f.phase(), Phase::Init | Phase::Start));
            if hook_failed || !children.iter().all(|child| child.life.lock().has_reached(state)) {
                return Some(());
            }
        } else if self.node.life.lock().grew {
            return self.raise_children(agenda, state);
        }
        agenda.set_state(self.node, state, self.now);
        Some(())
    }

    fn done(&self, mut agenda: Locked<'a>) -> InCharge {
        agenda.done += 1;
        let mut life = self.node.life.lock();
        if !self.node.is_stopping() {
            life.watched = false;
        } else if self.node.is_root() && life.stopped_by == agenda.done {
            agenda.finished = true;
        }
        drop(life);
        // Only rebuilds can be left. Their nodes hold the tree, and a simulation steps no further.
        let unwanted = agenda
            .finished
            .then(|| (std::mem::take(&mut agenda.rebuilds), std::mem::take(&mut agenda.steps)));
        // The keeper has no deadline to wake for any more.
        if agenda.finished || (agenda.steps.is_empty() && agenda.keeper_wakes != Time::NEVER) {
            self.tree.runtime.keeper.notify();
        }
        drop((agenda, unwanted));
        self.tree.changed.notify();
        Some(())
    }
}
