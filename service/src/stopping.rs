//! The steps that stop a subtree.

use std::sync::Arc;
use std::time::Duration;

use creel_core::{Role, Runtime, catch, contain};

use crate::agenda::Step;
use crate::engine::{WeakContext, report};
use crate::node::Node;
use crate::runner::{InCharge, Locked, Progress, Turn};
use crate::{Engine, Overrun, Phase, Service, ServiceContext, ServiceState, threads};

/// How long a worker of an engine that overran has to return, before it is left behind as stuck.
const GRACE: Duration = Duration::from_millis(100);

impl<'a> Turn<'a> {
    pub(crate) fn shut(&self, mut agenda: Locked<'a>) -> InCharge {
        // Pushing to the front in the order of starting gives the reverse order.
        let (mut started, mut engines) = (Vec::new(), Vec::new());
        agenda.next(self.node, Step::Retire);
        self.node.clone().walk(&mut |node, life| {
            if life.stop_entered {
                return true;
            }
            agenda.next(node, Step::Stop);
            if life.extras.as_ref().is_some_and(|x| x.engine.is_some()) {
                agenda.next(node, Step::Close);
                engines.push(node.clone());
            } else if life.state == ServiceState::Started {
                started.push((node.clone(), Step::Drain));
            }
            true
        });
        agenda.next(self.node, Step::Quiesce(engines.as_slice().into()));
        engines.iter().for_each(|node| agenda.next(node, Step::Seal));
        started.into_iter().for_each(|step| agenda.steps.push_front(step));
        Some(())
    }

    pub(crate) fn drain(&self, agenda: Locked<'a>) -> InCharge {
        let service = self.node.life.lock().service.take();
        let hook = |service: &mut dyn Service| {
            let _role = Role::Drain.enter(&self.tree.runtime);
            service.drain(self.cx)
        };
        self.hook(agenda, Phase::Drain, service, hook).map(drop)
    }

    pub(crate) fn seal(&self, agenda: Locked<'a>) -> InCharge {
        // Cancelling timers runs destructors.
        let seal = || self.node.engine().map_or(Ok(()), |engine| engine.drain());
        self.call(agenda, Phase::Drain, seal).map(drop)
    }

    pub(crate) fn quiesce(&self, agenda: Locked<'a>, nodes: &[Arc<Node>]) -> Progress {
        let scan = || -> Option<Vec<u64>> {
            nodes.iter().filter_map(working_engine).map(|engine| engine.idle()).collect()
        };
        // Work could slip from an engine not yet looked at to one already seen idle. Two scans that
        // agree show that all were idle at once, between them.
        let all_idle = || loop {
            match (scan(), scan()) {
                (Some(first), Some(second)) if first != second => {}
                (first, second) => return first.and(second).is_some(),
            }
        };
        self.wait_for_idle(agenda, nodes, all_idle, || Step::Quiesce(nodes.into()))
    }

    pub(crate) fn close(&self, agenda: Locked<'a>) -> Progress {
        let closed = || working_engine(self.node).is_none_or(|engine| engine.close(false));
        self.wait_for_idle(agenda, std::slice::from_ref(self.node), closed, || Step::Close)
    }

    /// Looks once, and leaves the step on the agenda if it is not over. At the deadline, the engines
    /// that are busy are given up.
    fn wait_for_idle(
        &self,
        mut agenda: Locked<'a>,
        nodes: &[Arc<Node>],
        is_over: impl FnOnce() -> bool,
        again: impl FnOnce() -> Step,
    ) -> Progress {
        // The engines finish together, so the one that is allowed the longest sets the deadline.
        let longest = nodes.iter().map(|node| node.deadlines).max_by_key(|all| all.stop);
        let Some(deadlines) = longest else { return Progress::Made };
        let deadline = match &agenda.running {
            Some(running) => running.deadline,
            None => self.begin(&mut agenda, Phase::Idle, deadlines),
        };
        drop(agenda);
        if !is_over() {
            if self.now < deadline {
                self.tree.agenda.lock().next(self.node, again());
                return Progress::NoneUntil(deadline);
            }
            if !self.give_up(nodes, deadlines.stop) {
                // Work that bounces between engines was in none of them as each was looked at.
                self.tree.agenda.lock().next(self.node, again());
                return Progress::Made;
            }
        }
        self.tree.agenda.lock().running = None;
        Progress::Made
    }

