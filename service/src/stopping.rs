//! The steps that stop a subtree.

use std::sync::Arc;
use std::time::Duration;

use creel_core::{Duty, Runtime, catch, contain};
use creel_engine::LifeCycle;

use crate::agenda::{Running, Step};
use crate::idle::IdleWait;
use crate::node::Node;
use crate::runner::{InCharge, Locked, Progress, Turn};
use crate::{Phase, Service, ServiceContext, ServiceState, threads};

/// The longest that a stop waits for the logger to take its last lines.
const LOGGER_PATIENCE: Duration = Duration::from_secs(1);

impl<'a> Turn<'a> {
    pub(crate) fn shut(&self, mut agenda: Locked<'a>) -> InCharge {
        // Steps are pushed to the front, so the last comes first here. Pushing services in the order
        // of starting gives the reverse order.
        let (mut started, mut engines) = (Vec::new(), Vec::new());
        agenda.next(self.node, Step::Retire);
        self.node.clone().walk(&mut |node, life| {
            if life.stop_entered {
                return true;
            }
            agenda.next(node, Step::Stop);
            if life.extras.as_ref().is_some_and(|x| x.engine.is_some()) {
                agenda.next(node, Step::HandOverAll);
                agenda.next(node, Step::Close);
                engines.push(node.clone());
            } else if life.state == ServiceState::Started {
                started.push((node.clone(), Step::Drain));
            }
            true
        });
        let engines: Arc<[_]> = engines.into();
        // `on_unfinished` may give work to another engine, so a second wait follows the hand-over.
        agenda.next(self.node, Step::Quiesce(engines.clone()));
        engines.iter().for_each(|node| agenda.next(node, Step::HandOver { force: true }));
        agenda.next(self.node, Step::Quiesce(engines.clone()));
        engines.iter().for_each(|node| agenda.next(node, Step::Seal));
        started.into_iter().for_each(|step| agenda.steps.push_front(step));
        Some(())
    }

    pub(crate) fn drain(&self, agenda: Locked<'a>) -> InCharge {
        let service = self.node.life.lock().service.take();
        let hook = |service: &mut dyn Service| {
            let _role = self.node.role(Duty::Drain).enter();
            service.drain(self.cx)
        };
        self.hook(agenda, Phase::Drain, service, hook).map(drop)
    }

    pub(crate) fn seal(&self, mut agenda: Locked<'a>) -> InCharge {
        let Some((engine, budget)) = self.node.engine().zip(self.node.budget()) else {
            return Some(());
        };
        if !engine.parts().life.is_started() {
            agenda.engines.push(self.node.clone());
        }
        self.call(agenda, Phase::Drain, || contain(|| engine.drain(budget.left()))).map(drop)
    }

    /// Looks once, and leaves the wait on the agenda if it is not over.
    pub(crate) fn await_idle(&self, mut agenda: Locked<'a>, mut wait: Box<IdleWait>) -> Progress {
        // The keeper does not watch this step, which calls no user code and keeps its own deadlines.
        let (node, allowed, deadline) = (self.node.clone(), Duration::MAX, creel_core::Time::NEVER);
        let running = Running { node, phase: Phase::Idle, since: self.now, allowed, deadline };
        agenda.running.get_or_insert(running);
        drop(agenda);
        let next_look = wait.look(self.now);
        let mut agenda = self.tree.agenda.lock();
        let Some(next_look) = next_look else {
            agenda.running = None;
            return Progress::Made;
        };
        agenda.next(self.node, Step::AwaitIdle(wait));
        // A callback may be waiting for a halted engine's room, reply or job.
        let wants = |node: &&Arc<Node>| node.engine().is_some_and(|own| own.wants_hand_over());
        let wanted: Vec<_> = agenda.engines.iter().filter(wants).cloned().collect();
        wanted.iter().for_each(|node| agenda.next(node, Step::HandOver { force: false }));
        match wanted.is_empty() && !next_look.is_zero() {
            true => Progress::NoneUntil(self.now + next_look),
            false => Progress::Made,
        }
    }

    pub(crate) fn hand_over(&self, agenda: Locked<'a>, how: impl FnOnce(&LifeCycle)) -> InCharge {
        let hand_over = || contain(|| _ = self.node.engine().as_ref().map(how));
        self.call(agenda, Phase::Handover, hand_over).map(drop)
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

    fn stop_engine(&self, engine: &LifeCycle) {
        let (overran, lack_of_time) = {
            let mut life = self.node.life.lock();
            (life.overran, life.extras().lack_of_time.take())
        };
        if let Some(unfinished) = engine.count_unfinished() {
            if let Some(overrun) = lack_of_time {
                self.tree.fail(self.node, Phase::Idle, overrun.into());
            }
            self.tree.fail(self.node, Phase::Stop, unfinished);
        }
        if overran {
            // A call that began after the overrun is waited for, so that it is named if it hangs.
            let named = std::mem::take(&mut self.node.life.lock().extras().overran_threads);
            let mut stuck = engine.running();
            stuck.retain(|call| named.contains(&call.thread));
            threads::let_go(self.node, |name| stuck.iter().any(|stuck| stuck.thread == name));
        }
        threads::join_all(self.node);
        engine.release();
        let status = engine.status();
        self.tree.agenda.lock().engines.retain(|other| !Arc::ptr_eq(other, self.node));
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
        } else if let Some(budget) = self.node.budget().filter(|_| self.node.is_root()) {
            drop(agenda);
            // The process may exit next, so the logger gets a moment for the last lines.
            let (runtime, patience) =
                (&self.tree.runtime, LOGGER_PATIENCE.min(budget.next_share()));
            let is_written = || runtime.log_queue.try_join().then_some(());
            let _ = Runtime::wait(Some(runtime), &runtime.log_queue.written, patience, is_written);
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
