//! The steps that stop a subtree.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{catch_panic, dispose, wait_until};
use creel_engine::LifeCycle;

use crate::agenda::Agenda;
use crate::error::Phase;
use crate::idle::IdleWait;
use crate::node::{EngineTiming, Life, Node, Record};
use crate::operations::Operation;
use crate::state::ServiceState;
use crate::step::{Step, Steps};
use crate::step_run::{StepRun, stop_service};
use crate::token::StopToken;
use crate::tree::Tree;
use crate::{supervising, tenancies, threads};

/// The longest that a stop waits for the logger to take its last lines.
const LOGGER_TIMEOUT: Duration = Duration::from_secs(1);

/// Lays out a stop. Within each part, services come in the reverse of their order of starting.
pub(crate) fn plan_stop(run: &mut StepRun<'_>) {
    let (top, mut engines, mut observers) = (run.node, Vec::new(), Steps::new());
    let mut layout = Layout::default();
    lay_out(top, &mut layout, &mut |node, record, Layout { drains, stops }| {
        let extras = record.extras.as_ref();
        if extras.is_some_and(|own| own.supervision.is_some()) {
            drains.push_back((node.clone(), Step::ReleaseHeld));
        }
        if record.state == ServiceState::Started {
            drains.push_back((node.clone(), Step::Drain));
        }
        if record.engine().is_some() {
            stops.push_back((node.clone(), Step::AwaitIdle(IdleWait::to_close(node))));
            stops.push_back((node.clone(), Step::Close));
            engines.push(node.clone());
        }
        stops.push_back((node.clone(), Step::Stop));
        if extras.is_some_and(|own| own.observer.is_some() || own.start_observer.is_some()) {
            observers.push_back((node.clone(), Step::EndObserver));
        }
    });
    let await_idle = || (top.clone(), Step::AwaitIdle(IdleWait::for_all(top, &engines)));
    let steps = &mut run.own_operation().steps;
    steps.append(&mut layout.drains);
    steps.extend(engines.iter().map(|node| (node.clone(), Step::RefuseOutsiders)));
    steps.push_back((top.clone(), Step::CloseTenancies));
    steps.push_back(await_idle());
    steps.extend(engines.iter().map(|node| (node.clone(), Step::HandOver { force: true })));
    // `on_unfinished` may give work to another engine, so a second wait follows the hand-over.
    steps.push_back(await_idle());
    steps.push_back((top.clone(), Step::RevokeTenancies));
    steps.append(&mut layout.stops);
    steps.append(&mut observers);
    steps.push_back((top.clone(), Step::AfterStop));
}

/// The two parts of a stop that go through the services one by one.
#[derive(Default)]
struct Layout {
    drains: Steps,
    stops: Steps,
}

/// Adds the steps that `own_steps` gives each service that has yet to stop: the children's in reverse
/// order or side by side, and then the parent's.
fn lay_out(
    node: &Arc<Node>,
    layout: &mut Layout,
    own_steps: &mut impl FnMut(&Arc<Node>, &Record, &mut Layout),
) {
    let mut record = node.record.lock();
    let (children, forks) = record.children_and_forks();
    if !children.is_empty() {
        drop(record);
        let (mut drains, mut stops) = (Vec::new(), Vec::new());
        for child in children.into_iter().rev() {
            let mut branch = Layout::default();
            lay_out(&child, if forks { &mut branch } else { layout }, own_steps);
            drains.extend((!branch.drains.is_empty()).then(|| (child.clone(), branch.drains)));
            stops.extend((!branch.stops.is_empty()).then_some((child, branch.stops)));
        }
        layout.drains.extend((!drains.is_empty()).then(|| (node.clone(), Step::Fork(drains))));
        layout.stops.extend((!stops.is_empty()).then(|| (node.clone(), Step::Fork(stops))));
        record = node.record.lock();
    }
    if record.life < Life::Stopping {
        own_steps(node, &record, layout);
    }
}

pub(crate) fn close_tenancies(run: &mut StepRun<'_>) {
    tenancies::outside(run.node).iter().for_each(|(.., tenancy)| tenancy.refuse_outsiders());
}

/// After this and the wait that follows it, no handler of the subtree runs beside a `stop` hook.
pub(crate) fn revoke_tenancies(run: &mut StepRun<'_>) {
    tenancies::revoke(run.node, None);
    run.push_next(run.node.clone(), Step::AwaitIdle(IdleWait::for_all(run.node, &[])));
}

pub(crate) fn refuse_outsiders(run: &mut StepRun<'_>) {
    let node = run.node;
    let Some((engine, budget)) = node.engine().zip(node.budget()) else { return };
    run.agenda().engines.insert(engine.parts().identity.number(), node.clone());
    run.call(Phase::Drain, || catch_panic(|| engine.refuse_outsiders(budget.left())));
}

