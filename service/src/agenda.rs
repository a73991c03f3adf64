//! What a tree has yet to do, as lists of steps. Because the walk is data and not a call stack, a
//! new thread can take it over from one that is stuck, and a simulation can step it.

use std::collections::BTreeMap;
use std::sync::Arc;

use creel_core::{DeadlineQueue, Party, Time};

use crate::error::{Failure, InvalidChild, Overrun, Phase};
use crate::node::{Life, Node, Origin};
use crate::operations::Operations;
use crate::state::ServiceState;
use crate::step::{Step, Steps};
use crate::tenancies;

/// How a stop is asked for.
#[derive(Clone, Copy, Default)]
pub(crate) struct StopRequest {
    /// The caller will wait, and take the subtree's failure.
    pub(crate) waits: bool,
    /// The engines start no more work, and running jobs are interrupted.
    pub(crate) now: bool,
    /// The service leaves its parent afterwards.
    pub(crate) leaves: bool,
    /// The subtree's failures are its supervisor's business.
    pub(crate) by_supervisor: bool,
    /// The stop begins only after this operation.
    pub(crate) after: Option<u64>,
}

impl StopRequest {
    pub(crate) const NOW: Self =
        Self { waits: false, now: true, leaves: false, by_supervisor: false, after: None };
}

/// What a service manager is told of reloads.
#[derive(Default)]
pub(crate) struct Reloads {
    /// The tree has had a `Reloader`, so SIGHUP does not stop it.
    pub(crate) are_possible: bool,
    pub(crate) requested: u64,
    pub(crate) ended: u64,
    /// Why the last request was refused.
    pub(crate) refusal: Option<String>,
}

#[derive(Default)]
pub(crate) struct Agenda {
    pub(crate) operations: Operations,
    /// The operations that init and start the root, which duplicate calls share.
    pub(crate) root_operations: [Option<u64>; 2],
    /// The last operation that an outsider has asked for without waiting.
    pub(crate) outsiders_request: Option<u64>,
    /// When the watchdog will look at the running steps without being woken.
    pub(crate) watchdog_wakes: Time,
    /// In a simulation, when a wait for idle has to look again.
    pub(crate) next_look: Time,
    /// Supervisors that wait out a backoff.
    pub(crate) rebuilds: DeadlineQueue<Arc<Node>>,
    /// The engines that have started or are stopping, by their numbers.
    pub(crate) engines: BTreeMap<u64, Arc<Node>>,
    pub(crate) has_listeners: bool,
    pub(crate) reloads: Reloads,
    /// What is wrong with the tree as it was built. `init` fails with it.
    pub(crate) defect: Option<InvalidChild>,
    /// A worker has asked the whole tree to stop. A start that is under way ends first, so that work
    /// already handed to a later engine is run.
    pub(crate) start_goes_on: bool,
    /// The root has stopped, and no operation is added any more.
    pub(crate) finished: bool,
}

impl Agenda {
    /// Adds an operation on the subtree of `top`, and returns its number. It follows the operations
    /// that overlap it, and those of `after`.
    pub(crate) fn issue(
        &mut self,
        top: &Arc<Node>,
        steps: impl IntoIterator<Item = Step>,
        after: impl IntoIterator<Item = u64>,
    ) -> u64 {
        let mut after: Vec<_> = after.into_iter().collect();
        if top.is_root() {
            after.extend(
                self.operations.iter().filter(|(n, own)| own.request == *n).map(|(n, _)| n),
            );
        } else if !self.operations.is_empty() {
            after.extend(top.ancestry().filter_map(|node| node.record.lock().last_operation));
            top.walk(&mut |_, record| after.extend(record.last_operation));
        }
        let steps = steps.into_iter().map(|step| (top.clone(), step)).collect();
        let number = self.operations.add(top, steps, after);
        top.record.lock().last_operation = Some(number);
        number
    }

    pub(crate) fn issue_due_rebuilds(&mut self, now: Time) {
        while let Some((_, supervisor)) = self.rebuilds.pop_due(now) {
            supervisor.with_supervision(|own| own.next_try = None);
            if !supervisor.is_stopping() {
                self.issue(&supervisor, [Step::Build(Origin::Rebuilt)], []);
            }
        }
    }

    /// An operation's steps. Pushing at the front makes a step the next, so that reverses their order.
    pub(crate) fn steps(&mut self, operation: u64) -> &mut Steps {
        &mut self.operations.get(operation).steps
    }

    /// The runners that a node's next step needs.
    pub(crate) fn runners(&self, node: &Arc<Node>) -> Vec<Party> {
        let on =
            |node: Arc<Node>| self.operations.iter().find(|(_, own)| Arc::ptr_eq(&own.top, &node));
        let needed =
            node.ancestry().find_map(on).map(|(number, _)| self.operations.with_earlier(number));
        needed.into_iter().flatten().map(|number| Party::runner(node.runtime(), number)).collect()
    }

    /// Changes a node's state, and makes telling its listeners the operation's next step.
    pub(crate) fn set_state(
        &mut self,
        operation: u64,
        node: &Arc<Node>,
        to: ServiceState,
        now: Time,
    ) {
        let mut record = node.record.lock();
        let from = record.state;
        if from >= to {
            return;
        }
        (record.state, record.reached[to as usize - 1]) = (to, now);
        drop(record);
        if self.has_listeners {
            for listener in node.listeners().into_iter().rev() {
                listener.enqueue(node.path(), from, to);
                self.steps(operation).push_front((node.clone(), Step::Notify(listener)));
            }
        }
    }

