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
use crate::step_run::{InCharge, Locked, StepRun};
use crate::token::StopToken;
use crate::{supervising, tenancies, threads};

/// The longest that a stop waits for the logger to take its last lines.
const LOGGER_TIMEOUT: Duration = Duration::from_secs(1);

/// Lays out a stop. Within each part, services come in the reverse of their order of starting.
pub(crate) fn plan_stop<'a>(run: &StepRun<'a>, mut agenda: Locked<'a>) -> InCharge<'a> {
    let (top, mut engines, mut stops) = (run.node, Vec::new(), Steps::new());
    let mut observers = Steps::new();
    lay_out(top, &mut stops, &mut |node, record, steps| {
        if record
            .extras
            .as_ref()
            .is_some_and(|own| own.observer.is_some() || own.start_observer.is_some())
        {
            observers.push_back((node.clone(), Step::EndObserver));
        }
        if record.engine().is_some() {
            steps.push_back((node.clone(), Step::AwaitIdle(IdleWait::to_close(node))));
            steps.push_back((node.clone(), Step::Close));
            engines.push(node.clone());
        }
        steps.push_back((node.clone(), Step::Stop));
    });
    let await_idle = || (top.clone(), Step::AwaitIdle(IdleWait::for_all(top, &engines)));
    let steps = agenda.steps(run.operation);
    lay_out(top, steps, &mut |node, record, steps| {
        if record.extras.as_ref().is_some_and(|extras| extras.supervision.is_some()) {
            steps.push_back((node.clone(), Step::ReleaseHeld));
        }
        if record.state == ServiceState::Started {
            steps.push_back((node.clone(), Step::Drain));
        }
    });
    steps.extend(engines.iter().map(|node| (node.clone(), Step::RefuseOutsiders)));
    steps.push_back((top.clone(), Step::CloseTenancies));
    steps.push_back(await_idle());
    steps.extend(engines.iter().map(|node| (node.clone(), Step::HandOver { force: true })));
    // `on_unfinished` may give work to another engine, so a second wait follows the hand-over.
    steps.push_back(await_idle());
    steps.push_back((top.clone(), Step::RevokeTenancies));
    steps.append(&mut stops);
    steps.append(&mut observers);
    steps.push_back((top.clone(), Step::AfterStop));
    Some(agenda)
}

/// Adds the steps that `own_steps` gives each service that has yet to stop: the children's in reverse
/// order or side by side, and then the parent's.
fn lay_out(
    node: &Arc<Node>,
    steps: &mut Steps,
    own_steps: &mut impl FnMut(&Arc<Node>, &Record, &mut Steps),
) {
    let mut record = node.record.lock();
    let (children, forks) = record.children_and_forks();
    if !children.is_empty() {
        drop(record);
        let mut branches = Vec::new();
        for child in children.into_iter().rev() {
            let mut branch = Steps::new();
            lay_out(&child, if forks { &mut branch } else { steps }, own_steps);
            branches.extend((!branch.is_empty()).then_some((child, branch)));
        }
        steps.extend((!branches.is_empty()).then(|| (node.clone(), Step::Fork(branches))));
        record = node.record.lock();
    }
    if record.life < Life::Stopping {
        own_steps(node, &record, steps);
    }
}

pub(crate) fn close_tenancies<'a>(run: &StepRun<'a>, agenda: Locked<'a>) -> InCharge<'a> {
    tenancies::outside(run.node).iter().for_each(|(.., tenancy)| tenancy.refuse_outsiders());
    Some(agenda)
}

/// After this and the wait that follows it, no handler of the subtree runs beside a `stop` hook.
pub(crate) fn revoke_tenancies<'a>(run: &StepRun<'a>, mut agenda: Locked<'a>) -> InCharge<'a> {
    tenancies::revoke(run.node, None);
    run.push_next(&mut agenda, run.node, Step::AwaitIdle(IdleWait::for_all(run.node, &[])));
    Some(agenda)
}

pub(crate) fn refuse_outsiders<'a>(run: &StepRun<'a>, mut agenda: Locked<'a>) -> InCharge<'a> {
    let Some((engine, budget)) = run.node.engine().zip(run.node.budget()) else {
        return Some(agenda);
    };
    agenda.engines.insert(engine.parts().identity.number(), run.node.clone());
    run.call(agenda, Phase::Drain, || catch_panic(|| engine.refuse_outsiders(budget.left())))
}

