//! What a tree has yet to do, as a list of steps. Because the walk is data and not a call stack, a
//! new thread can take it over from one that is stuck, and a simulation can step it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{DeadlineQueue, Time};

use crate::error::{Failure, InvalidChild, Phase};
use crate::idle::IdleWait;
use crate::listener::Listener;
use crate::node::{Life, Node, Origin};
use crate::state::ServiceState;

pub(crate) enum Step {
    /// Brings a late child up to its parent's state.
    BringUpLateChild,
    Init,
    Start,
    /// Takes this state, now that the children have it. The number says how many had been added.
    Reach(ServiceState, u64),
    /// Lays out the steps that stop the subtree.
    PlanStop,
    Drain,
    RefuseOutsiders,
    AwaitIdle(Box<IdleWait>),
    /// Hands over what the node's engine will not run. Unless `force` is set, that keeps the order
    /// with what a worker has in hand.
    HandOver {
        force: bool,
    },
    /// Closes the node's engine, idle or not, and hands over the rest.
    Close,
    Stop,
    /// The subtree has stopped: it may leave its parent, or be replaced.
    AfterStop,
    /// A supervisor builds a new child.
    Rebuild,
    Notify(Arc<Listener>, ServiceState, ServiceState),
    DropListeners,
    EndOperation,
}

/// A step that is under way.
pub(crate) struct RunningStep {
    pub(crate) node: Arc<Node>,
    pub(crate) phase: Phase,
    pub(crate) since: Time,
    pub(crate) allowed: Duration,
    pub(crate) deadline: Time,
}

#[derive(Default)]
pub(crate) struct Agenda {
    /// An operation is added at the back, and unfolds at the front.
    pub(crate) steps: VecDeque<(Arc<Node>, Step)>,
    pub(crate) running: Option<RunningStep>,
    /// When the last step's hook returned, which spares the next step reading the clock.
    pub(crate) returned: Option<Time>,
    /// Operations are numbered from 1, and end in order.
    pub(crate) issued: u64,
    pub(crate) done: u64,
    /// The operations that init and start the root, which duplicate calls share.
    pub(crate) root_operations: [Option<u64>; 2],
    /// The number of the runner in charge. One with a lower number has overrun.
    pub(crate) runner: u64,
    /// When the watchdog will look at `running` without being woken.
    pub(crate) watchdog_wakes: Time,
    /// In a simulation, when the wait for idle has to look again.
    pub(crate) next_look: Time,
    /// Supervisors that wait out a backoff.
    pub(crate) rebuilds: DeadlineQueue<Arc<Node>>,
    /// The engines that have started or are stopping.
    pub(crate) engines: Vec<Arc<Node>>,
    pub(crate) has_listeners: bool,
    /// What is wrong with the tree as it was built. `init` fails with it.
    pub(crate) defect: Option<InvalidChild>,
    /// A worker has asked the whole tree to stop. A start that is under way ends first, so that work
    /// already handed to a later engine is run.
    pub(crate) start_goes_on: bool,
    /// The root has stopped, and no operation is added any more.
    pub(crate) finished: bool,
}

impl Agenda {
    /// Adds an operation, and returns its number.
    pub(crate) fn issue(&mut self, node: &Arc<Node>, step: Step) -> u64 {
        self.steps.extend([(node.clone(), step), (node.clone(), Step::EndOperation)]);
        self.issued += 1;
        node.runtime().runner.notify();
        self.issued
    }

    pub(crate) fn issue_due_rebuilds(&mut self, now: Time) {
        while let Some((_, supervisor)) = self.rebuilds.pop_due(now) {
            self.issue(&supervisor, Step::Rebuild);
        }
    }

    /// Makes `step` the next thing to do. So steps are pushed in the reverse of their order.
    pub(crate) fn push_next(&mut self, node: &Arc<Node>, step: Step) {
        self.steps.push_front((node.clone(), step));
    }

    /// Changes a node's state, and makes telling its listeners the next thing to do.
    pub(crate) fn set_state(&mut self, node: &Arc<Node>, to: ServiceState, now: Time) {
        let mut record = node.record.lock();
        let from = record.state;
        if from >= to {
            return;
        }
        (record.state, record.reached[to as usize - 1]) = (to, now);
        drop(record);
        if self.has_listeners {
            for listener in node.listeners().into_iter().rev() {
                self.push_next(node, Step::Notify(listener, from, to));
            }
        }
    }

    /// The node's stop has ended, or overrun.
    pub(crate) fn mark_stopped(&mut self, node: &Arc<Node>, now: Time) {
        let mut record = node.record.lock();
        record.life = Life::Ended;
        if record.extras.as_ref().is_some_and(|extras| !extras.listeners.is_empty()) {
            self.push_next(node, Step::DropListeners);
        }
        drop(record);
        self.set_state(node, ServiceState::Stopped, now);
    }

    /// Fires the subtree's stop tokens and schedules its stop, unless that has been done. With
    /// `leaves`, the service leaves its parent afterwards.
    pub(crate) fn request_stop(&mut self, top: &Arc<Node>, leaves: bool) {
        let (runtime, now) = (top.runtime(), top.runtime().deadline_now());
        if !top.is_stopping() {
            top.mark_stopping(self.issue(top, Step::PlanStop), None, now);
            // A step that is under way becomes part of the stop. An `init` or `start` without a
            // deadline would hold the stop up for ever.
            if let Some(running) = self.running.as_mut().filter(|step| step.phase != Phase::Idle)
                && let Some(share) = running.node.budget().map(|budget| budget.next_share())
                && now + share < running.deadline
            {
                (running.deadline, running.allowed) = (now + share, share);
                runtime.watchdog.notify();
            }
        }
        top.record.lock().stop.iter_mut().for_each(|stop| stop.leaves |= leaves);
    }

    /// Records a failure on `node` and upwards, as far as whoever takes it: a waiting caller, a
    /// supervisor or the root. That subtree is stopped.
    pub(crate) fn fail(&mut self, node: &Arc<Node>, failure: &Failure) {
        for node in node.ancestry() {
            let parent_runs = node.parent().is_some_and(|parent| !parent.is_stopping());
            let mut record = node.record.lock();
            // A child that cannot come up even once is misconfigured, and is not rebuilt.
            let is_misconfigured = record.origin == Origin::FirstBuilt
                && matches!(failure.phase(), Phase::Init | Phase::Start)
                && !record.has_reached(ServiceState::Started);
            let supervisor_takes = parent_runs
                && record.origin != Origin::Added
                && match record.stop {
                    None => !is_misconfigured && !record.caller_takes_failure,
                    Some(_) => record.leaves() && record.failure().is_some(),
                };
            match &mut record.extras().failure {
                Some(first) => first.attach(failure),
                none => *none = Some(failure.clone()),
            }
            if supervisor_takes || record.caller_takes_failure || node.is_root() {
                drop(record);
                self.start_goes_on &= !node.is_root();
                return self.request_stop(&node, supervisor_takes);
            }
        }
    }
}