/// Looks once, and leaves the wait on the agenda if it is not over. Returns how long the runner has
/// nothing to do.
pub(crate) fn await_idle(run: &mut StepRun<'_>, mut wait: Box<IdleWait>) -> Duration {
    if run.own_operation().running.is_none() {
        run.begin(Phase::Idle);
    }
    let (now, operation) = (run.now, run.operation);
    let Some(next_look) = run.unlocked(|| wait.look(now)) else {
        run.own_operation().running = None;
        return Duration::ZERO;
    };
    run.push_next(run.node.clone(), Step::AwaitIdle(wait));
    // A callback may be waiting for a halted engine's room, reply or job.
    let agenda = &*run.agenda();
    let wants = |node: &&Arc<Node>| {
        node.engine().is_some_and(|own| {
            own.parts().gate.has_waiters()
                && may_hand_over(agenda, operation, node)
                && own.wants_hand_over()
        })
    };
    let wanted: Vec<_> =
        agenda.engines.values().filter(|node| node.is_stopping()).filter(wants).cloned().collect();
    wanted.iter().for_each(|node| run.push_next(node.clone(), Step::HandOver { force: false }));
    if wanted.is_empty() { next_look } else { Duration::ZERO }
}

/// Whether no other runner is at work on this stopping engine, or can be before this operation goes on.
fn may_hand_over(Agenda { operations, .. }: &Agenda, operation: u64, engine: &Arc<Node>) -> bool {
    let Some(own) = operations.find(operation) else { return false };
    let stop = engine.stopped_by().and_then(|stop| operations.find(stop));
    let waits_for_this = |other: &Operation| own.top.is_within(&other.top);
    let is_at_work = |other: &Operation| {
        let is_branch = other.request == own.request && engine.is_within(&other.top);
        let running = other.running.iter().filter(|step| step.phase == Phase::Handover);
        let next = other
            .steps
            .iter()
            .take_while(|(_, step)| matches!(step, Step::HandOver { force: false }));
        let mut handed_over = running.map(|step| &step.node).chain(next.map(|(node, _)| node));
        (is_branch && !waits_for_this(other)) || handed_over.any(|node| Arc::ptr_eq(node, engine))
    };
    (engine.is_within(&own.top) || stop.is_some_and(waits_for_this))
        && !operations.iter().any(|(_, other)| is_at_work(other))
}

pub(crate) fn hand_over(run: &mut StepRun<'_>, how: impl FnOnce(&LifeCycle)) {
    let node = run.node;
    run.call(Phase::Handover, || catch_panic(|| _ = node.engine().as_ref().map(how)));
    // Another runner may have kept off this engine meanwhile.
    run.tree.runtime.runner.notify();
}

pub(crate) fn stop(run: &mut StepRun<'_>) {
    let (node, tree) = (run.node, run.tree);
    let mut record = node.record.lock();
    let init_was_entered = mem::replace(&mut record.life, Life::Stopping) != Life::Built;
    record.extras.iter().flat_map(|extras| &extras.late_token).for_each(StopToken::fire);
    let (hooks, engine) = (record.hooks.take(), record.engine().cloned());
    drop(record);
    let is_in_time = run.call(Phase::Stop, || {
        engine.into_iter().for_each(|engine| stop_engine(tree, node, &engine));
        stop_service(node, hooks, init_was_entered);
        Ok(())
    });
    if is_in_time {
        run.set_state(ServiceState::Stopped);
    }
}

fn stop_engine(tree: &Tree, node: &Arc<Node>, engine: &LifeCycle) {
    let timing = mem::take(&mut node.record.lock().extras().engine_timing);
    if let Some(unfinished) = engine.count_unfinished() {
        if let EngineTiming::Halted(overrun) = &timing {
            node.fail(Phase::Idle, overrun.clone().into());
        }
        node.fail(Phase::Stop, unfinished);
    }
    if let EngineTiming::Overran(named) = timing {
        // A call that began after the overrun is waited for, so that it is named if it hangs.
        let mut stuck = engine.running();
        stuck.retain(|call| named.contains(&call.thread));
        let is_stuck = |name: &str| stuck.iter().any(|call| call.thread == name);
        node.record.lock().extras().threads.retain(|thread| !is_stuck(&thread.name));
    }
    threads::join_all(node);
    engine.release();
    let status = engine.status();
    tree.agenda.lock().engines.remove(&engine.parts().identity.number());
    let mut record = node.record.lock();
    let extras = record.extras();
    // The caller holds the engine too, so nothing of the user's is dropped under this lock.
    (extras.last_status, extras.engine, extras.actor) = (Some(status), None, None);
}

pub(crate) fn end_observer(run: &mut StepRun<'_>) {
    let mut record = run.node.record.lock();
    let observer = (record.extras().start_observer.take(), record.extras().observer.take());
    drop(record);
    run.call(Phase::Listener, || dispose(observer));
}

pub(crate) fn after_stop(run: &mut StepRun<'_>) {
    let (node, runtime) = (run.node, &run.tree.runtime);
    if let Some(parent) = node.parent().filter(|_| node.record.lock().leaves()) {
        return supervising::leave(run, &parent);
    }
    let Some(budget) = node.budget().filter(|_| node.is_root()) else { return };
    // The process may exit next, so the logger gets a moment for the last lines.
    let (log, timeout) = (&runtime.log_queue, LOGGER_TIMEOUT.min(budget.next_share()));
    let is_written = || log.try_join().then_some(());
    let _ =
        run.unlocked(|| wait_until("the logger", Some(runtime), &log.written, timeout, is_written));
}