/// Looks once, and leaves the wait on the agenda if it is not over. Returns how long the runner has
/// nothing to do.
pub(crate) fn await_idle(
    run: &StepRun<'_>,
    mut agenda: Locked<'_>,
    mut wait: Box<IdleWait>,
) -> Duration {
    if agenda.operations.get(run.operation).running.is_none() {
        run.begin(&mut agenda, Phase::Idle);
    }
    drop(agenda);
    let next_look = wait.look(run.now);
    let mut agenda = run.tree.agenda.lock();
    let Some(next_look) = next_look else {
        agenda.operations.get(run.operation).running = None;
        return Duration::ZERO;
    };
    run.push_next(&mut agenda, run.node, Step::AwaitIdle(wait));
    // A callback may be waiting for a halted engine's room, reply or job.
    let wants = |node: &&Arc<Node>| {
        node.engine().is_some_and(|own| {
            own.parts().gate.has_waiters()
                && may_hand_over(&agenda, run.operation, node)
                && own.wants_hand_over()
        })
    };
    let wanted: Vec<_> =
        agenda.engines.values().filter(|node| node.is_stopping()).filter(wants).cloned().collect();
    wanted
        .iter()
        .for_each(|node| run.push_next(&mut agenda, node, Step::HandOver { force: false }));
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

pub(crate) fn hand_over<'a>(
    run: &StepRun<'a>,
    agenda: Locked<'a>,
    how: impl FnOnce(&LifeCycle),
) -> InCharge<'a> {
    let code = || catch_panic(|| _ = run.node.engine().as_ref().map(how));
    // Another runner may have kept off this engine meanwhile.
    run.call(agenda, Phase::Handover, code).inspect(|_| run.tree.runtime.runner.notify())
}

pub(crate) fn stop<'a>(run: &StepRun<'a>, agenda: Locked<'a>) -> InCharge<'a> {
    let mut record = run.node.record.lock();
    let init_was_entered = mem::replace(&mut record.life, Life::Stopping) != Life::Built;
    record.extras.iter().flat_map(|extras| &extras.late_token).for_each(StopToken::fire);
    let (hooks, engine) = (record.hooks.take(), record.engine().cloned());
    drop(record);
    let mut agenda = run.call(agenda, Phase::Stop, || {
        engine.into_iter().for_each(|engine| stop_engine(run, &engine));
        run.stop_service(hooks, init_was_entered);
        Ok(())
    })?;
    let now = run.latest_time(&mut agenda);
    agenda.mark_stopped(run.operation, run.node, now);
    Some(agenda)
}

fn stop_engine(run: &StepRun<'_>, engine: &LifeCycle) {
    let node = run.node;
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
    run.tree.agenda.lock().engines.remove(&engine.parts().identity.number());
    let mut record = node.record.lock();
    let extras = record.extras();
    // The caller holds the engine too, so nothing of the user's is dropped under this lock.
    (extras.last_status, extras.engine, extras.actor) = (Some(status), None, None);
}

pub(crate) fn end_observer<'a>(run: &StepRun<'a>, agenda: Locked<'a>) -> InCharge<'a> {
    let mut record = run.node.record.lock();
    let observer = (record.extras().start_observer.take(), record.extras().observer.take());
    drop(record);
    run.call(agenda, Phase::Listener, || dispose(observer))
}

pub(crate) fn after_stop<'a>(run: &StepRun<'a>, agenda: Locked<'a>) -> InCharge<'a> {
    let (node, runtime) = (run.node, &run.tree.runtime);
    if let Some(parent) = node.parent().filter(|_| node.record.lock().leaves()) {
        return supervising::leave(run, agenda, &parent);
    }
    let Some(budget) = node.budget().filter(|_| node.is_root()) else { return Some(agenda) };
    drop(agenda);
    // The process may exit next, so the logger gets a moment for the last lines.
    let (log, timeout) = (&runtime.log_queue, LOGGER_TIMEOUT.min(budget.next_share()));
    let _ = wait_until("the logger", Some(runtime), &log.written, timeout, || {
        log.try_join().then_some(())
    });
    Some(run.tree.agenda.lock())
}