    /// Fails the busy engines, if there are any, and halts them, or they would pass their work on.
    fn give_up(&self, nodes: &[Arc<Node>], deadline: Duration) -> bool {
        let is_busy = |node: &&Arc<Node>| working_engine(node).is_some_and(|e| e.idle().is_none());
        let busy: Vec<_> = nodes.iter().filter(is_busy).collect();
        for node in &busy {
            let Some(engine) = node.engine() else { continue };
            let status = engine.status();
            engine.gate().halt();
            let mut blockers: Vec<_> = status.running.iter().map(ToString::to_string).collect();
            if let pending @ 1.. = status.totals.pending {
                blockers
                    .push(format!("a backlog or an endless cascade (items pending: {pending})"));
            }
            node.life.lock().given_up = true;
            self.tree.fail(node, Phase::Idle, Overrun { deadline, blockers }.into());
        }
        !busy.is_empty()
    }

    pub(crate) fn stop(&self, agenda: Locked<'a>) -> InCharge {
        let (service, inited, has_extras) = {
            let mut life = self.node.life.lock();
            life.stop_entered = true;
            life.extras.iter().flat_map(|x| &x.late_token).for_each(|token| token.fire());
            (life.service.take(), life.init_entered, life.extras.is_some())
        };
        let mut agenda = self.call(agenda, Phase::Stop, || {
            if let Some(engine) = has_extras.then(|| self.node.engine()).flatten() {
                self.stop_engine(&engine);
            }
            match service {
                Some(service) => stop_service(self.cx, service, inited),
                None => threads::join_all(self.node),
            }
            Ok(())
        })?;
        let now = agenda.returned.unwrap_or(self.now);
        self.node.end(&mut agenda, now);
        Some(())
    }

    fn stop_engine(&self, engine: &Arc<dyn Engine>) {
        engine.attach(WeakContext::of(self.cx));
        engine.close(true);
        if self.node.life.lock().given_up {
            let returned = || engine.status().running.is_empty().then_some(());
            // The rest of this step needs time too, or what is left would miss the stop's error.
            let grace = GRACE.min(self.node.deadlines.stop / 4);
            let _ =
                Runtime::wait(Some(&self.tree.runtime), &engine.gate().changed, grace, returned);
            let stuck = engine.status().running;
            threads::let_go(self.node, |name| stuck.iter().any(|stuck| stuck.thread == name));
        }
        threads::join_all(self.node);
        report(engine.clone()).for_each(|error| self.tree.fail(self.node, Phase::Stop, error));
        let status = engine.status();
        self.tree.agenda.lock().engines.retain(|other| !Arc::ptr_eq(other, engine));
        let mut life = self.node.life.lock();
        let extras = life.extras();
        extras.last_status = Some(status);
        let _held = (extras.engine.take(), extras.actor.take());
        drop(life);
    }

    pub(crate) fn retire(&self, agenda: Locked<'a>) -> InCharge {
        let parent = self.node.parent().filter(|_| self.node.life.lock().leaving);
        if let Some(parent) = parent {
            parent.life.lock().extras().children.remove(self.node);
            self.supervise(agenda, &parent);
        }
        Some(())
    }
}

impl Node {
    /// The node's stop has ended, or overrun.
    pub(crate) fn end(self: &Arc<Self>, agenda: &mut Locked<'_>, now: creel_core::Time) {
        let has_listeners = {
            let mut life = self.life.lock();
            life.retired = true;
            life.extras.as_ref().is_some_and(|x| !x.listeners.is_empty())
        };
        if has_listeners {
            agenda.next(self, Step::DropListeners);
        }
        agenda.set_state(self, ServiceState::Stopped, now);
    }
}

/// The node's engine, if the tree has to wait for its work.
fn working_engine(node: &Arc<Node>) -> Option<Arc<dyn Engine>> {
    let given_up = node.life.lock().given_up;
    node.engine().filter(|engine| !given_up && engine.gate().is_started())
}

/// Runs the `stop` hook if `init` was entered, joins the service's threads and drops it.
pub(crate) fn stop_service(cx: &ServiceContext, mut service: Box<dyn Service>, inited: bool) {
    let node = &cx.0;
    let check = |result: anyhow::Result<()>| {
        result.unwrap_or_else(|cause| node.tree.fail(node, Phase::Stop, cause));
    };
    if inited {
        check(catch(|| service.stop(cx)));
    }
    threads::join_all(node);
    check(contain(|| drop(service)));
}
