//! The frame around one step: its deadline, and the calls of user code.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::DeferringGuard;
use creel_core::{Time, catch, dispose};

use crate::agenda::Agenda;
use crate::error::Phase;
use crate::node::{Extras, Hook, Hooks, Life, Node};
use crate::operations::{Operation, RunningStep};
use crate::state::ServiceState;
use crate::step::Step;
use crate::threads;
use crate::tree::Tree;

pub(crate) type Locked<'a> = DeferringGuard<'a, Agenda>;

/// One step by one runner.
pub(crate) struct StepRun<'a> {
    pub(crate) tree: &'a Tree,
    pub(crate) node: &'a Arc<Node>,
    pub(crate) now: Time,
    pub(crate) runner: u64,
    pub(crate) operation: u64,
    /// `None` once the step has overrun, and another runner has gone on with the operation.
    pub(crate) locked: Option<Locked<'a>>,
}

impl StepRun<'_> {
    pub(crate) fn agenda(&mut self) -> &mut Agenda {
        self.locked.as_mut().expect("a step that has overrun leaves the agenda alone")
    }

    pub(crate) fn own_operation(&mut self) -> &mut Operation {
        let number = self.operation;
        self.agenda().operations.get(number)
    }

    /// Makes `step` the operation's next. So steps are pushed in the reverse of their order.
    pub(crate) fn push_next(&mut self, node: Arc<Node>, step: Step) {
        self.own_operation().steps.push_front((node, step));
    }

    /// Gives the node a state, as of the time when its hook returned or, if it had none, when the step began.
    pub(crate) fn set_state(&mut self, state: ServiceState) {
        let (node, operation, began) = (self.node, self.operation, self.now);
        let now = self.own_operation().returned.unwrap_or(began);
        match state {
            ServiceState::Stopped => self.agenda().mark_stopped(operation, node, now),
            _ => self.agenda().set_state(operation, node, state, now),
        }
    }

    /// Marks the step as under way, which puts it under a deadline.
    pub(crate) fn begin(&mut self, phase: Phase) {
        let share = self.node.budget().map(|budget| budget.next_share());
        let allowed = match phase {
            // The wait for idle calls no user code, and keeps its own deadlines.
            Phase::Idle => Duration::MAX,
            Phase::Init | Phase::Start | Phase::Reload => {
                self.node.deadlines().start.min(share.unwrap_or(Duration::MAX))
            }
            _ => share.unwrap_or(self.node.deadlines().stop),
        };
        let (node, since, deadline) = (self.node.clone(), self.now, self.now + allowed);
        let step = RunningStep { node, phase, since, allowed, deadline, is_logged_as_slow: false };
        self.own_operation().running = Some(step);
        if deadline < self.agenda().watchdog_wakes {
            self.agenda().watchdog_wakes = deadline;
            self.tree.runtime.note_deadline(allowed);
        }
    }

    /// Runs `code` outside the agenda's lock.
    pub(crate) fn unlocked<T>(&mut self, code: impl FnOnce() -> T) -> T {
        self.locked = None;
        let answer = code();
        let agenda = self.tree.agenda.lock();
        self.locked = agenda.operations.has_runner(self.runner).then_some(agenda);
        answer
    }

    /// Runs user code under a deadline. Its error or panic fails the node. False if it has overrun.
    pub(crate) fn call(&mut self, phase: Phase, code: impl FnOnce() -> anyhow::Result<()>) -> bool {
        let node = self.node;
        self.begin(phase);
        self.unlocked(|| catch(code).unwrap_or_else(|cause| node.fail(phase, cause)));
        if self.locked.is_some() {
            let now = self.tree.runtime.deadline_now();
            node.budget().inspect(|budget| budget.charge(self.now, now));
            let operation = self.own_operation();
            (operation.running, operation.returned) = (None, Some(now));
        }
        self.locked.is_some()
    }

    /// As [`call`](Self::call), for code that gets the service. If that code overruns and returns
    /// only after the service's turn to stop, the service is stopped here.
    pub(crate) fn call_hook(
        &mut self,
        phase: Phase,
        code: impl FnOnce(&mut dyn Hooks) -> anyhow::Result<()>,
    ) -> bool {
        let Some(mut hooks) = self.node.record.lock().hooks.take() else { return true };
        let is_in_time = self.call(phase, || code(&mut *hooks));
        let mut record = self.node.record.lock();
        if record.life < Life::Stopping {
            record.hooks = Some(hooks);
        } else {
            drop(record);
            stop_service(self.node, Some(hooks), true);
        }
        is_in_time
    }
}

/// Runs the `stop` hook if `init` was entered, joins the service's threads and drops it.
pub(crate) fn stop_service(
    node: &Arc<Node>,
    mut hooks: Option<Box<dyn Hooks>>,
    init_was_entered: bool,
) {
    let fail = |cause| node.fail(Phase::Stop, cause);
    if let Some(hooks) = hooks.as_mut().filter(|_| init_was_entered) {
        catch(|| hooks.call(Hook::Stop, node)).unwrap_or_else(fail);
    }
    threads::join_all(node);
    let take = |own: &mut Box<Extras>| {
        ((own.build_child.take(), own.reload.take()), mem::take(&mut own.provided))
    };
    let (functions, provided) = node.record.lock().extras.as_mut().map(take).unwrap_or_default();
    dispose(functions).unwrap_or_else(fail);
    dispose(provided).unwrap_or_else(fail);
    dispose(hooks).unwrap_or_else(fail);
}
