//! The threads that work through the agenda.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Duty, Role, Time, catch_panic};

use crate::error::{Phase, ServiceError};
use crate::listener::Listener;
use crate::node::{Hook, Node};
use crate::step::Step;
use crate::step_run::{Locked, StepRun};
use crate::tree::{Tree, TreeThreads};
use crate::{reloading, starting, stopping, supervising, threads};

pub(crate) enum StepOutcome {
    Done,
    /// The operation has nothing to do before this time, unless the runner is woken.
    NothingUntil(Time),
    /// The step overran, and another runner has gone on without this one.
    LeftBehind,
}

/// Spawns the runner that has been given this number.
pub(crate) fn spawn(
    tree: &Arc<Tree>,
    threads: &mut TreeThreads,
    runner: u64,
) -> Result<(), ServiceError> {
    let own = tree.clone();
    // Their thread-locals may still be being dropped. Whoever joins the new runner waits for that too.
    let ended: Vec<_> = threads.runners.extract_if(.., |_, other| other.is_finished()).collect();
    let thread = threads::spawn(tree.thread_name("runner"), move || {
        run(&own, runner);
        ended.into_iter().for_each(|(_, other)| _ = other.join());
    })?;
    threads.runners.insert(runner, thread);
    Ok(())
}

/// Takes operations until the tree has finished, or this runner is spare or left behind.
pub(crate) fn run(tree: &Tree, runner: u64) {
    let _role = Role::new(&tree.runtime, None, Duty::Hooks(0)).enter();
    let mut watch = tree.runtime.runner.watch();
    loop {
        let mut agenda = tree.agenda.lock();
        let outcome = match agenda.operations.take(runner, 0) {
            Some(operation) => step(tree, agenda, runner, operation),
            None if agenda.finished || agenda.operations.has_spare_runner() => {
                return agenda.operations.remove_runner(runner);
            }
            None => {
                drop(agenda);
                StepOutcome::NothingUntil(Time::NEVER)
            }
        };
        match outcome {
            StepOutcome::Done => {}
            StepOutcome::NothingUntil(time) => {
                _ = watch.spin_then_sleep(tree.runtime.deadline_instant(time))
            }
            StepOutcome::LeftBehind => return,
        }
    }
}

pub(crate) fn step<'a>(
    tree: &'a Tree,
    mut agenda: Locked<'a>,
    runner: u64,
    operation: u64,
) -> StepOutcome {
    let own = agenda.operations.get(operation);
    let Some((node, step)) = own.steps.pop_front() else {
        end_operation(tree, agenda, runner, operation);
        return StepOutcome::Done;
    };
    let now = own.returned.take().unwrap_or_else(|| tree.runtime.deadline_now());
    let duty = if matches!(step, Step::Drain) { Duty::Drain } else { Duty::Hooks };
    let _role = Role::work_for(node.clone(), duty(operation));
    let run = &mut StepRun { tree, node: &node, now, runner, operation, locked: Some(agenda) };
    match step {
        Step::BringUpLateChild => starting::bring_up_late_child(run),
        Step::IsUp => node.record.lock().caller_takes_failure &= node.is_stopping(),
        Step::StartObserver => starting::start_observer(run),
        Step::EndObserver => stopping::end_observer(run),
        Step::Reload(refusals) => reloading::reload(run, &refusals),
        Step::Init => starting::init(run),
        Step::Start => starting::start(run),
        Step::Reach(state, added) => starting::reach(run, state, added),
        Step::PlanStop => stopping::plan_stop(run),
        Step::Drain => _ = run.call_hook(Phase::Drain, |hooks| hooks.call(Hook::Drain, &node)),
        Step::RefuseOutsiders => stopping::refuse_outsiders(run),
        Step::CloseTenancies => stopping::close_tenancies(run),
        Step::RevokeTenancies => stopping::revoke_tenancies(run),
        Step::AwaitIdle(wait) => match stopping::await_idle(run, wait) {
            Duration::ZERO => {}
            pause => return StepOutcome::NothingUntil(now + pause),
        },
        Step::HandOver { force } => stopping::hand_over(run, |own| own.hand_over(force)),
        Step::Close => stopping::hand_over(run, |own| own.close()),
        Step::Stop => stopping::stop(run),
        Step::AfterStop => stopping::after_stop(run),
        Step::Build(origin) => supervising::build(run, origin),
        Step::ReleaseHeld => supervising::release_held(run),
        Step::Notify(listener) => {
            _ = run.call(Phase::Listener, || catch_panic(move || listener.deliver()))
        }
        Step::DropListeners => {
            let listeners = mem::take(&mut node.record.lock().extras().listeners);
            run.call(Phase::Listener, || {
                catch_panic(move || listeners.iter().for_each(Listener::close))
            });
        }
        Step::Fork(branches) => run.agenda().operations.fork(runner, branches),
    }
    if run.locked.is_some() { StepOutcome::Done } else { StepOutcome::LeftBehind }
}

fn end_operation(tree: &Tree, mut agenda: Locked<'_>, runner: u64, operation: u64) {
    let ended = agenda.operations.end(runner);
    let is_stop_of_root = |top: &Node| top.is_root() && top.stopped_by() == Some(operation);
    agenda.finished |= ended.as_ref().is_some_and(|ended| is_stop_of_root(&ended.top));
    // Nodes hold the tree, and may own a user's values.
    let rebuilds = agenda.finished.then(|| mem::take(&mut agenda.rebuilds));
    if agenda.finished {
        tree.runtime.watchdog.notify();
    } else if agenda.operations.is_empty() {
        // The watchdog has no deadline to wake for any more.
        tree.runtime.note_busy();
    }
    if agenda.operations.is_empty() && agenda.operations.runner_count() > 1 {
        // Spare runners end.
        tree.runtime.runner.notify();
    }
    drop((agenda, ended, rebuilds));
    tree.changed.notify();
}