    /// The node's stop has ended, or overrun.
    pub(crate) fn mark_stopped(&mut self, operation: u64, node: &Arc<Node>, now: Time) {
        let mut record = node.record.lock();
        record.life = Life::Ended;
        if record.extras.as_ref().is_some_and(|extras| !extras.listeners.is_empty()) {
            self.steps(operation).push_front((node.clone(), Step::DropListeners));
        }
        drop(record);
        self.set_state(operation, node, ServiceState::Stopped, now);
    }

    /// Fires the subtree's stop tokens and schedules its stop, unless that has been done.
    pub(crate) fn request_stop(&mut self, top: &Arc<Node>, request: StopRequest) {
        if !top.is_stopping() {
            let now = top.runtime().deadline_now();
            top.record.lock().caller_takes_failure |= request.waits;
            top.mark_stopping(self.issue(top, [Step::PlanStop], request.after), None, now);
            self.bring_steps_under_budget(now);
            top.family.tree.notify_changed();
            top.runtime().simulator().filter(|_| top.is_root()).inspect(|own| own.end_stalls());
        }
        if let Some(stop) = &mut top.record.lock().stop {
            stop.leaves |= request.leaves;
            stop.by_supervisor |= request.by_supervisor;
        }
        if request.now {
            top.walk(&mut |_, record| record.engine().iter().for_each(|own| own.interrupt()));
            tenancies::revoke(top, None);
        }
    }

    /// A step that is under way becomes part of its service's stop. An `init` or `start` without a
    /// deadline would hold the stop up for ever.
    fn bring_steps_under_budget(&mut self, now: Time) {
        for (_, number) in self.operations.taken() {
            let running = self.operations.get(number).running.as_mut();
            if let Some(step) = running.filter(|step| step.phase != Phase::Idle)
                && let Some(share) = step.node.budget().map(|budget| budget.next_share())
                && now + share < step.deadline
            {
                (step.deadline, step.allowed) = (now + share, share);
                step.node.runtime().watchdog.notify();
            }
        }
    }

    /// Makes a supervisor want no child, and forget the rebuild that it has planned.
    pub(crate) fn want_no_child(&mut self, supervisor: &Arc<Node>) {
        let next_try = supervisor.with_supervision(|own| {
            own.wants_child = false;
            own.next_try.take()
        });
        next_try.flatten().map(|key| self.rebuilds.remove(key));
        tenancies::release_held(supervisor);
    }

    /// Records a failure on `node` and upwards, as far as whoever takes it: a waiting caller, a
    /// supervisor or the root. That subtree is stopped.
    pub(crate) fn fail(&mut self, node: &Arc<Node>, failure: &Failure) {
        // Code of a term that is left behind would run beside the next term, so only the root takes that.
        let is_standby =
            |node: Arc<Node>| node.with_supervision(|own| own.is_standby) == Some(true);
        let is_fatal = failure.cause().is::<Overrun>() && node.ancestry().skip(1).any(is_standby);
        for node in node.ancestry() {
            let supervisor = node.parent().filter(|parent| !is_fatal && !parent.is_stopping());
            let mut record = node.record.lock();
            match &mut record.extras().failure {
                Some(first) => first.attach(failure),
                none => *none = Some(failure.clone()),
            }
            let is_not_up = matches!(failure.phase(), Phase::Init | Phase::Start)
                && !record.has_reached(ServiceState::Started);
            let (origin, caller_takes) = (record.origin, record.caller_takes_failure && !is_fatal);
            let by_supervisor = record.stop.as_ref().map(|stop| stop.by_supervisor);
            drop(record);
            match (supervisor.filter(|_| origin != Origin::Added), by_supervisor) {
                (Some(_), Some(true)) => return,
                // A child that cannot come up even once is misconfigured, and is not rebuilt.
                (Some(_), None) if is_not_up && origin == Origin::FirstBuilt => {}
                (Some(supervisor), None) => {
                    if is_not_up && origin == Origin::SwitchedOn {
                        self.want_no_child(&supervisor);
                        supervisor
                            .with_supervision(|own| _ = own.start_failure.set(failure.clone()));
                    }
                    return self.replace(&node, &supervisor);
                }
                _ => {}
            }
            if caller_takes || node.is_root() {
                self.start_goes_on &= !node.is_root();
                return self.request_stop(&node, StopRequest::default());
            }
        }
    }

    /// Stops a failed child. Its handlers end at once, so that their events go to its successor.
    fn replace(&mut self, child: &Arc<Node>, supervisor: &Arc<Node>) {
        let request = StopRequest { leaves: true, by_supervisor: true, ..StopRequest::default() };
        self.request_stop(child, request);
        let wants_child = supervisor.with_supervision(|own| own.wants_child) == Some(true);
        child.record.lock().stop.iter_mut().for_each(|stop| stop.is_replaced = wants_child);
        tenancies::revoke(child, Some(supervisor).filter(|_| wants_child));
    }
}
