//! The frame around one step: its deadline, and the calls of user code.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::DeferringGuard;
use creel_core::{Time, catch, dispose};

use crate::agenda::Agenda;
use crate::error::Phase;
use crate::node::{Extras, Hook, Hooks, Life, Node};
use crate::operations::RunningStep;
use crate::state::ServiceState;
use crate::step::Step;
use crate::threads;
use crate::tree::Tree;

pub(crate) type Locked<'a> = DeferringGuard<'a, Agenda>;

/// The agenda again after a step. It is `None` if the step overran, and another runner has gone on.
pub(crate) type InCharge<'a> = Option<Locked<'a>>;

/// One step by one runner.
pub(crate) struct StepRun<'a> {
    pub(crate) tree: &'a Tree,
    pub(crate) node: &'a Arc<Node>,
    pub(crate) now: Time,
    pub(crate) runner: u64,
    pub(crate) operation: u64,
}

impl<'a> StepRun<'a> {
    /// Makes `step` the operation's next. So steps are pushed in the reverse of their order.
    pub(crate) fn push_next(&self, agenda: &mut Agenda, node: &Arc<Node>, step: Step) {
        agenda.steps(self.operation).push_front((node.clone(), step));
    }

    /// When the step's hook returned or, if it had none, when the step began.
    pub(crate) fn latest_time(&self, agenda: &mut Agenda) -> Time {
        agenda.operations.get(self.operation).returned.unwrap_or(self.now)
    }

    pub(crate) fn set_state(&self, agenda: &mut Agenda, state: ServiceState) {
        let now = self.latest_time(agenda);
        agenda.set_state(self.operation, self.node, state, now);
    }

    /// Marks the step as under way, which puts it under a deadline.
    pub(crate) fn begin(&self, agenda: &mut Agenda, phase: Phase) {
        let share = self.node.budget().map(|budget| budget.next_share());
        let allowed = match phase {
            // The wait for idle calls no user code, and keeps its own deadlines.
            Phase::Idle => Duration::MAX,
            Phase::Init | Phase::Start | Phase::Reload => {
                self.node.deadlines.start.min(share.unwrap_or(Duration::MAX))
            }
            _ => share.unwrap_or(self.node.deadlines.stop),
        };
        let (node, since, deadline) = (self.node.clone(), self.now, self.now + allowed);
        let step = RunningStep { node, phase, since, allowed, deadline, is_logged_as_slow: false };
        agenda.operations.get(self.operation).running = Some(step);
        if deadline < agenda.watchdog_wakes {
            agenda.watchdog_wakes = deadline;
            self.tree.runtime.note_deadline(allowed);
        }
    }

    /// Runs user code under a deadline and outside the lock. Its error or panic fails the node.
    pub(crate) fn call(
        &self,
        mut agenda: Locked<'a>,
        phase: Phase,
        code: impl FnOnce() -> anyhow::Result<()>,
    ) -> InCharge<'a> {
        self.begin(&mut agenda, phase);
        drop(agenda);
        catch(code).unwrap_or_else(|cause| self.node.fail(phase, cause));
        let mut agenda = Some(self.tree.agenda.lock())
            .filter(|agenda| agenda.operations.has_runner(self.runner))?;
        let now = self.tree.runtime.deadline_now();
        self.node.budget().iter().for_each(|budget| budget.charge(self.now, now));
        let operation = agenda.operations.get(self.operation);
        (operation.running, operation.returned) = (None, Some(now));
        Some(agenda)
    }

    /// As [`call`](Self::call), for code that gets the service. If that code overruns and returns
    /// only after the service's turn to stop, the service is stopped here.
    pub(crate) fn call_hook(
        &self,
        agenda: Locked<'a>,
        phase: Phase,
        code: impl FnOnce(&mut dyn Hooks) -> anyhow::Result<()>,
    ) -> InCharge<'a> {
        let Some(mut hooks) = self.node.record.lock().hooks.take() else { return Some(agenda) };
        let agenda = self.call(agenda, phase, || code(&mut *hooks));
        let mut record = self.node.record.lock();
        if record.life < Life::Stopping {
            record.hooks = Some(hooks);
        } else {
            drop(record);
            self.stop_service(Some(hooks), true);
        }
        agenda
    }

    /// Runs the `stop` hook if `init` was entered, joins the service's threads and drops it.
    pub(crate) fn stop_service(&self, mut hooks: Option<Box<dyn Hooks>>, init_was_entered: bool) {
        let fail = |cause| self.node.fail(Phase::Stop, cause);
        if let Some(hooks) = hooks.as_mut().filter(|_| init_was_entered) {
            catch(|| hooks.call(Hook::Stop, self.node)).unwrap_or_else(fail);
        }
        threads::join_all(self.node);
        let take = |own: &mut Box<Extras>| {
            ((own.build_child.take(), own.reload.take()), mem::take(&mut own.provided))
        };
        let (functions, provided) =
            self.node.record.lock().extras.as_mut().map(take).unwrap_or_default();
        dispose(functions).unwrap_or_else(fail);
        dispose(provided).unwrap_or_else(fail);
        dispose(hooks).unwrap_or_else(fail);
    }
}
