//! The thread that works through the agenda, and its stand-in in a simulation.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Actor, Duty, Role, Time, catch_panic};

use crate::agenda::Step;
use crate::error::{Phase, ServiceError};
use crate::step_run::{InCharge, Locked, StepRun};
use crate::tree::Tree;
use crate::{starting, stopping, supervising, threads};

enum StepOutcome {
    Done,
    /// There is nothing to do before this time, unless the runner is woken.
    NothingUntil(Time),
    /// The tree has finished, or the runner has been replaced.
    Over,
}

/// Spawns a runner. If there was one before, it is stuck, and is left behind.
pub(crate) fn spawn(tree: &Arc<Tree>, runner: u64) -> Result<(), ServiceError> {
    let (mut threads, own) = (tree.threads.lock(), tree.clone());
    threads.runner = None;
    threads.runner = Some(threads::spawn(tree.thread_name("runner"), move || run(&own, runner))?);
    Ok(())
}

fn role(tree: &Tree) -> Role {
    Role { runtime: tree.runtime.clone(), owner: None, duty: Duty::Hooks }
}

/// Works through the agenda until the tree has finished or this runner is replaced.
pub(crate) fn run(tree: &Tree, runner: u64) {
    let _role = role(tree).enter();
    let mut watch = tree.runtime.runner.watch();
    loop {
        match step(tree, runner) {
            StepOutcome::Done => {}
            StepOutcome::NothingUntil(time) => {
                _ = watch.spin_then_sleep(tree.runtime.deadline_instant(time))
            }
            StepOutcome::Over => return,
        }
    }
}

fn step(tree: &Tree, runner: u64) -> StepOutcome {
    // Declared before the lock, to be dropped after it: a node may own a user's values.
    let (node, step);
    let mut agenda = tree.agenda.lock();
    if agenda.runner != runner || agenda.finished {
        return StepOutcome::Over;
    }
    let Some(next) = agenda.steps.pop_front() else {
        return StepOutcome::NothingUntil(Time::NEVER);
    };
    (node, step) = next;
    let now = agenda.returned.take().unwrap_or_else(|| tree.runtime.deadline_now());
    let _role = threads::role_for(&node, Duty::Hooks).enter();
    let run = &StepRun { tree, node: &node, now, runner };
    let in_charge = match step {
        Step::BringUpLateChild => starting::bring_up_late_child(run, agenda),
        Step::Init => starting::init(run, agenda),
        Step::Start => starting::start(run, agenda),
        Step::Reach(state, added) => starting::reach(run, agenda, state, added),
        Step::PlanStop => stopping::plan_stop(run, agenda),
        Step::Drain => stopping::drain(run, agenda),
        Step::RefuseOutsiders => stopping::refuse_outsiders(run, agenda),
        Step::AwaitIdle(wait) => {
            return match stopping::await_idle(run, agenda, wait) {
                Duration::ZERO => StepOutcome::Done,
                pause => StepOutcome::NothingUntil(now + pause),
            };
        }
        Step::HandOver { force } => stopping::hand_over(run, agenda, |own| own.hand_over(force)),
        Step::Close => stopping::hand_over(run, agenda, |own| own.close()),
        Step::Stop => stopping::stop(run, agenda),
        Step::AfterStop => stopping::after_stop(run, agenda),
        Step::Rebuild => supervising::rebuild(run, agenda),
        Step::Notify(listener, from, to) => {
            let notify = move || listener.notify(&run.node.path(), from, to);
            run.call(agenda, Phase::Listener, || catch_panic(notify))
        }
        Step::DropListeners => {
            let listeners = mem::take(&mut node.record.lock().extras().listeners);
            let remove = move || listeners.iter().for_each(|listener| listener.remove());
            run.call(agenda, Phase::Listener, || catch_panic(remove))
        }
        Step::EndOperation => end_operation(run, agenda),
    };
    in_charge.map_or(StepOutcome::Over, |_| StepOutcome::Done)
}

fn end_operation<'a>(run: &StepRun<'a>, mut agenda: Locked<'a>) -> InCharge<'a> {
    agenda.done += 1;
    match run.node.stopped_by() {
        None => run.node.record.lock().caller_takes_failure = false,
        Some(operation) => agenda.finished = run.node.is_root() && operation == agenda.done,
    }
    // Only rebuilds can be left. Their nodes hold the tree, and are dropped outside its lock.
    let unwanted =
        agenda.finished.then(|| (mem::take(&mut agenda.rebuilds), mem::take(&mut agenda.steps)));
    // The watchdog has no deadline to wake for any more.
    if agenda.finished || (agenda.steps.is_empty() && agenda.watchdog_wakes != Time::NEVER) {
        run.tree.runtime.watchdog.notify();
    }
    drop((agenda, unwanted));
    run.tree.changed.notify();
    Some(run.tree.agenda.lock())
}

impl Actor for Tree {
    fn step(&self, _: u64) -> bool {
        let _role = role(self).enter();
        self.agenda.lock().issue_due_rebuilds(self.runtime.now());
        let outcome = step(self, 0);
        if let StepOutcome::NothingUntil(time) = outcome {
            self.agenda.lock().next_look = time;
        }
        matches!(outcome, StepOutcome::Done)
    }

    fn next_time(&self) -> Time {
        let agenda = self.agenda.lock();
        agenda.rebuilds.next_time().min(agenda.next_look)
    }
}
