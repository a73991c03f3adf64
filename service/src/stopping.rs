//! The steps that stop a subtree.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Duty, catch_panic, wait_until};
use creel_engine::LifeCycle;

use crate::agenda::Step;
use crate::error::Phase;
use crate::idle::IdleWait;
use crate::node::{EngineTiming, Hook, Life, Node};
use crate::state::ServiceState;
use crate::step_run::{InCharge, Locked, StepRun};
use crate::token::StopToken;
use crate::{supervising, threads};

/// The longest that a stop waits for the logger to take its last lines.
const LOGGER_TIMEOUT: Duration = Duration::from_secs(1);

/// Lays out a stop. Within each part, services come in the reverse of their order of starting.
pub(crate) fn plan_stop<'a>(run: &StepRun<'a>, mut agenda: Locked<'a>) -> InCharge<'a> {
    // Each step that is pushed comes before those pushed so far, so read this from the bottom up.
    let (top, mut started, mut engines) = (run.node, Vec::new(), Vec::new());
    agenda.push_next(top, Step::AfterStop);
    top.walk(&mut |node, record| {
        if record.life >= Life::Stopping {
            return;
        }
        agenda.push_next(node, Step::Stop);
        if record.engine().is_some() {
            agenda.push_next(node, Step::Close);
            agenda.push_next(node, Step::AwaitIdle(IdleWait::to_close(node)));
            engines.push(node.clone());
        }
        started.extend((record.state == ServiceState::Started).then(|| node.clone()));
    });
    // `on_unfinished` may give work to another engine, so a second wait follows the hand-over.
    agenda.push_next(top, Step::AwaitIdle(IdleWait::for_all(&engines)));
    engines.iter().for_each(|node| agenda.push_next(node, Step::HandOver { force: true }));
    agenda.push_next(top, Step::AwaitIdle(IdleWait::for_all(&engines)));
    engines.iter().for_each(|node| agenda.push_next(node, Step::RefuseOutsiders));
    started.iter().for_each(|node| agenda.push_next(node, Step::Drain));
    Some(agenda)
}

pub(crate) fn drain<'a>(run: &StepRun<'a>, agenda: Locked<'a>) -> InCharge<'a> {
    let _role = threads::role_for(run.node, Duty::Drain).enter();
    run.call_hook(agenda, Phase::Drain, |hooks| hooks.call(Hook::Drain, run.node))
}

pub(crate) fn refuse_outsiders<'a>(run: &StepRun<'a>, mut agenda: Locked<'a>) -> InCharge<'a> {
    let Some((engine, budget)) = run.node.engine().zip(run.node.budget()) else {
        return Some(agenda);
    };
    if !engine.parts().life.is_started() {
        agenda.engines.push(run.node.clone());
    }
    run.call(agenda, Phase::Drain, || catch_panic(|| engine.refuse_outsiders(budget.left())))
}

/// Looks once, and leaves the wait on the agenda if it is not over. Returns how long the runner has
/// nothing to do.
pub(crate) fn await_idle(
    run: &StepRun<'_>,
    mut agenda: Locked<'_>,
    mut wait: Box<IdleWait>,
) -> Duration {
    if agenda.running.is_none() {
        run.begin(&mut agenda, Phase::Idle);
    }
    drop(agenda);
    let next_look = wait.look(run.now);
    let mut agenda = run.tree.agenda.lock();
    let Some(next_look) = next_look else {
        agenda.running = None;
        return Duration::ZERO;
    };
    agenda.push_next(run.node, Step::AwaitIdle(wait));
    // A callback may be waiting for a halted engine's room, reply or job.
    let wants = |node: &&Arc<Node>| node.engine().is_some_and(|own| own.wants_hand_over());
    let wanted: Vec<_> = agenda.engines.iter().filter(wants).cloned().collect();
    wanted.iter().for_each(|node| agenda.push_next(node, Step::HandOver { force: false }));
    if wanted.is_empty() { next_look } else { Duration::ZERO }
}

pub(crate) fn hand_over<'a>(
    run: &StepRun<'a>,
    agenda: Locked<'a>,
    how: impl FnOnce(&LifeCycle),
) -> InCharge<'a> {
    run.call(agenda, Phase::Handover, || catch_panic(|| _ = run.node.engine().as_ref().map(how)))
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
    let now = agenda.returned.unwrap_or(run.now);
    agenda.mark_stopped(run.node, now);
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
    run.tree.agenda.lock().engines.retain(|other| !Arc::ptr_eq(other, node));
    let mut record = node.record.lock();
    let extras = record.extras();
    // The caller holds the engine too, so nothing of the user's is dropped under this lock.
    (extras.last_status, extras.engine, extras.actor) = (Some(status), None, None);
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
    let _ = wait_until(Some(runtime), &log.written, timeout, || log.try_join().then_some(()));
    Some(run.tree.agenda.lock())
}
